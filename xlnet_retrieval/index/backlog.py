"""The second phase of adding documents: encode the pending ones, in the order of their numbers."""

import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.index.pace import Pace
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.records import Document, Encoded
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark
from xlnet_retrieval.storage.transaction import Transaction

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier, Engine

# The most in one job, and the most that waits for a commit.
MOST_CHARACTERS, MOST_DOCUMENTS = 8_000_000, 5_000

Progress = Callable[[int, float], None]  # given the tokens encoded and the characters passed


class Encoding(Protocol):
    """What encodes documents: this process, or a cluster."""

    @property
    def engine(self) -> "Engine":
        """An engine in this process, which cuts documents into passages."""

    @property
    def most_jobs(self) -> int:
        """How many jobs may be under way while the next is made."""

    def job_characters(self, pace: Pace) -> float: ...

    def submit(
        self, documents: list[Document], earlier: "list[Earlier | None]", progress: Progress
    ) -> Future[list[Encoded]]: ...

    def result(self, future: Future[list[Encoded]]) -> list[Encoded]: ...


class LocalEncoding:
    """Encodes each job as it is submitted, with the index's model."""

    most_jobs = 0

    def __init__(self, core: Shard) -> None:
        self._core = core

    @property
    def engine(self) -> "Engine":
        return self._core.engine

    def job_characters(self, pace: Pace) -> float:
        return pace.stride

    def submit(
        self, documents: list[Document], earlier: "list[Earlier | None]", progress: Progress
    ) -> Future[list[Encoded]]:
        future: Future[list[Encoded]] = Future()
        future.set_result(self.engine.encode_documents(documents, progress, earlier))
        return future

    def result(self, future: Future[list[Encoded]]) -> list[Encoded]:
        return future.result()


class _Job(NamedTuple):
    entries: list[Entry]
    fresh: dict[bytes, Document]  # by content. The other entries have a twin to copy from
    earlier: "list[Earlier | None]"  # for each fresh one
    characters: int
    tokens: int


