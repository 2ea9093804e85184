"""A corpus: the documents of some files and folders, read as they are asked for."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import BinaryIO, TypeVar

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.compression import unpacked
from xlnet_retrieval.corpus.discovery import Finder, Skipped
from xlnet_retrieval.corpus.formats.registry import READERS
from xlnet_retrieval.corpus.formats.signatures import marked_format
from xlnet_retrieval.corpus.limits import DOCUMENT_SIZE, JSON_DEPTH, Limits
from xlnet_retrieval.corpus.roots import Root, is_missing, survey
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.corpus.stdin import STDIN, spool_standard_input
from xlnet_retrieval.corpus.streams import StrPath, faults_named, is_standard_input
from xlnet_retrieval.errors import InputError, require_choice
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import well_formed

Name = TypeVar("Name", str, StrPath)

_MOST_OPENING_FAULTS = 1000


class Corpus:
    """Documents, read afresh on each pass.

    `read_bytes` climbs to `total_bytes` during a pass. Both count bytes as they are on disk,
    and 1,000 for each document of a data set.
    `whole_sources` holds the sources that the pass has read to their end without a fault.
    """

    def __init__(
        self,
        roots: list[Root],
        files: list[Source | Skipped],
        on_skip: Callable[[InputError], object] | None,
        piped: BinaryIO | None = None,
    ) -> None:
        self.roots = roots
        self.whole_sources: set[str] = set()
        self._files, self._on_skip, self._piped = files, on_skip, piped
        self.total_bytes = sum(file.size for file in files if isinstance(file, Source))
        self.read_bytes = 0
        if piped is not None:
            weakref.finalize(self, piped.close)

    def __iter__(self) -> Iterator[Document]:
        self.read_bytes = 0
        self.whole_sources.clear()
        for file in self._files:
            if isinstance(file, Skipped):
                self._skip(file.error, file.harmless)
            else:
                start = self.read_bytes
                yield from self._documents(file)
                self.read_bytes = start + file.size

    def covers(self, source: str) -> bool:
        """Whether a document's source is one of the roots, or lies below one."""
        return any(root.covers(source) for root in self.roots)

    def has_gone(self, source: str) -> bool:
        """Whether a source below the roots no longer exists. One that cannot be seen may exist."""
        return self.covers(source) and is_missing(source)

    def _documents(self, source: Source) -> Iterator[Document]:
        good = bad = 0
        for item in self._read(source):
            if isinstance(item, Document):
                good += 1
                yield item
                continue
            bad += 1
            self._skip(item)
            if bad == _MOST_OPENING_FAULTS and not good:
                cause = f"its first {bad:,} records are all bad, so the rest were not read"
                self._skip(InputError(f"{source.path}: {cause}"))
                return
        if not bad:
            self.whole_sources.add(well_formed(source.resolved))
        if not good and not bad:
            self._skip(InputError(f"{source.path}: it holds no documents"), harmless=True)

    def _read(self, source: Source) -> Iterator[Document | InputError]:
        start = self.read_bytes
        if source.format == irds.FORMAT:
            for count, item in enumerate(irds.read_documents(source), 1):
                self.read_bytes = start + min(count * irds.DOCUMENT_BYTES, source.size)
                yield item
            return
        piped = self._piped if source.resolved == STDIN else None
        try:
            with (
                faults_named(source.path),
                nullcontext(piped) if piped else source.path.open("rb") as file,
            ):
                file.seek(0)
                if source.format == "txt" and not source.settings.format:
                    source = replace(source, format=marked_format(file) or "txt")
                stream = unpacked(file, source.path, source.limits)
                for item in READERS[source.format](source, stream):
                    self.read_bytes = max(self.read_bytes, start + min(file.tell(), source.size))
                    yield item
        except InputError as error:
            yield error
        except Exception as error:  # no file may stop a build, even one that trips up its reader
            fault = InputError(f"{source.path}: the {source.format} reader failed with {error!r}")
            fault.__cause__ = error
            yield fault

    def _skip(self, error: InputError, harmless: bool = False) -> None:
        if self._on_skip is not None:
            self._on_skip(error)
        elif not harmless:
            raise error


def read_corpus(
    paths: StrPath | Iterable[StrPath],
    *,
    on_skip: Callable[[InputError], object] | None = None,
    include: str | Iterable[str] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    missing_ok: bool = False,
    id_field: str | None = None,
    text_field: str | Iterable[str] = (),
    title_field: str | None = None,
    format: str | None = None,
    max_document_size: int = DOCUMENT_SIZE,
    max_unpacked_size: int | None = None,
    max_json_depth: int = JSON_DEPTH,
) -> Corpus:
    """Find the documents in files and folders. `-` is standard input, and `irds:NAME` a data set.

    `include` takes globs, and `exclude` globs and paths. A missing path raises InputError at
    once, unless `missing_ok`. A bad file or record, or a file of another type, is given to
    `on_skip` when its turn comes. Without `on_skip` it raises, except that files of other types
    inside folders, and files with no records, are passed over.
    """
    if format is not None:
        require_choice("format", format, tuple(READERS))
    limits = Limits(max_document_size, max_unpacked_size, max_json_depth)
    settings = Settings(id_field, tuple(_several(text_field or ())), title_field, format, limits)
    finder = Finder(settings, _several(include), _several(exclude))
    named = [_named(path, settings, missing_ok) for path in _several(paths)]
    roots: list[Root] = []
    files: list[Source | Skipped] = []
    piped = None
    for given in named:
        if isinstance(given, Root):
            roots.append(given)
            files += finder.files(given.path) if given.problem != "missing" else []
        elif given is None and piped is None:
            source, piped = spool_standard_input(settings)
            files.append(source)
        elif given is not None and given.resolved not in (root.resolved for root in roots):
            roots.append(Root(given.path, given.resolved))
            files.append(given)
    return Corpus(roots, files, on_skip, piped)


def _named(path: StrPath, settings: Settings, missing_ok: bool) -> Root | Source | None:
    """A file or folder, a data set, or None for standard input."""
    if is_standard_input(path):
        return None
    name = irds.dataset_name(path)
    return survey(path, missing_ok) if name is None else irds.source_of(name, settings)


def _several(names: Name | Iterable[Name]) -> list[Name]:
    return [names] if isinstance(names, str | os.PathLike) else list(names)
