"""Pretraining as a task for the loop."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from xlnet_retrieval.train.loop.machine import Machine
from xlnet_retrieval.train.loop.task import Portion, Task
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.held_out import HeldOut
from xlnet_retrieval.train.pretraining.micro_batches import cut
from xlnet_retrieval.train.pretraining.objective import Objective


class Pretraining(Task):
    module: Objective

    def __init__(
        self,
        objective: Objective,
        training: Examples,
        held_out: HeldOut | None,
        machine: Machine,
        export: Callable[[], object],
    ) -> None:
        self.module = objective.to(machine.device)
        self._training, self._held_out = training, held_out
        self._settings, self._export = training.settings, export
        # A process keeps its rows for the whole run, since it holds their memory.
        self._rows = range(machine.rank, self._settings.batch_size, machine.processes)
        self._store = objective.new_store(len(self._rows))

    def parameter_groups(self) -> list[dict[str, Any]]:
        decayed: list[Tensor] = []
        plain: list[Tensor] = []
        for name, weight in self.module.named_parameters():
            if weight.requires_grad:
                (plain if name.endswith("bias") or "layer_norm" in name else decayed).append(weight)
        rate = self._settings.learning_rate
        return [{"params": decayed, "lr": rate}, {"params": plain, "lr": rate, "weight_decay": 0.0}]

    def portions(self, step: int) -> Iterator[Portion]:
        return cut(self._training, step, self._rows, self._store, self._settings.batch_size)

    def held_out(self) -> dict[str, float]:
        return self._held_out.losses(self.module) if self._held_out else {}

    def carried(self) -> dict[str, Tensor]:
        return {"memory": self._store}

    def publish(self) -> None:
        self._export()
