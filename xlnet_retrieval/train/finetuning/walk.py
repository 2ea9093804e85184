"""The encoder's walk, with gradients. T tokens, I inputs, O outputs, L low rank, D model width.

Unlike in pretraining, gradients flow through memory: a segment learns what to leave for the next.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from xlnet_retrieval.encoder.backends.int8 import Matrix, multiply
from xlnet_retrieval.encoder.backends.loop import BlockLoop
from xlnet_retrieval.encoder.backends.packed import (
    Linear,
    PackedXLNet,
    Weights,
    layer_weights,
    map_biases,
    map_weights,
)
from xlnet_retrieval.encoder.blocks import Text
from xlnet_retrieval.model.donor import with_changes
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.xlnet import XLNet

# The (tokens, D) states of texts given as token ids, end to end.
Reader = Callable[[Sequence[Text]], Tensor]

_MAP_FACTOR = re.compile(r"(\.[qkvo]|layer_[12]\.weight):(left|right)$")


class _Rounded(torch.autograd.Function):
    """A frozen map in int8, forwards and backwards."""

    @staticmethod
    def forward(context: Any, rows: Tensor, forwards: Matrix, backwards: Matrix) -> Tensor:
        context.backwards = backwards
        return _times(rows, forwards)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _times(gradient, context.backwards), None, None


def _times(rows: Tensor, matrix: Matrix) -> Tensor:
    return torch.from_numpy(multiply(rows.detach().float().contiguous().numpy(), matrix))


def _frozen_map(weight: Tensor, int8: bool) -> Linear:
    if not int8:
        return partial(functional.linear, weight=weight)
    both_ways = [Matrix.of(matrix.numpy()) for matrix in (weight.T, weight)]
    return lambda rows: _Rounded.apply(rows, *both_ways)


def _low_rank_factors(changes: Weights, head_width: int) -> list[tuple[Tensor, Tensor]]:
    """For each of a layer's maps, the (I, L) and (L, O) factors of its change."""
    downs, ups = ([changes[f"rel_attn.{n}:{side}"] for n in "qkv"] for side in ("left", "right"))
    fused = torch.cat(downs, dim=1), torch.block_diag(ups[0] * head_width**-0.5, *ups[1:])
    others = ("rel_attn.o", "ff.layer_1.weight", "ff.layer_2.weight")
    return [fused, *((changes[f"{n}:right"].T, changes[f"{n}:left"].T) for n in others)]


def _changed_map(frozen: Linear, bias: Tensor | None, factors: Sequence[Tensor] = ()) -> Linear:
    def apply(rows: Tensor) -> Tensor:
        product = frozen(rows) if bias is None else frozen(rows) + bias
        return torch.addmm(product, rows @ factors[0], factors[1]) if factors else product

    return apply


class TrainableWalk(nn.Module):
    """A model whose changes can be trained. With `int8`, a CPU runs its frozen maps in int8."""

    def __init__(
        self, model: XLNet, walk: WalkSettings, ending: tuple[int, int], int8: bool = False
    ) -> None:
        super().__init__()
        self.model, self._walk, self._ending, self._int8 = model, walk, ending, int8
        self._frozen: dict[torch.device, list[list[Linear]]] = {}

    def reader(self, changes: Weights) -> Reader:
        """A function that encodes texts with `changes` (as `with_changes` takes them) applied.

        Low-rank changes run beside their maps: merged, each would need a whole map's gradient.
        """
        beside = {key: value for key, value in changes.items() if _MAP_FACTOR.search(key)}
        merged = {key: value for key, value in changes.items() if key not in beside}
        with torch.autocast(self.model.mask_emb.device.type, enabled=False):
            weights = with_changes(self.model.state_dict(), merged)
        maps = []
        for depth in range(self._walk.layer):
            layer = layer_weights(weights, depth)
            if changes and not beside:
                plain = [_frozen_map(weight, int8=False) for weight in map_weights(layer)]
            else:
                plain = self._frozen_maps()[depth]
            parts: list[Any] = [plain, map_biases(layer)]
            if beside:
                parts.append(
                    _low_rank_factors(layer_weights(beside, depth), self.model.config.d_head)
                )
            maps.append(list(map(_changed_map, *parts)))
        packed = PackedXLNet(self.model.config, weights, maps, self._walk, torch.float32)
        loop = BlockLoop(packed, self._walk, self._ending, shrink=False)
        return lambda texts: torch.cat([states for _, states in loop.run(enumerate(texts))])

    def _frozen_maps(self) -> list[list[Linear]]:
        device = self.model.mask_emb.device
        if device not in self._frozen:
            weights, int8 = self.model.state_dict(), self._int8 and device.type == "cpu"
            self._frozen[device] = [
                [_frozen_map(w, int8) for w in map_weights(layer_weights(weights, depth))]
                for depth in range(self._walk.layer)
            ]
        return self._frozen[device]
