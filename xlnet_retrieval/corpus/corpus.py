"""A corpus: the documents of some files and folders, read as they are asked for."""

import copy
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import BinaryIO, TypeVar

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.compression import unpacked
from xlnet_retrieval.corpus.decoding import codec_name
from xlnet_retrieval.corpus.discovery import Finder, Skipped
from xlnet_retrieval.corpus.formats.pdf import tesseract
from xlnet_retrieval.corpus.formats.registry import READERS, is_newly_read
from xlnet_retrieval.corpus.formats.signatures import marked_format
from xlnet_retrieval.corpus.limits import DOCUMENT_SIZE, JSON_DEPTH, PARSE_TIMEOUT, Limits
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.roots import Root, is_missing, survey
from xlnet_retrieval.corpus.source import Settings, Source, log
from xlnet_retrieval.corpus.stdin import spool_standard_input
from xlnet_retrieval.corpus.streams import StrPath, errors_named, is_standard_input
from xlnet_retrieval.errors import ConfigError, InputError, require_choice
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import well_formed

Name = TypeVar("Name", str, StrPath)

# Reads one file, and calls its second argument with the number of the file's bytes read so far.
FileReader = Callable[[Source, Callable[[int], object]], Iterator[Document | InputError]]

_MOST_OPENING_ERRORS = 1000


class Corpus:
    """The documents of some files and folders, read afresh on each pass. `read_corpus` makes one.

    `read_bytes` climbs to `total_bytes` during a pass. Both count bytes as they are on disk,
    and 1,000 for each document of a data set.
    `whole_sources` holds the sources that the pass has read to their end without an error.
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
        self.total_bytes = sum(file.size for file in files if isinstance(file, Source))
        self.read_bytes = 0
        self.plan = Plan(files, on_skip)  # for this package's own use
        if piped is not None:
            weakref.finalize(self, piped.close)

    def __iter__(self) -> Iterator[Document]:
        return reporting_skips(self, documents_and_skips(self))

    def covers(self, source: str) -> bool:
        """Whether a document's source is one of the roots, or lies below one."""
        return any(root.covers(source) for root in self.roots)

    def has_gone(self, source: str) -> bool:
        """Whether a source below the roots no longer exists. One that cannot be seen may exist."""
        return self.covers(source) and is_missing(source)


@dataclass(frozen=True)
class Plan:
    """What a corpus reads, what reads it, and who is told of skips."""

    files: list[Source | Skipped]
    on_skip: Callable[[InputError], object] | None
    new_reader: Callable[[], FileReader] = field(default=lambda: read_source)  # once for each pass


def with_reader(corpus: Corpus, new_reader: Callable[[], FileReader]) -> Corpus:
    """Copy a corpus, to read its files another way. The two share `whole_sources`."""
    other = copy.copy(corpus)
    other.plan = replace(corpus.plan, new_reader=new_reader)
    return other


def documents_and_skips(corpus: Corpus) -> Iterator[Document | Skipped]:
    """Make one pass over a corpus, in order. Any thread may run it."""
    corpus.read_bytes = start = 0
    corpus.whole_sources.clear()
    read, named = corpus.plan.new_reader(), {root.path for root in corpus.roots}

    def advance(done: int) -> None:
        corpus.read_bytes = max(corpus.read_bytes, start + done)

    for file in corpus.plan.files:
        if isinstance(file, Skipped):
            yield file
        else:
            lenient = is_newly_read(file) and file.path not in named
            for item in _outcomes(file, read(file, advance), corpus.whole_sources):
                if lenient and isinstance(item, Skipped) and not item.harmless:
                    item = replace(item, harmless=True, loud=True)
                yield item
            corpus.read_bytes = start = start + file.size


