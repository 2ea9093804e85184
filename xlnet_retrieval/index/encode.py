"""Encoding the pending documents of an index, here or on a cluster, and committing the vectors."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import Progress, Report, StopWriting, Writer, characters, no_bar
from xlnet_retrieval.records import Document, Encoded
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.threads import background_task

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier

JOB_SECONDS = 4.0  # each job is committed, so this is the work that a kill can lose
MOST_CHARACTERS, MOST_DOCUMENTS = 8_000_000, 5_000  # in one job
_FIRST_JOB_TOKENS = 250  # while the speed is unknown


class Job(NamedTuple):
    """Pending documents that follow each other in one shard."""

    shard: int
    entries: list[Entry]
    new: dict[bytes, Document]  # what to encode, by content. The others copy a twin's encoding.
    earlier: "list[Earlier | None]"  # the version that each new one replaces
    characters: int
    tokens: int


Jobs = Callable[[Callable[[], float]], Iterator[Job]]  # given the most tokens of the next job
Done = list[tuple[Job, list[Encoded]]]


def encode_pending(writer: Writer, goes_on: Callable[[], bool] = lambda: True) -> None:
    """Encode and commit, oldest first in each shard, while any is pending and it `goes_on`."""
    index, encode = writer.index, _encode_here
    if not any(index.read(Snapshot.pending)):
        return
    if writer.cluster:
        from xlnet_retrieval.index.ray.encoding import encode_on_cluster as encode
    with (
        writer.options.encoding_bar() as bar,
        background_task(partial(writer.everywhere, Shard.save_vectors)) as start_saving,
    ):
        meter = _Meter(writer.progress, bar)
        # Another round follows if a watcher has stored more text, or a twin was deleted.
        while goes_on() and (tokens := sum(index.read(Snapshot.pending_tokens))):
            meter.expect(tokens)
            with closing(encode(writer, partial(_jobs, index), meter.count)) as finished:
                for done in finished:
                    is_in_step = _commit(writer, done)
                    start_saving()
                    meter.finish(done)
                    if not (is_in_step and goes_on()):
                        break


@contextmanager
def encoding_alongside(writer: Writer) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each commit of text. A GPU then encodes in the background.

    A CPU does not, so that the words come first. Progress is reported on the caller's thread.
    """
    reports: deque[tuple[int, float]] = deque()
    has_ended = has_failed = False

    def record(tokens: int, characters: float) -> None:
        if has_failed:
            raise StopWriting
        reports.append((tokens, characters))

    def encode() -> None:
        with suppress(StopWriting):
            quiet = replace(writer.options, progress=record, encoding_bar=no_bar)
            encode_pending(Writer(writer.index, quiet), goes_on=lambda: not has_ended)

    def report() -> None:
        while reports:
            writer.progress(*reports.popleft())

    def committed() -> None:
        if writer.encodes_here and writer.index.head.encoders.gpu():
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


def _encode_here(writer: Writer, jobs: Jobs, progress: Progress) -> Generator[Done, None, None]:
    """Encode one job at a time, and size the next by the speed of the last."""
    room, read = float(_FIRST_JOB_TOKENS), list[int]()

    def counting(tokens: int, characters: float) -> None:
        read.append(tokens)
        progress(tokens, characters)

    for job in jobs(lambda: room):  # noqa: B023 (it must see each new value)
        encodings = []
        if job.new:  # a moved document does not load the model
            engine, began = writer.encoder.engine, monotonic()
            encodings = engine.encode_documents(list(job.new.values()), counting, job.earlier)
            room = JOB_SECONDS * sum(read) / max(monotonic() - began, 1e-6) or room
            read.clear()
        yield [(job, encodings)]


def _jobs(index: IndexShards, room: Callable[[], float]) -> Iterator[Job]:
    """Take a job from each shard in turn."""
    last_numbers = deque((shard, 0) for shard in range(len(index.shards)))
    while last_numbers:
        shard, after = last_numbers.popleft()
        job = index.shards[shard].apply(Shard.read, _next_job, shard, after, room())
        if job.entries:
            last_numbers.append((shard, job.entries[-1].number))
            yield job


def _next_job(snapshot: Snapshot, shard: int, after: int, room: float) -> Job:
    """Gather pending documents with up to `room` new tokens. A longer one is a job by itself."""
    entries: list[Entry] = []
    new: dict[bytes, Document] = {}
    size = total = 0
    for entry in snapshot.entries_after(Watermark(max(after, snapshot.encoded_up_to()))):
        document, tokens = snapshot.sound_document(entry), snapshot.tokens(entry)
        is_new = entry.content_hash not in new and not snapshot.encoding_of(entry.content_hash)
        room -= tokens * is_new
        is_full = size + characters(document) > MOST_CHARACTERS or len(entries) == MOST_DOCUMENTS
        if entries and (room < 0 or is_full):
            break
        entries.append(entry)
        size, total = size + characters(document), total + tokens
        if is_new:
            new[entry.content_hash] = document
    earlier = [snapshot.earlier_version(document.id) for document in new.values()]
    return Job(shard, entries, new, earlier, size, total)


def _commit(writer: Writer, done: Done) -> bool:
    """Store the encodings. Return false if another writer has made the coming jobs useless."""
    groups: dict[int, list[tuple[Entry, Encoded | None]]] = defaultdict(list)
    for job, encodings in done:
        known = dict(zip(job.new, encodings, strict=True))
        groups[job.shard] += [(entry, known.get(entry.content_hash)) for entry in job.entries]
    return all(writer.send(groups, Shard.write, _store_vectors))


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


class _Meter:
    """Reports the work within jobs as it is done, and what needed no encoding at their end."""

    def __init__(self, progress: Progress, bar: Report) -> None:
        self._progress, self._bar = progress, bar
        self._encoded = self._passed = self._total = 0  # tokens: read, of whole jobs, and expected
        self._job_tokens, self._job_characters = 0, 0.0  # reported of the unfinished jobs

    def expect(self, tokens: int) -> None:
        self._total = self._passed + tokens

    def count(self, tokens: int, characters: float) -> None:
        self._encoded += tokens
        self._job_tokens += tokens
        self._job_characters += characters
        self._progress(tokens, characters)
        self._bar(min((self._passed + self._job_tokens) / self._total, 1.0), self._encoded)

    def finish(self, done: Done) -> None:
        self._passed += sum(job.tokens for job, _ in done)
        self._job_tokens = 0
        if (rest := sum(job.characters for job, _ in done) - self._job_characters) >= 1:
            self.count(0, rest)
        self._job_characters = 0.0
