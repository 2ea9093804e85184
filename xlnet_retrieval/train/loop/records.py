"""The JSON files of a run. Each says which format it has."""

import json
from pathlib import Path
from typing import Any

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import replace_text

FORMAT_VERSION = 1


def write_record(path: Path, values: dict[str, Any]) -> None:
    replace_text(path, json.dumps({"format_version": FORMAT_VERSION, **values}, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if newer:
        raise StorageError(f"{path} was written by a newer xlnet-retrieval. Upgrade to read it.")
    return record
