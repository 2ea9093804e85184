"""One write to an index: its options and its lock, and storing and deleting text."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.irds import dataset_name
from xlnet_retrieval.encoder.plan import Plan
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.index import draft
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.index.ray.connection import connected
from xlnet_retrieval.index.ray.encoding import SharedModel
from xlnet_retrieval.index.scan.names import as_deleted
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.records import Document, is_blank
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, content_hash, flat_hash
from xlnet_retrieval.storage.transaction import Transaction, metadata_json

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

logger = logging.getLogger(__name__)

BATCH_CHARACTERS, BATCH_DOCUMENTS = 2_000_000, 5_000  # for each shard
BATCH_SECONDS = 8.0  # the most reading that a kill can lose
_MOST_SHARES = 32  # a batch grows with the number of shards up to this, to bound its memory

T = TypeVar("T")
Progress = Callable[[int, float], None]  # given the tokens encoded and the characters passed
Report = Callable[[float, float], None]  # given the share done, and the units so far
Planning = Callable[[list[Document]], Iterable[Plan]]  # cuts documents into passages
# A document with no tokens is not stored. It is "removed" if its id was there, and else "empty".
Outcome = Literal["added", "replaced", "unchanged", "removed", "empty"]
_KEPT = ("added", "replaced", "unchanged")


class StopWriting(BaseException):
    """Raised by a progress callback, to end a background write at once."""


def no_bar() -> AbstractContextManager[Report]:
    return nullcontext(lambda share, units: None)


def log_warnings(messages: list[str]) -> None:
    for message in messages:
        logger.warning("%s", message)


@dataclass(frozen=True, kw_only=True)
class AddOptions:
    """The options of `Index.add`, and those that only the command and the watcher give."""

    # None removes the documents whose files have gone. True also removes those that an earlier
    # release kept, and raises where None warns. False removes only documents that are now empty.
    prune: bool | None = False
    no_prune: bool = False  # remember that these roots only gain documents
    origin: Corpus | None = None  # the corpus that the documents were made from, for pruning
    force: bool = False
    strict: bool = False
    ray: str | None = None
    words_only: bool = False
    progress: Progress | None = None
    reading_bar: Callable[[], AbstractContextManager[Report]] = no_bar  # in documents
    encoding_bar: Callable[[], AbstractContextManager[Report]] = no_bar  # in tokens
    warn: Callable[[list[str]], None] = log_warnings  # told once what is left out or kept


def characters(document: Document) -> int:
    return len(document.title) + len(document.text)


@dataclass(frozen=True)
class Incoming:
    """A checked document, with its metadata as JSON and its content hash."""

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

    def has_text_of(self, other: "Incoming | Entry") -> bool:
        """Whether it is the same document, even if `other` was stored without its sections."""
        if other.content_hash == self.content_hash:
            return True
        return bool(self.document.sections) and other.content_hash == flat_hash(self.document)


def in_batches(documents: Iterable[object], shards: int = 1) -> Iterator[list[Incoming]]:
    """Group documents into commits. What came before an error is yielded before it is raised."""
    batch: list[Incoming] = []
    size, shares, began = 0, min(shards, _MOST_SHARES), monotonic()
    try:
        for number, document in enumerate(documents):
            batch.append(item := Incoming.of(document, number))
            size += characters(item.document)
            is_full = len(batch) >= shares * BATCH_DOCUMENTS or size >= shares * BATCH_CHARACTERS
            if is_full or monotonic() - began >= BATCH_SECONDS:
                yield batch
                batch, size, began = [], 0, monotonic()
    except Exception:
        yield batch
        raise
    yield batch


class Writer:
    """Commits to the shards, and counts what became of each document.

    A watcher takes the write lock for each commit, so that other programs can write in between.
    Any other writer holds it throughout.
    """

    def __init__(
        self,
        index: IndexShards,
        options: AddOptions,
        cluster: Cluster | None = None,
        is_watching: bool = False,
    ) -> None:
        self.index, self.options, self.cluster = index, options, cluster
        self.is_watching = is_watching
        self.encodes_here = not (cluster or options.words_only)
        self.progress: Progress = options.progress or (lambda tokens, characters: None)
        self.outcomes: dict[str, Outcome] = {}  # by id, so that one given twice counts once
        self.tokenless: list[str] = []  # ids with a text of nothing but control characters
        self.stored: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by source and shard

    @classmethod
    @contextmanager
    def open(
        cls, index: IndexShards, options: AddOptions, *, is_watching: bool = False
    ) -> Iterator[Self]:
        """Join the cluster of the shards or of the options, if there is one, and take the lock."""
        with ExitStack() as stack:
            cluster = None
            if (address := index.ray or options.ray) is not None:
                cluster = stack.enter_context(connected(address))
                cluster.device_for(index.head.encoders.device)  # to refuse a wrong one now
            if not is_watching:
                stack.enter_context(index.head.locked())
            yield cls(index, options, cluster, is_watching)

    @property
    def encoder(self) -> "Encoder":
        head = self.index.head
        return head.encoders.get(head.model, head.folder, for_cluster=self.cluster is not None)

    def planning(self) -> Planning:
        """Return the function that cuts text into passages. It must run where the shards are."""
        if self.cluster and self.index.ray:
            return SharedModel.of(self.cluster, self.encoder).plans
        return lambda texts: self.encoder.engine.planner.plans(texts, keep=self.encodes_here)

    def send(self, groups: Mapping[int, Any], function: Callable[..., T], *first: Any) -> list[T]:
        """Call `IndexShards.send` under the lock."""
        with self._lock():
            return self.index.send(groups, function, *first)

    def everywhere(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call `IndexShards.everywhere` under the lock."""
        with self._lock():
            self.index.everywhere(function, *arguments)

    @contextmanager
    def in_head(self) -> Iterator[Transaction]:
        """Yield a transaction of the index's head, under the lock."""
        with self._lock(), self.index.head.store.transaction() as transaction:
            yield transaction

    def put(self, batch: Sequence[Incoming]) -> int:
        """Store documents as pending, and return how many characters will need no encoding."""
        groups = self.index.by_shard(batch, lambda item: item.id)
        results = self.send(groups, put, self.planning())
        passed = 0
        for (shard, items), outcomes in zip(groups.items(), results, strict=True):
            for item, outcome in zip(items, outcomes, strict=True):
                self._count(item, shard, outcome)
                if outcome not in ("added", "replaced"):
                    passed += characters(item.document)
        return passed

    def remove(self, entries: Sequence[Entry], *, erase: bool) -> list[str]:
        """Remove documents, and return their ids. With `erase`, `tidy` then wipes their text."""
        removed = self.send(self.index.by_shard(entries, lambda entry: entry.id), _remove, erase)
        return [id for ids in removed for id in ids]

    def _lock(self) -> AbstractContextManager[None]:
        return self.index.head.locked(brief=True) if self.is_watching else nullcontext()

    def _count(self, item: Incoming, shard: int, outcome: Outcome) -> None:
        """Record an outcome. For an id that comes twice, record the net effect of both."""
        earlier = self.outcomes.get(item.id)
        was_kept, is_kept = earlier in _KEPT, outcome in _KEPT
        self.stored[item.source][shard] += is_kept - was_kept
        if not is_kept and not is_blank(item.document):
            self.tokenless.append(item.id)
        if earlier in ("added", "empty"):  # the index did not have it before this pass
            outcome = "added" if is_kept else "empty"
        elif earlier and outcome in ("unchanged", "empty"):
            outcome = earlier
        elif earlier and is_kept:
            outcome = "replaced"
        self.outcomes[item.id] = outcome


