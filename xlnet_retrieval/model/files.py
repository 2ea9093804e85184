"""Reading the files of a model folder, with faults reported as `ModelError`."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xlnet_retrieval.errors import ModelError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` as the cause of whatever a parser raises: each has error types of its own."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except FileNotFoundError:
        raise ModelError(
            f"{path} is missing. Copy or download the model again.", path=path
        ) from None
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise ModelError(
            f"{path} is damaged or is not what we can read: {cause}", path=path
        ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        values = json.loads(path.read_bytes())
        if not isinstance(values, dict):
            raise ValueError("it does not hold a JSON object")
        return values


def write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8", newline="\n")


def file_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """The SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
