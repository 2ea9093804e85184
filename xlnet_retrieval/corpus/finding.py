"""From the paths that a user names to the files to read. Nothing is opened here."""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlnet_retrieval.corpus.beir import beir_corpus
from xlnet_retrieval.corpus.decoding import StrPath, unreadable
from xlnet_retrieval.corpus.formats import READERS, format_suffix
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError


@dataclass(frozen=True, slots=True)
class Skipped:
    """A path that gives no documents. A harmless one is worth a warning but never a failure."""

    path: Path
    error: InputError
    harmless: bool = False


def find_files(roots: Sequence[StrPath], exclude: Sequence[StrPath]) -> list[Source | Skipped]:
    """List the roots in the order given, and each one's files sorted by path."""
    finder = _Finder([_resolve(path) for path in exclude])
    found: list[Source | Skipped] = []
    for path in map(Path, roots):
        found += sorted(finder.walk(path), key=lambda item: item.path.parts)
    return found


class _Finder:
    def __init__(self, excluded: list[Path]) -> None:
        self.excluded = excluded
        self.seen: set[Path] = set()

    def walk(self, root: Path) -> Iterator[Source | Skipped]:
        resolved_root = _resolve(root)
        pending = deque([(root, resolved_root)])
        while pending:
            path, resolved = pending.popleft()
            named = path is root
            if any(resolved.is_relative_to(folder) for folder in self.excluded):
                continue
            known = format_suffix(path) in READERS
            try:
                status = path.stat()
            except OSError as error:
                if error.errno != errno.ELOOP:
                    yield Skipped(path, unreadable(path, error), harmless=not known)
                continue
            if stat.S_ISDIR(status.st_mode):
                # A link to a folder above the root would bring in the root's neighbours.
                if (named or not resolved_root.is_relative_to(resolved)) and self._new(resolved):
                    yield from self._enter(path, resolved, pending)
            elif not known:
                # Not marked as seen: a link to this file may have a suffix that we do read.
                yield Skipped(path, _unknown_type(path), harmless=not named)
            elif not stat.S_ISREG(status.st_mode):
                message = f"{path}: this is a pipe, socket or device. Save its content to a file"
                yield Skipped(path, InputError(message))
            elif self._new(resolved):
                name = path.name if named else path.relative_to(root).as_posix()
                yield Source(path, str(resolved), name, status.st_size, status.st_mtime)

    def _enter(
        self, folder: Path, resolved: Path, pending: deque[tuple[Path, Path]]
    ) -> Iterator[Skipped]:
        try:
            entries = sorted(folder.iterdir(), key=lambda path: path.name)
            if (folder / "index.sqlite").is_file() and (folder / "lexical").is_dir():
                return
            corpus = beir_corpus(entries)
            for path in [corpus] if corpus else entries:
                if path.name.startswith("."):
                    continue
                # Links wait until last, so that a file is known by its own name if it has one.
                if path.is_symlink():
                    pending.append((path, _resolve(path)))
                else:
                    pending.appendleft((path, resolved / path.name))
        except OSError as error:
            yield Skipped(folder, unreadable(folder, error))

    def _new(self, key: Path) -> bool:
        new = key not in self.seen
        self.seen.add(key)
        return new


def _resolve(path: StrPath) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a link loop


def _unknown_type(path: Path) -> InputError:
    suffix = format_suffix(path)
    kind = f"{suffix} files" if suffix else "files without a suffix"
    return InputError(f"{path}: {kind} are not read. Convert it to one of: {', '.join(READERS)}")
