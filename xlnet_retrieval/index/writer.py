"""Adding documents: batch by batch, encode what is new and commit it whole."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.index.background import in_background
from xlnet_retrieval.index.core import IndexCore
from xlnet_retrieval.index.intake import Incoming, Intake
from xlnet_retrieval.index.pace import Pace
from xlnet_retrieval.index.sync import Pruning, source_stamps
from xlnet_retrieval.records import AddSummary, Document, Encoded, is_blank
from xlnet_retrieval.storage.transaction import Transaction

# A batch grows with the encoder's speed. `Pace` commits within one where that takes long.
BATCH_CHARACTERS, MOST_BATCH_CHARACTERS = 300_000, 8_000_000
BATCH_DOCUMENTS = 5_000

Progress = Callable[[int, float], None]


class Writer:
    """One call of `add`. The caller holds the index's write lock."""

    def __init__(
        self, core: IndexCore, progress: Progress | None, pruning: Pruning | None, strict: bool
    ) -> None:
        self._core, self._store, self._views = core, core.store, core.views
        self._saving: list[Future[None]] = []  # at most one
        self._progress, self._pruning = progress, pruning
        self._summary, self._pace = AddSummary(), Pace()
        self._intake = Intake(core.store, self._summary, pruning, strict)
        self._outcomes: dict[str, str] = {}  # by id, so that one given twice counts once

    def add(self, documents: Iterable[Document]) -> AddSummary:
        self._views.save(more_to_come=True)  # whatever a killed writer left undone
        try:
            self._add(documents)
        finally:
            wait(self._saving)
        for saving in self._saving:
            saving.result()
        self._views.save()
        summary, counts = self._summary, Counter(self._outcomes.values())
        summary.added, summary.replaced = counts["added"], counts["replaced"]
        summary.unchanged = counts["unchanged"]
        return summary

    def stamp(self, corpus: Corpus) -> None:
        """After `add` was given all of a corpus, record the files that it stored whole."""
        with self._store.transaction() as transaction:
            whole = corpus.whole_sources - self._intake.partial_sources
            transaction.stamp_sources(source_stamps(transaction, corpus, whole, self._intake.given))

    def _add(self, documents: Iterable[Document]) -> None:
        intake = self._intake
        self._feed((Incoming.of(item, n) for n, item in enumerate(documents)), self._admit)
        stale = []
        if self._pruning:
            stale, claimed = self._pruning.stale(intake.given), intake.claimed()
            going = [entry for entry in stale if entry.id not in claimed]
            self._pruning.require_few(going + intake.emptied())
        held_back = intake.held_back({entry.id for entry in stale})
        self._feed(held_back, lambda item: intake.batch.update({item.document.id: item}))
        with self._store.transaction() as transaction:
            for entry in stale:
                if entry.id not in intake.given:
                    transaction.delete(entry)
                    self._summary.removed.append(entry.id)
            intake.finish(transaction)

    def _admit(self, item: Incoming) -> None:
        self._intake.admit(item)

    def _batch_characters(self) -> float:
        return min(max(BATCH_CHARACTERS, self._pace.stride), MOST_BATCH_CHARACTERS)

    def _feed(self, items: Iterable[Incoming], admit: Callable[[Incoming], None]) -> None:
        size = 0
        try:
            for item in items:
                admit(item)
                size += item.characters
                full = len(self._intake.batch) >= BATCH_DOCUMENTS
                if full or size >= self._batch_characters() or self._pace.is_due():
                    self._flush()
                    size = 0
        except Exception:
            self._finish()  # what came before a bad document is kept
            raise
        self._finish()

    def _finish(self) -> None:
        """Leave nothing that was admitted uncommitted."""
        self._flush()

    def _take_batch(self) -> tuple[list[Incoming], dict[bytes, Encoded], list[int]]:
        """The admitted documents, and what `_known` says of them."""
        batch = list(self._intake.batch.values())
        self._intake.batch.clear()
        encodings, fresh = self._known(batch)
        if self._progress and batch:
            unknown = sum(batch[at].characters for at in fresh)
            self._progress(0, sum(item.characters for item in batch) - unknown)
        return batch, encodings, fresh

    def _flush(self) -> None:
        batch, encodings, fresh = self._take_batch()
        sizes = [batch[at].characters for at in fresh]
        written = 0
        if fresh:  # an unchanged corpus does not even load the model
            engine = self._core.engine
            for group in self._pace.groups(sizes):
                characters, first = sum(sizes[group]), fresh[group.start]
                if self._pace.is_due(characters):
                    self._commit(batch[written:first], encodings)
                    written = first
                items = [batch[at] for at in fresh[group]]
                with self._pace.measuring(characters):
                    encoded = engine.encode_documents([i.document for i in items], self._progress)
                encodings.update(zip((item.content_hash for item in items), encoded, strict=True))
        self._commit(batch[written:], encodings)

    def _known(self, batch: list[Incoming]) -> tuple[dict[bytes, Encoded], list[int]]:
        """Stored encodings by content, and the places in `batch` of the texts that have none.

        So a moved or copied document is not encoded again.
        """
        known: dict[bytes, Encoded] = {}
        fresh: dict[bytes, int] = {}
        with self._store.snapshot() as snapshot:
            for at, item in enumerate(batch):
                old = snapshot.entry(item.document.id)
                if is_blank(item.document) or (old and old.content_hash == item.content_hash):
                    continue
                if item.content_hash in known:
                    continue
                if encoded := snapshot.encoding_of(item.content_hash):
                    known[item.content_hash] = encoded
                else:
                    fresh.setdefault(item.content_hash, at)
        return known, list(fresh.values())

    def _commit(self, items: list[Incoming], encodings: dict[bytes, Encoded]) -> None:
        if items:
            with self._store.transaction() as transaction:
                for item in items:
                    self._write(transaction, item, encodings.get(item.content_hash))
                self._intake.save_moves(transaction)
            self._save_meanwhile()
        self._pace.committed()

    def _save_meanwhile(self) -> None:
        """Sync the derived files while the next batch is encoded, unless that is under way."""
        if all(saving.done() for saving in self._saving):
            for saving in self._saving:
                saving.result()
            self._saving = [in_background(lambda: self._views.save(more_to_come=True))]

    def _write(self, store: Transaction, item: Incoming, encoded: Encoded | None) -> None:
        name = item.document.id
        old = store.entry(name)
        if old and old.content_hash == item.content_hash:
            store.relabel(old, item.document, item.metadata)
            self._outcomes.setdefault(name, "unchanged")
            return
        is_new = self._outcomes.pop(name, "" if old else "added") == "added"
        if old:
            store.delete(old)
        if encoded and encoded.codes:
            store.insert(item.document, item.metadata, encoded)
            self._outcomes[name] = "added" if is_new else "replaced"
            return
        if encoded:  # control characters are not blank, yet they have no tokens
            self._summary.empty.append(name)
        if not is_new:
            self._summary.removed.append(name)
