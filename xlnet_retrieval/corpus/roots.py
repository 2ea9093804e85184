"""The paths that a user names, and what can be said of the files that they held before."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xlnet_retrieval.corpus.decoding import StrPath, unreadable

Problem = Literal["", "missing", "unreadable", "empty"]


@dataclass(frozen=True, slots=True)
class Root:
    """A named file or folder. One with a problem may be a drive that is not mounted."""

    path: Path
    resolved: str
    problem: Problem = ""

    def covers(self, source: str) -> bool:
        return bool(source) and Path(source).is_relative_to(self.resolved)


def survey(path: StrPath, missing_ok: bool) -> Root:
    try:
        os.stat(path)  # noqa: PTH116 (Path would take "" for the current folder)
    except OSError as error:
        if not (missing_ok and os.fspath(path) and is_missing(path)):
            raise unreadable(path, error) from None
        return Root(Path(path), os.path.realpath(path), "missing")
    return Root(Path(path), os.path.realpath(path))


def is_missing(path: StrPath) -> bool:
    try:
        Path(path).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
