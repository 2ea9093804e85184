"""Encoding the pending documents of an index, here or on a cluster, and committing the vectors."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlnet_retrieval.index.ray.cluster import RayTask
from xlnet_retrieval.index.ray.encoding import JOB_TOKENS, SharedModel, bare, encode_documents
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import Progress, Report, StopWriting, Writer, characters, no_bar
from xlnet_retrieval.records import Document, Encoded
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.threads import background_task

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier

logger = logging.getLogger(__name__)

JOB_SECONDS = 4.0  # each job is committed, so this is the work that a kill can lose
MOST_CHARACTERS, MOST_DOCUMENTS = 8_000_000, 5_000  # in one job
_FIRST_JOB_TOKENS = 250  # while the speed is unknown


class Job(NamedTuple):
    """Pending documents that follow each other in one shard."""

    shard: int
    entries: list[Entry]
    new: dict[bytes, Document]  # to encode, by content hash. Duplicates copy an encoding.
    earlier: "list[Earlier | None]"  # the version that each new one replaces
    characters: int
    tokens: int


Done = list[tuple[Job, list[Encoded]]]


def encode_pending(writer: Writer, goes_on: Callable[[], bool] = lambda: True) -> None:
    """Encode and commit pending documents, oldest first, until none is left or not `goes_on()`."""
    index, encode = writer.index, _encode_on_cluster if writer.cluster else _encode_here
    if not any(index.read(Snapshot.pending)):
        return
    with (
        writer.options.encoding_bar() as bar,
        background_task(partial(writer.everywhere, Shard.save_vectors)) as start_saving,
    ):
        counter = _JobProgress(writer.progress, bar)
        # Another round follows if a watcher has stored more text, or a duplicate was deleted.
        while goes_on() and (tokens := sum(index.read(Snapshot.pending_tokens))):
            counter.expect(tokens)
            with closing(encode(writer, counter.count)) as finished:
                for done in finished:
                    is_stored = _commit(writer, done)
                    start_saving()
                    counter.finish(done)
                    if not (is_stored and goes_on()):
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
        if writer.encodes_here and not writer.is_watching and writer.index.head.encoders.gpu():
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


def _encode_here(writer: Writer, progress: Progress) -> Generator[Done, None, None]:
    """Encode one job at a time, and size the next by the speed of the last."""
    room, counts = float(_FIRST_JOB_TOKENS), list[int]()

    def counting(tokens: int, characters: float) -> None:
        counts.append(tokens)
        progress(tokens, characters)

    for job in _jobs(writer.index, lambda: room):  # noqa: B023 (it must see each new value)
        encodings = []
        if job.new:  # a moved document does not load the model
            engine, began = writer.encoder.engine, monotonic()
            encodings = engine.encode_documents(list(job.new.values()), counting, job.earlier)
            room = JOB_SECONDS * sum(counts) / max(monotonic() - began, 1e-6) or room
            counts.clear()
        yield [(job, encodings)]


def _encode_on_cluster(writer: Writer, progress: Progress) -> Generator[Done, None, None]:
    """Encode jobs on Ray, and yield one for each worker at a time, to be committed together."""
    cluster, encoders = writer.cluster, writer.index.head.encoders
    assert cluster
    device = cluster.device_for(encoders.device)
    kind = "GPUs" if device == "cuda" else "CPUs"
    logger.info("Encoding on the Ray cluster's %s: %d", kind, cluster.workers(device))
    model = (SharedModel.of(cluster, writer.encoder), device, encoders.precisions[device])

    def task(job: Job) -> RayTask[Job]:
        earlier = [version and (bare(version[0]), version[1]) for version in job.earlier]
        return RayTask(job, (*model, list(map(bare, job.new.values())), earlier), job.characters)

    tasks = map(task, _jobs(writer.index, lambda: JOB_TOKENS[device]))
    with cluster.map(encode_documents, tasks, device) as results:
        while done := list(islice(results, max(cluster.workers(device), 1))):
            for job, encodings in done:
                progress(sum(encoded.tokens for encoded in encodings), job.characters)
            yield done


def _jobs(index: IndexShards, room: Callable[[], float]) -> Iterator[Job]:
    """Take a job from each shard in turn. `room()` gives the most tokens of the next one."""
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
        room -= tokens if is_new else 0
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
    """Store the encodings. Return false if the jobs must be gathered anew."""
    groups: dict[int, list[tuple[Entry, Encoded | None]]] = defaultdict(list)
    for job, encodings in done:
        known = dict(zip(job.new, encodings, strict=True))
        groups[job.shard] += [(entry, known.get(entry.content_hash)) for entry in job.entries]
    return all(writer.send(groups, Shard.write, _store_vectors))


def _store_vectors(transaction: Transaction, results: list[tuple[Entry, Encoded | None]]) -> bool:
    """Give pending documents their encodings. Return false if one's duplicate has gone."""
    for entry, own in results:
        first = transaction.first_pending()
        if first is None or first.number != entry.number:  # deleted, or done by another writer
            continue
        if not (encoded := own or transaction.encoding_of(entry.content_hash)):
            return False
        if np.array_equal(encoded.offsets, transaction.spans(first)):
            transaction.complete(first, encoded)
        else:  # another release cut it into other passages, so it is stored and queued again
            document = transaction.sound_document(first)
            transaction.retire(first)
            transaction.insert_text(document, first.metadata, encoded.offsets, encoded.tokens)
    return True


class _JobProgress:
    """Reports tokens as they are encoded, and at a job's end the text that needed no encoding."""

    def __init__(self, progress: Progress, bar: Report) -> None:
        self._progress, self._bar = progress, bar
        self._encoded = 0  # tokens that went through the model
        self._passed = self._total = 0  # the tokens of the committed jobs, and of all jobs
        self._job_tokens, self._job_characters = 0, 0.0  # reported since the last commit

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
