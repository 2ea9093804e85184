"""Fine-tuning as a task for the loop."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from xlnet_retrieval.train.finetuning.batches import PairBatch
from xlnet_retrieval.train.finetuning.objective import ContrastiveLoss
from xlnet_retrieval.train.loop.runtime import Runtime
from xlnet_retrieval.train.loop.task import MicroBatch, Task


class BatchSource(Protocol):
    """Anything that draws batches."""

    def draw(self, rng: np.random.Generator) -> PairBatch: ...


class FinetuneTask(Task):
    """Trains the contrastive loss on random batches."""

    module: ContrastiveLoss

    def __init__(
        self,
        contrast: ContrastiveLoss,
        batches: BatchSource,
        held_out: Sequence[PairBatch],
        seed: int,
        runtime: Runtime,
        export: Callable[[], None],
    ) -> None:
        self.module, self._batches, self._held_out = contrast, batches, held_out
        self._seed, self._runtime, self._export = seed, runtime, export

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.module.parameter_groups()

    def micro_batches(self, step: int) -> list[MicroBatch]:
        """Draw this process's own batch. Its negatives come from that batch alone."""
        batch = self._batches.draw(np.random.default_rng([self._seed, step, self._runtime.rank]))
        return [MicroBatch(batch, batch.tokens, 1 / self._runtime.processes)]

    def held_out(self) -> dict[str, float]:
        losses = list(map(self.module.query_losses, self._held_out))
        return {"loss": float(torch.cat(losses).mean())} if losses else {}

    def publish(self) -> None:
        self._export()
