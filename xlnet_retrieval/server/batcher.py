"""Dynamic batching: requests that arrive during one batch form the next."""

import asyncio
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Answer = TypeVar("Answer")

LARGEST_BATCH = 32


class _Waiting(NamedTuple, Generic[Key, Item, Answer]):
    key: Key
    item: Item
    answer: Future[Answer]


class Batcher(Generic[Key, Item, Answer]):
    """Calls `work(key, items)` on threads of its own, for items that share a key, oldest first.

    Nothing waits for a batch to fill, so a lone request loses no time. A thread takes only its
    share of those that wait, so that the others have work too.
    """

    def __init__(
        self, work: Callable[[Key, list[Item]], Sequence[Answer]], threads: int = 1
    ) -> None:
        self._work, self._threads = work, threads
        self._waiting: list[_Waiting[Key, Item, Answer]] = []
        self._lock = threading.Lock()
        self._quick, self._slow = ThreadPoolExecutor(threads), ThreadPoolExecutor(1)

    async def submit(self, key: Key, item: Item, *, slow: bool = False) -> Answer:
        """Answer an item. A `slow` one goes alone on another thread, so others do not wait."""
        if slow:
            return (await asyncio.wrap_future(self._slow.submit(self._work, key, [item])))[0]
        answer: Future[Answer] = Future()
        with self._lock:
            self._waiting.append(_Waiting(key, item, answer))
        self._quick.submit(self._next_batch)
        return await asyncio.wrap_future(answer)

    def _next_batch(self) -> None:
        """Answer the oldest items. It is called once for each item, so none is left waiting."""
        batch: list[_Waiting[Key, Item, Answer]] = []
        with self._lock:
            waiting, self._waiting = self._waiting, []
            share = min(math.ceil(len(waiting) / self._threads), LARGEST_BATCH)
            for one in waiting:
                fits = one.key == waiting[0].key and len(batch) < share
                (batch if fits else self._waiting).append(one)
        if batch := [one for one in batch if one.answer.set_running_or_notify_cancel()]:
            self._answer(batch)

    def _answer(self, batch: list[_Waiting[Key, Item, Answer]]) -> None:
        try:
            answers = self._work(batch[0].key, [one.item for one in batch])
        except BaseException as error:  # a panic in a Rust library is no Exception
            if len(batch) == 1:
                batch[0].answer.set_exception(error)
            else:  # one bad request must not fail its neighbours
                for one in batch:
                    self._answer([one])
        else:
            for one, answer in zip(batch, answers, strict=True):
                one.answer.set_result(answer)
