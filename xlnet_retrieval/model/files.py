"""Reading a model's files, with each failure reported as a `ModelError` that names its cause."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xlnet_retrieval.devices import is_out_of_memory
from xlnet_retrieval.errors import ModelError

# What a call raises when a library's interface has changed. Bad data raises other types.
_INTERFACE_ERRORS = (ImportError, AttributeError, TypeError, NotImplementedError)


class LibraryError(ModelError):
    """An installed library does not work as this release expects. No file is at fault."""


@contextmanager
def using(library: str, *, known_input: bool = False) -> Iterator[None]:
    """Blame `library` if the calls to it in this block do not fit its interface.

    With `known_input`, the input is known to be good, so the library is blamed for any failure.
    """
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or not (known_input or isinstance(error, _INTERFACE_ERRORS)):
            raise
        raise LibraryError(
            f"{library} ({_version(library)}) does not work with this release of xlnet-retrieval: "
            f"{first_line(error)}. Run `pip check`, or install xlnet-retrieval again to get a "
            "version that does."
        ) from error


def _version(library: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame `path` for what its parser raises. Wrap the calls to a library in `using` too."""
    try:
        yield
    except ModelError:
        raise
    except FileNotFoundError:
        message = f"{path} is missing. Copy or download the model again."
        raise ModelError(message, path=path) from None
    except PermissionError as error:
        raise ModelError(f"{path}: cannot read: {error.strerror}", path=path) from error
    except Exception as error:  # each parser has types of its own, and tokenizers has none
        if is_out_of_memory(error):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        message = f"{path} is damaged or is not what we can read: {cause}"
        raise ModelError(message, path=path) from error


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
