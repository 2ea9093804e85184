"""The machines of a Ray cluster, as places for shards."""

import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_retrieval.errors import ConfigError, RetrievalError, StorageError
from xlnet_retrieval.index.layout import Layout
from xlnet_retrieval.index.ray.connection import last_line

_ANSWER_SECONDS = 120  # Ray itself gives up on a silent machine sooner


class Location(NamedTuple):
    node: str  # Ray's id for it
    machine: str
    folder: Path


def _look(layout: Layout) -> tuple[str, dict[int, Path]]:
    return socket.gethostname(), layout.here()


class Nodes:
    """The machines of a cluster. Each is asked which shards it has, so its name may change."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray

    def holders(self, layout: Layout) -> dict[int, Location]:
        """Where each shard is. Of several that see it, its maker comes first, then the idlest."""
        asked = {node: self._submit(node, _look, layout) for node in self._alive()}
        self._ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_SECONDS)
        choices: dict[int, list[Location]] = {}
        for node, answer in asked.items():
            with suppress(self._ray.exceptions.RayError):  # it has gone, or does not answer
                machine, folders = self._result(answer, timeout=0)
                for number, folder in folders.items():
                    choices.setdefault(number, []).append(Location(node, machine, folder))
        chosen, load = {}, Counter[str]()
        for number, some in sorted(choices.items()):
            maker = layout.places[number].machine
            chosen[number] = min(some, key=lambda each: (each.machine != maker, load[each.node]))
            load[chosen[number].node] += 1
        return chosen

    def make(self, layout: Layout, numbers: list[int], make: Callable[[int], str]) -> list[str]:
        """Call `make` for each shard, on the machine with the fewest that has a CPU for Ray."""
        holders, shared = self.holders(layout), self._ray.put(make)
        load = Counter(dict.fromkeys(self._alive(working=True) or self._alive(), 0))
        load.update(each.node for each in holders.values() if each.node in load)
        made = []
        for number in numbers:
            node = holders[number].node if number in holders else min(load, key=load.__getitem__)
            load.update([node] * (number not in holders))
            made.append(self._submit(node, shared, number))
        try:
            return list(map(self._result, made))
        except self._ray.exceptions.RayError as error:
            raise StorageError(
                f"a machine was lost as it made a shard: {last_line(error)}"
            ) from None

    def on(self, node: str) -> dict[str, Any]:
        """The options of a task or an actor that must run on this node, however busy it is."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, False)}

    def _alive(self, *, working: bool = False) -> list[str]:
        nodes = [node for node in self._ray.nodes() if node["Alive"]]
        return sorted(n["NodeID"] for n in nodes if n["Resources"].get("CPU") or not working)

    def _submit(self, node: str, function: Any, *arguments: object) -> Any:
        task = self._ray.remote(lambda function, *given: function(*given))
        return task.options(max_retries=0, **self.on(node)).remote(function, *arguments)

    def _result(self, answer: Any, timeout: float | None = None) -> Any:
        try:
            return self._ray.get(answer, timeout=timeout)
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, RetrievalError):
                raise error.cause from None
            raise ConfigError(
                f"a machine of the Ray cluster failed with {last_line(error)}. "
                "Install this release of xlnet-retrieval on every machine."
            ) from None
