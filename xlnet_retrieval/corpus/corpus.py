"""A corpus: the documents of some files and folders, read as they are asked for."""

import copy
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import tee
from typing import Any, BinaryIO, TypeVar

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.compression import unpacked
from xlnet_retrieval.corpus.decoding import codec_name
from xlnet_retrieval.corpus.discovery import Excludes, FileFinder, Listing, Skipped, scope_of
from xlnet_retrieval.corpus.formats.pdf import tesseract
from xlnet_retrieval.corpus.formats.registry import READERS
from xlnet_retrieval.corpus.formats.signatures import marked_format
from xlnet_retrieval.corpus.limits import DOCUMENT_SIZE, JSON_DEPTH, PARSE_TIMEOUT, Limits
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.roots import Root, is_missing, survey
from xlnet_retrieval.corpus.source import Settings, Source, log
from xlnet_retrieval.corpus.stdin import spool_standard_input
from xlnet_retrieval.corpus.streams import StrPath, errors_named, is_standard_input
from xlnet_retrieval.errors import ConfigError, InputError, require_choice
from xlnet_retrieval.records import Document, is_blank
from xlnet_retrieval.text import well_formed

Name = TypeVar("Name", str, StrPath)

# Reads one file, and calls its second argument with the number of the file's bytes read so far.
FileReader = Callable[[Source, Callable[[int], object]], Iterator[Document | InputError]]
# Leaves documents out.
Narrowing = Callable[[Iterable[Document]], Iterator[Document]]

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
        listing: Listing | None = None,
    ) -> None:
        self.roots = roots
        self._named = {root.resolved for root in roots}
        self._folders = tuple(path.removesuffix(os.sep) + os.sep for path in self._named)
        self.whole_sources: set[str] = set()
        self.total_bytes = _size(files)
        self.left = _Left(self.total_bytes)  # this and `plan` are not public
        self.plan = ReadingPlan(files, on_skip, listing or Listing())
        if piped is not None:
            weakref.finalize(self, piped.close)

    @property
    def read_bytes(self) -> int:
        return self.total_bytes - self.left.bytes

    @property
    def read_share(self) -> float:
        return self.read_bytes / (self.total_bytes or 1)

    def __iter__(self) -> Iterator[Document]:
        return reporting_skips(self, documents_and_skips(self))

    def covers(self, source: str) -> bool:
        """Whether a document's source is one of the roots, or lies below one."""
        return source in self._named or source.startswith(self._folders)

    def has_gone(self, source: str) -> bool:
        """Whether a source below the roots no longer exists. One that cannot be seen may exist."""
        return self.covers(source) and is_missing(source)


@dataclass
class _Left:
    """The bytes that a pass has yet to read. A corpus shares it with its copies."""

    bytes: int


@dataclass(frozen=True)
class ReadingPlan:
    """What a corpus reads, what reads it, and who is told of skips."""

    files: list[Source | Skipped]
    on_skip: Callable[[InputError], object] | None
    listing: Listing
    new_reader: Callable[[], FileReader] = field(default=lambda: read_source)  # once for each pass
    narrowing: Narrowing | None = None
    original: Corpus | None = None  # keeps the original alive, and so its piped file open


def replanned(corpus: Corpus, **changes: Any) -> Corpus:
    """Copy a corpus with some of its `ReadingPlan` changed. The two share `whole_sources`."""
    other = copy.copy(corpus)
    other.plan = replace(corpus.plan, original=corpus, **changes)
    other.total_bytes = _size(other.plan.files)
    return other


def _size(files: Iterable[Source | Skipped]) -> int:
    return sum(file.size for file in files if isinstance(file, Source))


def peek(corpus: Corpus) -> tuple[list[Document], Corpus]:
    """Read up to the first document with text. Also return a corpus that starts from the top.

    The file that was reached is not parsed twice, as it may be a long scan.
    """
    reached: dict[Source, Iterator[Document | InputError]] = {}
    listeners: list[Callable[[int], object]] = []

    def first(source: Source, _: object) -> Iterator[Document | InputError]:
        items = read_source(source, lambda done: [advance(done) for advance in listeners])
        reached.clear()
        if not corpus.plan.narrowing:  # or tee would hold every document that it leaves out
            items, reached[source] = tee(items)
        return items

    def again(source: Source, advance: Callable[[int], object]) -> Iterator[Document | InputError]:
        listeners[:] = [advance]
        return reached.pop(source, None) or read_source(source, advance)

    opening = []
    for document in replanned(corpus, new_reader=lambda: first, listing=Listing()):
        opening.append(document)
        if not is_blank(document):
            break
    return opening, replanned(corpus, new_reader=lambda: again)


def documents_and_skips(corpus: Corpus) -> Iterator[Document | Skipped]:
    """Make one pass over a corpus, in order. Any thread may run it."""
    corpus.left.bytes = left = corpus.total_bytes
    corpus.whole_sources.clear()
    read = corpus.plan.new_reader()
    for note in corpus.plan.listing.notes():
        log.warning("%s", note)

    def advance(done: int) -> None:
        corpus.left.bytes = min(corpus.left.bytes, left - done)

    for file in corpus.plan.files:
        if isinstance(file, Skipped):
            yield file
        else:
            yield from _outcomes(file, read(file, advance), corpus.whole_sources)
            corpus.left.bytes = left = left - file.size


