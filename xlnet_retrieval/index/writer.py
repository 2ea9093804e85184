"""Putting documents' text into their shards, and taking documents out."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from xlnet_retrieval.corpus.irds import dataset_name
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.index import draft
from xlnet_retrieval.index.scan.names import as_deleted
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.timer import CommitTimer
from xlnet_retrieval.records import Document, is_blank
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, SourceStamp, content_hash, flat_hash
from xlnet_retrieval.storage.transaction import Transaction, metadata_json

BATCH_CHARACTERS, BATCH_DOCUMENTS = 2_000_000, 5_000  # for each shard
_MOST_SHARES = 32  # a batch grows with the shards up to this many, which bounds its memory

Lock = Callable[[], AbstractContextManager[object]]
# A document with no tokens is not kept: "removed" if it took a stored one with it, else "empty".
Outcome = Literal["added", "replaced", "unchanged", "removed", "empty"]


@dataclass(frozen=True)
class Incoming:
    """A document that is known to be storable, with what the store keeps beside it."""

    document: Document
    metadata: str
    content_hash: bytes

    @classmethod
    def of(cls, document: object, number: int) -> Self:
        if not isinstance(document, Document):
            raise InputError(
                f"item {number} is {type(document).__name__}; "
                "give Document(id=..., text=...) objects"
            )
        return cls(document, metadata_json(document), content_hash(document))

    @property
    def id(self) -> str:
        return self.document.id

    @property
    def source(self) -> str:
        return self.document.source

    @property
    def characters(self) -> int:
        return len(self.document.title) + len(self.document.text)

    def has_text_of(self, other: "Incoming | Entry") -> bool:
        """Whether it is the same document, even if `other` was stored without its sections."""
        if other.content_hash == self.content_hash:
            return True
        return bool(self.document.sections) and other.content_hash == flat_hash(self.document)


def in_batches(documents: Iterable[object], shards: int = 1) -> Iterator[list[Incoming]]:
    """Group documents into commits. What came before an error is yielded before it is raised."""
    batch: list[Incoming] = []
    size, shares, timer = 0, min(shards, _MOST_SHARES), CommitTimer()
    try:
        for number, document in enumerate(documents):
            batch.append(item := Incoming.of(document, number))
            size += item.characters
            is_full = len(batch) >= shares * BATCH_DOCUMENTS or size >= shares * BATCH_CHARACTERS
            if is_full or timer.is_due():
                yield batch
                batch, size = [], 0
                timer.restart()
    except Exception:
        yield batch
        raise
    yield batch


class Writer:
    """Commits the text of one pass to the shards. It writes only inside `lock()`.

    With `on_cluster`, the index's device may not be on this machine. With `keep_plans`, the text
    is to be encoded here soon, and need not be tokenised again.
    """

    def __init__(
        self, index: IndexShards, lock: Lock, *, on_cluster: bool, keep_plans: bool
    ) -> None:
        self._index, self._lock = index, lock
        self._on_cluster, self._keep_plans = on_cluster, keep_plans
        self.outcomes: dict[str, Outcome] = {}  # by id, so that one given twice counts once
        self.tokenless: list[str] = []  # ids with a text of nothing but control characters
        self.stored: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by source and shard

    def put(self, batch: Sequence[Incoming]) -> int:
        """Store documents as pending, and return how many characters will need no encoding."""
        if not self.outcomes:
            self._index.lend_model()
        groups = self._index.by_home(batch, lambda item: item.id)
        with self._lock():
            results = self._index.send(groups, put, self._on_cluster, self._keep_plans)
        passed = 0
        for (shard, items), outcomes in zip(groups.items(), results, strict=True):
            for item, outcome in zip(items, outcomes, strict=True):
                self._count(item, shard, outcome)
                passed += item.characters * (outcome not in ("added", "replaced"))
        return passed

    def remove(self, entries: Sequence[Entry], *, erase: bool) -> list[str]:
        """Remove documents, and return their ids. With `erase`, the write's end leaves no trace."""
        with self._lock():
            removed = self._index.send(_by_home(self._index, entries), remove, erase)
        return [id for ids in removed for id in ids]

    def stamp(self, stamps: Iterable[SourceStamp]) -> None:
        """Record files whose documents are all stored, in each shard that has some of them."""
        groups = defaultdict(list)
        for stamp in stamps:
            counts = +self.stored[stamp.path]
            for shard in counts:
                groups[shard].append(stamp._replace(reader=f"{counts.total()} {stamp.reader}"))
        if groups:
            with self._lock():
                self._index.send(groups, Shard.write, Transaction.stamp_sources)

    def _count(self, item: Incoming, shard: int, outcome: Outcome) -> None:
        earlier, is_kept = self.outcomes.get(item.id), outcome not in ("removed", "empty")
        self.stored[item.source][shard] += is_kept - (earlier not in (None, "removed", "empty"))
        if not is_kept and not is_blank(item.document):
            self.tokenless.append(item.id)
        if earlier in ("added", "empty"):  # the index did not have it before this pass
            outcome = "added" if is_kept else "empty"
        elif earlier and outcome in ("unchanged", "empty"):
            outcome = earlier
        elif earlier and is_kept:
            outcome = "replaced"
        self.outcomes[item.id] = outcome


