"""A sharded index whose shards lie on a Ray cluster's machines, with one actor for each."""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from xlnet_retrieval.errors import ConfigError, RetrievalError, StorageError
from xlnet_retrieval.index.ray.connection import connected, last_line
from xlnet_retrieval.index.ray.host import Holder, Host
from xlnet_retrieval.index.ray.model import SharedModel
from xlnet_retrieval.index.ray.nodes import Location, Nodes
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.index.shards.layout import MOST_SHARDS, Layout
from xlnet_retrieval.search.shards import Name

T = TypeVar("T")

_CALLS_AT_ONCE = 4  # in one actor: a long call must not hold up its progress reports
_BRING_BACK = "Start that machine's Ray node again"


class _Actor:
    """The caller's end of one shard's `Host`."""

    def __init__(self, ray: Any, handle: Any, layout: Layout, number: int, machine: str) -> None:
        self._ray, self._handle, self._layout, self._number = ray, handle, layout, number
        self._machine, self.is_lost = machine, False
        self._sending = threading.Lock()

    def send(self, method: str, *arguments: object) -> Any:
        with self._sending:
            if self.is_lost:
                raise self._lost("its actor has ended")
            return getattr(self._handle, method).remote(*arguments)

    def ask(self, method: str, *arguments: object) -> Any:
        errors = self._ray.exceptions
        try:
            return pickle.loads(self._ray.get(self.send(method, *arguments))).result()
        except errors.RayTaskError as error:
            cause = f"{type(error.cause).__name__}: {last_line(error.cause)}"
            raise StorageError(
                f"shard-{self._number} on {self._machine} failed with {cause}"
            ) from None
        except errors.RayError:
            self.end()
            raise self._lost("its machine or its process has gone") from None
        except StorageError as error:
            if not self.is_lost:
                error.args = (f"shard-{self._number} on {self._machine}: {error}",)
                self._end_if_replaced()
            raise

    def end(self) -> None:
        with self._sending:
            if not self.is_lost:
                self.is_lost = True
                self._ray.kill(self._handle)

    def _end_if_replaced(self) -> None:
        """So that a shard whose folder has gone is looked for again."""
        with suppress(self._ray.exceptions.RayError):
            replaced = self.send("apply", lambda core: core.store.is_replaced())
            if pickle.loads(self._ray.get(replaced)).value:
                self.end()

    def _lost(self, cause: str) -> StorageError:
        return self._layout.lost([self._number], cause, f"Try again, or {_BRING_BACK.lower()}")


class _Proxy:
    """Stands for an object that an actor holds. The first call makes it there."""

    _keys = count()

    def __init__(self, actor: _Actor, holder: Holder) -> None:
        self._actor, self._key = actor, next(self._keys)
        self._holder: Holder | None = holder
        self._making = threading.Lock()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            with self._making:
                if self._holder:
                    self._actor.ask("hold", self._key, self._holder)
                    self._holder = None
            return self._actor.ask("call", self._key, method, arguments)

        return call

    def release(self) -> None:
        with suppress(RetrievalError):
            self._actor.send("release", self._key)


class RayGroup(ShardList):
    """The head is opened here, and encodes the queries. Every call goes to all the shards.

    A shard that is lost fails the call, by name. The next call looks for it again.
    """

    def __init__(self, folder: Path, address: str, device: str, precision: str) -> None:
        self._folder = folder
        self._finding, self._actors = threading.Lock(), dict[Name, _Actor]()
        self._layout, self._is_closed = Layout.read(folder), False
        super().__init__({None: self._layout.head}, device, precision)
        self.ray, self._stack = address, ExitStack()
        try:
            self._ray = self._stack.enter_context(connected(address))
            self._threads = self._stack.enter_context(ThreadPoolExecutor(4 * MOST_SHARDS))
            self._stack.callback(self._end_actors)
            self._current()
        except BaseException:
            self.close()
            raise

    @property
    def sharded(self) -> Path:
        return self._folder

    @property
    def names(self) -> list[Name]:
        return list(self._layout.names)

    def map(self, function: Callable[..., T], *items: Iterable[Any]) -> Iterable[T]:
        return self._threads.map(function, *items)

    def apply(
        self, function: Callable[[Shard], T], names: Iterable[Name] | None = None
    ) -> dict[Name, T]:
        actors = self._current()
        asked = list(actors if names is None else names)
        answers = self.map(lambda name: actors[name].ask("apply", function), asked)
        return dict(zip(asked, answers, strict=True))

    @contextmanager
    def holding(
        self, holder: Callable[[Shard], AbstractContextManager[T]]
    ) -> Iterator[dict[Name, Any]]:
        proxies = {name: _Proxy(actor, holder) for name, actor in self._current().items()}
        try:
            yield proxies
        finally:
            for proxy in proxies.values():
                proxy.release()

    def folders(self) -> None:
        return None

    def cores(self) -> dict[Name, Shard]:
        raise ConfigError(f"{self._folder} has its shards on a Ray cluster, where this cannot run")

    def lend_model(self) -> None:
        (head,) = self._local_cores().values()  # whose device is the cluster's, and may not be here
        model = SharedModel.of(head.loaded_encoder or head.model.load(head.folder, "cpu", "fp32"))
        precisions = head.precisions

        def take(core: Shard) -> None:
            core.loaded_encoder = core.loaded_encoder or model.load("cpu", "fp32")
            core.precisions = precisions

        self.apply(take)

    def close(self) -> None:
        with self._finding:
            self._is_closed = True
        self._stack.close()
        super().close()

    def _current(self) -> dict[Name, _Actor]:
        """An actor for every shard of the index that is in the folder now."""
        with self._finding:
            if self._is_closed:
                raise StorageError(f"{self._folder} is closed; open it again")
            if (layout := Layout.read(self._folder)) != self._layout:
                self._end_actors()
                self._layout, self._actors = layout, {}
            alive = {name: actor for name, actor in self._actors.items() if not actor.is_lost}
            if due := [number for number, name in enumerate(layout.names) if name not in alive]:
                found = Nodes(self._ray).holders(layout)
                if lacking := [number for number in due if number not in found]:
                    raise layout.lost(lacking, "no machine of the cluster has it", _BRING_BACK)
                started = self.map(lambda number: self._start(number, found[number]), due)
                alive |= zip((layout.names[number] for number in due), started, strict=True)
                self._actors = {name: alive[name] for name in layout.names}
            return self._actors

    def _start(self, number: int, location: Location) -> _Actor:
        options = Nodes(self._ray).on(location.node) | {"max_concurrency": _CALLS_AT_ONCE}
        handle = (
            self._ray.remote(Host)
            .options(**options)
            .remote(location.folder, self._device, self._precision)
        )
        actor = _Actor(self._ray, handle, self._layout, number, location.machine)
        actor.ask("open")
        return actor

    def _end_actors(self) -> None:
        for actor in self._actors.values():
            actor.end()
