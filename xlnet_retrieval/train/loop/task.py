"""What the loop asks of a kind of training."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class MicroBatch:
    """As much of a step's batch as one process runs at a time."""

    batch: Any
    tokens: int
    share: float = 1.0  # of the step's loss. Over all micro_batches and processes, shares sum to 1.


class Task(ABC):
    """`module(micro_batch.batch)` gives named terms, whose sum is the loss.

    Checkpoints hold the parameters that require a gradient, and each of them must get one.
    """

    module: nn.Module

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """As AdamW takes them, each with its peak `lr`."""

    @abstractmethod
    def micro_batches(self, step: int) -> Iterable[MicroBatch]:
        """This process's part of a step. It must follow from `step` and `carried` alone."""

    def held_out(self) -> dict[str, float]:
        """Metrics on data that is not trained on, with `loss` among them if there are any."""
        return {}

    def carried(self) -> dict[str, Tensor]:
        """What this process takes from one step to the next. Resuming fills these in place."""
        return {}

    def publish(self) -> None:  # noqa: B027 (optional on purpose)
        """Write the model in the form that users load. Called after each checkpoint."""
