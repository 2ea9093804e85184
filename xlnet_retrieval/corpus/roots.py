"""The paths that a user names, and what can be said of the files that they held before."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xlnet_retrieval.corpus.irds import dataset_name
from xlnet_retrieval.corpus.streams import StrPath, unreadable

Problem = Literal["", "missing", "unreadable", "empty"]

_HIDDEN_BY_WINDOWS = ("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information")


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
    return Root(Path(path), os.path.realpath(path), _problem(Path(path)))


def _problem(path: Path) -> Problem:
    if not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
        return "unreadable"
    try:
        if path.is_dir():
            # Where a drive is not mounted, its folder may still hold a .DS_Store or bare folders.
            return "" if any(map(is_visible, _file_names(path))) else "empty"
        return "" if path.stat().st_size else "empty"
    except OSError:
        return "unreadable"


def _file_names(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        if "index.sqlite" in files:
            folders.clear()
            continue
        folders[:] = filter(is_visible, folders)
        yield from files
        yield from (name for name in folders if Path(parent, name).is_symlink())


def is_visible(name: str) -> bool:
    """Office marks its lock files with ~$."""
    return not name.startswith((".", "~$")) and name.lower() not in _HIDDEN_BY_WINDOWS


def is_missing(path: StrPath) -> bool:
    try:
        Path(path).stat()
    except OSError as error:
        absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        return absent and dataset_name(path) is None
    return False
