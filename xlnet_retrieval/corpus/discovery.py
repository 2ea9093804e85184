"""From the paths that a user names to the files to read."""

import errno
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from xlnet_retrieval.corpus.formats.registry import READERS, SUFFIXES, format_suffix
from xlnet_retrieval.corpus.formats.signatures import guessed_format, marked_format, text_format
from xlnet_retrieval.corpus.gitignore import GitIgnores
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.roots import (
    Root,
    Scope,
    ancestors,
    is_visible,
    is_within,
    problem_of,
    source_name,
)
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.corpus.streams import StrPath, unreadable
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.text import composed

# Text files that usually have no suffix: names in capitals, and a few names in any letter case.
_BARE_TEXT_NAME = re.compile(
    r"[A-Z][A-Z_-]{2,}|(?i:readme(?:[._-].+)?|changelog|changes|copyright|licen[cs]e|notes|todo)"
)
_BEIR = re.compile(r"(?i:(?:corpus|queries)\.jsonl|qrels)")

EXCLUDE, FOLLOW_LINKS, NO_IGNORE = "--exclude", "--follow-links", "--no-ignore"
_LEFT_OUT = {
    FOLLOW_LINKS: ("link that leads out of the roots", "links that lead out of the roots"),
    NO_IGNORE: ("file or folder that git ignores", "files and folders that git ignores"),
}


Excludes = Callable[[str, bool], bool]  # given a resolved path, and whether it is a folder


class OtherTypeError(InputError):
    """A file of a type that is not read. A folder may hold thousands, so reports count them."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A path that gives no documents. A harmless one is worth a warning but never a failure."""

    path: Path
    error: InputError
    harmless: bool = False


class LeftOut(NamedTuple):
    """A file or folder that the scope of its root leaves out."""

    path: Path
    option: str  # EXCLUDE if the user excluded it, or else the option that would read it
    target: str  # where it leads, if it is a link


@dataclass
class Listing:
    """What a walk of the roots saw besides their files. Paths are spelled as sources are."""

    left_out: dict[str, LeftOut] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)  # every folder that was listed
    mounts: set[str] = field(default_factory=set)  # folders on another drive than their parent
    dead_links: set[str] = field(default_factory=set)  # links to nothing, or to an empty folder

    def notes(self) -> Iterator[str]:
        """Yield a line for each default that has left something out."""
        for option, (one, many) in _LEFT_OUT.items():
            if paths := sorted(e.path for e in self.left_out.values() if e.option == option):
                what = f"{len(paths):,} {many}, such as" if paths[1:] else f"1 {one}:"
                yield f"Left out {what} {paths[0]}. To read such files, add {option}"


class _Unvisited(NamedTuple):
    """A file or folder that the walk has yet to visit. It uses strings, since `Path` is slow."""

    path: Path
    resolved: str
    relative: str  # to the root, with `/`. Empty for the root itself
    device: int | None = None  # of the folder above, unless the entry is a root or a link


def scope_of(
    root: StrPath, include: Sequence[str], exclude: Sequence[StrPath], **switches: bool
) -> Scope:
    """Read globs and paths as they are meant in the working folder."""
    globs = [pattern for pattern in exclude if isinstance(pattern, str)]
    paths = (os.path.realpath(path) for path in exclude if os.fspath(path))
    below = os.path.realpath(root)
    excluded = tuple(path for path in paths if is_within(path, below) or os.path.lexists(path))
    return Scope(_anchored(include, Path(root)), _anchored(globs, Path(root)), excluded, **switches)


def _anchored(patterns: Sequence[str], root: Path) -> tuple[str, ...]:
    """Add to a pattern that begins with the root, as a shell completes it, its part below."""
    prefix = _plain(root.as_posix()) + "/"
    lines = (_line(pattern) for pattern in patterns)
    return (*patterns, *(line[len(prefix) - 1 :] for line in lines if line.startswith(prefix)))


class Rules:
    """Says which paths below one root its scope leaves out. Paths are resolved."""

    def __init__(self, top: str, scope: Scope) -> None:
        self._top, self._scope, self._globs = top, scope, Globs(scope.exclude)
        self._ignores = GitIgnores(top)

    def excludes(self, path: str, is_folder: bool = False) -> bool:
        if any(is_within(path, each) for each in self._scope.excluded):
            return True
        if not self._scope.exclude or not is_within(path, self._top):
            return False
        if path == self._top:
            return not is_folder and self._globs.match(Path(path).name)
        relative = path[len(self._top) :].replace(os.sep, "/").lstrip("/")
        return self._globs.match(relative + "/" * is_folder)

    def bars(self, path: str, is_folder: bool) -> str | None:
        """Return the option by which a path is left out, if it is."""
        if self.excludes(path, is_folder):
            return EXCLUDE
        ignored = not self._scope.no_ignore and self._ignores.ignores(path, is_folder)
        return NO_IGNORE if ignored else None