def put(shard: Shard, planning: Planning, items: Sequence[Incoming]) -> list[Outcome]:
    """Cut documents into passages, and store them in one commit. No two have the same id."""
    cuts: dict[str, tuple[np.ndarray, int]] = {}  # by id: (passages, 2) offsets, and tokens
    new: list[Document] = []
    with shard.store.snapshot() as snapshot:
        for item in items:
            if (old := snapshot.entry(item.id)) and old.content_hash == item.content_hash:
                continue
            if is_blank(item.document):
                cuts[item.id] = np.empty((0, 2)), 0
            elif duplicate := snapshot.encoding_of(item.content_hash):
                cuts[item.id] = duplicate.offsets, duplicate.tokens
            else:
                new.append(item.document)
    if new:  # a moved document does not load the model
        for document, plan in zip(new, planning(new), strict=True):
            cuts[document.id] = plan.offsets, len(plan.ids)
    with shard.store.transaction() as transaction:
        return [_store(transaction, item, cuts.get(item.id)) for item in items]


def _store(transaction: Transaction, item: Incoming, cut: tuple[np.ndarray, int] | None) -> Outcome:
    old = transaction.entry(item.id)
    if cut is None:  # its text is unchanged
        assert old
        transaction.relabel(old, item.document, item.metadata)
        return "unchanged"
    offsets, tokens = cut
    if not tokens:
        if old:
            transaction.delete(old)
        return "removed" if old else "empty"
    if old:
        transaction.retire(old)
    transaction.insert_text(item.document, item.metadata, offsets, tokens)
    return "replaced" if old else "added"


def _remove(shard: Shard, erase: bool, entries: Sequence[Entry]) -> list[str]:
    """Remove documents in one commit, unless another writer has replaced them meanwhile."""
    with shard.store.transaction() as transaction:
        current = transaction.entries(entry.number for entry in entries)
        for entry in current:
            transaction.delete(entry)
        if erase:
            transaction.set(Setting.MUST_ERASE, True)
    return [entry.id for entry in current]


def tidy(shard: Shard, erase: bool) -> None:
    """End a write to a shard. Erasing also covers the draft of a stopped `reencode`."""
    if erase and shard.setting(Setting.MUST_ERASE):
        draft.drop_outdated(shard)
    shard.tidy(erase)


def delete(index: IndexShards, ids: Iterable[str]) -> int:
    """Erase documents, and keep their files from bringing them back. Return their number."""
    with index.head.locked():
        forms = list(map(spellings, ids))
        stored = index.entries(form for each in forms for form in each)
        found = (next(filter(None, map(stored.get, each)), None) for each in forms)
        entries = list(dict.fromkeys(filter(None, found)))
        # The vectors are saved before the delete. Saved after it, their watermark could match a
        # restored backup of the store in which another document was then deleted.
        with suppress(StorageError):
            index.each(Shard.save_vectors)
        index.head.write(Transaction.add_deleted, map(as_deleted, filter(_has_file, entries)))
        index.send(index.by_shard(entries, lambda entry: entry.id), _remove, True)
        index.everywhere(tidy, True)
    return len(entries)


def _has_file(entry: Entry) -> bool:
    return os.path.isabs(entry.source) or dataset_name(entry.source) is not None  # noqa: PTH117
