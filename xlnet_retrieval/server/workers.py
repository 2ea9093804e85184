"""Worker processes for searches. Most of a search holds the GIL, so threads use about one core."""

import gc
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xlnet_retrieval.devices import limit_threads, thread_count
from xlnet_retrieval.errors import RetrievalError, StorageError
from xlnet_retrieval.records import Hit
from xlnet_retrieval.subprocesses import IdleWorkers, Subprocess, WorkerEnded, can_start_workers

if TYPE_CHECKING:  # a worker caps its threads before it imports numpy
    from xlnet_retrieval.index.index import Index

logger = logging.getLogger(__name__)

DEFAULT_WORKERS = 8  # at most
# With no workers. Only the encoder and numpy let go of the GIL, so more would only wait.
SEARCH_THREADS = 3
IDLE_SECONDS = 600
WARMING_QUERY = "load the model and the vectors now"


class _Job(NamedTuple):
    folders: dict[str | None, Path]
    precision: str
    queries: list[str]
    options: dict[str, Any]


class SearchWorkers:
    """Searches in this process while it is the only one under way, and else in a worker.

    Workers start when searches first overlap, and end when long idle, so a server with one user
    has none. Each opens the index for itself, and so sees every change.
    """

    def __init__(self, index: "Index", most: int | None) -> None:

        cores, self._folders = thread_count(), index.shards.folders()
        if most is None:
            most = min(cores, DEFAULT_WORKERS) if cores > 1 else 0
        self._index, self._most = index, most if self._folders and can_start_workers() else 0
        self.threads = max(self._most, 2) if self._most else min(cores, SEARCH_THREADS)
        self._idle = IdleWorkers(IDLE_SECONDS)
        self._lock = threading.Lock()
        self._busy: set[Subprocess] = set()
        self._searching = self._starting = 0

    def search_many(self, queries: list[str], **options: Any) -> list[list[Hit]]:
        """As `Index.search_many`."""
        worker = None
        with self._lock:
            if self._searching and (worker := self._idle.take()):
                self._busy.add(worker)
            elif self._searching and len(self._busy) + self._starting < self._most:
                self._starting += 1
                threading.Thread(target=self._start, daemon=True).start()
            self._searching += 1
        try:
            if worker is None:
                return self._index.search_many(queries, **options)
            return self._ask(worker, queries, options)
        except WorkerEnded as ended:
            # Not tried again here: what ran it out of memory could do the same to the server.
            raise StorageError(f"the process of this search ended ({ended}); try again") from None
        finally:
            with self._lock:
                self._searching -= 1

    @asynccontextmanager
    async def lifespan(self, _app: object) -> AsyncIterator[None]:
        """End the workers when the application ends."""
        try:
            yield
        finally:
            self.close()

    def close(self) -> None:
        """End the workers. Later searches run in this process."""
        with self._lock:
            self._most = 0
            for worker in self._busy:
                worker.kill()
            self._idle.close()

    def _ask(self, worker: Subprocess, queries: list[str], options: dict[str, Any]) -> Any:
        try:
            assert self._folders
            worker.send(_Job(self._folders, self._index.encoder.precision, queries, options))
            return worker.receive().result()
        finally:
            with self._lock:
                self._busy.discard(worker)
                if self._most:
                    self._idle.give_back(worker)
                else:
                    worker.end()

    def _start(self) -> None:
        try:
            with suppress(RetrievalError):  # of the index, which the next search reports
                if self._index.encoder.device != "cpu":  # one process feeds a GPU
                    self._most = 0
                    return
                self._ask(Subprocess(f"{__name__}:answer"), [WARMING_QUERY], {"k": 1})
        except (WorkerEnded, OSError) as error:
            if self._most:
                logger.warning("A search worker could not start, so there is one fewer: %s", error)
                self._most -= 1
        finally:
            with self._lock:
                self._starting -= 1


_opened: "Index | None" = None  # in a worker


def answer(job: _Job, _next_message: object) -> list[list[Hit]]:
    """In a worker, search on one thread."""
    global _opened
    if _opened is None:
        limit_threads(1)
        gc.set_threshold(50_000)
        from xlnet_retrieval.index.index import Index
        from xlnet_retrieval.index.shard_list import ShardList

        _opened = Index(ShardList(job.folders, "cpu", job.precision))
    return _opened.search_many(job.queries, **job.options)
