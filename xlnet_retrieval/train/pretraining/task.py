"""Pretraining as a task for the loop."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from xlnet_retrieval.train.loop.machine import Machine
from xlnet_retrieval.train.loop.task import Portion, Task
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.objective import Memory, Objective
from xlnet_retrieval.train.pretraining.settings import PretrainSettings


class Pretraining(Task):
    module: Objective

    def __init__(
        self,
        objective: Objective,
        training: Examples,
        held_out: Examples | None,
        settings: PretrainSettings,
        machine: Machine,
        export: Callable[[], object],
    ) -> None:
        self.module, self._device = objective.to(machine.device), machine.device
        self._training, self._held_out = training, held_out
        self._settings, self._export = settings, export
        # A process keeps its rows for the whole run, since it holds their memory.
        self._rows = range(machine.rank, settings.batch_size, machine.processes)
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
        return self._cut(self._training, step, self._rows, self._store, self._settings.batch_size)

    def held_out(self) -> dict[str, float]:
        """The loss on tokens alone, reading forwards, with the same targets every time."""
        if self._held_out is None:
            return {}
        stream, settings = self._held_out.stream, self._settings
        rows, store = range(stream.rows), self.module.new_store(stream.rows)
        steps = (stream.row_length - settings.sequence_length) // settings.reuse_length + 1
        total = sum(
            float(self.module(portion.batch)["token_loss"]) * portion.share
            for step in range(steps)
            for portion in self._cut(self._held_out, step, rows, store, stream.rows)
        )
        return {"loss": total / steps}

    def carried(self) -> dict[str, Tensor]:
        return {"memory": self._store}

    def publish(self) -> None:
        self._export()

    def _cut(
        self, examples: Examples, step: int, rows: range, store: Tensor, all_rows: int
    ) -> Iterator[Portion]:
        size = self._settings.micro_batch
        for first in range(0, len(rows), size):
            batch = examples.batch(step, rows[first : first + size]).to(self._device)
            memory = Memory(store[:, first : first + size], step * self._settings.reuse_length)
            yield Portion((batch, memory), batch.ids.numel(), len(batch.ids) / all_rows)
