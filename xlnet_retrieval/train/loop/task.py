"""What the loop asks of a kind of training."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class MicroBatch:
    """The part of a step's batch that one process runs at a time."""

    batch: Any
    tokens: int
    share: float = 1.0  # of the step's loss. All processes' shares sum to 1.


class Task(ABC):
    """A model, its loss and its data.

    `module(micro_batch.batch)` gives named terms, whose sum is the loss. Checkpoints hold the
    parameters that require a gradient, and each of them must get one.
    """

    module: nn.Module

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return AdamW's parameter groups, each with its peak `lr`."""

    @abstractmethod
    def micro_batches(self, step: int) -> Iterable[MicroBatch]:
        """Return this process's part of a step. It must follow from `step` and `carried` alone."""

    def held_out(self) -> dict[str, float]:
        """Measure on data that is not trained on. Metrics, if there are any, include `loss`."""
        return {}

    def carried(self) -> dict[str, Tensor]:
        """Return the tensors that pass from step to step. Resuming fills them in place."""
        return {}

    def publish(self) -> None:  # noqa: B027 (optional on purpose)
        """Write the model in the form that users load. Called after each checkpoint."""
