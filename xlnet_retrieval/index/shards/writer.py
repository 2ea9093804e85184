"""One shard's writer. It runs on the shard's machine, which may have none of the corpus's files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from xlnet_retrieval.corpus.corpus import Corpus
from xlnet_retrieval.corpus.roots import Root
from xlnet_retrieval.index.backlog import LocalEncoding
from xlnet_retrieval.index.ingest import AddOptions, Ingest
from xlnet_retrieval.index.intake import Incoming
from xlnet_retrieval.index.names import whole_file_name
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.sync import Pruning
from xlnet_retrieval.index.writer import Writer
from xlnet_retrieval.records import AddSummary
from xlnet_retrieval.storage.snapshot import Entry, SourceStamp


class Rules(NamedTuple):
    roots: list[Root] | None  # of the corpus, if there is one
    prune: bool
    force: bool
    strict: bool


class Tally(NamedTuple):
    """How far a shard's encoding has come, in tokens, and the characters that it has passed."""

    encoded: int = 0
    characters: float = 0.0
    share: float = 0.0


class _Stopped(Exception):
    pass


class _Reported(Corpus):
    """A corpus as the machine that read it saw it."""

    def __init__(self, roots: list[Root]) -> None:
        super().__init__(roots, [], None)
        self.gone: set[str] = set()

    def has_gone(self, source: str) -> bool:
        return source in self.gone


class _Permitted(Pruning):
    def require_few(self, stale: object) -> None:
        """The share that may go is counted over all the shards."""


class ShardWriter(Writer):
    """Both phases of `add`, in steps: `store` batches, `leaving`, `conclude`, `stamp`, `encode`.

    The head's lock keeps other commands out, so the shard's own is held only for each commit.
    """

    def __init__(self, core: Shard, rules: Rules) -> None:
        self._core, self._corpus = core, _Reported(rules.roots or [])
        self._tally, self._stopped = Tally(), False
        with core.store.snapshot() as snapshot:
            self._held = snapshot.sources()
        pruning = _Permitted(
            core.store, self._corpus, self._held, gone=rules.prune, force=rules.force
        )
        super().__init__(
            *(core, LocalEncoding(core), partial(core.locked, brief=True)),
            changes=None,
            pruning=None if rules.roots is None else pruning,
            strict=rules.strict,
            progress=self._count,
        )
        self._sync_words = core.views.sync
        with self._locked():
            Ingest(core, AddOptions(), None).begin()

    def store(self, items: list[Incoming]) -> None:
        self._feed(items, self._intake.admit)

    def leaving(self, whole: set[str], gone: set[str]) -> list[Entry]:
        """The documents that `conclude` would remove, given the files read whole and those gone."""
        self._corpus.whole_sources, self._corpus.gone = whole, gone
        return self._at_risk(self._stale()[0])

    def moves(self) -> set[tuple[str, ...]]:
        """The renamed files and folders that this shard's unchanged documents show."""
        return self._intake.moves

    def conclude(self, moves: set[tuple[str, ...]]) -> tuple[AddSummary, set[str]]:
        """Prune. Also return the files of which the shard has more or less than they gave."""
        self._intake.moves |= moves
        stale = [] if self._pruning is None or self._pruning.gone else self._stale()[0]
        return self.add([]), self._intake.partial_sources | {entry.source for entry in stale}

    def stamp(self, stamps: list[SourceStamp]) -> None:
        with self._locked(), self._store.transaction() as transaction:
            transaction.stamp_sources(stamps)

    def encode(self, words_only: bool, ray: str | None, sharers: int) -> None:
        """Encode what is pending, with one in `sharers` of a cluster's workers if there is one."""
        core = self._core
        with ExitStack() as stack, suppress(_Stopped):
            stack.enter_context(core.locked())
            cluster = None
            if ray is not None:
                from xlnet_retrieval.index.ray.cluster import Cluster

                cluster = stack.enter_context(Cluster(ray, core.device, core.precisions, sharers))
            options = AddOptions(
                progress=self._count, words_only=words_only, encoding_bar=self._bar
            )
            ingest = Ingest(core, options, cluster)
            ingest.begin()
            ingest.finish()

    def tally(self) -> Tally:
        """Any thread may ask, also during `encode`."""
        return self._tally

    def stop(self) -> None:
        """From another thread, have `encode` commit what it has finished and return."""
        self._stopped = True

    def _count(self, tokens: int, characters: float) -> None:
        if self._stopped:
            raise _Stopped
        encoded, passed, share = self._tally
        self._tally = Tally(encoded + tokens, passed + characters, share)

    @contextmanager
    def _bar(self) -> Iterator[Callable[[float, float], None]]:
        def report(share: float, _tokens: float) -> None:
            self._tally = self._tally._replace(share=share)

        yield report

    def _under_other_ids(self) -> dict[str, Entry]:
        """A file's new id may belong to another shard, so this goes by the files that were read."""
        with self._store.snapshot() as snapshot:
            read = snapshot.entries_from(self._corpus.whole_sources & self._held.keys())
            entries = [entry for entry in read if entry.id not in self._intake.given]
        return {entry.id: entry for entry in entries if whole_file_name(entry) == entry.id}
