"""The paths that a user names, and what can be said of the files that they held before."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xlnet_retrieval.corpus.irds import dataset_name
from xlnet_retrieval.corpus.streams import StrPath, unreadable

Problem = Literal["", "missing", "unreadable", "empty"]

_HIDDEN_BY_WINDOWS = ("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information")
_RAW_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a name that is not text
_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")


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
        return Root(Path(path), source_name(os.path.realpath(path)), "missing")
    return Root(Path(path), source_name(os.path.realpath(path)), _problem(Path(path)))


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
    """Whether a name is neither hidden nor one of Office's `~$` lock files."""
    return not name.startswith((".", "~$")) and name.lower() not in _HIDDEN_BY_WINDOWS


def source_name(path: StrPath) -> str:
    """Spell a path as text that can be stored. A byte that is not text becomes an escape."""
    return _RAW_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", os.fspath(path))


def is_missing(path: StrPath) -> bool:
    """Whether a path or a stored source is known not to exist."""
    name = os.fspath(path)
    raw = _ESCAPED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), name)
    return dataset_name(path) is None and all(map(_is_absent, {name, raw}))


def _is_absent(path: str) -> bool:
    try:
        Path(path).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
