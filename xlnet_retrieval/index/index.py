"""The public `Index`."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.devices import PRECISIONS, check_device_name
from xlnet_retrieval.errors import InputError, StorageError, require_choice
from xlnet_retrieval.index.folder import holds_index, lay_out, require_vacant, write_lock
from xlnet_retrieval.index.intake import AddSummary
from xlnet_retrieval.index.model_record import ModelRecord
from xlnet_retrieval.index.overlap import read_ahead
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.index.ray.reader import read_on
from xlnet_retrieval.index.ray.writer import ClusterWriter
from xlnet_retrieval.index.sync import Pruning, corpus_to_prune
from xlnet_retrieval.index.writer import Progress, Writer
from xlnet_retrieval.options import MAX_QUERY_LENGTH, QUERY_BATCH, RERANK_DEPTH
from xlnet_retrieval.records import Document, Hit, RankerWeights
from xlnet_retrieval.search import explain as explaining
from xlnet_retrieval.search.candidates import Search
from xlnet_retrieval.search.listing import listing
from xlnet_retrieval.search.pipeline import Rerank, alike, answer
from xlnet_retrieval.search.rankers import Training, current_ranker
from xlnet_retrieval.search.request import Request
from xlnet_retrieval.search.selection import Selection, checked_text
from xlnet_retrieval.storage import maintenance
from xlnet_retrieval.storage.filter_syntax import MAX_NESTING
from xlnet_retrieval.storage.lexical.analysis import matching_spans
from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, language_named
from xlnet_retrieval.storage.schema import FORMAT_VERSION
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.stores import checked_vectors_uri, require_usable, vectors_uri
from xlnet_retrieval.storage.view import Views
from xlnet_retrieval.text import well_formed

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Engine

logger = logging.getLogger(__name__)


class Index:
    """Documents in a folder, searchable by words and by meaning. Threads may share one."""

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        """Use `Index.create` or `Index.open`."""
        check_device_name(device)
        require_choice("precision", precision, PRECISIONS)
        self._folder, self._device, self._precision = folder, device, precision
        self._store = Store(folder)
        with self._store.snapshot() as snapshot:
            self._model = ModelRecord(**snapshot.setting("model"))
        self._views = Views(folder, self._store, self._model.dimension)
        self._encoder: Encoder | None = None
        self._given_precision: dict[str, str] = {}
        self._loading, self._writing = threading.Lock(), threading.RLock()
        self._said_no_ranker = False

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
            lay_out(path, encoder, language or DEFAULT_LANGUAGE)
        index = cls.open(path, encoder)
        try:
            index._take_language(language)
            index._take_vectors(vectors)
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
            raise StorageError(
                f"{folder} holds no index. Build one with: xlnet-retrieve index CORPUS --index DIR"
            )
        index = cls(path, str(device), precision)
        if encoder is not None:
            try:
                encoder = index._model.encoder_for(path, encoder)
            except BaseException:
                index.close()
                raise
            index._take_encoder(encoder)
            index._given_precision = {encoder.device.partition(":")[0]: encoder.precision}
        return index

    @property
    def encoder(self) -> "Encoder":
        with self._loading:
            if self._encoder is None:
                return self._take_encoder(
                    self._model.load(self._folder, self._device, self._precision)
                )
            return self._encoder

    def add(
        self,
        documents: Iterable[Document],
        *,
        progress: Progress | None = None,
        prune: bool | Corpus = False,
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

        `ray` is the address of a Ray cluster, or `auto`. Its CPUs and GPUs then do the encoding,
        and for `read_corpus(...)` the reading too.
        """
        if isinstance(documents, Document):
            documents = [documents]
        corpus = corpus_to_prune(documents, prune)
        with ExitStack() as stack:
            cluster = None
            if ray is not None:
                cluster = stack.enter_context(Cluster(ray, self._device, self._precisions()))
            if isinstance(documents, Corpus) and cluster:
                documents = read_on(cluster, documents)
            elif isinstance(documents, Corpus):  # other iterables may be bound to this thread
                documents = stack.enter_context(read_ahead(documents))
            return self._add(documents, cluster, progress, corpus, force, strict)

    def delete(self, ids: str | Iterable[str]) -> int:
        """Delete those of `ids` that are here, and return how many there were."""
        wanted = _ids(ids)
        with self._locked():
            # A restored store could reach the mark of the saved vectors by another deletion.
            with suppress(StorageError):
                self._views.save_vectors(more_to_come=True)
            with self._store.transaction() as transaction:
                found = map(transaction.entry_in_either_spelling, wanted)
                entries = dict.fromkeys(filter(None, found))
                for entry in entries:
                    transaction.delete(entry)
            self._views.save()
            maintenance.reclaim(self._store, self._views)
        return len(entries)

    def get(self, id: str) -> Document | None:
        """The stored document with this id, or None."""
        with self._store.snapshot() as snapshot:
            entry = snapshot.entry_in_either_spelling(_id(id))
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
        max_filter_depth: int = MAX_NESTING,
    ) -> list[Hit]:
        """The `k` best documents among those that pass the filter `where`, best first.

        `phrase` keeps only documents that hold those exact words, or each of several phrases.
        `k=None` gives every document that passes. With either, the query may be left out.
        `among` keeps only the documents with those ids. `min_similarity` keeps only those whose
        best passage has at least that cosine with the query, so a search can find nothing.

        Each hit has up to `passages` passages, widened by `context` characters each way and then
        to sentence ends. `rerank_depth` is how many documents the KNRM ranker scores.
        """
        return self.search_many(
            [query],
            k,
            where=where,
            phrase=phrase,
            among=among,
            mode=mode,
            passages=passages,
            context=context,
            min_similarity=min_similarity,
            rerank_depth=rerank_depth,
            max_query_length=max_query_length,
            max_filter_depth=max_filter_depth,
        )[0]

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
        max_filter_depth: int = MAX_NESTING,
    ) -> list[list[Hit]]:
        """What `search` gives for each query. Queries are encoded, and filters run, in batches."""
        if isinstance(queries, str | bytes) or not isinstance(queries, Iterable):
            raise InputError(f"queries is {type(queries).__name__}; give a list of strings")
        ids = None if among is None else _ids(among)
        request = Request(
            k=k,
            selection=Selection.of(where, phrase, max_query_length, max_filter_depth, ids),
            mode=mode,
            passages=passages,
            context=context,
            min_similarity=min_similarity,
            rerank_depth=rerank_depth,
        )
        texts = [checked_text("query", query, max_query_length) for query in queries]
        texts = [text if request.lists(text) else _searchable(text) for text in texts]
        batches = (texts[at : at + QUERY_BATCH] for at in range(0, len(texts), QUERY_BATCH))
        return [hits for batch in batches for hits in self._answers(batch, request)]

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
        max_filter_depth: int = MAX_NESTING,
    ) -> list[Hit]:
        """The `k` other documents most like the one with this id. No model is loaded.

        A hit's score is the cosine of the two documents' vectors, and its passages are those
        nearest to the given document's vector. The options are those of `search`.
        """
        ids = None if among is None else _ids(among)
        request = Request(
            k=k,
            selection=Selection.of(where, phrase, max_query_length, max_filter_depth, ids),
            passages=passages,
            context=context,
            min_similarity=min_similarity,
        )
        with self._views.current(dense=True) as view:
            if not (entry := view.snapshot.entry_in_either_spelling(_id(id))):
                raise InputError(f"{self._folder} has no document {id!r}")
            return alike(view, entry, self._model.dimension, request)

    def check(self, *, repair: bool = False) -> list[str]:
        """Verify the index, and return a sentence for each fault: none if it is sound.

        `repair` first rebuilds the derived files from the store, which encodes nothing.
        """
        with self._locked() if repair else nullcontext():
            errors = maintenance.find_errors(
                self._store, self._views, self._model.dimension, repair=repair
            )
            return errors + self._model.copy_errors(self._folder)

    def highlight(self, query: str, text: str) -> list[tuple[int, int]]:
        """The (start, end) of each word of `text` that matches a word of `query`."""
        with self._store.snapshot() as snapshot:
            return matching_spans(query, text, snapshot.language())

    explain = explaining.explain

    def info(self) -> dict[str, Any]:
        """Counts, the model, the settings and the size on disk, as `info --json` prints them."""
        with self._store.snapshot() as snapshot:
            totals, language = snapshot.totals(), snapshot.language()
            ranker, training = current_ranker(snapshot), Training.read(snapshot)
            place = vectors_uri(snapshot)
            compressed = self._views.vectors.files.compressed_passages(snapshot)
        size = 0
        for path in self._folder.rglob("*"):
            with suppress(FileNotFoundError):  # a writer may be merging files
                size += path.stat().st_size if path.is_file() else 0
        return {
            **totals,
            "model": self._model.name,
            "fingerprint": self._model.fingerprint,
            "dimension": self._model.dimension,
            **{n: self._model.walk[n] for n in ("segment_length", "memory_length", "layer")},
            "language": language,
            "vectors": place,
            "compressed": compressed,
            "default_mode": "knrm" if ranker else "hybrid",
            "ranker_queries": len(training.held_out_in),
            "bytes": size,
            "format_version": FORMAT_VERSION,
        }

    def close(self) -> None:
        """Let go of the index's files. Leaving a `with` block does this."""
        self._views.close()
        self._store.close()

    def __len__(self) -> int:
        with self._store.snapshot() as snapshot:
            return len(snapshot)

    def __contains__(self, id: object) -> bool:
        with self._store.snapshot() as snapshot:
            return isinstance(id, str) and bool(snapshot.entry_in_either_spelling(_id(id)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(
        self,
        documents: Iterable[Document],
        cluster: Cluster | None,
        progress: Progress | None,
        prune: Corpus | None,
        force: bool,
        strict: bool,
    ) -> AddSummary:
        with self._locked():
            pruning = None if prune is None else Pruning(self._store, prune, force)
            parts = (self._store, lambda: self.encoder, self._views, progress, pruning, strict)
            writer = ClusterWriter(cluster, *parts) if cluster else Writer(*parts)
            summary = writer.add(documents)
            maintenance.reclaim(self._store, self._views)
            return summary

    def _precisions(self) -> dict[str, str]:
        """For a cluster's workers. An encoder that was given sets it for its kind of device."""
        return dict.fromkeys(("cpu", "cuda"), self._precision) | self._given_precision

    def _engine(self) -> "Engine":
        from xlnet_retrieval.encoder.encoder import engine_of

        return engine_of(self.encoder)

    def _answers(self, queries: list[str], request: Request) -> list[list[Hit]]:
        worded = [query for query in queries if not request.lists(query)]
        engine = self._engine() if worded and request.needs_vectors else None
        encoded = dict(zip(worded, engine.encode_queries(worded), strict=True)) if engine else {}
        with self._views.current(engine) as view:
            selection = request.selection
            among = selection.among(view) if worded else None
            rerank = self._reranking(view.snapshot, request) if worded else None
            return [
                listing(view, selection, request.k, request.passages, request.context)
                if request.lists(query)
                else answer(Search(view, query, encoded.get(query), among), query, request, rerank)
                for query in queries
            ]

    def _reranking(self, snapshot: Snapshot, request: Request) -> Rerank | None:
        if request.mode != "knrm" or not (ranker := self._ranker(snapshot)):
            return None
        engine = self._engine()
        return lambda search, ranked: search.rerank(ranked, ranker, request.rerank_depth, engine)

    def _ranker(self, snapshot: Snapshot) -> RankerWeights | None:
        """Read for each search, since another program may have trained one."""
        if not (ranker := current_ranker(snapshot)) and not self._said_no_ranker:
            self._said_no_ranker = True
            logger.warning("This index's model has no KNRM ranker, so the mode is hybrid")
        return ranker

    def _trained_on(self, queries: Mapping[str, str]) -> list[str]:
        with self._store.snapshot() as snapshot:
            training = Training.read(snapshot)
        return [name for name, text in queries.items() if training.blind_to(text)]

    def _take_encoder(self, encoder: "Encoder") -> "Encoder":
        from xlnet_retrieval.encoder.encoder import engine_of

        self._encoder, self._views.device = encoder, engine_of(encoder).device
        return encoder

    def _take_vectors(self, place: str | None) -> None:
        with self._store.snapshot() as snapshot:
            if place is None or (place := checked_vectors_uri(place)) == vectors_uri(snapshot):
                return
        with self._locked():
            self._views.vectors.move_to(place)

    def _take_language(self, language: str | None) -> None:
        with self._store.snapshot() as snapshot:
            if not language or (language := language_named(language)) == snapshot.language():
                return
        with self._locked():
            with self._store.transaction() as transaction:
                transaction.set("language", language)
            logger.info("The language of %s is now %s", self._folder, language)
            self._views.sync()

    @contextmanager
    def _searching(
        self, query: str, selection: Selection | None, *, dense: bool
    ) -> Iterator[Search]:
        query = _searchable(query)
        engine = self._engine() if dense else None
        encoded = engine.encode_query(query) if engine else None
        with self._views.current(engine) as view:
            yield Search(view, query, encoded, selection.among(view) if selection else None)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Our own threads wait their turn. Another program is refused."""
        if self._store.read_only:
            raise StorageError(f"{self._folder} is read-only, so it can only be searched")
        with self._writing, write_lock(self._folder):
            yield


def _searchable(query: object) -> str:
    if not isinstance(query, str):
        raise InputError(f"the query is {type(query).__name__}; give it as a string")
    if not query.strip():
        raise InputError("the query is empty; give some words to search for")
    return well_formed(query)


def _ids(values: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_id, [values] if isinstance(values, str) else values))


def _id(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"the id {value!r} is {type(value).__name__}; ids are strings")
    return well_formed(value)
