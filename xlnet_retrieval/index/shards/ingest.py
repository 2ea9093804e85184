"""One call of `add` on a sharded index: read once, and hand each document to its shard's writer."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import fields
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from xlnet_retrieval.corpus.corpus import Corpus
from xlnet_retrieval.errors import ConfigError, RetrievalError, StorageError
from xlnet_retrieval.index.background import in_background
from xlnet_retrieval.index.changes import Changes
from xlnet_retrieval.index.ingest import AddOptions, pruned_corpus, reading
from xlnet_retrieval.index.intake import Incoming
from xlnet_retrieval.index.pace import Pace
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.index.shards.catalogue import catalogue_of, totals, with_total
from xlnet_retrieval.index.shards.layout import shard_of
from xlnet_retrieval.index.shards.writer import Rules, ShardWriter, Tally
from xlnet_retrieval.index.sync import Pruning, require_sound_roots
from xlnet_retrieval.records import AddSummary, Document
from xlnet_retrieval.search.shards import Name
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

if TYPE_CHECKING:
    from xlnet_retrieval.index.ray.cluster import Cluster

BATCH_CHARACTERS, BATCH_DOCUMENTS = 2_000_000, 5_000  # for one shard
_POLL_SECONDS, _STOP_SECONDS = 0.5, 10


def add_to_shards(
    group: ShardList, documents: Iterable[Document], options: AddOptions
) -> AddSummary:
    """As `add_documents`. On a cluster, each shard's writer runs on the machine that has it."""
    if options.ray is not None and group.ray is None:
        raise ConfigError("give ray when the sharded index is opened, not to add", param="ray")
    corpus = pruned_corpus(documents, options)
    if corpus and options.prune and not options.force:
        require_sound_roots(corpus)
    named = None if corpus is None else corpus.roots
    rules = Rules(named, bool(options.prune), options.force, options.strict)
    with (
        closing(group.open_head()) as head,
        head.locked(),
        group.holding(lambda core: nullcontext(ShardWriter(core, rules))) as writers,
    ):
        ingest = _ShardIngest(group, head, writers, options)
        try:
            summary = ingest.store_words(documents, corpus)
        except StorageError:
            raise
        except Exception:
            ingest.encode()  # what came before a bad document is kept, and encoded
            raise
        ingest.encode()
        return summary


class _Guard(Pruning):
    """The refusal to remove over half, counted over all the shards."""

    def __init__(self, group: ShardList, *given: Any, **rules: Any) -> None:
        super().__init__(*given, **rules)
        self._group = group

    def _copies(self, contents: set[bytes]) -> Mapping[bytes, int]:
        each = self._group.read(lambda s: {c: len(s.numbers_with_content(c)) for c in contents})
        return sum(map(Counter, each.values()), Counter())


