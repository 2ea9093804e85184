"""From the paths that a user names to the files to read."""

import errno
import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xlnet_retrieval.corpus.formats.registry import READERS, SUFFIXES, format_suffix
from xlnet_retrieval.corpus.formats.signatures import guessed_format, marked_format, text_format
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.roots import is_visible, source_name
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.corpus.streams import StrPath, unreadable
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.text import composed

# Text files that go by their names alone: those in capitals, and these in any letter case.
_NOTICE = re.compile(
    r"[A-Z][A-Z_-]{2,}|(?i:readme(?:[._-].+)?|changelog|changes|copyright|licen[cs]e|notes|todo)"
)


class OtherTypeError(InputError):
    """A file of a type that is not read. A folder may hold thousands, so reports count them."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A path that gives no documents. A harmless one is worth a warning but never a failure."""

    path: Path
    error: InputError
    harmless: bool = False
    loud: bool = False  # whether a harmless one is logged when nobody else is told


class Finder:
    """Lists the files below each root in turn. One that is reached twice is listed once."""

    def __init__(
        self, settings: Settings, include: Sequence[str], exclude: Sequence[StrPath]
    ) -> None:
        self._settings, self._include = settings, include
        self._exclude = [pattern for pattern in exclude if isinstance(pattern, str)]
        self._excluded = [_resolve(path) for path in exclude if os.fspath(path)]
        self._seen: set[Path] = set()

    def files(self, root: Path) -> list[Source | Skipped]:
        return sorted(self._walk(root), key=lambda item: item.path.parts)

    def _walk(self, root: Path) -> Iterator[Source | Skipped]:
        resolved_root = _resolve(root)
        include, exclude = Globs(self._include, root), Globs(self._exclude, root)
        names = Globs(_file_names(self._include), root)
        pending = deque([(root, resolved_root)])
        while pending:
            path, resolved = pending.popleft()
            named = path is root
            if any(resolved.is_relative_to(folder) for folder in self._excluded):
                continue
            unwanted = exclude.match(path) or bool(self._include and not include.match(path))
            try:
                status = path.stat()
            except OSError as error:
                if error.errno != errno.ELOOP and not unwanted:
                    harmless = format_suffix(path) not in SUFFIXES
                    yield Skipped(path, unreadable(path, error), harmless)
                continue
            if stat.S_ISDIR(status.st_mode):
                # A link to a folder above the root would bring in the root's neighbours.
                above = not named and resolved_root.is_relative_to(resolved)
                if not above and not exclude.match(path, is_folder=True) and self._new(resolved):
                    yield from self._enter(path, resolved, pending)
            elif unwanted:
                continue
            elif not stat.S_ISREG(status.st_mode):
                cause = "this is a pipe, socket or device. Pipe it to standard input, and name -"
                harmless = not named and format_suffix(path) not in SUFFIXES
                yield Skipped(path, input_error(path, cause), harmless)
            elif (kind := self._format(path, named, names)) is None:
                # Not marked as seen: a link to this file may have a suffix that we do read.
                yield Skipped(path, _unknown_type(path), harmless=not named)
            elif self._new(resolved):
                name = _as_text(path.name if named else path.relative_to(root).as_posix())
                size, modified = status.st_size, status.st_mtime
                yield Source(
                    path, source_name(resolved), name, size, modified, kind, self._settings
                )

    def _format(self, path: Path, named: bool, included: "Globs") -> str | None:
        suffix = format_suffix(path)
        if kind := self._settings.format or SUFFIXES.get(suffix):
            return kind
        # TREC's disks and arXiv's downloads have names such as fr940104.0 and 2401.00001v2.
        may_be_marked = suffix in ("", ".xml") or suffix[1].isdigit()
        is_notice = _NOTICE.fullmatch(path.name.removesuffix(".gz"))
        is_wanted = is_notice or included.match_name(path)
        if not (may_be_marked or is_wanted):
            return None
        with suppress(OSError), path.open("rb") as stream:
            if named and not suffix:
                return guessed_format(stream, self._settings)
            kind = marked_format(stream) if may_be_marked else None
            if not kind and is_wanted and (kind := text_format(stream, self._settings)):
                return kind if is_notice else "code"
        return kind

    def _enter(
        self, folder: Path, resolved: Path, pending: deque[tuple[Path, Path]]
    ) -> Iterator[Skipped]:
        try:
            entries = sorted(folder.iterdir(), key=lambda path: path.name)
            if (folder / "index.sqlite").is_file() and (folder / "lexical").is_dir():
                return
            corpus = _beir_corpus(entries)
            for path in [corpus] if corpus else entries:
                if not is_visible(path.name):
                    continue
                # Links wait until last, so that a file is known by its own name if it has one.
                if path.is_symlink():
                    pending.append((path, _resolve(path)))
                else:
                    pending.appendleft((path, resolved / path.name))
        except OSError as error:
            yield Skipped(folder, unreadable(folder, error))

    def _new(self, key: Path) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new


