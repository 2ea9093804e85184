"""The files and folders that a user names, and whether a stored path still exists."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from xlnet_retrieval.corpus.irds import dataset_name
from xlnet_retrieval.corpus.source import Settings
from xlnet_retrieval.corpus.streams import StrPath, unreadable

SAVE_SECONDS = 1.0  # the longest pause within the saving of a file that is waited out

Problem = Literal["", "missing", "unreadable", "empty"]

_HIDDEN_BY_WINDOWS = ("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information")
_RAW_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a name that is not text
_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")


@dataclass(frozen=True, slots=True)
class Scope:
    """Which files below a root are read. It means the same in any working folder."""

    include: tuple[str, ...] = ()  # globs
    exclude: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()  # resolved paths
    follow_links: bool = False  # even those that lead out of the root
    no_ignore: bool = False  # read what git ignores

    def plus(self, other: "Scope") -> Self:
        """Add the exclusions and the switches of `other`."""
        return replace(
            self,
            exclude=tuple(dict.fromkeys((*self.exclude, *other.exclude))),
            excluded=tuple(dict.fromkeys((*self.excluded, *other.excluded))),
            follow_links=self.follow_links or other.follow_links,
            no_ignore=self.no_ignore or other.no_ignore,
        )


@dataclass(frozen=True, slots=True)
class Root:
    """A named file or folder. One with a problem may be a drive that is not mounted."""

    path: Path
    resolved: str
    problem: Problem = ""
    settings: Settings = field(default_factory=Settings)
    scope: Scope = field(default_factory=Scope)
    is_named: bool = True  # by this command or call, and not just remembered by an index

    def covers(self, source: str) -> bool:
        return is_within(source, self.resolved)


def is_within(path: str, folder: str) -> bool:
    """Whether one resolved path is another, or lies below it."""
    if not path.startswith(folder):
        return False
    return path[len(folder) : len(folder) + 1] in ("", os.sep) or folder.endswith(os.sep)


def ancestors(path: str) -> Iterator[str]:
    """Yield a resolved path, then each folder above it."""
    yield path
    while (above := os.path.dirname(path)) not in ("", path):  # noqa: PTH120 (Path is slow)
        yield (path := above)


def survey(path: StrPath, missing_ok: bool, settings: Settings, scope: Scope) -> Root:
    """Make the root for a path, noting whether it is missing, unreadable or empty."""
    try:
        os.stat(path)  # noqa: PTH116 (Path would take "" for the current folder)
    except OSError as error:
        if not (missing_ok and os.fspath(path) and is_missing(path)):
            raise unreadable(path, error) from None
        problem: Problem = "missing"
    else:
        problem = problem_of(Path(path))
    return Root(Path(path), source_name(os.path.realpath(path)), problem, settings, scope)


def problem_of(path: Path) -> Problem:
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
    name = os.fspath(path)
    return name if name.isascii() else _RAW_BYTE.sub(lambda b: f"\\x{ord(b[0]) & 0xFF:02x}", name)


def path_of(source: str) -> str:
    """Undo `source_name`, unless a file has the very name with the escapes."""
    raw = _ESCAPED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), source)
    return raw if raw == source or _is_absent(source) else source


def is_missing(path: StrPath) -> bool:
    """Whether a path or a stored source is known not to exist."""
    return dataset_name(path) is None and _is_absent(path_of(os.fspath(path)))


def _is_absent(path: str) -> bool:
    try:
        Path(path).stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
