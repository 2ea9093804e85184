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
EncodeTexts = Callable[[Sequence[Text]], Tensor]

_MAP_FACTOR = re.compile(r"(\.[qkvo]|layer_[12]\.weight):(left|right)$")
_MIXED_BLOCK_TOKENS = 4096


class _Rounded(torch.autograd.Function):
    """A frozen map in int8, forwards and backwards."""

    @staticmethod
    def forward(context: Any, rows: Tensor, forwards: Matrix, backwards: Matrix) -> Tensor:
        context.backwards = backwards
        return _times(rows, forwards)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _times(gradient, context.backwards), None, None


class _LowRank(torch.autograd.Function):
    """A map whose low-rank change is merged into `weight`. The gradient goes to its factors.

    That takes one large product each way, and none for the whole weight's gradient.
    """

    @staticmethod
    def forward(
        context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor
    ) -> Tensor:
        context.save_for_backward(rows, weight, down, up)
        return functional.linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up = context.saved_tensors
        for_rows, _, for_bias, *_ = context.needs_input_grad
        return (
            gradient @ weight if for_rows else None,
            None,
            gradient.sum(dim=0) if for_bias else None,
            ((gradient @ up.T).T @ rows).T,
            (rows @ down).T @ gradient,
        )


def _times(rows: Tensor, matrix: Matrix) -> Tensor:
    return torch.from_numpy(multiply(rows.detach().float().contiguous().numpy(), matrix))


def _low_rank_factors(changes: Weights, head_width: int) -> list[tuple[Tensor, Tensor]]:
    """For each of a layer's maps, the (I, L) and (L, O) factors of its change."""
    downs, ups = ([changes[f"rel_attn.{n}:{side}"] for n in "qkv"] for side in ("left", "right"))
    fused = torch.cat(downs, dim=1), torch.block_diag(ups[0] * head_width**-0.5, *ups[1:])
    others = ("rel_attn.o", "ff.layer_1.weight", "ff.layer_2.weight")
    return [fused, *((changes[f"{n}:right"].T, changes[f"{n}:left"].T) for n in others)]


def _map(
    weight: Tensor, bias: Tensor | None, factors: Sequence[Tensor], dtype: torch.dtype
) -> Linear:
    """An (O, I) map in `dtype`, with the change that `factors` make, if there are any."""
    bias, factors = bias if bias is None else bias.to(dtype), [f.to(dtype) for f in factors]
    weight = weight.to(dtype)
    if not factors:
        return lambda rows: functional.linear(rows.to(dtype), weight, bias)
    merged = torch.addmm(weight, factors[1].T, factors[0].T).detach()
    return lambda rows: _LowRank.apply(rows.to(dtype), merged, bias, *factors)


def _rounded_map(both_ways: list[Matrix], bias: Tensor | None, factors: Sequence[Tensor]) -> Linear:
    def apply(rows: Tensor) -> Tensor:
        product = _Rounded.apply(rows, *both_ways) + (0 if bias is None else bias)
        return torch.addmm(product, rows @ factors[0], factors[1]) if factors else product

    return apply


class TrainableWalk(nn.Module):
    """A model whose changes can be trained. With `int8`, a CPU runs its frozen maps in int8."""

    def __init__(
        self, model: XLNet, walk: WalkSettings, ending: tuple[int, int], int8: bool = False
    ) -> None:
        super().__init__()
        self.model, self._walk, self._ending, self._int8 = model, walk, ending, int8
        self._frozen: dict[object, list[list[Any]]] = {}

    def reader(self, changes: Weights) -> EncodeTexts:
        """A function that encodes texts with `changes` (as `with_changes` takes them) applied."""
        device = self.model.mask_emb.device
        mixed = torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if mixed else torch.float32
        low_rank = {key: value for key, value in changes.items() if _MAP_FACTOR.search(key)}
        others = {key: value for key, value in changes.items() if key not in low_rank}
        frozen = bool(low_rank or not changes)
        int8 = frozen and self._int8 and device.type == "cpu"
        with torch.autocast(device.type, enabled=False):
            weights = with_changes(self.model.state_dict(), others)
            maps = []
            for depth in range(self._walk.layer):
                layer = layer_weights(weights, depth)
                plain = self._frozen_maps(dtype, int8)[depth] if frozen else map_weights(layer)
                factors: Sequence[Sequence[Tensor]] = [()] * len(plain)
                if own := layer_weights(low_rank, depth):
                    factors = _low_rank_factors(own, self.model.config.d_head)
                make: Callable[..., Linear] = _rounded_map if int8 else partial(_map, dtype=dtype)
                maps.append(list(map(make, plain, map_biases(layer), factors)))
        packed = PackedXLNet(self.model.config, weights, maps, self._walk, dtype)
        if mixed:  # a CPU's bf16 products gain more from size than they lose in cache misses
            packed.block_tokens = max(packed.block_tokens, _MIXED_BLOCK_TOKENS)
        loop = BlockLoop(packed, self._walk, self._ending, shrink=False)
        return lambda texts: torch.cat([states for _, states in loop.run(enumerate(texts))])

    def _frozen_maps(self, dtype: torch.dtype, int8: bool) -> list[list[Any]]:
        """Each layer's unchanged maps: as tensors, or in int8 for both directions."""

        def kept(weight: Tensor) -> Any:
            if int8:
                return [Matrix.of(matrix.numpy()) for matrix in (weight.T, weight)]
            return weight.to(dtype).contiguous()

        if (key := (self.model.mask_emb.device, dtype, int8)) not in self._frozen:
            layers = (layer_weights(self.model.state_dict(), n) for n in range(self._walk.layer))
            self._frozen[key] = [list(map(kept, map_weights(layer))) for layer in layers]
        return self._frozen[key]
