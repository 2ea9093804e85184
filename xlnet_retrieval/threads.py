"""Overlapping work on threads: a background task, and prefetching."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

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
