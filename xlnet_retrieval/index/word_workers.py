"""Keeping the inverted indexes up to date during a large write, in worker processes.

Analysing text holds the GIL, and takes about as long as all the other work on the host.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.index.model_record import EncoderCache
from xlnet_retrieval.index.shard import AnyShard, Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.subprocesses import IdleWorkers, Subprocess, WorkerEnded, can_start_workers
from xlnet_retrieval.threads import background_task, map_on_threads

LEAST_CHARACTERS = 1_500_000  # of new text. Less does not repay the start of a worker.
_IDLE_SECONDS = 60


@contextmanager
def syncing_words(index: IndexShards) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the characters of each commit. It syncs in the background.

    When the block has ended, every word is found.
    """
    cores = 1 if index.ray or not can_start_workers() else thread_count()
    idle, stored = IdleWorkers(_IDLE_SECONDS), 0

    def sync_in_worker(shard: AnyShard) -> None:
        assert isinstance(shard, Shard)
        with suppress(WorkerEnded, OSError):  # the last sync does whatever a lost worker did not
            worker = idle.take() or Subprocess(f"{__name__}:answer")
            try:
                worker.send(shard.folder)
                worker.receive().result()
            finally:
                idle.give_back(worker)

    def sync() -> None:
        if cores == 1 or stored < LEAST_CHARACTERS:
            index.each(Shard.sync_words)
        else:
            list(map_on_threads(sync_in_worker, index.shards, cores - 1, len(index.shards)))

    def committed(characters: int) -> None:
        nonlocal stored
        stored += characters
        start()

    with closing(idle):
        with background_task(sync) as start:
            yield committed
        sync()
    index.each(Shard.sync_words)


def answer(folder: Path, _next_message: object) -> None:
    """In a worker, sync one shard."""
    with closing(Shard(folder, EncoderCache("cpu", "auto"))) as shard:
        shard.sync_words()
