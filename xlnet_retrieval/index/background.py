"""Work that goes on beside the encoder: background tasks, and reading ahead."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from xlnet_retrieval.records import Document

Item = TypeVar("Item")
Result = TypeVar("Result")

AHEAD_CHARACTERS = 8_000_000
_LEAST_SIZE = 200  # what an item counts as, so that empty documents are bounded too
_INTERRUPTED_SECONDS = 1


def in_background(task: Callable[[], Result]) -> Future[Result]:
    """Run `task` on a new thread. An executor would refuse it once the main thread has ended."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def meanwhile(task: Callable[[], object]) -> Iterator[Callable[[], None]]:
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
def read_ahead(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """Yield the same items and error in the same order, read on another thread."""
    remaining, wanted = iter(items), threading.Event()
    reading: list[Future[None]] = []

    def read(batch: list[Item]) -> None:
        size = 0
        for item in remaining:
            batch.append(item)
            size += _LEAST_SIZE + (len(item.text) if isinstance(item, Document) else 0)
            if wanted.is_set() or 2 * size >= AHEAD_CHARACTERS:
                return

    def start() -> list[Item]:
        batch: list[Item] = []
        wanted.clear()
        reading[:] = [in_background(lambda: read(batch))]
        return batch

    def taken() -> Iterator[Item]:
        coming = start()
        while True:
            wanted.set()
            error, batch = reading[0].exception(), coming
            if batch and not error:
                coming = start()
            yield from batch
            if error:
                raise error
            if not batch:
                return

    patience = None  # nothing may still be reading when the caller goes on
    try:
        yield taken()
    except KeyboardInterrupt:
        patience = _INTERRUPTED_SECONDS  # the file in hand may be a scan that takes an hour
        raise
    finally:
        wanted.set()
        wait(reading, patience)
