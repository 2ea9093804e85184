"""Encoding on several GPUs at once. Each takes a whole text, since its memory stays there."""

import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from xlnet_retrieval.devices import Device, is_out_of_memory
from xlnet_retrieval.encoder.blocks import Text
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.precision import choose_precision
from xlnet_retrieval.encoder.walk import Walker
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.threads import in_background

logger = logging.getLogger(__name__)

T = TypeVar("T")

_WAITING_CHUNKS = 256


def walkers_on(
    devices: Sequence[Device], bundle: Bundle, precision: str
) -> tuple[list[Walker], str]:
    """A walker on each device that has room for the model, and the precision that they share."""
    walkers = []
    for device in devices:
        try:
            precision = choose_precision(precision, device, bundle)
            walkers.append(Walker(bundle.weights, bundle.tokenizer, bundle.walk, device, precision))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            logger.warning("%s has no room for the model, and is left out", device)
    if not walkers:
        raise ConfigError(
            f"{', '.join(map(str, devices))} has no room for the model. "
            "Close other programs that use it, or choose another device."
        )
    return walkers, precision


def spread(
    walkers: Sequence[Walker],
    texts: Iterable[Text],
    walk: Callable[[Walker, Iterable[tuple[int, Text]]], Iterator[T]],
) -> Iterator[T]:
    """Number the texts, and `walk` them on a thread for each device. A text's chunks keep order."""
    if len(walkers) == 1:
        yield from walk(walkers[0], enumerate(texts))
        return
    numbered, lock, stopped = enumerate(texts), threading.Lock(), threading.Event()
    results: queue.Queue[T | None] = queue.Queue(_WAITING_CHUNKS)

    def take() -> tuple[int, Text] | None:
        with lock:
            return None if stopped.is_set() else next(numbered, None)

    def work(walker: Walker) -> None:
        try:
            for chunk in walk(walker, iter(take, None)):
                if stopped.is_set():
                    break
                results.put(chunk)
        except BaseException:
            stopped.set()
            raise
        finally:
            results.put(None)

    tasks = [in_background(partial(work, walker)) for walker in walkers]
    working = len(tasks)
    try:
        while working:
            if (chunk := results.get()) is None:
                working -= 1
            else:
                yield chunk
    finally:
        stopped.set()
        while working and not sys.is_finalizing():  # one may be waiting for room in the queue
            working -= results.get() is None
    for task in tasks:
        task.result()
