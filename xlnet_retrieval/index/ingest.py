"""One call of `Index.add`: words first and vectors behind, here or on a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from xlnet_retrieval.corpus.corpus import Corpus, documents_and_skips, reporting_skips
from xlnet_retrieval.corpus.discovery import Skipped
from xlnet_retrieval.errors import ConfigError, StorageError
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.background import meanwhile, read_ahead
from xlnet_retrieval.index.backlog import Backlog, Encoding, LocalEncoding, Progress
from xlnet_retrieval.index.changes import Changes, Sightings
from xlnet_retrieval.index.folder import require_whole
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.sync import MassRemovalError, Pruning, require_sound_roots
from xlnet_retrieval.index.writer import Writer
from xlnet_retrieval.records import AddSummary, Document
from xlnet_retrieval.storage import maintenance

if TYPE_CHECKING:
    from xlnet_retrieval.index.ray.cluster import Cluster

# Opens a phase's progress bar, which is then given the share done and the units so far.
Bar = Callable[[], AbstractContextManager[Callable[[float, float], None]]]


def no_bar() -> AbstractContextManager[Callable[[float, float], None]]:
    return nullcontext(lambda share, units: None)


@dataclass(frozen=True, kw_only=True)
class AddOptions:
    """The options of `Index.add`, and those that only the command and the watcher give."""

    progress: Progress | None = None
    prune: bool | Corpus = False
    force: bool = False
    strict: bool = False
    ray: str | None = None
    words_only: bool = False
    reading_bar: Bar = no_bar  # in documents
    encoding_bar: Bar = no_bar  # in tokens
    # A watcher's. It holds the write lock only to commit, and passes over roots with a problem.
    sightings: Sightings | None = None


def add_documents(core: Shard, documents: Iterable[Document], options: AddOptions) -> AddSummary:
    require_whole(core.folder)
    pruned_corpus(documents, options)
    with ExitStack() as stack:
        cluster = None
        if options.ray is not None:
            from xlnet_retrieval.index.ray.cluster import Cluster

            cluster = stack.enter_context(Cluster(options.ray, core.device, core.precisions))
        if not options.sightings:
            stack.enter_context(core.locked())
        ingest = Ingest(core, options, cluster)
        try:
            summary = ingest.store_words(documents)
        except StorageError:
            raise
        except Exception:
            ingest.finish()  # what came before a bad document is kept, and encoded
            raise
        ingest.finish()
        return summary


def pruned_corpus(documents: Iterable[Document], options: AddOptions) -> Corpus | None:
    """The corpus whose roots say what has gone. Pruning without one is refused."""
    corpus = options.prune if isinstance(options.prune, Corpus) else documents
    if options.prune and not isinstance(corpus, Corpus):
        raise ConfigError("prune needs to know the roots: give it the result of read_corpus")
    return corpus if isinstance(corpus, Corpus) else None


class Ingest:
    """The two phases. The caller holds the write lock, unless it is a watcher."""

    def __init__(self, core: Shard, options: AddOptions, cluster: "Cluster | None") -> None:
        self._core, self._options, self._cluster = core, options, cluster
        self._progress = options.progress or (lambda tokens, characters: None)
        self._locked: Callable[[], AbstractContextManager[object]] = nullcontext
        if options.sightings:
            self._locked = partial(core.locked, brief=True)
        self._encoding: Encoding = LocalEncoding(core)
        if cluster:
            from xlnet_retrieval.index.ray.encoding import ClusterEncoding

            self._encoding = ClusterEncoding(cluster, core)
        self._has_begun = False

    def store_words(self, documents: Iterable[Document]) -> AddSummary:
        """Commit the documents' text, and remove what is to be pruned."""
        core, options, sightings = self._core, self._options, self._options.sightings
        corpus = pruned_corpus(documents, options)
        if corpus and options.prune and not (options.force or sightings):
            require_sound_roots(corpus)
        self.begin()
        changes = pruning = None
        with core.store.snapshot() as snapshot:
            if isinstance(documents, Corpus):
                changes = Changes(snapshot, documents, sightings)
            if corpus:
                held = changes.held if changes else snapshot.sources()
                rules = {"gone": bool(options.prune), "force": options.force}
                lost = sightings.lost if sightings else 0
                pruning = Pruning(core.store, corpus, held, lost=lost, **rules)
        writer = Writer(
            *(core, self._encoding, self._locked),
            changes=changes,
            pruning=pruning,
            strict=options.strict,
            progress=self._progress,
        )
        if not changes:  # such an iterable may be bound to this thread
            return writer.add(documents)
        with (
            options.reading_bar() as report,
            reading(changes.corpus, self._cluster, report) as coming,
        ):
            try:
                summary = writer.add(coming)
            except MassRemovalError:
                changes.note_tried()
                raise
        changes.note_tried()
        if sightings and pruning:
            sightings.lost += pruning.lost
            sightings.clashing |= writer.clashing
        elif changes.is_whole:
            with core.store.transaction() as transaction:
                known = roots.remembered(transaction)
                roots.remember(transaction, roots.without_lost(known, transaction))
        return summary

    def begin(self) -> None:
        """Migrate the store if need be, and do whatever a killed writer left undone."""
        self._core.views.sync()
        with self._locked():
            with self._core.store.transaction():
                pass
            self._core.views.save_vectors(more_to_come=True)
        self._has_begun = True

    def finish(self) -> None:
        """Encode what is pending, unless only words are wanted, and sync the derived files."""
        core = self._core
        if not self._has_begun:
            return
        with core.store.snapshot() as snapshot:
            is_due = not self._options.words_only and snapshot.pending()
        if is_due:
            self._encode()
        core.views.sync()
        with self._locked():
            core.views.save_vectors(more_to_come=False)
            maintenance.reclaim(core.store, core.views)

    def _encode(self) -> None:
        def save() -> None:
            with self._locked():
                self._core.views.save_vectors(more_to_come=True)

        def progress(tokens: int, characters: float) -> None:
            self._progress(tokens, characters)
            report(backlog.share, backlog.tokens)

        with self._options.encoding_bar() as report, meanwhile(save) as committed:
            backlog = Backlog(self._core, self._encoding, self._locked, committed, progress)
            backlog.encode()


@contextmanager
def reading(
    corpus: Corpus, cluster: "Cluster | None", report: Callable[[float, float], None]
) -> Iterator[Iterator[Document]]:
    """Read a corpus beside the writer: on the cluster, or else on another thread."""
    if cluster:
        from xlnet_retrieval.index.ray.reader import read_on

        corpus = read_on(cluster, corpus)
    shares: deque[float] = deque()  # for each item that is read ahead of the bar

    def read() -> Iterator[Document | Skipped]:
        for item in documents_and_skips(corpus):
            shares.append(corpus.read_bytes / (corpus.total_bytes or 1))
            yield item

    def counted(items: Iterable[Document | Skipped]) -> Iterator[Document | Skipped]:
        for count, item in enumerate(items, 1):
            report(shares.popleft(), count)
            yield item

    with nullcontext(read()) if cluster else read_ahead(read()) as items:
        # Skips are reported here: `on_skip` is the user's code, and may need their thread.
        yield reporting_skips(corpus, counted(items))
