"""Shards on the machines of a Ray cluster, each behind an actor on the machine that has it."""

import logging
import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast

from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.errors import RetrievalError, StorageError
from xlnet_retrieval.index.model_record import EncoderCache
from xlnet_retrieval.index.placement import MOST_SHARDS, Placement
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.index.ray.connection import connected
from xlnet_retrieval.index.ray.nodes import ShardAddress, find_shards, on_node
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.subprocesses import Collector, Reply

T = TypeVar("T")
Holder = Callable[[Shard], AbstractContextManager[Any]]

_CALLS_AT_ONCE = 4  # in one actor: a long write must not hold up searches
_BRING_BACK = "Start that machine's Ray node again"

_held: dict[int, tuple[ExitStack, Any]] = {}  # in an actor, the objects that proxies stand for


class ShardActor:
    """Runs its caller's functions on one shard, several at once."""

    def __init__(self, folder: Path) -> None:
        limit_threads(1)  # a machine has many shards
        self._folder = folder
        self._messages: deque[tuple[str, int, str]] = deque()
        logging.getLogger("xlnet_retrieval").handlers = [Collector(self._messages.append)]

    @cached_property
    def _shard(self) -> Shard:
        """Open the shard at first use. Ray would report an error in `__init__` as a crash."""
        return Shard(self._folder, EncoderCache("cpu", "fp32"))

    def apply(self, function: Callable[..., Any], *arguments: Any) -> bytes:
        """Return a pickled `Reply`. Ray's own pickling would give read-only arrays."""
        reply = Reply()
        try:
            reply.value = function(self._shard, *arguments)
        except RetrievalError as error:
            reply.error = error
        with suppress(IndexError):
            while True:
                reply.messages.append(self._messages.popleft())
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)


def _call_held(shard: Shard, key: int, holder: Holder | None, method: str, *arguments: Any) -> Any:
    """Call a method of the object `key`. The first call brings the `holder` that makes it."""
    if holder:
        _held[key] = (stack := ExitStack(), stack.enter_context(holder(shard)))
    return getattr(_held[key][1], method)(*arguments)


def _release(_: Shard, key: int) -> None:
    if held := _held.pop(key, None):
        held[0].close()


class RemoteShard:
    """Stands for a `Shard` on another machine. If that is lost, a call fails and names it."""

    def __init__(
        self, cluster: Cluster, placement: Placement, number: int, address: ShardAddress
    ) -> None:
        self._cluster, self._placement, self._number = cluster, placement, number
        self._name = f"shard-{number} on {address.machine}"
        self._sending, self._has_ended = threading.Lock(), False
        options = on_node(address.node) | {"max_concurrency": _CALLS_AT_ONCE}
        self._actor = cluster.ray.remote(ShardActor).options(**options).remote(address.folder)
        self.apply(Shard.is_replaced)  # which opens it

    def apply(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            reply = pickle.loads(self._cluster.result(self._send(function, *arguments)))
            return cast(T, reply.result())
        except self._cluster.ray.exceptions.RayError:
            self.close()
            raise self._lost("its machine or its process has gone") from None
        except StorageError as error:
            if not self._has_ended:
                error.args = (f"{self._name}: {error}",)
            if isinstance(error, ChangedError):  # so that its folder is looked for again
                self.close()
            raise

    @contextmanager
    def hold(self, holder: Holder) -> Iterator[Any]:
        proxy = _Proxy(self, holder)
        try:
            yield proxy
        finally:
            with suppress(RetrievalError):
                self._send(_release, proxy.key)

    def is_replaced(self) -> bool:
        return self._has_ended

    def close(self) -> None:
        with self._sending:
            if not self._has_ended:
                self._has_ended = True
                self._cluster.ray.kill(self._actor)

    def _send(self, *call: object) -> Any:
        with self._sending:
            if self._has_ended:
                raise self._lost("its actor has ended")
            return self._actor.apply.remote(*call)

    def _lost(self, cause: str) -> StorageError:
        return self._placement.lost([self._number], cause, f"Try again, or {_BRING_BACK.lower()}")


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
                    return self._shard.apply(_call_held, self.key, holder, method, *arguments)
            return self._shard.apply(_call_held, self.key, None, method, *arguments)

        return call


class RemoteShards:
    """A connection to a cluster, which finds an index's shards there and calls them at once."""

    def __init__(self, address: str) -> None:
        self.address, self._stack = address, ExitStack()
        self._cluster = self._stack.enter_context(connected(address))
        self.map = self._stack.enter_context(ThreadPoolExecutor(4 * MOST_SHARDS)).map
        self._open: dict[object, RemoteShard] = {}

    def open(self, placement: Placement, head_id: object) -> list[RemoteShard]:
        """Return the shards, and start any actor that is lacking. A new head gets new actors."""
        keys = [(head_id, shard.id) for shard in placement.shards]
        alive = {key: shard for key, shard in self._open.items() if not shard.is_replaced()}
        if due := [number for number, key in enumerate(keys) if key not in alive]:
            found = find_shards(self._cluster, placement)
            if lacking := [number for number in due if number not in found]:
                raise placement.lost(lacking, "no machine of the cluster has it", _BRING_BACK)
            started = self.map(lambda n: RemoteShard(self._cluster, placement, n, found[n]), due)
            alive |= zip((keys[number] for number in due), started, strict=True)
        self._open = {key: alive[key] for key in keys}  # Ray ends an actor that nothing refers to
        return list(self._open.values())

    def close(self) -> None:
        self._stack.close()
