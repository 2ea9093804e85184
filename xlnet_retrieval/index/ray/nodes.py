"""The machines of a Ray cluster, as places for shards. Each is asked which shards it has."""

import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.index.placement import Placement
from xlnet_retrieval.index.ray.cluster import Cluster, last_line

_ANSWER_SECONDS = 120  # Ray itself gives up on a silent machine sooner


class ShardAddress(NamedTuple):
    node: str  # Ray's id for the machine
    machine: str
    folder: Path


def find_shards(cluster: Cluster, placement: Placement) -> dict[int, ShardAddress]:
    """Find each shard. If several machines see it, prefer its maker, then the least loaded."""
    asked = {node: _submit(cluster, node, _look, placement) for node in _nodes(cluster)}
    cluster.ray.wait(list(asked.values()), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    choices: dict[int, list[ShardAddress]] = {}
    for node, answer in asked.items():
        with suppress(cluster.ray.exceptions.RayError):  # it has gone, or does not answer
            machine, folders = cluster.result(answer, timeout=0)
            for number, folder in folders.items():
                choices.setdefault(number, []).append(ShardAddress(node, machine, folder))
    chosen, load = {}, Counter[str]()
    for number, some in sorted(choices.items()):
        maker = placement.shards[number].machine
        chosen[number] = min(some, key=lambda each: (each.machine != maker, load[each.node]))
        load[chosen[number].node] += 1
    return chosen


def make_shards(
    cluster: Cluster, placement: Placement, numbers: list[int], make: Callable[[int], str]
) -> list[str]:
    """Call `make` for each shard, on the machine with the fewest shards among those with CPUs."""
    found, shared, nodes = find_shards(cluster, placement), cluster.ray.put(make), _nodes(cluster)
    load = Counter(dict.fromkeys([node for node, cpus in nodes.items() if cpus] or nodes, 0))
    load.update(each.node for each in found.values() if each.node in load)
    made = []
    for number in numbers:
        if number in found:
            node = found[number].node
        else:
            node = min(load, key=load.__getitem__)
            load[node] += 1
        made.append(_submit(cluster, node, shared, number))
    try:
        return list(map(cluster.result, made))
    except cluster.ray.exceptions.RayError as error:
        raise StorageError(f"a machine was lost as it made a shard: {last_line(error)}") from None


def on_node(node: str) -> dict[str, Any]:
    """The options of a task or an actor that must run on this node, however busy it is."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, False)}


def _nodes(cluster: Cluster) -> dict[str, float]:
    """Map each live node to its number of CPUs."""
    alive = (node for node in cluster.ray.nodes() if node["Alive"])
    return dict(sorted((node["NodeID"], node["Resources"].get("CPU", 0)) for node in alive))


def _look(placement: Placement) -> tuple[str, dict[int, Path]]:
    return socket.gethostname(), placement.here()


def _submit(cluster: Cluster, node: str, function: Any, *arguments: object) -> Any:
    task = cluster.ray.remote(lambda function, *given: function(*given))
    return task.options(max_retries=0, **on_node(node)).remote(function, *arguments)
