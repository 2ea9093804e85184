"""The one driver of indexing, for `add`, `sync`, the command and watching, with any shards."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xlnet_retrieval.corpus.corpus import Corpus, documents_and_skips, reporting_skips
from xlnet_retrieval.corpus.discovery import Skipped
from xlnet_retrieval.errors import ConfigError, StorageError
from xlnet_retrieval.index.encode import (
    Progress,
    Report,
    encode_pending,
    encoding_alongside,
    no_bar,
)
from xlnet_retrieval.index.scan.changes import Pruning, Scan, WatchState
from xlnet_retrieval.index.scan.intake import Intake
from xlnet_retrieval.index.scan.removal import plan_removal
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.word_workers import syncing_words
from xlnet_retrieval.index.writer import Incoming, Lock, Writer, in_batches, tidy
from xlnet_retrieval.records import AddSummary, Document
from xlnet_retrieval.threads import prefetch

if TYPE_CHECKING:
    from xlnet_retrieval.index.ray.cluster import Cluster

logger = logging.getLogger(__name__)

AHEAD_CHARACTERS = 8_000_000  # that are read before the writer wants them
_LEAST_SIZE = 200  # what an item counts as, so that empty documents are bounded too

Bar = Callable[[], AbstractContextManager[Report]]


def no_progress(tokens: int, characters: float) -> None:
    pass


def log_warnings(messages: list[str]) -> None:
    for message in messages:
        logger.warning("%s", message)


@dataclass(frozen=True, kw_only=True)
class AddOptions:
    """The options of `Index.add`, and those that only the command and the watcher give."""

    pruning: Pruning = Pruning()  # noqa: RUF009 (it is frozen)
    strict: bool = False
    ray: str | None = None
    words_only: bool = False
    progress: Progress = no_progress
    reading_bar: Bar = no_bar  # in documents
    encoding_bar: Bar = no_bar  # in tokens
    warn: Callable[[list[str]], None] = log_warnings  # once a pass: what is left out or kept


def ingest(index: IndexShards, documents: Iterable[Document], options: AddOptions) -> AddSummary:
    """Index the text of all the documents, and encode every document that is pending."""
    with cluster_for(index, options) as cluster, index.head.locked():
        try:
            with encoding_alongside(index, options) as start_encoding:
                committed = None if cluster or options.words_only else start_encoding
                summary = index_text(index, documents, options, cluster, committed=committed)
        except (StorageError, ConfigError):
            raise
        except Exception:
            finish(index, options, cluster)  # what came before a bad document is kept
            raise
        finish(index, options, cluster)
        return summary


def index_text(
    index: IndexShards,
    documents: Iterable[Document],
    options: AddOptions,
    cluster: "Cluster | None",
    lock: Lock = nullcontext,
    watch_state: WatchState | None = None,
    committed: Callable[[], None] | None = None,
) -> AddSummary:
    """Read what has changed, commit its text, and remove what has gone. Its words are then found.

    A watcher gives `lock`, which is taken for each commit. Other callers hold the lock throughout.
    `committed` is called after each commit, where this process encodes the text.
    """
    with lock():
        index.everywhere(Shard.recover)
    scan = Scan(index, documents, options.pruning, lock, watch_state or WatchState())
    intake = Intake(index, scan, lock, strict=options.strict)
    writer = Writer(index, lock, on_cluster=cluster is not None, keep_plans=committed is not None)

    def commit(batch: list[Incoming]) -> None:
        if batch:
            scan.admit(batch)
            passed = writer.put(batch)
            start_syncing_words(sum(item.characters for item in batch) - passed)
            if committed:
                committed()
            writer.stamp(scan.stamps_of(intake.finished_sources()))
            options.progress(0, passed)

    with syncing_words(index) as start_syncing_words:
        with _reading(scan.changed, documents, options, cluster) as coming:
            for batch in intake.admit(in_batches(coming, len(index.shards))):
                commit(batch)
        removal = plan_removal(index, scan, intake)
        options.warn(removal.warnings)
        for batch in intake.held_back(removal.leaving):
            commit(batch)
        leaving = [entry for entry in removal.leaving if entry.id not in intake.given]
        removed = writer.remove(leaving, erase=removal.must_erase)
        writer.stamp(scan.stamps_of(intake.finished_sources(entry.source for entry in leaving)))
        intake.finish()
        scan.finish(intake.giving, removal.lost_mounts, has_removed=bool(removed))
    if removal.refusal:
        raise removal.refusal
    return _summary(scan, intake, writer, removed, removal.kept)


def finish(
    index: IndexShards,
    options: AddOptions,
    cluster: "Cluster | None",
    lock: Lock = nullcontext,
    *,
    erase: bool = True,
) -> None:
    """Encode what is pending, unless only words are wanted, and bring the files up to date."""
    if not options.words_only:
        encode_pending(index, cluster, options, lock)
    with lock():
        index.everywhere(tidy, erase)


def cluster_for(
    index: IndexShards, options: AddOptions
) -> AbstractContextManager["Cluster | None"]:
    """Join the cluster that has the index's shards, or else the one that the options name."""
    if (address := index.ray or options.ray) is None:
        return nullcontext()
    from xlnet_retrieval.index.ray.cluster import joined

    return joined(address, index.head.encoders.device)


@contextmanager
def _reading(
    corpus: Corpus | None,
    documents: Iterable[Document],
    options: AddOptions,
    cluster: "Cluster | None",
) -> Iterator[Iterable[Document]]:
    """Read a corpus ahead of the writer: on the cluster, or else on another thread."""
    if corpus is None:  # any other iterable may be bound to this thread
        yield documents
        return
    source = cluster.reading(corpus) if cluster else corpus
    shares: deque[float] = deque()  # for each item that is read ahead of the bar

    def read() -> Iterator[Document | Skipped]:
        for item in documents_and_skips(source):
            shares.append(source.read_bytes / (source.total_bytes or 1))
            yield item

    def counted(items: Iterable[Document | Skipped]) -> Iterator[Document | Skipped]:
        for count, item in enumerate(items, 1):
            report(shares.popleft(), count)
            yield item

    def size(item: Document | Skipped) -> int:
        return _LEAST_SIZE + (len(item.text) if isinstance(item, Document) else 0)

    ahead = nullcontext(read()) if cluster else prefetch(read(), AHEAD_CHARACTERS, size)
    with options.reading_bar() as report, ahead as items:
        # Skips are reported here: `on_skip` is the user's code, and may need their thread.
        yield reporting_skips(source, counted(items))


def _summary(
    scan: Scan, intake: Intake, writer: Writer, removed: list[str], kept: list[str]
) -> AddSummary:
    counts = Counter(writer.outcomes.values())
    return AddSummary(
        added=counts["added"],
        replaced=counts["replaced"],
        unchanged=counts["unchanged"] + sum(scan.unchanged.values()),
        empty=intake.empty + writer.tokenless,
        repeated=intake.repeated,
        clashes=intake.clashes,
        removed=[id for id, outcome in writer.outcomes.items() if outcome == "removed"] + removed,
        renamed=[name for source, name in scan.lengthened.items() if +writer.stored[source]],
        gone=[id for id in kept if id not in intake.given],
    )
