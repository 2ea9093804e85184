"""The public `Index`."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from xlnet_retrieval.errors import (
    ConfigError,
    InputError,
    MissingDocumentError,
    StorageError,
    require_integer,
)
from xlnet_retrieval.index.folder import (
    HEAD_FOLDER,
    create_folder,
    holds_index,
    holds_shards,
    no_index,
    require_vacant,
)
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.index.summary import described, merged_descriptions, merged_values
from xlnet_retrieval.model.builtin import model_for
from xlnet_retrieval.options import (
    MAX_FILTER_DEPTH,
    MAX_QUERY_LENGTH,
    QUERY_BATCH,
    RERANK_DEPTH,
    SearchOptions,
    checked_id,
    checked_ids,
    refuse_keyed,
)
from xlnet_retrieval.records import AddSummary, Document, FieldValue, Hit
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.search.explain import Explanation, explain
from xlnet_retrieval.search.hits import within_budget
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.search.shards import Name
from xlnet_retrieval.storage import maintenance
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.storage.lexical.analysis import matching_spans
from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, language_named
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.stores import checked_vectors_uri, require_usable

if TYPE_CHECKING:
    from xlnet_retrieval.corpus import Corpus
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.index.ingest import AddOptions

T = TypeVar("T")

_VALUES_OF_EACH = 1000  # of several indexes, when a field's commonest values are summed


class Index:
    """Documents in a folder, searchable by words and by meaning. Threads may share one.

    >>> with Index.create("harbour-index") as index:
    ...     _ = index.add([Document("ferry", "Water in the fuel stopped both engines.")])
    ...     _ = index.add([Document("rates", "Mooring fees go up in May.")])
    ...     index.search("why did the boat lose power")[0].id
    'ferry'
    """

    def __init__(
        self, folder: Path | ShardList, device: str = "auto", precision: str = "auto"
    ) -> None:
        """Use `Index.create` or `Index.open`."""
        if not isinstance(folder, ShardList):
            folder = ShardList({None: folder}, device, precision)
        self.shards = folder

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
        language = language and language_named(language)
        vectors = None if vectors is None else checked_vectors_uri(vectors)
        path = Path(folder).expanduser().resolve()
        if shards is not None or holds_shards(path):
            head = partial(cls.create, encoder=encoder, language=language)
            return cls(sharded_group(path, head, shards, ray=ray, vectors=vectors))
        if ray is not None:
            raise ConfigError("give shards with ray, or else give ray to add", param="ray")
        if not holds_index(path):
            from xlnet_retrieval.encoder.encoder import Encoder

            require_vacant(path)
            require_usable(vectors)
            encoder = encoder or Encoder.load(model_for(language))
            create_folder(path, encoder, language or DEFAULT_LANGUAGE)
        index = cls.open(path, encoder)
        try:
            index.shards.head.set_language(language)
            index.shards.head.set_vector_store(vectors)
        except BaseException:
            index.close()
            raise
        return index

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
        index = cls(_group(_named_folders(folder), str(device), precision, ray))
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

        `prune=True` then removes the documents below the roots of `read_corpus(...)` whose source
        has gone. If `documents` is derived from a corpus, give that corpus as `prune`. It refuses
        without `force` when a root is missing, unreadable or empty, or over half would go.
        Without `prune` too, it refuses to remove over half because their files are now empty.

        `ray` is the address of a Ray cluster, or `auto`. Its CPUs and GPUs then do the encoding,
        and for `read_corpus(...)` the reading too.
        """
        from xlnet_retrieval.index.ingest import AddOptions  # which a search does not wait for

        if isinstance(documents, Document):
            documents = [documents]
        options = AddOptions(
            progress=progress,
            prune=prune,
            force=force,
            strict=strict,
            ray=ray,
            words_only=words_only,
        )
        return add_with(self, documents, options)

    def sync(
        self,
        *,
        progress: Callable[[int, float], None] | None = None,
        prune: bool = False,
        force: bool = False,
        ray: str | None = None,
        words_only: bool = False,
        on_skip: Callable[[InputError], object] | None = None,
    ) -> AddSummary:
        """Read the remembered roots again with their options, and encode what is pending.

        The options are those of `add`. A bad file is given to `on_skip`, or else logged.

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

        with files_of(self) as snapshot:
            corpus = roots.corpus_at(
                roots.remembered(snapshot), snapshot, on_skip or roots.log_skip
            )
        folder = self.shards.sharded or self.shards.head.folder
        for doubt in () if prune else roots.doubts(corpus, folder):
            roots.logger.warning("%s", doubt)
        return self.add(
            corpus, progress=progress, prune=prune, force=force, ray=ray, words_only=words_only
        )

    def watch(
        self,
        stop: threading.Event | None = None,
        *,
        on_change: Callable[[AddSummary], object] | None = None,
    ) -> None:
        """Follow edits, renames and deletes below the remembered roots, until `stop` is set.

        It prunes as `sync(prune=True)` does, but only logs a refusal. Other threads may search
        meanwhile, and other programs may write. `on_change` is called once the first pass over
        the roots is searchable by words, and after each later one that changed something.
        """
        from xlnet_retrieval.index.watch import watch

        self.shards.require_unsharded("follow its files")
        watch(lambda: self.shards.head, stop or threading.Event(), on_change)

    def delete(self, ids: str | Iterable[str]) -> int:
        """Delete those of `ids` that are here, and return how many there were."""
        self.shards.require_writable()
        return sum(self.shards.apply(partial(_delete, checked_ids(ids))).values())

    def get(self, id: str, *, index: str | None = None) -> Document | None:
        """The stored document with this id, or None.

        Where several indexes are open and have the id, `index` says which, as a hit names it.
        """

        def document(core: Shard) -> Document | None:
            with core.store.snapshot() as snapshot:
                entry = snapshot.entry_in_either_spelling(checked_id(id))
                return entry and snapshot.document(entry)

        try:
            return self.shards.apply_to(id, index, document)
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
        refuse_keyed("queries", queries)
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
        index: str | None = None,
    ) -> list[Hit]:
        """The `k` other documents most like the one with this id. No model is loaded.

        A hit's score is the cosine of the two documents' vectors, and its passages are those
        nearest to the given document's vector. The options are those of `search`, and `index`
        is that of `get`.
        """
        options = SearchOptions.of(locals())
        selection = Selection.of(options)
        with self.shards.shards(selection, dense=True) as shards:
            selection.warn(shards.warnings())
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
        options, group = SearchOptions.of(locals()), self.shards
        selection, text = Selection.of(options), SearchOptions().checked_query(query)
        with group.searching([text], selection, dense=options.needs_vectors) as (shards, (asked,)):
            engine = group.engine if options.needs_vectors else None
            ranker = group.ranker(shards, options)
            return explain(shards, asked, id, index, options, ranker, engine, start)

    def highlight(self, query: str, text: str) -> list[tuple[int, int]]:
        """The (start, end) of each word of `text` that matches a word of `query`."""
        return matching_spans(query, text, self.shards.language())

    def check(self, *, repair: bool = False) -> list[str]:
        """Verify the index, and return a sentence for each error: none if it is sound.

        `repair` first rebuilds the derived files from the store, which encodes nothing.
        """
        self.shards.require_writable()
        each = self.shards.apply(partial(_errors, repair))
        return [f"{name}: {e}" if name else e for name, errors in each.items() for e in errors]

    def info(self) -> dict[str, Any]:
        """Counts, the model, the settings and the size on disk, as `info --json` prints them.

        Of several indexes it gives the sums, and each one's own under `indexes`.
        """
        each = self.shards.apply(described)
        facts = each[None] if None in each else merged_descriptions(each)
        for head in self.shards.heads():
            with closing(Store(head)) as store, store.snapshot() as snapshot:
                facts["roots"] = list(dict.fromkeys([*facts["roots"], *dict(snapshot.roots())]))
        return facts

    def field_values(self, field: str, k: int = 10) -> list[FieldValue]:
        """The `k` commonest values of a metadata field, named as `info` lists it.

        Of several indexes, it sums the counts of each one's 1,000 commonest.

        >>> with Index.create("fields-index") as index:
        ...     _ = index.add([Document("rates", "Fees go up.", metadata={"by": "O'Neill"})])
        ...     index.field_values("by")
        [FieldValue(value="O'Neill", count=1, where="by = 'O''Neill'")]
        """
        require_integer("k", k, 1)
        if not isinstance(field, str):
            raise InputError(f"the field is {type(field).__name__}; give its name", param="field")
        # A value that is common overall may be rare in each index.
        each = int(k) if len(self.shards.names) == 1 else max(int(k), _VALUES_OF_EACH)
        return merged_values(self.shards.read(lambda s: s.field_values(field, each)).values())[:k]

    def close(self) -> None:
        """Let go of the index's files. Leaving a `with` block does this."""
        self.shards.close()

    def __len__(self) -> int:
        return sum(self.shards.read(len).values())

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and any(self.shards.entries(id).values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def add_with(index: Index, documents: Iterable[Document], options: "AddOptions") -> AddSummary:
    if index.shards.sharded:
        from xlnet_retrieval.index.shards.ingest import add_to_shards

        return add_to_shards(index.shards, documents, options)
    from xlnet_retrieval.index.ingest import add_documents

    return add_documents(index.shards.head, documents, options)


@contextmanager
def files_of(index: Index) -> Iterator[Snapshot]:
    """A snapshot that knows an index's roots and files, also if it has shards."""
    group = index.shards
    if group.sharded:
        from xlnet_retrieval.index.shards.catalogue import catalogue_of

        with closing(group.open_head()) as head, catalogue_of(group, head) as catalogue:
            yield catalogue
    else:
        with index.shards.head.store.snapshot() as snapshot:
            yield snapshot


def search_with(index: Index, queries: Iterable[str], options: SearchOptions) -> list[list[Hit]]:
    """The hits of each query. Bad options and queries are refused before a model is loaded."""
    selection = Selection.of(options)
    texts = list(map(options.checked_query, queries))
    group, found = index.shards, []
    for at in range(0, len(texts), QUERY_BATCH):
        batch = texts[at : at + QUERY_BATCH]
        try:
            found += _search_batch(group, batch, options, selection)
        except ChangedError:  # a write overlapped this reader, which could take no lock
            found += _search_batch(group, batch, options, selection)
    if options.budget is None:
        return found
    return [within_budget(hits, options.budget, group.count_tokens) for hits in found]


def _search_batch(
    group: ShardList, texts: list[str], options: SearchOptions, selection: Selection
) -> list[list[Hit]]:
    worded = [text for text in texts if not options.lists(text)]
    with group.searching(worded, selection, dense=options.needs_vectors) as (shards, asked):
        ranker = group.ranker(shards, options) if asked else None
        found = (pipeline.search(shards, query, options, ranker) for query in asked)
        return [
            pipeline.listing(shards, options) if options.lists(t) else next(found) for t in texts
        ]


def _delete(wanted: Sequence[str], core: Shard) -> int:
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


def _errors(repair: bool, core: Shard) -> list[str]:
    with core.locked() if repair else nullcontext():
        width = core.model.dimension
        errors = maintenance.find_errors(core.store, core.views, width, repair=repair)
        return errors + core.model.copy_errors(core.folder)


def _group(folders: dict[Name, Path], device: str, precision: str, ray: str | None) -> ShardList:
    if ray is None:
        return ShardList(folders, device, precision)
    from xlnet_retrieval.index.ray.group import RayGroup

    folder, *others = folders.values()
    if others or not holds_shards(folder):
        raise ConfigError(
            f"{folder} {'is one of several indexes' if others else 'has no shards'}, and ray is "
            "for one index that has. Leave it out",
            param="ray",
        )
    return RayGroup(folder, ray, device, precision)


def _named_folders(given: object) -> dict[Name, Path]:
    """The folders to open, by the names that hits will have. One given twice counts once."""
    alone = isinstance(given, str | os.PathLike)
    folders: list[Any] = [given] if alone or not isinstance(given, Iterable) else list(given)
    if not folders or not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise InputError("give an index's folder, or a list of such folders", param="folder")
    names: dict[Path, Name] = {}
    for folder in map(os.fspath, folders):
        if not holds_index(path := Path(folder).expanduser().resolve()) and not holds_shards(path):
            raise no_index(folder)
        names.setdefault(path, None if alone else folder)
    return {name: path for path, name in names.items()}


def sharded_group(
    folder: Path,
    open_head: Callable[[Path], Index],
    count: int | None,
    *,
    ray: str | None,
    vectors: str | None,
    replace_lost: bool = False,
) -> ShardList:
    """Open a sharded index for more documents. `open_head` and this make what it still lacks."""
    from xlnet_retrieval.index.shards import creation

    folder = folder.expanduser().resolve()
    creation.require_count(folder, count)
    require_usable(vectors)
    with creation.machines_of(ray) as machines, open_head(folder / HEAD_FOLDER) as head:
        creation.complete(folder, count, machines, replace_lost=replace_lost)
        core, language = head.shards.head, head.shards.language()
        group = _group({None: folder}, core.device, core.precision, ray)
    try:
        if core.loaded_encoder:
            group.set_encoder(core.loaded_encoder)
        group.apply(lambda shard: shard.set_language(language))
        group.apply(lambda shard: shard.set_vector_store(vectors))
    except BaseException:
        group.close()
        raise
    return group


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
        name = model_for(language and language_named(language)) if model is None else model
        encoder = Encoder.load(name, device=here[0], precision=here[1], **walk)
        index = Index.create(folder, encoder, language=language, vectors=vectors)
        if not remote:
            return index
        index.close()
    index = Index.open(folder, device=device, precision=precision)
    try:
        core = index.shards.head
        if model is not None:
            core.model.require_model(folder, model)
        core.model.require_walk(folder, **walk)
        core.set_language(language)
        core.set_vector_store(vectors)
    except BaseException:
        index.close()
        raise
    return index