class FileFinder:
    """Lists the files below each root in turn. One that is reached twice is listed once.

    A file that is reached through a link has the link's place below the root as its source, so
    that its documents go when the link does. `excludes` leaves out more than the roots' scopes do.
    """

    def __init__(self, roots: Sequence[Root], excludes: Excludes | None = None) -> None:
        self.listing, self._excludes = Listing(), excludes or (lambda path, is_folder: False)
        self._roots = {root.resolved for root in roots}
        self._seen: set[str] = set()
        self._entered: set[object] = set()

    def files(self, root: Root) -> list[Source | Skipped]:
        found = sorted(self._walk(root), key=lambda pair: pair[0].split("/"))
        return [item for _, item in found]

    def _walk(self, root: Root) -> Iterator[tuple[str, Source | Skipped]]:
        top, scope = os.path.realpath(root.path), root.scope
        rules, include = Rules(top, scope), Globs(scope.include)
        names, above = Globs(_file_names(scope.include)), top.removesuffix(os.sep) + os.sep
        pending = deque([_Unvisited(root.path, top, "")])

        def bars(place: str, is_folder: bool) -> str | None:
            return EXCLUDE if self._excludes(place, is_folder) else rules.bars(place, is_folder)

        while pending:
            path, resolved, relative, _ = entry = pending.popleft()
            named, name = not relative, relative or path.name
            place = top if named else above + relative.replace("/", os.sep)
            source, is_wanted = source_name(place), not scope.include or include.match(name)
            try:
                status = os.stat(path if named else resolved)  # noqa: PTH116
            except OSError as error:
                self.listing.dead_links.add(source)
                if error.errno != errno.ELOOP and is_wanted and not bars(place, False):
                    harmless = format_suffix(path) not in SUFFIXES
                    yield relative, Skipped(path, unreadable(path, error), harmless)
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            if not (is_folder or is_wanted):
                continue
            option = bars(place, is_folder)
            if place != resolved and not option:
                if self._is_listed_elsewhere(resolved, top):
                    continue
                stays = scope.follow_links or is_within(resolved, top)
                option = bars(resolved, is_folder) or (None if stays else FOLLOW_LINKS)
            if option:
                if source not in self.listing.folders and place not in self._seen:
                    self.listing.left_out[source] = LeftOut(path, option, source_name(resolved))
                continue
            self.listing.left_out.pop(source, None)  # an earlier root may have left it out
            if is_folder:
                if entry.device not in (None, status.st_dev):
                    self.listing.mounts.add(source)
                elif entry.device is None and not named and problem_of(path):
                    self.listing.dead_links.add(source)
                key = (resolved, scope, root.settings.format)  # another root's options may differ
                if key not in self._entered:
                    self._entered.add(key)
                    try:
                        _enter(entry, status.st_dev, pending)
                        self.listing.folders.add(source)
                    except OSError as error:
                        yield relative, Skipped(path, unreadable(path, error))
            elif resolved in self._seen:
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
                facts = (source, as_id(name), status.st_size, status.st_mtime)
                target = source_name(resolved) if place != resolved else ""
                file = Source(path, *facts, kind, root.settings, root=root.resolved, target=target)
                yield relative, file

    def _is_listed_elsewhere(self, target: str, top: str) -> bool:
        """Whether a link leads into another root, or up to a folder that holds its own root."""
        if is_within(top, target):
            return True
        inside = is_within(target, top)
        return not inside and not self._roots.isdisjoint(ancestors(source_name(target)))


def _enter(folder: _Unvisited, device: int, pending: deque[_Unvisited]) -> None:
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
        if entry.is_symlink() or _is_junction(entry):
            pending.append(_Unvisited(path, os.path.realpath(entry.path), above + name))
        else:
            pending.appendleft(_Unvisited(path, entry.path, above + name, device))


def _is_junction(entry: os.DirEntry[str]) -> bool:
    """Whether it is a Windows junction: a link to a folder, which `is_symlink` does not report."""
    if sys.platform != "win32":
        return False
    return entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT


def _format(path: Path, named: bool, included: "Globs", settings: Settings) -> str | None:
    suffix = format_suffix(path)
    if kind := settings.format or SUFFIXES.get(suffix):
        return kind
    # TREC's disks and arXiv's downloads have names such as fr940104.0 and 2401.00001v2.
    may_be_marked = suffix in ("", ".xml") or suffix[1].isdigit()
    is_bare_text = _BARE_TEXT_NAME.fullmatch(path.name.removesuffix(".gz"))
    is_wanted = is_bare_text or included.match(path.name)
    if not (may_be_marked or is_wanted):
        return None
    with suppress(OSError), path.open("rb") as stream:
        if named and not suffix:
            return guessed_format(stream, settings)
        kind = marked_format(stream) if may_be_marked else None
        if not kind and is_wanted and (kind := text_format(stream, settings)):
            return kind if is_bare_text else "code"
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