class _Passages(NamedTuple):
    offsets: np.ndarray  # (passages, 2)
    tokens: int


def put(
    shard: Shard, on_cluster: bool, keep_plans: bool, items: Sequence[Incoming]
) -> list[Outcome]:
    """Cut documents into passages, and store them in one commit."""
    cuts: list[_Passages | None] = [None] * len(items)  # None where it is stored already
    new: dict[int, Document] = {}
    with shard.store.snapshot() as snapshot:
        for at, item in enumerate(items):
            if _is_stored(snapshot, item):
                continue
            if is_blank(item.document):
                cuts[at] = _Passages(np.empty((0, 2)), 0)
            elif twin := snapshot.encoding_of(item.content_hash):
                cuts[at] = _Passages(twin.offsets, twin.tokens)
            else:
                new[at] = item.document
    if new:  # a moved document does not load the model
        load = shard.encoders.get_for_cluster if on_cluster else shard.encoders.get
        planner = load(shard.model, shard.folder).engine.planner
        for at, plan in zip(new, planner.plans(list(new.values()), keep=keep_plans), strict=True):
            cuts[at] = _Passages(plan.offsets, len(plan.ids))
    with shard.store.transaction() as transaction:
        return [_store(transaction, *pair) for pair in zip(items, cuts, strict=True)]


def _is_stored(snapshot: Snapshot, item: Incoming) -> bool:
    old = snapshot.entry(item.id)
    return old is not None and old.content_hash == item.content_hash


def _store(transaction: Transaction, item: Incoming, passages: _Passages | None) -> Outcome:
    old = transaction.entry(item.id)
    if passages is None:
        assert old
        transaction.relabel(old, item.document, item.metadata)
        return "unchanged"
    if not passages.tokens:
        if old:
            transaction.delete(old)
        return "removed" if old else "empty"
    if old:
        transaction.retire(old)
    transaction.insert_text(item.document, item.metadata, *passages)
    return "replaced" if old else "added"


def remove(shard: Shard, erase: bool, entries: Sequence[Entry]) -> list[str]:
    """Remove documents in one commit, unless another writer has replaced them meanwhile."""
    with shard.store.transaction() as transaction:
        current = transaction.entries(entry.number for entry in entries)
        for entry in current:
            transaction.delete(entry)
        if erase:
            transaction.set(Setting.MUST_ERASE, True)
    return [entry.id for entry in current]


def tidy(shard: Shard, erase: bool) -> None:
    """End a write to a shard. Deleted text also leaves the draft of a stopped `reencode`."""
    if erase and shard.read(Snapshot.setting, Setting.MUST_ERASE):
        draft.drop_outdated(shard)
    shard.tidy(erase)


def delete(index: IndexShards, ids: Iterable[str]) -> int:
    """Erase documents, and keep their files from bringing them back. Return their number."""
    with index.head.locked():
        forms = list(map(spellings, ids))
        stored = index.entries(form for each in forms for form in each)
        found = (next(filter(None, map(stored.get, each)), None) for each in forms)
        entries = list(dict.fromkeys(filter(None, found)))
        # A restored store could reach the saved vectors' watermark by another deletion.
        with suppress(StorageError):
            index.each(Shard.save_vectors)
        index.head.write(Transaction.add_deleted, map(as_deleted, filter(_has_file, entries)))
        index.send(_by_home(index, entries), remove, True)
        index.everywhere(tidy, True)
    return len(entries)


def _has_file(entry: Entry) -> bool:
    return os.path.isabs(entry.source) or dataset_name(entry.source) is not None  # noqa: PTH117


def _by_home(index: IndexShards, entries: Iterable[Entry]) -> dict[int, list[Entry]]:
    return index.by_home(entries, lambda entry: entry.id)
