"""Which files below a folder git ignores."""

import os
import re
import time
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_retrieval.corpus.roots import SAVE_SECONDS, ancestors, is_within
from xlnet_retrieval.text import composed

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_Levels = tuple[tuple[str, "GitIgnoreSpec"], ...]  # each folder's patterns, the nearest first

# pathspec lets a pattern that matches a folder decide for all below it, which git does not: there
# `!docs` brings back no ignored file in docs. So each pattern and path ends with this mark.
_END = "\0"


class GitIgnores:
    """The `.gitignore` files below a root, and those above it in the same repository.

    A root that is itself ignored was named on purpose, so the files above it then do not count.
    """

    def __init__(self, top: str) -> None:
        self._top = top
        self._levels: dict[str, _Levels] = {}
        self._ignores_folder = cache(partial(self.ignores, is_folder=True))

    def ignores(self, path: str, is_folder: bool) -> bool:
        """Whether a resolved path below the root is ignored."""
        if path == self._top or not is_within(path, self._top):
            return False
        folder = os.path.dirname(path)  # noqa: PTH120
        return self._ignores_folder(folder) or _matches(self._levels_of(folder), path, is_folder)

    def _levels_of(self, folder: str) -> _Levels:
        if folder not in self._levels:
            if _is_repository(folder):
                above: _Levels = ()
            elif folder == self._top:
                above = _levels_above(folder)
            else:
                above = self._levels_of(os.path.dirname(folder))  # noqa: PTH120
            self._levels[folder] = (*_own_level(folder), *above)
        return self._levels[folder]


def _levels_above(top: str) -> _Levels:
    above = list(ancestors(top))[1:]
    if (repository := next(filter(_is_repository, above), None)) is None:
        return ()
    levels = tuple(chain(*map(_own_level, above[: above.index(repository) + 1])))
    return () if GitIgnores(repository).ignores(top, True) else levels


def _is_repository(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, ".git"))  # noqa: PTH118 (Path is slow)


def _own_level(folder: str) -> _Levels:
    lines: list[str] = []
    for name in (".git/info/exclude", ".gitignore"):  # later lines overrule earlier ones
        with suppress(OSError):
            if (path := Path(folder, name)).is_file():
                lines += _saved_text(path).splitlines()
    if not lines:
        return ()
    from pathspec import GitIgnoreSpec

    patterns = []
    for line in lines:
        with suppress(ValueError, re.error):  # git passes over a malformed pattern too
            patterns += list(GitIgnoreSpec.from_lines([_marked(line)]).patterns)
    return ((folder, GitIgnoreSpec(patterns)),)


def _saved_text(path: Path) -> str:
    """Read a file of patterns. If it has just been emptied, a save is under way, so wait for it."""
    read = partial(path.read_text, "utf-8-sig", "surrogateescape")
    if text := read():
        return text
    if (age := abs(time.time() - path.stat().st_mtime)) < SAVE_SECONDS:
        time.sleep(SAVE_SECONDS - age)
    return read()


def _marked(line: str) -> str:
    pattern = re.sub(r"(?<!\\) +$", "", composed(line))
    name = re.sub(r"/\*\*$", "/**/*", pattern.removesuffix("/"))
    return name and name + _END + "/" * pattern.endswith("/")


def _matches(levels: _Levels, path: str, is_folder: bool) -> bool:
    for folder, spec in levels:
        relative = composed(path[len(folder) :]).replace(os.sep, "/").lstrip("/")
        if (ignored := spec.check_file(relative + _END + "/" * is_folder).include) is not None:
            return ignored
    return False
