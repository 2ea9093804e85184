"""Encoding the pending documents of an index, here or on a cluster, and committing the vectors."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.timer import CommitTimer
from xlnet_retrieval.records import Document, Encoded
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.threads import background_task

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier
    from xlnet_retrieval.index.ingest import AddOptions
    from xlnet_retrieval.index.ray.cluster import Cluster
    from xlnet_retrieval.index.writer import Lock

# The most in one job, and the most that waits for a commit.
MOST_CHARACTERS, MOST_DOCUMENTS = 8_000_000, 5_000

Progress = Callable[[int, float], None]  # given the tokens encoded and the characters passed
Report = Callable[[float, float], None]  # given the share done, and the units so far


def no_bar() -> AbstractContextManager[Report]:
    return nullcontext(lambda share, units: None)


class Executor(Protocol):
    """What runs the model: this process, or a cluster."""

    @property
    def most_jobs(self) -> int:
        """How many jobs may be under way while the next is made."""

    def job_characters(self) -> float: ...

    def submit(
        self, documents: list[Document], earlier: "list[Earlier | None]", progress: Progress
    ) -> Future[list[Encoded]]:
        """Start to encode. `progress` may be told of a part of the work, or of none."""

    def result(self, future: Future[list[Encoded]]) -> list[Encoded]: ...


class LocalExecutor:
    """Encodes each job as it is submitted, and measures the speed for the commit timer."""

    most_jobs = 0

    def __init__(self, head: Shard, timer: CommitTimer) -> None:
        self._head, self._timer = head, timer

    def job_characters(self) -> float:
        return self._timer.job_characters

    def submit(
        self, documents: list[Document], earlier: "list[Earlier | None]", progress: Progress
    ) -> Future[list[Encoded]]:
        engine, read = self._head.encoder.engine, []  # loaded before the clock starts

        def counting(tokens: int, characters: float) -> None:
            read.append(tokens)
            progress(tokens, characters)

        def characters_read() -> float:  # what an earlier version spares says nothing of the speed
            share = sum(read) / sum(each.tokens for each in encodings) if any(earlier) else 1
            return share * sum(map(_characters, documents))

        with self._timer.measuring(characters_read):
            encodings = engine.encode_documents(documents, counting, earlier)
        future: Future[list[Encoded]] = Future()
        future.set_result(encodings)
        return future

    def result(self, future: Future[list[Encoded]]) -> list[Encoded]:
        return future.result()


class Job(NamedTuple):
    """Pending documents that follow each other in one shard."""

    shard: int
    entries: list[Entry]
    # What to encode, by content, with its earlier version. The other entries have a twin to copy.
    fresh: "dict[bytes, tuple[Document, Earlier | None]]"
    characters: int
    tokens: int


def encode_pending(
    index: IndexShards,
    cluster: "Cluster | None",
    options: "AddOptions",
    lock: "Lock" = nullcontext,
    goes_on: Callable[[], bool] = lambda: True,
) -> None:
    """Encode while a document is pending and it `goes_on`. It writes only inside `lock()`."""

    def save_vectors() -> None:
        with lock():
            index.each(Shard.save_vectors)

    if not any(index.read(Snapshot.pending)):
        return
    timer = CommitTimer()
    executor = cluster.executor(index) if cluster else LocalExecutor(index.head, timer)
    with options.encoding_bar() as bar, background_task(save_vectors) as start_saving:
        counter = _ProgressCounter(options.progress, bar)
        # Another round follows if a watcher has stored more text, or a twin was deleted.
        while goes_on() and (tokens := sum(index.read(Snapshot.pending_tokens))):
            counter.expect(tokens)
            _Round(index, executor, timer, counter, lock, start_saving).run(goes_on)


class _Stopped(Exception):
    """Ends the encoding in the background at once."""


@contextmanager
def encoding_alongside(index: IndexShards, options: "AddOptions") -> Iterator[Callable[[], None]]:
    """Yield a function to call after each commit of text. A GPU then encodes in the background.

    A CPU does not, so that the words come first. `options.progress` is called on this thread.
    """
    reports: deque[tuple[int, float]] = deque()
    has_ended = has_failed = False

    def record(tokens: int, characters: float) -> None:
        if has_failed:
            raise _Stopped
        reports.append((tokens, characters))

    def encode() -> None:
        with suppress(_Stopped):
            quiet = replace(options, progress=record, encoding_bar=no_bar)
            encode_pending(index, None, quiet, goes_on=lambda: not has_ended)

    def report() -> None:
        while reports:
            options.progress(*reports.popleft())

    def committed() -> None:
        if index.head.encoders.gpu():
            start()
            report()

    with background_task(encode) as start:
        try:
            yield committed
        except BaseException:
            has_failed = True
            raise
        finally:
            has_ended = True
    report()


class _Round:
    """One pass over the pending documents, oldest first in each shard."""

    def __init__(
        self,
        index: IndexShards,
        executor: Executor,
        timer: CommitTimer,
        counter: "_ProgressCounter",
        lock: "Lock",
        committed: Callable[[], None],
    ) -> None:
        self._index, self._executor, self._timer, self._counter = index, executor, timer, counter
        self._lock, self._committed = lock, committed
        self._coming: set[tuple[int, bytes]] = set()  # each shard's contents in uncommitted jobs
        self._done: list[tuple[Job, list[Encoded]]] = []
        self._is_in_step = True  # false once another writer has made the coming jobs useless

    def run(self, goes_on: Callable[[], bool]) -> None:
        sent: deque[tuple[Job, Future[list[Encoded]] | None]] = deque()
        try:
            for job in takewhile(lambda _: goes_on(), self._jobs()):
                documents = [document for document, _ in job.fresh.values()]
                self._commit_if_due(sum(map(_characters, documents)))
                earlier, future = [version for _, version in job.fresh.values()], None
                if documents:
                    future = self._executor.submit(documents, earlier, self._counter.count)
                sent.append((job, future))
                while sent and (len(sent) > self._executor.most_jobs or _is_ready(sent[0][1])):
                    self._receive(*sent.popleft())
            while sent:
                self._receive(*sent.popleft())
                self._commit_if_due(0)
        finally:
            self._commit()  # finished work is kept, also after Ctrl-C

    def _jobs(self) -> Iterator[Job]:
        """Take a job from each shard in turn, so that they all commit at once."""
        last_numbers = deque((shard, 0) for shard in range(len(self._index.shards)))
        while last_numbers and self._is_in_step:
            shard, after = last_numbers.popleft()
            room = min(self._executor.job_characters(), MOST_CHARACTERS)
            job = self._index.shards[shard].apply(Shard.read, _next_job, shard, after, room)
            if job.entries:
                fresh = {
                    key: job.fresh[key] for key in job.fresh if (shard, key) not in self._coming
                }
                self._coming.update((shard, key) for key in fresh)
                last_numbers.append((shard, job.entries[-1].number))
                yield job._replace(fresh=fresh)

    def _receive(self, job: Job, future: Future[list[Encoded]] | None) -> None:
        encodings = self._executor.result(future) if future else []
        self._done.append((job, encodings))
        if self._executor.most_jobs:  # a cluster reports whole jobs only
            self._counter.count(sum(encoded.tokens for encoded in encodings), job.characters)
        self._counter.finish(job)

    def _commit_if_due(self, coming_characters: int) -> None:
        waiting = sum(job.characters for job, _ in self._done)
        if self._timer.is_due(coming_characters) or waiting >= MOST_CHARACTERS:
            self._commit()

    def _commit(self) -> None:
        groups: dict[int, list[tuple[Entry, Encoded | None]]] = defaultdict(list)
        done, self._done = self._done, []
        for job, encodings in done:
            known = dict(zip(job.fresh, encodings, strict=True))
            groups[job.shard] += [(entry, known.get(entry.content_hash)) for entry in job.entries]
            self._coming.difference_update((job.shard, key) for key in known)
        if groups:
            with self._lock():
                self._is_in_step &= all(self._index.send(groups, Shard.write, _store_vectors))
            self._committed()
        self._timer.restart()


class _ProgressCounter:
    """Reports the work within a job as it is done, and the rest of the job at its end."""

    def __init__(self, progress: Progress, bar: Callable[[float, float], None]) -> None:
        self._progress, self._bar = progress, bar
        self._encoded = self._passed = self._total = 0  # tokens: read, of whole jobs, and expected
        self._job_tokens, self._job_characters = 0, 0.0  # reported of the unfinished job

    def expect(self, tokens: int) -> None:
        self._total = self._passed + tokens

    def count(self, tokens: int, characters: float) -> None:
        self._encoded += tokens
        self._job_tokens += tokens
        self._job_characters += characters
        self._report(tokens, characters)

    def finish(self, job: Job) -> None:
        rest = job.characters - self._job_characters
        self._job_tokens, self._job_characters = 0, 0.0
        self._passed += job.tokens
        if rest >= 1:
            self._report(0, rest)

    def _report(self, tokens: int, characters: float) -> None:
        self._progress(tokens, characters)
        self._bar(min((self._passed + self._job_tokens) / self._total, 1.0), self._encoded)


def _next_job(snapshot: Snapshot, shard: int, after: int, room: float) -> Job:
    """Gather the next pending documents. One that is longer than `room` is a job by itself."""
    entries: list[Entry] = []
    fresh, characters, tokens = {}, 0, 0
    for entry in snapshot.entries_after(Watermark(max(after, snapshot.encoded_up_to()))):
        document = snapshot.sound_document(entry)
        size = _characters(document)
        if entries and (characters + size > room or len(entries) == MOST_DOCUMENTS):
            break
        entries.append(entry)
        characters, tokens = characters + size, tokens + snapshot.tokens(entry)
        if entry.content_hash not in fresh and not snapshot.encoding_of(entry.content_hash):
            fresh[entry.content_hash] = (document, snapshot.earlier_version(entry.id))
    return Job(shard, entries, fresh, characters, tokens)


def _store_vectors(transaction: Transaction, results: list[tuple[Entry, Encoded | None]]) -> bool:
    """Give pending documents their encodings. Return false if one has lost its twin."""
    for entry, own in results:
        first = transaction.first_pending()
        if first is None or first.number != entry.number:  # deleted, or done by another writer
            continue
        if not (encoded := own or transaction.encoding_of(entry.content_hash)):
            return False
        if np.array_equal(encoded.offsets, transaction.spans(first)):
            transaction.complete(first, encoded)
        else:  # another release cut it into passages, so it joins the queue again
            document = transaction.sound_document(first)
            transaction.retire(first)
            transaction.insert_text(document, first.metadata, encoded.offsets, encoded.tokens)
    return True


def _characters(document: Document) -> int:
    return len(document.title) + len(document.text)


def _is_ready(future: Future[list[Encoded]] | None) -> bool:
    return future is None or future.done()