def reporting_skips(corpus: Corpus, items: Iterable[Document | Skipped]) -> Iterator[Document]:
    """Yield a pass's documents. A skip goes to `on_skip`, or else is raised unless harmless."""
    for item in items:
        if isinstance(item, Document):
            yield item
        elif corpus.plan.on_skip is not None:
            corpus.plan.on_skip(item.error)
        elif not item.harmless:
            raise item.error
        elif item.loud:
            log.warning("skipped %s", item.error)


def _outcomes(
    source: Source, items: Iterator[Document | InputError], whole_sources: set[str]
) -> Iterator[Document | Skipped]:
    """Pass on a file's documents and errors, and note whether it was read whole."""
    path, good, bad = source.path, 0, 0
    for item in items:
        if isinstance(item, Document):
            good += 1
            yield item
            continue
        bad += 1
        yield Skipped(path, item)
        if bad == _MOST_OPENING_ERRORS and not good:
            cause = f"its first {bad:,} records are all bad, so the rest were not read"
            yield Skipped(path, input_error(path, cause))
            return
    if not bad:
        whole_sources.add(well_formed(source.resolved))
    if not good and not bad:
        yield Skipped(path, input_error(path, "it holds no documents"), harmless=True)


def read_source(
    source: Source, advance: Callable[[int], object] = lambda done: None
) -> Iterator[Document | InputError]:
    """Read one file or data set. The file's own errors are yielded, never raised."""
    if source.format == irds.FORMAT:
        for count, item in enumerate(irds.read_documents(source), 1):
            advance(min(count * irds.DOCUMENT_BYTES, source.size))
            yield item
        return
    try:
        with (
            errors_named(source.path),
            nullcontext(source.spool) if source.spool else source.path.open("rb") as file,
        ):
            file.seek(0)
            if source.format == "txt" and not source.settings.format:
                source = replace(source, format=marked_format(file) or "txt")
            stream = unpacked(file, source.path, source.limits)
            for item in READERS[source.format](source, stream):
                advance(min(file.tell(), source.size))
                yield item
    except InputError as error:
        yield error
    except ImportError as error:  # it would skip every such file, and blame each
        raise ConfigError(
            f"the {source.format} reader cannot load a library ({error}). "
            "Install xlnet-retrieval again, with: pip install . -c constraints.txt"
        ) from error
    except Exception as error:  # no file may stop a build, even one that trips up its reader
        failure = input_error(source.path, f"the {source.format} reader failed with {error!r}")
        failure.__cause__ = error
        yield failure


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
    encoding: str | None = None,
    ocr: bool = False,
    ocr_language: str | None = None,
    parse_timeout: int = PARSE_TIMEOUT,
) -> Corpus:
    """Find the documents in files and folders. `-` is standard input, and `irds:NAME` a data set.

    `include` takes globs, and `exclude` globs and paths. A missing path raises InputError at
    once, unless `missing_ok`. A bad file or record, or a file of another type, is given to
    `on_skip` when its turn comes. Without `on_skip` it raises, except that files of other types
    inside folders, and files with no records, are passed over. `encoding` names the encoding of
    every text file, which is otherwise detected for each.

    `ocr` reads the scanned pages of PDFs with the `tesseract` program, in English. `ocr_language`
    does so in other languages, such as `"deu+fra"`. A PDF is skipped if one of its pages takes
    more than `parse_timeout` seconds.

    >>> from pathlib import Path
    >>> _ = Path("notes.csv").write_text("id,text,year\\n7,Low tide is at noon.,2021\\n")
    >>> [(d.id, d.text, d.metadata) for d in read_corpus("notes.csv")]
    [('7', 'Low tide is at noon.', {'year': 2021})]
    """
    if format is not None:
        require_choice("format", format, tuple(READERS))
    limits = Limits(max_document_size, max_unpacked_size, max_json_depth, parse_timeout)
    texts = tuple(_several(text_field or ()))
    language = tesseract.checked_language(ocr_language) if ocr or ocr_language else None
    settings = Settings(
        id_field, texts, title_field, format, limits, codec_name(encoding), language
    )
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
            source = spool_standard_input(settings)
            piped = source.spool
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
