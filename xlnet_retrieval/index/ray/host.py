"""The Ray actor of one shard. It runs on the machine that has the shard's folder."""

import logging
import pickle
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.errors import RetrievalError
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.subprocesses import Collector, Reply

Holder = Callable[[Shard], AbstractContextManager[Any]]


class Host:
    """Runs its caller's functions on the shard. Ray gives it several calls at once, on threads."""

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        limit_threads(1)  # a machine has many shards
        self._opening = (folder, device, precision)
        self._core: Shard | None = None
        self._held: dict[int, tuple[ExitStack, Any]] = {}
        self._messages: deque[tuple[str, int, str]] = deque()
        logging.getLogger("xlnet_retrieval").handlers = [Collector(self._messages.append)]

    def open(self) -> bytes:
        """Apart from `__init__`, whose errors Ray would report as a crash."""
        return self._reply(lambda: setattr(self, "_core", Shard(*self._opening)))

    def apply(self, function: Callable[[Shard], Any]) -> bytes:
        core = self._core
        assert core
        return self._reply(lambda: function(core))

    def hold(self, key: int, holder: Holder) -> bytes:
        """Make an object, and keep it as `key` until `release`."""

        def enter(core: Shard) -> None:
            stack = ExitStack()
            self._held[key] = (stack, stack.enter_context(holder(core)))

        return self.apply(enter)

    def call(self, key: int, method: str, arguments: tuple) -> bytes:
        return self._reply(lambda: getattr(self._held[key][1], method)(*arguments))

    def release(self, key: int) -> None:
        if held := self._held.pop(key, None):
            held[0].close()

    def _reply(self, answer: Callable[[], Any]) -> bytes:
        """Pickled here, since Ray's own way gives arrays that cannot be written to."""
        reply = Reply()
        try:
            reply.value = answer()
        except RetrievalError as error:
            reply.error = error
        with suppress(IndexError):
            while True:
                reply.messages.append(self._messages.popleft())
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
