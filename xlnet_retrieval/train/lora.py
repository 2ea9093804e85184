"""Trainable changes to frozen weights: low-rank ones (LoRA), or shifts of a whole tensor.

A change is keyed `NAME:shift`, or `NAME:left` and `NAME:right`. `model.donor.with_changes` applies
them.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

# How the names of a layer's linear maps end.
LINEAR_MAPS = (
    "rel_attn.q",
    "rel_attn.k",
    "rel_attn.v",
    "rel_attn.o",
    "ff.layer_1.weight",
    "ff.layer_2.weight",
)


def zero_changes(
    weights: Mapping[str, Tensor], low_rank: tuple[str, ...], rank: int
) -> dict[str, Tensor]:
    """Make a change for each of `weights` that starts out changing nothing.

    A weight whose name ends as one of `low_rank` gets two factors of `rank`, and any other a shift.
    """
    changes = {}
    for name, weight in weights.items():
        if name.endswith(low_rank):
            rows, columns = weight.flatten(1).shape
            changes[f"{name}:left"] = torch.zeros(rows, rank)
            changes[f"{name}:right"] = torch.randn(rank, columns) / columns**0.5
        else:
            changes[f"{name}:shift"] = torch.zeros_like(weight)
    return changes


class TrainableChanges(nn.Module):
    """Holds changes as parameters. Checkpoints name them by position, so their order must stay."""

    def __init__(self, start: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.keys, self.values = list(start), nn.ParameterList(start.values())

    def changes(self) -> dict[str, Tensor]:
        return dict(zip(self.keys, self.values, strict=True))
