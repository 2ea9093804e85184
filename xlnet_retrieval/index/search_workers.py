"""Worker processes for searches. Most of a search holds the GIL, so threads use about one core."""

import gc
import logging
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xlnet_retrieval.devices import limit_threads, thread_count
from xlnet_retrieval.errors import RetrievalError, StorageError
from xlnet_retrieval.options import QUERY_BATCH, SearchOptions
from xlnet_retrieval.records import Hit
from xlnet_retrieval.subprocesses import IdleWorkers, Subprocess, WorkerEnded, can_start_workers
from xlnet_retrieval.threads import map_on_threads

if TYPE_CHECKING:  # a worker caps its threads before it imports numpy
    from xlnet_retrieval.index.searching import Prepared
    from xlnet_retrieval.index.shard_list import ShardList
    from xlnet_retrieval.search.selection import Selection

logger = logging.getLogger(__name__)

DEFAULT_WORKERS = 8  # at most
# With no workers. Only the encoder and numpy let go of the GIL, so more would only wait.
SEARCH_THREADS = 3
IDLE_SECONDS = 600
QUERIES_A_CORE = 128  # fewer do not repay the start of a worker
_QUERIES_A_JOB = QUERY_BATCH // 2  # so that the cores end at nearly the same time
WARMING_QUERY = "load the model and the vectors now"


class _Job(NamedTuple):
    folders: dict[str | None, Path]
    precision: str
    queries: list[str]
    options: SearchOptions
    prepared: "Prepared | None"


class SearchWorkers:
    """Searches in this process while it is the only one under way, and else in a worker.

    Workers start when searches first overlap, and end when long idle, so a server with one user
    has none. Each opens the index for itself, and so sees every change. A GPU stays with this
    process, which encodes the workers' queries and searches the vectors for them.
    """

    def __init__(self, shards: "ShardList", most: int | None) -> None:
        cores, self._folders = thread_count(), shards.folders()
        if most is None:
            most = min(cores, DEFAULT_WORKERS) if cores > 1 else 0
        self._shards, self.most = shards, most if self._folders and can_start_workers() else 0
        self.threads = max(self.most, 2) if self.most else min(cores, SEARCH_THREADS)
        self._idle = IdleWorkers(IDLE_SECONDS)
        self._lock = threading.Lock()
        self._busy: set[Subprocess] = set()
        self._searching = self._starting = 0

    def search(
        self,
        queries: list[str],
        options: SearchOptions,
        selection: "Selection",
        here: Callable[[], list[list[Hit]]],
    ) -> list[list[Hit]]:
        """Find the hits of one batch in a worker, or else call `here`."""
        worker = None
        with self._lock:
            overlaps = self._searching and not options.reranker  # that model is loaded here alone
            if overlaps and (worker := self._idle.take()):
                self._busy.add(worker)
            elif overlaps and len(self._busy) + self._starting < self.most:
                self._starting += 1
                threading.Thread(target=self._start, args=[options.mode], daemon=True).start()
            self._searching += 1
        try:
            if worker is None:
                return here()
            return self._ask(worker, queries, options, selection)
        except WorkerEnded as ended:
            # Not tried again here: what ran it out of memory could do the same to this process.
            raise StorageError(f"the process of this search ended ({ended}); try again") from None
        finally:
            with self._lock:
                self._searching -= 1

    def close(self) -> None:
        """End the workers. Later searches run in this process."""
        with self._lock:
            self.most = 0
            for worker in self._busy:
                worker.kill()
            self._idle.close()

    def _ask(
        self, worker: Subprocess, queries: list[str], options: SearchOptions, selection: "Selection"
    ) -> Any:
        from xlnet_retrieval.index.searching import prepare

        try:
            precision, prepared = "auto", None
            if options.needs_vectors or options.budget:
                if (encoder := self._shards.encoder).device == "cpu":
                    precision = encoder.precision
                else:
                    prepared = prepare(self._shards, queries, options, selection)
            assert self._folders
            worker.send(_Job(self._folders, precision, queries, options, prepared))
            reply = worker.receive()
            selection.warn(text for _, _, text in reply.messages)  # once, for all the workers
            return replace(reply, messages=[]).result()
        finally:
            with self._lock:
                self._busy.discard(worker)
                if self.most:
                    self._idle.give_back(worker)
                else:
                    worker.end()

    def _start(self, mode: str) -> None:
        from xlnet_retrieval.search.selection import Selection

        options = SearchOptions(k=1, mode=mode)
        try:
            with suppress(RetrievalError):  # of the index, which the next search reports
                worker = Subprocess(f"{__name__}:answer")
                self._ask(worker, [WARMING_QUERY], options, Selection.of(options))
        except (WorkerEnded, OSError) as error:
            if self.most:
                logger.warning("A search worker could not start, so there is one fewer: %s", error)
                self.most -= 1
        finally:
            with self._lock:
                self._starting -= 1


def search_each(
    shards: "ShardList", queries: Iterable[str], options: SearchOptions
) -> Generator[list[Hit], None, None]:
    """Yield each query's hits, using as many cores as the queries repay. All are checked first."""
    from xlnet_retrieval.index.searching import search
    from xlnet_retrieval.search.selection import Selection

    selection, texts = Selection.of(options), list(map(options.checked_query, queries))

    def here(batch: list[str]) -> list[list[Hit]]:
        return search(shards, batch, options, selection)

    def anywhere(batch: list[str]) -> list[list[Hit]]:
        return workers.search(batch, options, selection, partial(here, batch))

    cores = 1 if options.reranker else min(thread_count(), len(texts) // QUERIES_A_CORE)
    step = _QUERIES_A_JOB if cores > 1 else QUERY_BATCH
    batches = (texts[at : at + step] for at in range(0, len(texts), step))
    if cores <= 1:
        yield from chain.from_iterable(map(here, batches))
        return
    with closing(SearchWorkers(shards, cores - 1)) as workers:
        threads = workers.most + 1
        with closing(map_on_threads(anywhere, batches, threads, 4 * threads)) as found:
            yield from chain.from_iterable(found)


_opened: tuple[str, "ShardList"] | None = None  # in a worker, with its precision


def answer(job: _Job, _next_message: object) -> list[list[Hit]]:
    """In a worker, search on one thread."""
    global _opened
    limit_threads(1)
    from xlnet_retrieval.index.searching import search
    from xlnet_retrieval.index.shard_list import ShardList
    from xlnet_retrieval.search.selection import Selection

    if _opened is None or job.precision not in ("auto", _opened[0]):
        gc.set_threshold(50_000)
        _opened = job.precision, ShardList(job.folders, "cpu", job.precision)
    return search(_opened[1], job.queries, job.options, Selection.of(job.options), job.prepared)
