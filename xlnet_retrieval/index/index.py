"""The public `Index`."""

import heapq
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.errors import ConfigError, InputError, MissingDocumentError, require_integer
from xlnet_retrieval.files import keep_private, make_private_folder
from xlnet_retrieval.index.folder import (
    holds_index,
    holds_shards,
    holds_store,
    no_index,
    write_lock,
)
from xlnet_retrieval.index.model_record import EncoderCache
from xlnet_retrieval.index.searching import search
from xlnet_retrieval.index.shard import AnyShard, Shard
from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.model.builtin import model_for
from xlnet_retrieval.options import (
    MAX_FILTER_DEPTH,
    MAX_QUERY_LENGTH,
    RERANK_DEPTH,
    SearchOptions,
    checked_ids,
    refuse_keyed,
)
from xlnet_retrieval.records import AddSummary, Document, FieldValue, Hit
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.search.explain import Explanation, explain
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.search.several import Name
from xlnet_retrieval.storage.lexical.analysis import matching_spans
from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, language_named
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.vectors.stores import require_usable

if TYPE_CHECKING:
    from xlnet_retrieval.corpus import Corpus
    from xlnet_retrieval.encoder.encoder import Encoder

# The modules that write are imported where they are used, so that a search starts faster.

_ITERATED_DOCUMENTS, _ITERATED_CHARACTERS = 500, 1_000_000  # fetched from a shard at once