class _ShardIngest:
    def __init__(
        self, group: ShardList, head: Shard, writers: dict[Name, ShardWriter], options: AddOptions
    ) -> None:
        self._group, self._head, self._writers, self._options = group, head, writers, options
        self._lend_model = cache(group.lend_model)  # an unchanged corpus does not even load it
        self._reported = Tally()
        self._giving: set[str] = set()  # the files from which documents have come

    def store_words(self, documents: Iterable[Document], corpus: Corpus | None) -> AddSummary:
        options, changes = self._options, None
        with catalogue_of(self._group, self._head) as catalogue:
            held = catalogue.held
            if isinstance(documents, Corpus):
                changes = Changes(catalogue, documents, None)
        with ExitStack() as stack:
            if changes:
                report = stack.enter_context(options.reading_bar())
                cluster = stack.enter_context(_readers(self._group.ray, changes.corpus))
                documents = stack.enter_context(reading(changes.corpus, cluster, report))
            self._route(documents, partial(self._remember_new_roots, changes))
        if corpus:
            self._require_few(corpus, held, changes.unread if changes else {})
        moves = set().union(*self._each(lambda _, writer: writer.moves()))
        summaries, partial_files = zip(*self._each(lambda _, w: w.conclude(moves)), strict=True)
        summary = _summed(summaries)
        if changes:
            summary.unchanged += sum(changes.unread.values())
            summary.renamed += changes.lengthened.values()
            self._stamp(changes, set().union(*partial_files))
            if self._giving or changes.unread:
                with self._head.store.transaction() as transaction:
                    changes.remember_new_roots(transaction)
                    changes.remember_options(transaction, self._giving)
        return summary

    def encode(self) -> None:
        """Have all the shards encode at once on a cluster, and else one after another."""
        options, ray = self._options, self._group.ray
        tokens = self._group.read(Snapshot.pending_tokens)
        due = [] if options.words_only else [name for name in tokens if tokens[name]]
        if due:
            self._lend_model()

        def encode(name: Name, writer: ShardWriter) -> None:
            writer.encode(name not in due, ray if name in due else None, len(due))

        encoding = in_background(lambda: self._each(encode))
        try:
            with options.encoding_bar() if due else nullcontext(None) as report:
                while not wait([encoding], _POLL_SECONDS).done:
                    self._report(tokens, report)
                encoding.result()
                self._report(tokens, report)
        except BaseException:
            for writer in self._writers.values():
                with suppress(RetrievalError):  # of a shard that is lost
                    writer.stop()
            wait([encoding], _STOP_SECONDS)
            raise

    def _each(self, call: Callable[[Name, ShardWriter], Any]) -> list[Any]:
        return list(self._group.map(call, self._writers, self._writers.values()))

    def _route(self, documents: Iterable[Document], begun: Callable[[], None]) -> None:
        """Send each shard its documents in batches. Reading goes on while they are stored."""
        writers, pace = list(self._writers.values()), Pace()
        batches: list[list[Incoming]] = [[] for _ in writers]
        sizes = [0] * len(writers)
        storing: dict[int, Future[None]] = {}

        def send(shards: Iterable[int]) -> None:
            for at in (at for at in shards if batches[at]):
                if not storing:
                    self._lend_model()
                    begun()
                if at in storing:
                    storing[at].result()
                storing[at] = in_background(partial(writers[at].store, batches[at]))
                batches[at], sizes[at] = [], 0

        def finish() -> None:
            send(range(len(writers)))
            for future in storing.values():
                future.result()

        try:
            for number, document in enumerate(documents):
                item = Incoming.of(document, number)
                batches[at := shard_of(item.document.id, len(writers))].append(item)
                sizes[at] += item.characters
                self._giving.add(item.source)
                if pace.is_due():
                    send(range(len(writers)))
                    pace.committed()
                elif sizes[at] >= BATCH_CHARACTERS or len(batches[at]) >= BATCH_DOCUMENTS:
                    send([at])
            finish()
        except Exception:
            with suppress(RetrievalError):
                finish()  # what came before a bad document is kept
            raise
        finally:
            wait(storing.values())

    def _require_few(
        self, corpus: Corpus, held: dict[Name, dict[str, int]], unread: Mapping[str, int]
    ) -> None:
        """Tell the shards which of their files were read or have gone, and judge what would go."""
        options, whole, counts = self._options, corpus.whole_sources, totals(held.values())
        gone = {s for s in counts if s not in unread and s not in whole and corpus.has_gone(s)}

        def leaving(name: Name, writer: ShardWriter) -> list[Entry]:
            return writer.leaving(whole & held[name].keys(), gone & held[name].keys())

        rules = {"gone": bool(options.prune), "force": options.force}
        guard = _Guard(self._group, self._head.store, corpus, counts, **rules)
        guard.require_few([entry for entries in self._each(leaving) for entry in entries])

    def _stamp(self, changes: Changes, partial_files: set[str]) -> None:
        if whole := (changes.corpus.whole_sources - partial_files) & changes.stamps.keys():
            held = self._group.read(Snapshot.sources)
            counts = totals(held.values())
            self._each(
                lambda name, writer: writer.stamp(
                    [with_total(changes.stamps[s], counts[s]) for s in whole & held[name].keys()]
                )
            )

    def _remember_new_roots(self, changes: Changes | None) -> None:
        if changes:
            with self._head.store.transaction() as transaction:
                changes.remember_new_roots(transaction)

    def _report(
        self, tokens: Mapping[Name, int], report: Callable[[float, float], None] | None
    ) -> None:
        tallies: list[Tally] = self._each(lambda _, writer: writer.tally())
        done = sum(tally.share * n for tally, n in zip(tallies, tokens.values(), strict=True))
        before, now = self._reported, Tally(*map(sum, zip(*tallies, strict=True)))
        self._reported = now
        if self._options.progress and now != before:
            self._options.progress(now.encoded - before.encoded, now.characters - before.characters)
        if report:
            report(done / sum(tokens.values()), now.encoded)


def _readers(address: str | None, corpus: Corpus) -> AbstractContextManager["Cluster | None"]:
    """The cluster's workers, if there is more to read than one job. They take seconds to start."""
    if address is not None:
        from xlnet_retrieval.index.ray import cluster, reader

        if corpus.total_bytes > reader.JOB_BYTES or len(corpus.plan.files) > reader.JOB_FILES:
            return cluster.Cluster(address, "cpu", {"cpu": "fp32"})
    return nullcontext()


def _summed(summaries: Sequence[AddSummary]) -> AddSummary:
    total = AddSummary()
    for name in (field.name for field in fields(AddSummary)):
        setattr(total, name, sum((getattr(s, name) for s in summaries), getattr(total, name)))
    return total
