"""Fine-tuning as the training loop sees it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from xlnet_retrieval.train.finetuning.batches import Batch
from xlnet_retrieval.train.finetuning.objective import Contrast
from xlnet_retrieval.train.loop.machine import Machine
from xlnet_retrieval.train.loop.task import Portion, Task


class BatchSource(Protocol):
    def draw(self, rng: np.random.Generator) -> Batch: ...


class Finetuning(Task):
    module: Contrast

    def __init__(
        self,
        contrast: Contrast,
        batches: BatchSource,
        held_out: Sequence[Batch],
        seed: int,
        machine: Machine,
        export: Callable[[], None],
    ) -> None:
        self.module, self._batches, self._held_out = contrast, batches, held_out
        self._seed, self._machine, self._export = seed, machine, export

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.module.parameter_groups()

    def portions(self, step: int) -> list[Portion]:
        """Each process draws a batch of its own, and finds its negatives there."""
        batch = self._batches.draw(np.random.default_rng([self._seed, step, self._machine.rank]))
        return [Portion(batch, batch.tokens, 1 / self._machine.processes)]

    def held_out(self) -> dict[str, float]:
        if not self._held_out:
            return {}
        return {"loss": float(torch.cat(list(map(self.module.misses, self._held_out))).mean())}

    def publish(self) -> None:
        self._export()