class Index:
    """Documents in a folder, searchable by words and by meaning. Threads may share one.

    >>> with Index.create("harbour-index") as index:
    ...     _ = index.add([Document("ferry", "Water in the fuel stopped both engines.")])
    ...     _ = index.add([Document("rates", "Mooring fees go up in May.")])
    ...     index.search("why did the boat lose power")[0].id
    'ferry'
    """

    def __init__(self, shards: ShardList) -> None:
        """Use `Index.create` or `Index.open`."""
        self.shards = shards

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        encoder: "Encoder | None" = None,
        *,
        language: str | None = None,
        vectors: str | None = None,
        shards: int | None = None,
        ray: str | None = None,
    ) -> Self:
        """Start an index in a new or empty folder, with the default model unless given another.

        An index that is there already is opened, and keeps its documents. `language` picks the
        stemmer and stop words. It is English for a new index, and can be changed at any time.
        So can `vectors`, where passage vectors are searched: `faiss` at first, or `milvus:URI`.
        In a language other than `english` or `none`, the default model is the multilingual one.

        `shards` splits a new index into that many, each with its own writer. With `ray`, the
        address of a Ray cluster or `auto`, they lie on its machines.
        """
        if ray is not None and shards is None and not holds_shards(Path(folder).expanduser()):
            raise ConfigError("give shards with ray, or else give ray to add", param="ray")
        index = open_or_create(
            Path(folder), encoder, language=language, vectors=vectors, shards=shards, ray=ray
        )
        return cls(index.shards)

    @classmethod
    def open(
        cls,
        folder: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        encoder: "Encoder | None" = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        ray: str | None = None,
    ) -> Self:
        """Open an index. Its own model is loaded when first needed, unless given as `encoder`.

        A list of folders is opened as one index, for searching only. They must have one model and
        one language. Each hit's `index` is then its folder, as it is named in the list. Shards that
        lie on a Ray cluster need its address, or `auto`, as `ray`.

        >>> for name, text in (("boats", "The ferry lost power."), ("fees", "Rates go up.")):
        ...     with Index.create(name) as index:
        ...         _ = index.add([Document("news", text)])
        >>> with Index.open(["boats", "fees"]) as both:
        ...     both.search("why did the boat drift")[0].index
        'boats'
        """
        first, *others = (folders := _named_folders(folder)).values()
        if ray is not None and (others or not holds_shards(first)):
            raise ConfigError(
                f"{first} {'is one of several indexes' if others else 'has no shards'}, and ray is "
                "for one index that has. Leave it out",
                param="ray",
            )
        index = cls(ShardList(folders, str(device), precision, ray))
        if encoder is not None:
            try:
                index.shards.set_encoder(encoder)
            except BaseException:
                index.close()
                raise
        return index

    @property
    def encoder(self) -> "Encoder":
        """The index's model, which is loaded when first asked for."""
        return self.shards.encoder

    def add(
        self,
        documents: Iterable[Document],
        *,
        progress: Callable[[int, float], None] | None = None,
        prune: "bool | Corpus" = False,
        force: bool = False,
        strict: bool = False,
        ray: str | None = None,
        words_only: bool = False,
    ) -> AddSummary:
        """Add documents. One whose id is here already replaces that one.

        All become searchable by words first. Then every pending document is encoded, unless
        `words_only` leaves that to a later call. Work is committed every few seconds, and text
        that the index has seen is not encoded again. `progress` is called with the tokens encoded
        and the characters passed since its last call. `strict` raises at the first document that
        would be left out.

        Given `read_corpus(...)` itself, the index remembers its roots and options for `sync`, and
        parses only the files whose size or time has changed.

        Only documents that are now empty are removed, unless `prune=True` also removes those whose
        files have gone or are left out. If `documents` is derived from a corpus, give that corpus
        as `prune`. Without `force`, it raises when a root is missing, unreadable or empty, or when
        over half of the documents would go.

        `ray` is the address of a Ray cluster, or `auto`. Its machines then do the encoding,
        and for `read_corpus(...)` the reading too.
        """
        from xlnet_retrieval.corpus import Corpus
        from xlnet_retrieval.index.ingest import ingest
        from xlnet_retrieval.index.writer import AddOptions

        options = AddOptions(
            prune=bool(prune),
            origin=prune if isinstance(prune, Corpus) else None,
            force=force,
            strict=strict,
            ray=ray,
            words_only=words_only,
            progress=progress,
        )
        given = [documents] if isinstance(documents, Document) else documents
        return ingest(self.shards.only(), given, options)

    def sync(
        self,
        *,
        progress: Callable[[int, float], None] | None = None,
        prune: bool | None = None,
        force: bool = False,
        ray: str | None = None,
        words_only: bool = False,
        on_skip: Callable[[InputError], object] | None = None,
    ) -> AddSummary:
        """Follow the remembered roots: index what is new or changed, and remove what has gone.

        Where `add(prune=True)` would raise, the documents stay and a warning says why.
        `prune=False` keeps all that has gone. `prune=True` does raise, and also removes what had
        gone before an upgrade. The other options are those of `add`. A bad file is given to
        `on_skip`, or else logged.

        >>> from pathlib import Path
        >>> from xlnet_retrieval import read_corpus
        >>> Path("log").mkdir()
        >>> _ = Path("log/may.txt").write_text("The ferry was late.")
        >>> with Index.create("log-index") as index:
        ...     _ = index.add(read_corpus("log"))
        ...     _ = Path("log/june.txt").write_text("The pump was mended.")
        ...     summary = index.sync()
        >>> summary.added, summary.unchanged
        (1, 1)
        """
        from xlnet_retrieval.index import roots
        from xlnet_retrieval.index.ingest import ingest
        from xlnet_retrieval.index.writer import AddOptions

        index = self.shards.only()
        known = index.head.read(roots.remembered)
        options = AddOptions(
            prune=prune, force=force, ray=ray, words_only=words_only, progress=progress
        )
        return ingest(index, roots.corpus_at(index, known, on_skip or roots.log_skip), options)

    def watch(
        self,
        stop: threading.Event | None = None,
        *,
        on_change: Callable[[AddSummary], object] | None = None,
    ) -> None:
        """Follow edits, renames and deletes below the remembered roots, until `stop` is set.

        Each pass does what `sync()` does. Other threads may search meanwhile, and other programs
        may write. `on_change` is called once the first pass over the roots is searchable by words,
        and after each later one that changed something.
        """
        from xlnet_retrieval.index.watch import watch

        watch(self.shards.only, stop or threading.Event(), on_change)

    def delete(self, ids: str | Iterable[str]) -> int:
        """Erase the documents with these ids from every file, and return how many there were.

        A file's document stays out until that file itself is named to `add`. Each call rewrites
        the index's files, so give many ids at once.
        """
        from xlnet_retrieval.index.writer import delete

        return delete(self.shards.only(), checked_ids(ids))

    def reencode(
        self,
        encoder: "Encoder | None" = None,
        *,
        progress: Callable[[int, float], None] | None = None,
        ray: str | None = None,
    ) -> None:
        """Move the index to another model, by default the one that a new index would get.

        It encodes the stored text, so it needs none of the files. Searches use the old model until
        it is done. After a stop, the same call goes on. `progress` and `ray` are those of `add`.

        >>> from xlnet_retrieval import Encoder
        >>> with Index.create("moving-index") as index:
        ...     _ = index.add([Document("rates", "Mooring fees go up in May.")])
        ...     index.reencode(Encoder.load("xlnet-nano-v2"))
        ...     index.info()["model"], [document.id for document in index]
        ('xlnet-nano-v2', ['rates'])
        """
        from xlnet_retrieval.encoder.encoder import Encoder
        from xlnet_retrieval.index.reencode import reencode
        from xlnet_retrieval.index.writer import AddOptions

        index = self.shards.only()
        if not isinstance(encoder, Encoder | None):
            raise ConfigError(f"encoder is {encoder!r}; give Encoder.load(NAME)", param="encoder")
        encoder = reencode(index, encoder, AddOptions(ray=ray, progress=progress))
        if not (ray or index.ray):
            self.shards.set_encoder(encoder)

    def get(self, id: str, *, index: str | None = None) -> Document | None:
        """The stored document with this id, or None.

        Where several indexes are open and have the id, `index` says which, as a hit names it.
        """
        try:
            return self.shards.document(id, index)[1]
        except MissingDocumentError:
            return None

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
        min_confidence: float | None = None,
        keep_duplicates: bool = False,
        reranker: str | None = None,
    ) -> list[Hit]:
        """The `k` best documents among those that pass the filter `where`, best first.

        `phrase` keeps only documents that hold those exact words, or each of several phrases.
        `k=None` gives every document that passes. With either, the query may be left out.
        `among` keeps only the documents with those ids. `min_similarity` keeps only those whose
        best passage has at least that cosine with the query, so a search can find nothing.

        Each hit has up to `passages` passages, widened by `context` characters each way and then
        to sentence ends. `rerank_depth` is how many documents the KNRM ranker scores.

        With `unit="passage"` each hit has one passage, a document can come several times, and `k`
        counts passages. A passage then comes once, unless `keep_duplicates`. `budget` caps the
        tokens of the passages' `prompt_text`: whole ones are taken until the next would not fit.

        `min_confidence` leaves out the passages with a lower `confidence`, and a document with no
        other. `reranker` names a sentence-transformers cross-encoder, to reorder the best ten hits.
        """
        options = SearchOptions.of(locals())
        return search(self.shards, [query], options, Selection.of(options))[0]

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
        min_confidence: float | None = None,
        keep_duplicates: bool = False,
        reranker: str | None = None,
    ) -> list[list[Hit]]:
        """What `search` gives for each query, found in batches. Hundreds use worker processes."""
        if isinstance(queries, str | bytes) or not isinstance(queries, Iterable):
            raise InputError(f"queries is {type(queries).__name__}; give a list of strings")
        refuse_keyed("queries", queries)
        options = SearchOptions.of(locals())
        from xlnet_retrieval.index.search_workers import search_each

        return list(search_each(self.shards, queries, options))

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
        index: str | None = None,
    ) -> list[Hit]:
        """The `k` other documents most like the one with this id. No model is loaded.

        A hit's score is the cosine of the two documents' vectors, and its passages are those
        nearest to the given document's vector. The options are those of `search`, and `index`
        is that of `get`.
        """
        options = SearchOptions.of(locals())
        searching = self.shards.searching([], Selection.of(options), dense=False, vectors=True)
        with searching as (shards, _):
            return pipeline.similar(shards, id, index, options)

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
        index: str | None = None,
        min_similarity: float | None = None,
        start: int | None = None,
    ) -> Explanation:
        """Why `search` gives the document `id` its score. The options must be that search's.

        Which signals there are depends on the mode and the ranker. `index` is that of `get`. With
        `start`, it explains the passage that starts there, in a search with `unit="passage"`.
        """
        require_integer("k", k, 1)
        options = SearchOptions.of(locals())
        selection, text = Selection.of(options), SearchOptions().checked_query(query)
        searching = self.shards.searching([text], selection, dense=options.needs_vectors)
        with searching as (shards, (asked,)):
            ranker = self.shards.ranker(shards, options)
            return explain(shards, asked, id, index, options, ranker, start)

    def highlight(self, query: str, text: str) -> list[tuple[int, int]]:
        """The (start, end) of each word of `text` that matches a word of `query`."""
        return matching_spans(query, text, self.shards.language())

    def check(self, *, repair: bool = False) -> list[str]:
        """Verify the index, and return a sentence for each error: none if it is sound.

        `repair` first rebuilds the derived files from the store, which encodes nothing.
        """
        from xlnet_retrieval.index import draft

        index = self.shards.only()
        with index.head.locked() if repair else nullcontext():
            if repair:
                index.everywhere(draft.drop_outdated)
            each = index.everywhere(Shard.errors, repair)
        parts = (*range(len(index.shards)), "head")
        names = [f"shard-{part}: " for part in parts] if index.placement else [""]
        return [name + error for name, errors in zip(names, each, strict=True) for error in errors]

    def info(self) -> dict[str, Any]:
        """Counts, the model, the settings and the size on disk, as `info --json` prints them.

        Of several indexes it gives the sums, and each one's own under `indexes`.
        """
        from xlnet_retrieval.index.summary import description

        return description(self.shards.indexes())

    def field_values(self, field: str, k: int = 10) -> list[FieldValue]:
        """The `k` commonest values of a metadata field, named as `info` lists it.

        Of several indexes or shards, it sums the counts of each one's 1,000 commonest.

        >>> with Index.create("fields-index") as index:
        ...     _ = index.add([Document("rates", "Fees go up.", metadata={"by": "O'Neill"})])
        ...     index.field_values("by")
        [FieldValue(value="O'Neill", count=1, where="by = 'O''Neill'")]
        """
        require_integer("k", k, 1)
        if not isinstance(field, str):
            raise InputError(f"the field is {type(field).__name__}; give its name", param="field")
        from xlnet_retrieval.index.summary import commonest_values

        return commonest_values(list(self.shards.indexes().values()), field, int(k))

    def close(self) -> None:
        """Let go of the index's files. Leaving a `with` block does this."""
        self.shards.close()

    def __len__(self) -> int:
        return sum(self.shards.read(len))

    def __iter__(self) -> Iterator[Document]:
        """Yield every document, in the order of their ids. The index may be changed meanwhile."""
        shards = (shard for index in self.shards.indexes().values() for shard in index.shards)
        return heapq.merge(*map(_documents_of, shards), key=lambda document: document.id)

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and any(self.shards.entries(id).values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _documents_of(shard: AnyShard) -> Iterator[Document]:
    after, limits = "", (_ITERATED_DOCUMENTS, _ITERATED_CHARACTERS)
    while documents := shard.apply(Shard.read, Snapshot.documents_after, after, *limits):
        yield from documents
        after = documents[-1].id


def _named_folders(given: object) -> dict[Name, Path]:
    """The folders to open, by the names that hits will have. One given twice counts once."""
    alone = isinstance(given, str | os.PathLike)
    folders: list[Any] = [given] if alone or not isinstance(given, Iterable) else list(given)
    if not folders or not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise InputError("give an index's folder, or a list of such folders", param="folder")
    names: dict[Path, Name] = {}
    for folder in map(os.fspath, folders):
        if not holds_index(path := Path(folder).expanduser().resolve()):
            raise no_index(folder)
        names.setdefault(path, None if alone else folder)
    return {name: path for path, name in names.items()}


def open_or_create(
    folder: Path,
    model: "str | Encoder | None",
    *,
    device: str = "auto",
    precision: str = "auto",
    language: str | None = None,
    vectors: str | None = None,
    shards: int | None = None,
    ray: str | None = None,
    replace_lost: bool = False,
    **walk: Any,
) -> Index:
    """Open an index for more documents, and first make whatever it lacks.

    Settings that are None take the index's own, or else the model's. Others must match it, except
    the language and the vector store, which change no vector.
    """
    from xlnet_retrieval.index.creation import Blueprint, make_shards, place_of_head
    from xlnet_retrieval.index.ray.connection import connected

    folder, language = folder.expanduser().resolve(), language and language_named(language)
    name, given = (model, None) if isinstance(model, str) else (None, model)
    head = place_of_head(folder, shards)
    ray_of_shards = ray if head != folder else None
    with (
        nullcontext() if ray_of_shards is None else connected(ray) as cluster,
        ExitStack() as opened,
    ):
        if not holds_store(head):
            require_usable(vectors)
            encoders, wanted = EncoderCache(device, precision), name or model_for(language)
            encoder = given or encoders.load(wanted, for_cluster=bool(ray), **walk)
            make_private_folder(folder)
            Blueprint.of(encoder, language or DEFAULT_LANGUAGE).make(head)
            name, given = None, given if ray else encoder  # it needs no second load or check
        if head != folder:
            with write_lock(head):
                make_shards(folder, shards or 0, cluster, replace_lost)
            keep_private(folder)
        index = Index.open(folder, given, device=device, precision=precision, ray=ray_of_shards)
        opened.callback(index.close)
        own = index.shards.only()
        if name is not None:
            own.head.model.require_model(folder, name)
        own.head.model.require_walk(folder, **walk)
        own.set_language(language)
        own.set_vector_store(vectors)
        opened.pop_all()
    return index
