"""The first phase of adding documents: commit their text, so that their words can be searched."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.index.background import meanwhile
from xlnet_retrieval.index.backlog import Encoding, Progress
from xlnet_retrieval.index.changes import Changes
from xlnet_retrieval.index.intake import Incoming, Intake
from xlnet_retrieval.index.names import whole_file_name
from xlnet_retrieval.index.pace import Pace
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.sync import Pruning
from xlnet_retrieval.records import AddSummary, Document, is_blank
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.transaction import Transaction

BATCH_CHARACTERS, BATCH_DOCUMENTS = 2_000_000, 5_000


class _Cut(NamedTuple):
    offsets: np.ndarray  # (passages, 2)
    tokens: int


class Writer:
    """One pass over the documents given to `add`. It writes only inside `locked()`.

    `changes` is there if they are a corpus's own, unaltered. `progress` is told of the characters
    that will need no encoding.
    """

    def __init__(
        self,
        core: Shard,
        encoding: Encoding,
        locked: Callable[[], AbstractContextManager[object]],
        *,
        changes: Changes | None,
        pruning: Pruning | None,
        strict: bool,
        progress: Progress,
    ) -> None:
        self._store, self._views, self._locked = core.store, core.views, locked
        self._encoding, self._progress = encoding, progress
        self._changes, self._pruning = changes, pruning
        self._unread = changes.unread if changes else {}
        self._summary, self._pace = AddSummary(), Pace()
        self._intake = Intake(core.store, self._summary, pruning, strict, self._unread)
        self._outcomes: dict[str, str] = {}  # by id, so that one given twice counts once
        self._stored: Counter[str] = Counter()  # how many of those each file gave
        self._unstamped: set[str] = set()
        self._reading = ""  # the file in hand

    def add(self, documents: Iterable[Document]) -> AddSummary:
        with meanwhile(self._views.sync) as self._sync_words:
            self._add(documents)
        self._views.sync()
        summary, counts = self._summary, Counter(self._outcomes.values())
        summary.added, summary.replaced = counts["added"], counts["replaced"]
        summary.unchanged = counts["unchanged"] + sum(self._unread.values())
        return summary

    @property
    def clashing(self) -> set[str]:
        """The files with a document that was left out, since another has its id."""
        return self._intake.clashing

    def _add(self, documents: Iterable[Document]) -> None:
        intake, pruning = self._intake, self._pruning
        self._feed((Incoming.of(item, n) for n, item in enumerate(documents)), intake.admit)
        stale, renamed = self._stale()
        going = stale if pruning and pruning.gone else []
        if pruning:
            pruning.require_few(self._at_risk(stale))
        held_back = intake.held_back({entry.id for entry in going})
        self._feed(held_back, lambda item: intake.batch.update({item.document.id: item}))
        if not going:
            self._summary.gone = [entry.id for entry in stale if entry.id not in intake.given]
        with self._locked(), self._store.transaction() as transaction:
            # Fetched anew, since a watcher lets other writers in between its commits.
            for entry in transaction.entries(e.number for e in (*going, *renamed.values())):
                if entry.id not in intake.given:
                    transaction.delete(entry)
                    self._summary.removed.append(entry.id)
            intake.finish(transaction)
            self._record(transaction, waiting=set())
            if self._changes and (self._outcomes or self._unread):
                self._changes.remember_options(transaction, +self._stored)

    def _stale(self) -> tuple[list[Entry], dict[str, Entry]]:
        """The documents that the corpus no longer has, and those that it has under other ids."""
        stale = self._pruning.stale(self._intake.given, self._unread) if self._pruning else []
        renamed = self._under_other_ids()
        return [entry for entry in stale if entry.id not in renamed], renamed

    def _at_risk(self, stale: list[Entry]) -> list[Entry]:
        """The documents that would go with nothing in their place."""
        claimed = self._intake.claimed()
        going = stale if self._pruning and self._pruning.gone else []
        return [entry for entry in going if entry.id not in claimed] + self._intake.emptied()

    def _under_other_ids(self) -> dict[str, Entry]:
        """The stored documents of the files that have just been stored under another name."""
        if not self._changes:
            return {}
        again = [source for source in self._stored if source in self._changes.held]
        with self._store.snapshot() as snapshot:
            entries = [e for e in snapshot.entries_from(again) if e.id not in self._intake.given]
        return {entry.id: entry for entry in entries if whole_file_name(entry) == entry.id}

    def _feed(self, items: Iterable[Incoming], admit: Callable[[Incoming], None]) -> None:
        size = 0
        try:
            for item in items:
                self._reading = item.source
                admit(item)
                size += item.characters
                full = len(self._intake.batch) >= BATCH_DOCUMENTS or size >= BATCH_CHARACTERS
                if full or self._pace.is_due():
                    self._flush()
                    size = 0
        except Exception:
            self._flush()  # what came before a bad document is kept
            raise
        self._reading = ""
        self._flush()

    def _flush(self) -> None:
        batch = list(self._intake.batch.values())
        self._intake.batch.clear()
        if batch:
            with self._store.snapshot() as snapshot:
                cuts = [None if _is_stored(snapshot, i) else self._cut(snapshot, i) for i in batch]
            with self._locked(), self._store.transaction() as transaction:
                is_pending = [
                    self._write(transaction, *pair) for pair in zip(batch, cuts, strict=True)
                ]
                self._intake.save_moves(transaction)
                self._record(transaction, waiting={self._reading, *self._intake.waiting_sources()})
            self._sync_words()
            pairs = zip(batch, is_pending, strict=True)
            self._progress(0, sum(item.characters for item, pending in pairs if not pending))
        self._pace.committed()

    def _cut(self, snapshot: Snapshot, item: Incoming) -> _Cut:
        """Find a document's passages. A moved or copied one does not even load the model."""
        if is_blank(item.document):
            return _Cut(np.empty((0, 2)), 0)
        if twin := snapshot.encoding_of(item.content_hash):
            return _Cut(twin.offsets, twin.tokens)
        plan = self._encoding.engine.plan(item.document)
        return _Cut(plan.offsets, len(plan.ids))

    def _write(self, store: Transaction, item: Incoming, cut: _Cut | None) -> bool:
        """Store a document, and return whether that leaves it pending."""
        name = item.document.id
        old = store.entry(name)
        self._stored[item.source] += name not in self._outcomes
        self._unstamped.add(item.source)
        if old and old.content_hash == item.content_hash:
            store.relabel(old, item.document, item.metadata)
            self._outcomes.setdefault(name, "unchanged")
            return False
        is_new = self._outcomes.pop(name, "" if old else "added") == "added"
        if (cut := cut or self._cut(store, item)).tokens:
            if old:
                store.retire(old)
            store.insert_text(item.document, item.metadata, *cut)
            self._outcomes[name] = "added" if is_new else "replaced"
            longer = self._changes and self._changes.lengthened.get(item.source)
            if longer and name.startswith(longer) and self._stored[item.source] == 1:
                self._summary.renamed.append(longer)
            return True
        self._stored[item.source] -= 1
        if old:
            store.delete(old)
        if not is_blank(item.document):  # control characters have no tokens
            self._summary.empty.append(name)
        if not is_new:
            self._summary.removed.append(name)
        return False

    def _record(self, transaction: Transaction, waiting: set[str]) -> None:
        """Stamp the files that are now stored whole, and remember their roots."""
        if not (changes := self._changes) or not changes.is_whole:
            return
        if self._outcomes or self._unread:
            changes.remember_new_roots(transaction)
        ended, self._unstamped = self._unstamped - waiting, self._unstamped & waiting
        whole = (ended & changes.corpus.whole_sources) - self._intake.partial_sources
        stamps = []
        for source in whole & changes.stamps.keys():
            ids = [entry.id for entry in transaction.entries_from([source])]
            if len(ids) == self._stored[source] > 0 and all(id in self._outcomes for id in ids):
                stamps.append(changes.stamps[source])
            elif waiting:  # pruning may yet make it so
                self._unstamped.add(source)
        transaction.stamp_sources(stamps)


def _is_stored(snapshot: Snapshot, item: Incoming) -> bool:
    old = snapshot.entry(item.document.id)
    return old is not None and old.content_hash == item.content_hash