class Backlog:
    """Encodes until no document is pending. It writes only inside `locked()`.

    `committed` is called after each commit. `share` climbs to 1, and `tokens` counts those that
    the model has read.
    """

    def __init__(
        self,
        core: Shard,
        encoding: Encoding,
        locked: Callable[[], AbstractContextManager[object]],
        committed: Callable[[], None],
        progress: Progress,
    ) -> None:
        self._store, self._encoding, self._locked = core.store, encoding, locked
        self._committed, self._progress, self._pace = committed, progress, Pace()
        self._coming: set[bytes] = set()  # the contents of the jobs that are not committed
        self._done: list[tuple[_Job, list[Encoded]]] = []
        self._is_in_step = True  # false once another writer has made the coming jobs useless
        self.tokens = 0
        self._total = self._passed = 0  # tokens of whole jobs
        self._counted = (0, 0.0)  # the tokens and characters reported of the unfinished job

    @property
    def share(self) -> float:
        return min((self._passed + self._counted[0]) / (self._total or 1), 1.0)

    def encode(self) -> None:
        while True:
            with self._store.snapshot() as snapshot:
                if not snapshot.pending():
                    return
                self._total = self._passed + snapshot.pending_tokens()
            self._coming.clear()
            self._is_in_step = True
            try:
                self._encode_round()
            finally:
                self._commit()  # finished work is kept, also after Ctrl-C

    def _encode_round(self) -> None:
        sent: deque[tuple[_Job, Future[list[Encoded]] | None]] = deque()
        for job in self._jobs():
            fresh = sum(map(_characters, job.fresh.values()))
            waiting = sum(done.characters for done, _ in self._done)
            if self._pace.is_due(fresh) or waiting >= MOST_CHARACTERS:
                self._commit()
            sent.append((job, self._submit(job, fresh) if job.fresh else None))
            while sent and (len(sent) > self._encoding.most_jobs or _is_ready(sent[0][1])):
                self._receive(*sent.popleft())
        while sent:
            self._receive(*sent.popleft())
            if self._pace.is_due():
                self._commit()

    def _jobs(self) -> Iterator[_Job]:
        last = 0
        while self._is_in_step:
            room = min(self._encoding.job_characters(self._pace), MOST_CHARACTERS)
            with self._store.snapshot() as snapshot:
                job = self._job(snapshot, max(last, snapshot.encoded_up_to()), room)
            if not job.entries:
                return
            last = job.entries[-1].number
            yield job

    def _job(self, snapshot: Snapshot, after: int, room: float) -> _Job:
        """Gather the next documents. One that is longer than `room` is a job by itself."""
        entries: list[Entry] = []
        fresh, earlier, characters, tokens = {}, [], 0, 0
        for entry in snapshot.entries_after(Watermark(after)):
            document = _document(snapshot, entry)
            size = _characters(document)
            if entries and (characters + size > room or len(entries) == MOST_DOCUMENTS):
                break
            entries.append(entry)
            characters, tokens = characters + size, tokens + snapshot.tokens(entry)
            content = entry.content_hash
            if content not in self._coming and not snapshot.encoding_of(content):
                self._coming.add(content)
                fresh[content] = document
                earlier.append(snapshot.earlier_version(entry.id))
        return _Job(entries, fresh, earlier, characters, tokens)

    def _submit(self, job: _Job, characters: int) -> Future[list[Encoded]]:
        def encoded() -> float:  # what an earlier version spares says nothing of the speed
            return characters * (self._counted[0] / job.tokens if any(job.earlier) else 1)

        _ = self._encoding.engine  # loaded before the clock starts
        with self._pace.measuring(encoded):
            return self._encoding.submit(list(job.fresh.values()), job.earlier, self._count)

    def _count(self, tokens: int, characters: float) -> None:
        self._counted = (self._counted[0] + tokens, self._counted[1] + characters)
        self.tokens += tokens
        self._progress(tokens, characters)

    def _receive(self, job: _Job, future: Future[list[Encoded]] | None) -> None:
        encodings = self._encoding.result(future) if future else []
        self._done.append((job, encodings))
        if self._encoding.most_jobs:  # a cluster reports whole jobs only
            self._count(sum(encoded.tokens for encoded in encodings), job.characters)
        rest, self._counted = job.characters - self._counted[1], (0, 0.0)
        self._passed += job.tokens
        if rest >= 1:
            self._progress(0, rest)

    def _commit(self) -> None:
        done, self._done = self._done, []
        if done:
            with self._locked(), self._store.transaction() as transaction:
                for job, encodings in done:
                    known = dict(zip(job.fresh, encodings, strict=True))
                    for entry in job.entries:
                        self._complete(transaction, entry, known.get(entry.content_hash))
                    self._coming.difference_update(job.fresh)
            self._committed()
        self._pace.committed()

    def _complete(self, store: Transaction, entry: Entry, encoded: Encoded | None) -> None:
        first = store.first_pending()
        if first is None or first.number != entry.number:  # deleted, or done by another writer
            return
        if not (encoded := encoded or store.encoding_of(entry.content_hash)):
            self._is_in_step = False  # its twin has been deleted
        elif np.array_equal(encoded.offsets, store.spans(first)):
            store.complete(first, encoded)
        else:  # another release cut it into passages, so it joins the queue again
            document = _document(store, first)
            store.retire(first)
            store.insert_text(document, first.metadata, encoded.offsets, encoded.tokens)


def _document(snapshot: Snapshot, entry: Entry) -> Document:
    try:
        return snapshot.document(entry)
    except (TypeError, ValueError, sqlite3.OperationalError):
        raise StorageError(
            f"the document {entry.id!r} is damaged, so those after it cannot be encoded. "
            "Delete it, then index it again."
        ) from None


def _characters(document: Document) -> int:
    return len(document.title) + len(document.text)


def _is_ready(future: Future[list[Encoded]] | None) -> bool:
    return future is None or future.done()
