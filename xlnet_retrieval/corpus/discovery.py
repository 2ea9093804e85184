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
from typing import NamedTuple

from xlnet_retrieval.corpus.formats.registry import READERS, SUFFIXES, format_suffix
from xlnet_retrieval.corpus.formats.signatures import guessed_format, marked_format, text_format
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.roots import Root, Scope, is_visible, is_within, source_name
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.corpus.streams import StrPath, unreadable
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.text import composed

# Text files that go by their names alone: those in capitals, and these in any letter case.
_NOTICE = re.compile(
    r"[A-Z][A-Z_-]{2,}|(?i:readme(?:[._-].+)?|changelog|changes|copyright|licen[cs]e|notes|todo)"
)
_BEIR = re.compile(r"(?i:(?:corpus|queries)\.jsonl|qrels)")


class OtherTypeError(InputError):
    """A file of a type that is not read. A folder may hold thousands, so reports count them."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A path that gives no documents. A harmless one is worth a warning but never a failure."""

    path: Path
    error: InputError
    harmless: bool = False


class _Entry(NamedTuple):
    """A file or folder that is yet to be looked at. Strings, since a `Path` is slow."""

    path: Path
    resolved: str
    relative: str  # to the root, with `/`. Empty for the root itself


def scope_of(root: StrPath, include: Sequence[str], exclude: Sequence[StrPath]) -> Scope:
    """Read globs and paths as they are meant in the working folder."""
    globs = [pattern for pattern in exclude if isinstance(pattern, str)]
    paths = (os.path.realpath(path) for path in exclude if os.fspath(path))
    below = os.path.realpath(root)
    excluded = tuple(path for path in paths if is_within(path, below) or os.path.lexists(path))
    return Scope(_anchored(include, Path(root)), _anchored(globs, Path(root)), excluded)


def _anchored(patterns: Sequence[str], root: Path) -> tuple[str, ...]:
    """Add to a pattern that begins with the root, as a shell completes it, its part below."""
    prefix = _plain(root.as_posix()) + "/"
    lines = (_line(pattern) for pattern in patterns)
    return (*patterns, *(line[len(prefix) - 1 :] for line in lines if line.startswith(prefix)))


class Finder:
    """Lists the files below each root in turn. One that is reached twice is listed once."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._entered: set[object] = set()

    def files(self, root: Root) -> list[Source | Skipped]:
        found = sorted(self._walk(root), key=lambda pair: pair[0].split("/"))
        return [item for _, item in found]

    def _walk(self, root: Root) -> Iterator[tuple[str, Source | Skipped]]:
        top, scope = os.path.realpath(root.path), root.scope
        include, exclude = Globs(scope.include), Globs(scope.exclude)
        names = Globs(_file_names(scope.include))
        excluded = tuple(os.path.join(path, "") for path in scope.excluded)  # noqa: PTH118
        pending = deque([_Entry(root.path, top, "")])
        while pending:
            path, resolved, relative = entry = pending.popleft()
            named, name = not relative, relative or path.name
            if (resolved + os.sep).startswith(excluded):
                continue
            unwanted = exclude.match(name) or bool(scope.include and not include.match(name))
            try:
                status = os.stat(path if named else resolved)  # noqa: PTH116
            except OSError as error:
                if error.errno != errno.ELOOP and not unwanted:
                    harmless = format_suffix(path) not in SUFFIXES
                    yield relative, Skipped(path, unreadable(path, error), harmless)
                continue
            if stat.S_ISDIR(status.st_mode):
                # A link to a folder above the root would bring in the root's neighbours.
                barred = not named and (is_within(top, resolved) or exclude.match(f"{name}/"))
                key = (resolved, scope, root.settings.format)  # others may want other files of it
                if not barred and key not in self._entered:
                    self._entered.add(key)
                    try:
                        _enter(entry, pending)
                    except OSError as error:
                        yield relative, Skipped(path, unreadable(path, error))
            elif unwanted or resolved in self._seen:
                continue
            elif not stat.S_ISREG(status.st_mode):
                cause = "this is a pipe, socket or device. Pipe it to standard input, and name -"
                harmless = not named and format_suffix(path) not in SUFFIXES
                yield relative, Skipped(path, input_error(path, cause), harmless)
            elif (kind := _format(path, named, names, root.settings)) is None:
                # Not marked as seen: a link to this file may have a suffix that we do read.
                yield relative, Skipped(path, _unknown_type(path), harmless=not named)
            else:
                self._seen.add(resolved)
                facts = (source_name(resolved), as_id(name), status.st_size, status.st_mtime)
                yield relative, Source(path, *facts, kind, root.settings, None, root.resolved)


def _enter(folder: _Entry, pending: deque[_Entry]) -> None:
    with os.scandir(folder.resolved) as listing:
        entries = {entry.name: entry for entry in listing}
    if "index.sqlite" in entries and "lexical" in entries and entries["lexical"].is_dir():
        return
    if "shards.json" in entries and "shard-head" in entries:  # an index with shards
        return
    corpus = _beir_corpus([folder.path / name for name in entries if _BEIR.match(name)])
    above = folder.relative and folder.relative + "/"
    for name in filter(is_visible, [corpus.name] if corpus else sorted(entries)):
        path, entry = folder.path / name, entries[name]
        # Links wait until last, so that a file is known by its own name if it has one.
        if entry.is_symlink():
            pending.append(_Entry(path, os.path.realpath(entry.path), above + name))
        else:
            pending.appendleft(_Entry(path, entry.path, above + name))


def _format(path: Path, named: bool, included: "Globs", settings: Settings) -> str | None:
    suffix = format_suffix(path)
    if kind := settings.format or SUFFIXES.get(suffix):
        return kind
    # TREC's disks and arXiv's downloads have names such as fr940104.0 and 2401.00001v2.
    may_be_marked = suffix in ("", ".xml") or suffix[1].isdigit()
    is_notice = _NOTICE.fullmatch(path.name.removesuffix(".gz"))
    is_wanted = is_notice or included.match(path.name)
    if not (may_be_marked or is_wanted):
        return None
    with suppress(OSError), path.open("rb") as stream:
        if named and not suffix:
            return guessed_format(stream, settings)
        kind = marked_format(stream) if may_be_marked else None
        if not kind and is_wanted and (kind := text_format(stream, settings)):
            return kind if is_notice else "code"
    return kind


def _file_names(patterns: Sequence[str]) -> list[str]:
    """The last part of each pattern, where it says more of a file's name than `*` does."""
    names = (pattern.replace(os.sep, "/").rpartition("/")[2] for pattern in patterns)
    return [name for name in names if name.strip("*?.")]


def as_id(name: str) -> str:
    """Turn a file name into an id that is the same in every locale and on every system."""
    return name if name.isascii() else composed(os.fsencode(name).decode(errors="backslashreplace"))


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

    def __init__(self, patterns: Sequence[str]) -> None:
        self._spec = None
        if not patterns:
            return
        from pathspec import GitIgnoreSpec

        # Neither comments nor exceptions.
        lines = [re.sub("^[#!]", r"\\\g<0>", _line(pattern)) for pattern in patterns if pattern]
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error):
            raise ConfigError(f"{' '.join(patterns)}: not a glob. Write one like '*.pdf'") from None

    def match(self, relative: str) -> bool:
        """Whether a path below the root matches. It has `/`, also at the end of a folder."""
        return self._spec is not None and self._spec.match_file(_plain(relative))


def _line(pattern: str) -> str:
    return _plain(pattern.replace(os.sep, "/")).removeprefix("./")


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