def _file_names(patterns: Sequence[str]) -> list[str]:
    """The last part of each pattern, where it says more of a file's name than `*` does."""
    names = (pattern.replace(os.sep, "/").rpartition("/")[2] for pattern in patterns)
    return [name for name in names if name.strip("*?.")]


def _resolve(path: StrPath) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a link loop


def _as_text(name: str) -> str:
    """Turn a file name into an id that is the same in every locale and on every system."""
    return composed(os.fsencode(name).decode(errors="backslashreplace"))


def _unknown_type(path: Path) -> InputError:
    suffix = format_suffix(path)
    kind = f"{suffix} files" if suffix else "files without a suffix"
    pattern = f"*{suffix}" if suffix else path.name
    return OtherTypeError(
        f"{path}: {kind} are not read. Convert it to one of {', '.join(READERS)}, "
        f"or give --format if it is one already. If it is text, give --include '{pattern}'",
        path=path,
    )


class Globs:
    """Patterns for the paths below one root, by .gitignore's rules but in any letter case."""

    def __init__(self, patterns: Sequence[str], root: Path) -> None:
        self._root, self._spec = root, None
        if not patterns:
            return
        from pathspec import GitIgnoreSpec

        lines, prefix = [], _plain(root.as_posix()) + "/"
        for pattern in filter(None, patterns):
            line = _plain(pattern.replace(os.sep, "/")).removeprefix("./")
            lines.append(re.sub("^[#!]", r"\\\g<0>", line))  # neither comment nor exception
            if line.startswith(prefix):  # as a shell completes it
                lines.append(line[len(prefix) - 1 :])
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error):
            raise ConfigError(f"{' '.join(patterns)}: not a glob. Write one like '*.pdf'") from None

    def match(self, path: Path, is_folder: bool = False) -> bool:
        if self._spec is None or (is_folder and path == self._root):
            return False
        name = path.name if path == self._root else path.relative_to(self._root).as_posix()
        return self._spec.match_file(_plain(name) + "/" * is_folder)

    def match_name(self, path: Path) -> bool:
        return self._spec is not None and self._spec.match_file(_plain(path.name))


def _plain(name: str) -> str:
    return composed(name).lower()


def beir_file(entries: Sequence[Path], part: str) -> Path | None:
    """Find `corpus` or `queries` among a folder's entries, the unzipped one if there are both."""
    found = [path for path in entries if path.name.lower().removesuffix(".gz") == f"{part}.jsonl"]
    return min(found, key=lambda path: (len(path.name), path.name), default=None)


def _beir_corpus(entries: Sequence[Path]) -> Path | None:
    """The one file that holds documents, if these are the entries of a BEIR folder."""
    corpus = beir_file(entries, "corpus")
    if corpus and (
        beir_file(entries, "queries")
        or any(path.name.lower() == "qrels" and path.is_dir() for path in entries)
    ):
        return corpus
    return None
