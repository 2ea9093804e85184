"""Shards on the machines of a Ray cluster, each behind an actor on the machine that has it."""

import logging
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.errors import RetrievalError, StorageError
from xlnet_retrieval.index.layout import MOST_SHARDS, Layout
from xlnet_retrieval.index.model_record import EncoderCache
from xlnet_retrieval.index.ray.connection import connected, last_line
from xlnet_retrieval.index.ray.nodes import Location, Nodes
from xlnet_retrieval.index.shard import AnyShard, Shard
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.subprocesses import Collector, Reply

T = TypeVar("T")
Holder = Callable[[Shard], AbstractContextManager[Any]]

_CALLS_AT_ONCE = 4  # in one actor: a long write must not hold up searches
_BRING_BACK = "Start that machine's Ray node again"


class Host:
    """The actor. It runs its caller's functions on the shard, several at once."""

    def __init__(self, folder: Path) -> None:
        limit_threads(1)  # a machine has many shards
        self._folder = folder
        self._held: dict[int, tuple[ExitStack, Any]] = {}
        self._messages: deque[tuple[str, int, str]] = deque()
        logging.getLogger("xlnet_retrieval").handlers = [Collector(self._messages.append)]

    def run(self, method: str, *arguments: Any) -> bytes:
        """Call one of the other methods. Ray's own pickling would give read-only arrays."""
        reply = Reply()
        try:
            reply.value = getattr(self, method)(*arguments)
        except RetrievalError as error:
            reply.error = error
        with suppress(IndexError):
            while True:
                reply.messages.append(self._messages.popleft())
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def open(self) -> None:
        """Apart from `__init__`, whose errors Ray would report as a crash."""
        self._shard = Shard(self._folder, EncoderCache("cpu", "fp32"))

    def apply(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(self._shard, *arguments)

    def call(self, key: int, holder: Holder | None, method: str, *arguments: Any) -> Any:
        """Call a method of the object `key`. The first call brings the `holder` that makes it."""
        if holder:
            stack = ExitStack()
            self._held[key] = (stack, stack.enter_context(holder(self._shard)))
        return getattr(self._held[key][1], method)(*arguments)

    def release(self, key: int) -> None:
        if held := self._held.pop(key, None):
            held[0].close()


class RemoteShard(AnyShard):
    """The caller's end of one shard's actor. A shard that is lost fails the call, by name."""

    def __init__(self, ray: Any, layout: Layout, number: int, location: Location) -> None:
        self._ray, self._layout, self._number = ray, layout, number
        self._name = f"shard-{number} on {location.machine}"
        self._sending, self._has_ended = threading.Lock(), False
        options = Nodes(ray).on(location.node) | {"max_concurrency": _CALLS_AT_ONCE}
        self._actor = ray.remote(Host).options(**options).remote(location.folder)
        self.ask("open")

    def apply(self, function: Callable[..., T], *arguments: Any) -> T:
        answer: T = self.ask("apply", function, *arguments)
        return answer

    @contextmanager
    def hold(self, holder: Holder) -> Iterator[Any]:
        proxy = _Proxy(self, holder)
        try:
            yield proxy
        finally:
            with suppress(RetrievalError):
                self._send("release", proxy.key)

    def is_replaced(self) -> bool:
        return self._has_ended

    def close(self) -> None:
        with self._sending:
            if not self._has_ended:
                self._has_ended = True
                self._ray.kill(self._actor)

    def ask(self, *call: object) -> Any:
        errors = self._ray.exceptions
        try:
            return pickle.loads(self._ray.get(self._send(*call))).result()
        except errors.RayTaskError as error:
            cause = f"{type(error.cause).__name__}: {last_line(error.cause)}"
            raise StorageError(f"{self._name} failed with {cause}") from None
        except errors.RayError:
            self.close()
            raise self._lost("its machine or its process has gone") from None
        except StorageError as error:
            if not self._has_ended:
                error.args = (f"{self._name}: {error}",)
            if isinstance(error, ChangedError):  # so that its folder is looked for again
                self.close()
            raise

    def _send(self, *call: object) -> Any:
        with self._sending:
            if self._has_ended:
                raise self._lost("its actor has ended")
            return self._actor.run.remote(*call)

    def _lost(self, cause: str) -> StorageError:
        return self._layout.lost([self._number], cause, f"Try again, or {_BRING_BACK.lower()}")


class _Proxy:
    """Stands for an object that an actor holds. The first call makes it there."""

    _keys = count()

    def __init__(self, shard: RemoteShard, holder: Holder) -> None:
        self._shard, self.key = shard, next(self._keys)
        self._holder: Holder | None = holder
        self._making = threading.Lock()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            with self._making:
                if holder := self._holder:
                    self._holder = None
                    return self._shard.ask("call", self.key, holder, method, *arguments)
            return self._shard.ask("call", self.key, None, method, *arguments)

        return call


class RemoteShards:
    """A connection to a cluster, which finds an index's shards there and calls them at once."""

    def __init__(self, address: str) -> None:
        self.address, self._stack = address, ExitStack()
        self._ray = self._stack.enter_context(connected(address))
        self.map = self._stack.enter_context(ThreadPoolExecutor(4 * MOST_SHARDS)).map
        self._open: dict[object, RemoteShard] = {}

    def open(self, layout: Layout, head_id: object) -> list[RemoteShard]:
        """Start an actor for each shard, unless it has one since the head was last replaced."""
        keys = [(head_id, place.id) for place in layout.places]
        alive = {key: shard for key, shard in self._open.items() if not shard.is_replaced()}
        if due := [number for number, key in enumerate(keys) if key not in alive]:
            found = Nodes(self._ray).holders(layout)
            if lacking := [number for number in due if number not in found]:
                raise layout.lost(lacking, "no machine of the cluster has it", _BRING_BACK)
            started = self.map(lambda n: RemoteShard(self._ray, layout, n, found[n]), due)
            alive |= zip((keys[number] for number in due), started, strict=True)
        self._open = {key: alive[key] for key in keys}  # Ray ends an actor that nothing refers to
        return list(self._open.values())

    def close(self) -> None:
        self._stack.close()
