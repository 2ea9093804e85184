"""The whole of indexing. `add`, `sync`, the command and the watcher all call `ingest`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from xlnet_retrieval.corpus.corpus import Corpus, documents_and_skips, reporting_skips
from xlnet_retrieval.corpus.discovery import Skipped
from xlnet_retrieval.errors import ConfigError, StorageError
from xlnet_retrieval.index.encode import encode_pending, encoding_alongside
from xlnet_retrieval.index.scan.changes import Scan, WatchState
from xlnet_retrieval.index.scan.intake import Intake
from xlnet_retrieval.index.scan.removal import plan_removal
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.word_workers import syncing_words
from xlnet_retrieval.index.writer import AddOptions, Incoming, Writer, characters, in_batches, tidy
from xlnet_retrieval.records import AddSummary, Document
from xlnet_retrieval.threads import prefetch

AHEAD_CHARACTERS = 8_000_000  # how far reading may run ahead of writing
_LEAST_SIZE = 200  # added to each item's length, so that a queue of empty documents is bounded too


def ingest(
    index: IndexShards,
    documents: Iterable[Document],
    options: AddOptions,
    watch_state: WatchState | None = None,
) -> AddSummary:
    """Read what has changed, commit its text, remove what has gone, and encode what is pending.

    A watcher gives its state, and does the last step on another thread.
    """

    def commit(batch: list[Incoming]) -> None:
        if batch:
            scan.before_commit(batch)
            passed = writer.put(batch)
            start_syncing_words(sum(characters(item.document) for item in batch) - passed)
            start_encoding()  # only on a GPU
            scan.stamp(intake.finished_sources())
            writer.progress(0, passed)  # last, since the caller's function may raise

    with Writer.open(index, options, is_watching=watch_state is not None) as writer:
        writer.everywhere(Shard.recover)

        # 1. Find the files that have changed.
        scan = Scan(writer, documents, watch_state or WatchState())
        intake = Intake(writer, scan)

        with (
            _finishing_after_bad_input(writer),
            encoding_alongside(writer) as start_encoding,
            syncing_words(index) as start_syncing_words,
        ):
            # 2. Read them, settle their ids, and commit their text.
            with _reading_ahead(writer, scan.changed, documents) as coming:
                for batch in intake.admit(in_batches(coming, len(index.shards))):
                    commit(batch)

            # 3. Remove what has gone. A document that has moved may be waiting for its old id.
            removal = plan_removal(writer, scan, intake)
            options.warn(removal.warnings)
            for batch in intake.held_back(removal.leaving):
                commit(batch)
            leaving = [entry for entry in removal.leaving if entry.id not in intake.given]
            removed = writer.remove(leaving, erase=removal.must_erase)

            # 4. Remember the files and the roots, for the next pass.
            scan.stamp(intake.finished_sources(entry.source for entry in leaving))
            intake.finish()
            scan.finish(intake.sources_with_text, removal.lost_mounts, has_removed=bool(removed))

        # 5. Encode, and bring the derived files up to date.
        if not writer.is_watching:
            finish(writer)
    if removal.refusal:
        raise removal.refusal
    return _summary(scan, intake, writer, removed, removal.kept)


def finish(writer: Writer, *, erase: bool = True) -> None:
    """Encode what is pending, unless only words are wanted, and update the derived files."""
    if not writer.options.words_only:
        encode_pending(writer)
    writer.everywhere(tidy, erase)


@contextmanager
def _finishing_after_bad_input(writer: Writer) -> Iterator[None]:
    """Encode the documents that came before an error, unless the error is the index's own."""
    try:
        yield
    except Exception as error:
        if not (writer.is_watching or isinstance(error, StorageError | ConfigError)):
            finish(writer)
        raise


@contextmanager
def _reading_ahead(
    writer: Writer, corpus: Corpus | None, documents: Iterable[Document]
) -> Iterator[Iterable[Document]]:
    """Read a corpus ahead of the writer: on the cluster, or else on another thread."""
    if corpus is None:  # any other iterable may be bound to this thread
        yield documents
        return

    def read(source: Corpus) -> Iterator[tuple[Document | Skipped, float]]:
        for item in documents_and_skips(source):
            yield item, source.read_share

    def counted() -> Iterator[Document | Skipped]:
        for count, (item, share) in enumerate(items, 1):
            report(share, count)
            yield item

    def size(pair: tuple[object, float]) -> int:
        return _LEAST_SIZE + (len(pair[0].text) if isinstance(pair[0], Document) else 0)

    with writer.options.reading_bar() as report, ExitStack() as stack:
        if writer.cluster:
            from xlnet_retrieval.index.ray.reading import read_on_cluster

            items = read(stack.enter_context(read_on_cluster(writer.cluster, corpus)))
        else:
            items = stack.enter_context(prefetch(read(corpus), AHEAD_CHARACTERS, size))
        # Skips are reported here: `on_skip` is the user's code, and may need their thread.
        yield reporting_skips(corpus, counted())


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
        renamed=[name for source, name in scan.renamed.items() if +writer.stored[source]],
        gone=[id for id in kept if id not in intake.given],
    )
