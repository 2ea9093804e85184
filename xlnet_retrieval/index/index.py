"""The public `Index`."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.errors import InputError, StorageError, require_integer
from xlnet_retrieval.index.core import IndexCore
from xlnet_retrieval.index.folder import create_folder, holds_index, no_index, require_vacant
from xlnet_retrieval.options import (
    MAX_FILTER_DEPTH,
    MAX_QUERY_LENGTH,
    QUERY_BATCH,
    RERANK_DEPTH,
    SearchOptions,
    checked_id,
    checked_ids,
)
from xlnet_retrieval.records import AddSummary, Document, FieldValue, Hit
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.search.explain import Explanation, explain
from xlnet_retrieval.search.hits import within_budget
from xlnet_retrieval.search.rankers import Training, current_ranker
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.storage import maintenance
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.storage.lexical.analysis import matching_spans
from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, language_named
from xlnet_retrieval.storage.vectors.stores import checked_vectors_uri, require_usable, vectors_uri

if TYPE_CHECKING:
    from xlnet_retrieval.corpus import Corpus
    from xlnet_retrieval.encoder.encoder import Encoder


class Index:
    """Documents in a folder, searchable by words and by meaning. Threads may share one.

    >>> with Index.create("harbour-index") as index:
    ...     _ = index.add([Document("ferry", "Water in the fuel stopped both engines.")])
    ...     _ = index.add([Document("rates", "Mooring fees go up in May.")])
    ...     index.search("why did the boat lose power")[0].id
    'ferry'
    """

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        """Use `Index.create` or `Index.open`."""
        self._core = IndexCore(folder, device, precision)
        self._reopening = threading.Lock()

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        encoder: "Encoder | None" = None,
        *,
        language: str | None = None,
        vectors: str | None = None,
    ) -> Self:
        """Start an index in a new or empty folder, with the default model unless given another.

        An index that is there already is opened, and keeps its documents. `language` picks the
        stemmer and stop words. It is English for a new index, and can be changed at any time.
        So can `vectors`, where passage vectors are searched: `faiss` at first, or `milvus:URI`.
        """
        language = language and language_named(language)
        vectors = None if vectors is None else checked_vectors_uri(vectors)
        path = Path(folder).expanduser().resolve()
        if not holds_index(path):
            from xlnet_retrieval.encoder.encoder import Encoder

            require_vacant(path)
            require_usable(vectors)
            encoder = encoder or Encoder.load()
            create_folder(path, encoder, language or DEFAULT_LANGUAGE)
        index = cls.open(path, encoder)
        try:
            core_of(index).set_language(language)
            core_of(index).set_vector_store(vectors)
        except BaseException:
            index.close()
            raise
        return index

    @classmethod
    def open(
        cls,
        folder: str | os.PathLike[str],
        encoder: "Encoder | None" = None,
        *,
        device: str = "auto",
        precision: str = "auto",
    ) -> Self:
        """Open an index. Its own model is loaded when first needed, unless given as `encoder`."""
        path = Path(folder).expanduser().resolve()
        if not holds_index(path):
            raise no_index(folder)
        index = cls(path, str(device), precision)
        if encoder is not None:
            try:
                core_of(index).set_encoder(encoder)
            except BaseException:
                index.close()
                raise
        return index

    @property
    def encoder(self) -> "Encoder":
        """The index's model, which is loaded when first asked for."""
        return core_of(self).encoder

    def add(
        self,
        documents: Iterable[Document],
        *,
        progress: Callable[[int, float], None] | None = None,
        prune: "bool | Corpus" = False,
        force: bool = False,
        strict: bool = False,
        ray: str | None = None,
    ) -> AddSummary:
        """Add documents. One whose id is here already replaces that one.

        Work is committed every few seconds, and text that the index has seen is not encoded
        again. `progress` is called with the tokens encoded and the characters passed since its
        last call. `strict` raises at the first document that would be left out.

        `prune=True` then removes the documents below the roots of `read_corpus(...)` whose source
        has gone. If `documents` is derived from a corpus, give that corpus as `prune`. It refuses
        without `force` when a root is missing, unreadable or empty, or over half would go.
        Without `prune` too, it refuses to remove over half because their files are now empty.

        `ray` is the address of a Ray cluster, or `auto`. Its CPUs and GPUs then do the encoding,
        and for `read_corpus(...)` the reading too.
        """
        from xlnet_retrieval.index.ingest import add_documents  # which a search does not wait for

        if isinstance(documents, Document):
            documents = [documents]
        return add_documents(core_of(self), documents, progress, prune, force, strict, ray)

    def delete(self, ids: str | Iterable[str]) -> int:
        """Delete those of `ids` that are here, and return how many there were."""
        core, wanted = core_of(self), checked_ids(ids)
        with core.locked():
            # A restored store could reach the saved vectors' watermark by another deletion.
            with suppress(StorageError):
                core.views.save_vectors(more_to_come=True)
            with core.store.transaction() as transaction:
                found = map(transaction.entry_in_either_spelling, wanted)
                entries = dict.fromkeys(filter(None, found))
                for entry in entries:
                    transaction.delete(entry)
            core.views.save()
            maintenance.reclaim(core.store, core.views)
        return len(entries)

    def get(self, id: str) -> Document | None:
        """The stored document with this id, or None."""
        with core_of(self).store.snapshot() as snapshot:
            entry = snapshot.entry_in_either_spelling(checked_id(id))
            return entry and snapshot.document(entry)

    def search(
        self,
        query: str = "",
        k: int | None = 10,
        *,
        where: str | None = None,
        phrase: str | Iterable[str] | None = None,
        among: Iterable[str] | None = None,
        mode: str = "knrm",
        passages: int = 3,
        context: int = 0,
        min_similarity: float | None = None,
        rerank_depth: int = RERANK_DEPTH,
        max_query_length: int = MAX_QUERY_LENGTH,
        max_filter_depth: int = MAX_FILTER_DEPTH,
        unit: str = "document",
        budget: int | None = None,
    ) -> list[Hit]:
        """The `k` best documents among those that pass the filter `where`, best first.

        `phrase` keeps only documents that hold those exact words, or each of several phrases.
        `k=None` gives every document that passes. With either, the query may be left out.
        `among` keeps only the documents with those ids. `min_similarity` keeps only those whose
        best passage has at least that cosine with the query, so a search can find nothing.

        Each hit has up to `passages` passages, widened by `context` characters each way and then
        to sentence ends. `rerank_depth` is how many documents the KNRM ranker scores.

        With `unit="passage"` each hit has one passage, a document can come several times, and `k`
        counts passages. `budget` caps the sum of the passages' tokens: whole passages are taken,
        best first, until the next would not fit.
        """
        return search_with(self, [query], SearchOptions.of(locals()))[0]

    def search_many(
        self,
        queries: Iterable[str],
        k: int | None = 10,
        *,
        where: str | None = None,
        phrase: str | Iterable[str] | None = None,
        among: Iterable[str] | None = None,
        mode: str = "knrm",
        passages: int = 3,
        context: int = 0,
        min_similarity: float | None = None,
        rerank_depth: int = RERANK_DEPTH,
        max_query_length: int = MAX_QUERY_LENGTH,
        max_filter_depth: int = MAX_FILTER_DEPTH,
        unit: str = "document",
        budget: int | None = None,
    ) -> list[list[Hit]]:
        """What `search` gives for each query. Queries are encoded, and filters run, in batches."""
        if isinstance(queries, str | bytes) or not isinstance(queries, Iterable):
            raise InputError(f"queries is {type(queries).__name__}; give a list of strings")
        return search_with(self, queries, SearchOptions.of(locals()))

    def similar(
        self,
        id: str,
        k: int | None = 10,
        *,
        where: str | None = None,
        phrase: str | Iterable[str] | None = None,
        among: Iterable[str] | None = None,
        passages: int = 3,
        context: int = 0,
        min_similarity: float | None = None,
        max_query_length: int = MAX_QUERY_LENGTH,
        max_filter_depth: int = MAX_FILTER_DEPTH,
    ) -> list[Hit]:
        """The `k` other documents most like the one with this id. No model is loaded.

        A hit's score is the cosine of the two documents' vectors, and its passages are those
        nearest to the given document's vector. The options are those of `search`.
        """
        options, core = SearchOptions.of(locals()), core_of(self)
        selection = Selection.of(options)
        with core.views.current(dense=True) as view:
            entry, width = core.entry(view.snapshot, id), core.model.dimension
            return pipeline.similar(view, entry, width, options, selection.among(view))

    def explain(
        self,
        query: str,
        id: str,
        *,
        k: int = 10,
        where: str | None = None,
        phrase: str | Iterable[str] | None = None,
        mode: str = "knrm",
        passages: int = 3,
        rerank_depth: int = RERANK_DEPTH,
        among: Iterable[str] | None = None,
    ) -> Explanation:
        """Why `search` gives the document `id` its score. The options must be that search's.

        Which signals there are depends on the mode and the ranker.
        """
        require_integer("k", k, 1)
        options, core = SearchOptions.of(locals()), core_of(self)
        selection, text = Selection.of(options), SearchOptions().checked_query(query)
        with core.searching([text], dense=options.needs_vectors) as (view, (asked,)):
            entry, ranker = core.entry(view.snapshot, id), core.ranker(view.snapshot, options)
            bare = replace(options, passages=0)
            result = pipeline.search(view, asked, bare, selection.among(view), ranker)
            engine = core.engine if options.needs_vectors else None
            return explain(view, asked, result.ranked, entry, options, ranker, engine)

    def highlight(self, query: str, text: str) -> list[tuple[int, int]]:
        """The (start, end) of each word of `text` that matches a word of `query`."""
        with core_of(self).store.snapshot() as snapshot:
            return matching_spans(query, text, snapshot.language())

    def check(self, *, repair: bool = False) -> list[str]:
        """Verify the index, and return a sentence for each error: none if it is sound.

        `repair` first rebuilds the derived files from the store, which encodes nothing.
        """
        core = core_of(self)
        with core.locked() if repair else nullcontext():
            width = core.model.dimension
            errors = maintenance.find_errors(core.store, core.views, width, repair=repair)
            return errors + core.model.copy_errors(core.folder)

    def info(self) -> dict[str, Any]:
        """Counts, the model, the settings and the size on disk, as `info --json` prints them."""
        core = core_of(self)
        with core.store.snapshot() as snapshot:
            return {
                **snapshot.totals(),
                "model": core.model.name,
                "fingerprint": core.model.fingerprint,
                "dimension": core.model.dimension,
                **{n: core.model.walk[n] for n in ("segment_length", "memory_length", "layer")},
                "language": snapshot.language(),
                "vectors": vectors_uri(snapshot),
                "compressed": core.views.vectors.files.compressed_passages(snapshot),
                "default_mode": "knrm" if current_ranker(snapshot) else "hybrid",
                "ranker_queries": len(Training.read(snapshot).held_out_in),
                "bytes": _size_on_disk(core.folder),
                "format_version": snapshot.format_version(),
                "fields": {f.name: {"type": f.type, "count": f.count} for f in snapshot.fields()},
                "pending": snapshot.pending(),
                "roots": list(dict(snapshot.roots())),
            }

    def field_values(self, field: str, k: int = 10) -> list[FieldValue]:
        """The `k` commonest values of a metadata field, named as `info` lists it.

        >>> with Index.create("fields-index") as index:
        ...     _ = index.add([Document("rates", "Fees go up.", metadata={"by": "O'Neill"})])
        ...     index.field_values("by")
        [FieldValue(value="O'Neill", count=1, where="by = 'O''Neill'")]
        """
        require_integer("k", k, 1)
        if not isinstance(field, str):
            raise InputError(f"the field is {type(field).__name__}; give its name", param="field")
        with core_of(self).store.snapshot() as snapshot:
            return snapshot.field_values(field, int(k))

    def close(self) -> None:
        """Let go of the index's files. Leaving a `with` block does this."""
        self._core.close()

    def __len__(self) -> int:
        with core_of(self).store.snapshot() as snapshot:
            return len(snapshot)

    def __contains__(self, id: object) -> bool:
        with core_of(self).store.snapshot() as snapshot:
            return isinstance(id, str) and bool(snapshot.entry_in_either_spelling(checked_id(id)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _current(self) -> IndexCore:
        """The parts of the index that is in the folder now, which may have been built anew."""
        with self._reopening:
            if self._core.store.is_replaced():
                self._core = self._core.successor()
            return self._core


def core_of(index: Index) -> IndexCore:
    """The working parts of an index, for the package's other parts. Not public."""
    return index._current()  # noqa: SLF001 (the one way in)


def search_with(index: Index, queries: Iterable[str], options: SearchOptions) -> list[list[Hit]]:
    """The hits of each query. Bad options and queries are refused before a model is loaded."""
    selection = Selection.of(options)
    texts = list(map(options.checked_query, queries))
    core, found = core_of(index), []
    for at in range(0, len(texts), QUERY_BATCH):
        batch = texts[at : at + QUERY_BATCH]
        try:
            found += _search_batch(core, batch, options, selection)
        except ChangedError:  # a write overlapped this reader, which could take no lock
            found += _search_batch(core := core_of(index), batch, options, selection)
    if options.budget is None:
        return found
    return [within_budget(hits, options.budget, core.count_tokens) for hits in found]


def _search_batch(
    core: IndexCore, texts: list[str], options: SearchOptions, selection: Selection
) -> list[list[Hit]]:
    worded = [text for text in texts if not options.lists(text)]
    with core.searching(worded, dense=options.needs_vectors) as (view, asked):
        among = selection.among(view)
        ranker = core.ranker(view.snapshot, options) if asked else None
        results = (pipeline.search(view, query, options, among, ranker) for query in asked)
        return [
            pipeline.listing(view, options, among) if options.lists(text) else next(results).hits
            for text in texts
        ]


def open_or_create(
    folder: Path,
    model: str | None,
    *,
    device: str,
    precision: str,
    language: str | None = None,
    vectors: str | None = None,
    remote: bool = False,
    **walk: int | None,
) -> Index:
    """Open an index for more documents, making it if need be.

    Settings that are None take the index's own, or else the model's. Others must match it, except
    the language and the vector store, which change no vector. With `remote`, the device and the
    precision are a cluster's, and this machine need not have them.
    """
    if not holds_index(folder.expanduser()):
        from xlnet_retrieval.encoder.encoder import Encoder

        require_vacant(folder.expanduser())  # before a download, not after
        require_usable(vectors)
        here = ("cpu", "fp32") if remote else (device, precision)
        encoder = Encoder.load(model, device=here[0], precision=here[1], **walk)
        index = Index.create(folder, encoder, language=language, vectors=vectors)
        if not remote:
            return index
        index.close()
    index = Index.open(folder, device=device, precision=precision)
    try:
        core = core_of(index)
        if model is not None:
            core.model.require_model(folder, model)
        core.model.require_walk(folder, **walk)
        core.set_language(language)
        core.set_vector_store(vectors)
    except BaseException:
        index.close()
        raise
    return index


def _size_on_disk(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a writer may be merging files
            size += path.stat().st_size if path.is_file() else 0
    return size