def reporting_skips(corpus: Corpus, items: Iterable[Document | Skipped]) -> Iterator[Document]:
    """Yield a pass's documents. A skip goes to `on_skip`, or else is raised unless harmless."""
    return (corpus.plan.narrowing or iter)(_reporting_skips(corpus, items))


def _reporting_skips(corpus: Corpus, items: Iterable[Document | Skipped]) -> Iterator[Document]:
    for item in items:
        if isinstance(item, Document):
            yield item
        elif corpus.plan.on_skip is not None:
            corpus.plan.on_skip(item.error)
        elif not item.harmless:
            raise item.error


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
    prefix = source.settings.prefix
    for item in _read(source, advance):
        if prefix and isinstance(item, Document):
            path = {"path": prefix + source.id} if item.metadata.get("path") == source.id else {}
            item = replace(item, id=prefix + item.id, metadata=item.metadata | path)
        yield item


def _read(source: Source, advance: Callable[[int], object]) -> Iterator[Document | InputError]:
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
    except ImportError as error:  # no fault of this file, and every file of its type would fail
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
    prefix: str = "",
    hidden_text: bool = False,
    follow_links: bool = False,
    no_ignore: bool = False,
) -> Corpus:
    """Find the documents in files and folders. `-` is standard input, and `irds:NAME` a data set.

    `include` takes globs, and `exclude` globs and paths. A missing path raises InputError at
    once, unless `missing_ok`. A bad file or record, or a file of another type, is given to
    `on_skip` when its turn comes. Without `on_skip` it raises, except that files of other types
    inside folders, and files with no records, are passed over. `encoding` names the encoding of
    every text file, which is otherwise detected for each. `prefix` is put before every id.
    `hidden_text` also reads what a file hides from its reader, such as hidden rows and slides.
    Links that lead out of `paths` are left out unless `follow_links`, and so are the files that
    git ignores unless `no_ignore`.

    `ocr` reads the scanned pages of PDFs with the `tesseract` program, in English. `ocr_language`
    does so in other languages, such as `"deu+fra"`. A PDF is skipped if one of its pages takes
    more than `parse_timeout` seconds.

    >>> from pathlib import Path
    >>> _ = Path("notes.csv").write_text("id,text,year\\n7,Low tide is at noon.,2021\\n")
    >>> [(d.id, d.text, d.metadata) for d in read_corpus("notes.csv")]
    [('7', 'Low tide is at noon.', {'year': 2021})]
    """
    settings = settings_of(**locals())
    included, excluded = _several(include), _several(exclude)

    def named(path: StrPath) -> Root | Source | None:
        if is_standard_input(path):
            return None
        if (name := irds.dataset_name(path)) is not None:
            return irds.source_of(name, settings)
        scope = scope_of(path, included, excluded, follow_links=follow_links, no_ignore=no_ignore)
        return survey(path, missing_ok, settings, scope)

    return corpus_of(list(map(named, _several(paths))), settings, on_skip)


def settings_of(**options: Any) -> Settings:
    """Check the arguments of `read_corpus` that say how to read a file, and ignore the others."""
    if (kind := options["format"]) is not None:
        require_choice("format", kind, tuple(READERS))
    if not isinstance(prefix := options["prefix"], str):
        raise ConfigError(f"prefix is {prefix!r}; give it as a string", param="prefix")
    limits = ("max_document_size", "max_unpacked_size", "max_json_depth", "parse_timeout")
    language = options["ocr_language"]
    return Settings(
        id_field=options["id_field"],
        text_fields=tuple(_several(options["text_field"] or ())),
        title_field=options["title_field"],
        format=kind,
        limits=Limits(*(options[name] for name in limits)),
        encoding=codec_name(options["encoding"]),
        ocr_language=tesseract.checked_language(language) if options["ocr"] or language else None,
        prefix=well_formed(prefix),
        hidden_text=bool(options["hidden_text"]),
    )


def corpus_of(
    named: Sequence[Root | Source | None],
    settings: Settings,
    on_skip: Callable[[InputError], object] | None,
    excludes: Excludes | None = None,
) -> Corpus:
    """Make a corpus of roots and data sets. None is standard input, read with `settings`."""
    finder, piped = FileFinder([each for each in named if isinstance(each, Root)], excludes), None
    roots: list[Root] = []
    files: list[Source | Skipped] = []
    for given in named:
        if isinstance(given, Root):
            roots.append(given)
            files += finder.files(given) if given.problem != "missing" else []
        elif given is None and piped is None:
            source = spool_standard_input(settings)
            piped = source.spool
            files.append(source)
        elif given is not None and given.resolved not in (root.resolved for root in roots):
            roots.append(Root(given.path, given.resolved, settings=given.settings))
            files.append(given)
    return Corpus(roots, files, on_skip, piped, finder.listing)


def relisted(corpus: Corpus, roots: Sequence[Root], excludes: Excludes) -> Corpus:
    """Copy a corpus, with its roots listed again under other scopes."""
    local = [root for root in roots if irds.dataset_name(root.resolved) is None]
    listed = corpus_of(local, Settings(), None, excludes).plan
    streams = [f for f in corpus.plan.files if isinstance(f, Source) and f.modified is None]
    return replanned(corpus, files=[*listed.files, *streams], listing=listed.listing)


def _several(names: Name | Iterable[Name]) -> list[Name]:
    return [names] if isinstance(names, str | os.PathLike) else list(names)
