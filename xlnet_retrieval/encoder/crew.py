"""Several GPUs walking at once. Each takes the next whole text, since memory stays on its GPU."""

import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from xlnet_retrieval.encoder.walk import Stretch, Walker

_WAITING_STRETCHES = 256


class Crew:
    def __init__(self, walkers: Sequence[Walker]) -> None:
        self.walkers = walkers

    @property
    def block_tokens(self) -> int:
        return sum(walker.block_tokens for walker in self.walkers)

    def walk(self, texts: Iterable[np.ndarray]) -> Iterator[Stretch]:
        """As `Walker.walk`, but only the stretches of one text come in order."""
        numbered, lock, stopped = enumerate(texts), threading.Lock(), threading.Event()
        results: queue.Queue[Stretch | None] = queue.Queue(_WAITING_STRETCHES)

        def take() -> tuple[int, np.ndarray] | None:
            with lock:
                return None if stopped.is_set() else next(numbered, None)

        def work(walker: Walker) -> None:
            try:
                for stretch in walker.walk_numbered(iter(take, None)):
                    if stopped.is_set():
                        break
                    results.put(stretch)
            except BaseException:
                stopped.set()
                raise
            finally:
                results.put(None)

        with ThreadPoolExecutor(len(self.walkers)) as pool:
            jobs = [pool.submit(work, walker) for walker in self.walkers]
            working = len(jobs)
            try:
                while working:
                    if (stretch := results.get()) is None:
                        working -= 1
                    else:
                        yield stretch
            finally:
                stopped.set()
                while working:  # one may be waiting for room in the queue
                    working -= results.get() is None
        for job in jobs:
            job.result()
