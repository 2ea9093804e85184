"""Overlapping work on threads: a background task, prefetching, and tasks that wait for others."""

import heapq
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

S = TypeVar("S")
T = TypeVar("T")

# A task that yields each future that it needs before it can go on.
Steps = Generator[Future[Any], None, T]

UNTHREADED_PRODUCT = 1 << 18  # multiplications up to which OpenBLAS keeps to one thread
_INTERRUPTED_SECONDS = 1


def in_background(task: Callable[[], T]) -> Future[T]:
    """Run `task` on a new thread.

    An executor would refuse it once the main thread has ended, and would hold up Ctrl-C.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def background_task(task: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """Yield a function that starts `task` on another thread, unless it is running already.

    The block's end waits for the task. Its error is raised there, or at the next start.
    """
    running: list[Future[object]] = []  # at most one

    def start() -> None:
        if all(future.done() for future in running):
            for future in running:
                future.result()
            running[:] = [in_background(task)]

    try:
        yield start
    finally:
        wait(running)
    for future in running:
        future.result()


@contextmanager
def prefetch(
    items: Iterable[T], most: float = math.inf, size: Callable[[T], int] = lambda item: 1
) -> Iterator[Iterator[T]]:
    """Yield the same items and error in the same order, made on another thread.

    That thread pauses while the sizes of the waiting items add up to `most`.
    """
    ready: deque[T] = deque()
    changed, waiting, is_closed = threading.Condition(), 0, False

    def make() -> None:
        nonlocal waiting
        for item in items:
            with changed:
                ready.append(item)
                waiting += size(item)
                changed.notify()
                while waiting >= most and not is_closed:
                    changed.wait()
                if is_closed:
                    return

    def wake(_: object = None) -> None:
        with changed:
            changed.notify_all()

    def take() -> Iterator[T]:
        nonlocal waiting
        while True:
            with changed:
                changed.wait_for(lambda: ready or making.done())
                if not ready:
                    return making.result()
                waiting -= size(item := ready.popleft())
                changed.notify()
            yield item

    making = in_background(make)
    making.add_done_callback(wake)
    patience = None  # nothing may still be running when the caller goes on
    try:
        yield take()
    except KeyboardInterrupt:
        patience = _INTERRUPTED_SECONDS  # the item in hand may be a scan that takes an hour
        raise
    finally:
        is_closed = True
        wake()
        wait([making], patience)


def map_on_threads(
    function: Callable[[S], T], items: Iterable[S], threads: int, ahead: int
) -> Generator[T, None, None]:
    """As `map`, with up to `ahead` results made early. Once it is closed, no more are begun."""
    scheduler, started, is_closed = Scheduler(threads), deque[Future[Any]](), False

    def steps(item: S) -> Steps[T | None]:
        yield from ()
        return None if is_closed else function(item)

    try:
        for item in items:
            started.append(scheduler.submit(steps(item)))
            if len(started) > ahead:
                yield started[0].result()
                started.popleft()
        while started:
            yield started[0].result()
            started.popleft()
    finally:
        is_closed = True
        if not sys.is_finalizing():
            wait(started, _INTERRUPTED_SECONDS)


class Scheduler:
    """Runs tasks on at most `threads` threads, the oldest first. One that waits holds no thread.

    A thread ends when no task is ready, so there is nothing to close.
    """

    def __init__(self, threads: int) -> None:
        self._spare, self._lock, self._numbers = threads, threading.Lock(), count()
        self._ready: list[tuple[int, Steps[Any], Future[Any]]] = []  # a heap

    def submit(self, steps: Steps[T]) -> Future[T]:
        result: Future[T] = Future()
        self._queue(next(self._numbers), steps, result)
        return result

    def _queue(self, number: int, steps: Steps[T], result: Future[T]) -> None:
        with self._lock:
            heapq.heappush(self._ready, (number, steps, result))
            if not self._spare:
                return
            self._spare -= 1
        in_background(self._work)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._ready:
                    self._spare += 1
                    return
                task = heapq.heappop(self._ready)
            self._advance(*task)

    def _advance(self, number: int, steps: Steps[T], result: Future[T]) -> None:
        try:
            while (needed := next(steps)).done():
                pass
        except StopIteration as end:
            result.set_result(end.value)
        except BaseException as error:
            result.set_exception(error)
        else:
            needed.add_done_callback(lambda _: self._queue(number, steps, result))
