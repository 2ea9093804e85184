"""XLNet's content stream, rearranged for inference on packed blocks.

Q, K and V are one product, memory is kept as keys and values, positions are projected once, and
the position and segment terms become one attention bias. Shapes are those of `blocks`, with
D model width, N heads, H head width and R distances.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from xlnet_retrieval.encoder.blocks import Block
from xlnet_retrieval.encoder.linear import DTYPES, make_linear
from xlnet_retrieval.model.xlnet import Layer, XLNet, sinusoids

# oneDNN compiles and keeps a kernel for each number of rows that it meets, so allow it few.
_ROW_STEP = 16


def _rounded_up(tokens: np.ndarray) -> np.ndarray:
    """The added rows are computed, but nothing reads them."""
    return np.pad(tokens, (0, -len(tokens) % _ROW_STEP))


@dataclass(frozen=True)
class _Layout:
    """A `Block` on the device."""

    queries: Tensor
    unpad: Tensor
    keys: Tensor
    mask: Tensor | None  # (B, 1, K) minus infinity at padding
    other_segment: Tensor
    carry: Tensor
    distances: Tensor  # (R + 1,) columns of a layer's table: K - 1 down to 1 - Q, then the gap


class _Norm:
    def __init__(self, norm: nn.LayerNorm, device: torch.device) -> None:
        self._gain, self._bias = norm.weight.detach().to(device), norm.bias.detach().to(device)
        self._eps = norm.eps

    def __call__(self, states: Tensor) -> Tensor:
        return functional.layer_norm(states, self._gain.shape, self._gain, self._bias, self._eps)


class _FrozenLayer:
    def __init__(self, layer: Layer, table: Tensor, device: torch.device, precision: str) -> None:
        attention, ff = layer.rel_attn, layer.ff
        self._heads = tuple(attention.r_w_bias.shape)  # (N, H)

        # The query takes the scale and r_w_bias. The other two biases then add constants.
        scale = attention.scale
        fused = torch.cat([(attention.q * scale), attention.k, attention.v], dim=1).flatten(1).T
        query_bias = (attention.r_w_bias * scale).flatten()
        positions = attention.position_keys(table).mT  # (N, H, R)
        gap = (attention.seg_embed[1] - attention.seg_embed[0])[..., None]  # (N, H, 1)
        constants = [
            ((bias - attention.r_w_bias) * scale)[:, None] @ columns
            for bias, columns in ((attention.r_r_bias, positions), (attention.r_s_bias, gap))
        ]
        self._table = torch.cat([positions, gap], dim=2).to(device, DTYPES[precision])
        self._constants = torch.cat(constants, dim=2).to(device, DTYPES[precision])

        self._project, self._merge, self._expand, self._contract = (
            make_linear(
                weight.detach().to(device),
                None if bias is None else bias.detach().to(device),
                precision,
            )
            for weight, bias in (
                (fused, functional.pad(query_bias, (0, 2 * len(query_bias)))),
                (attention.o.flatten(1), None),
                (ff.layer_1.weight, ff.layer_1.bias),
                (ff.layer_2.weight, ff.layer_2.bias),
            )
        )
        self._activation = ff.activation
        self._attention_norm = _Norm(attention.layer_norm, device)
        self._output_norm = _Norm(ff.layer_norm, device)

    def __call__(
        self, states: Tensor, carried: Tensor | None, layout: _Layout
    ) -> tuple[Tensor, Tensor]:
        """(T, D) states and (C, 2D) carried keys and values -> the same for the next step."""
        width = states.shape[1]
        query, pairs = self._project(states).split([width, 2 * width], dim=1)
        if carried is not None:
            pairs = torch.cat([carried, pairs])
        query = query.index_select(0, layout.queries.flatten())
        query = query.view(*layout.queries.shape, *self._heads)  # (B, Q, N, H)
        gathered = pairs.index_select(0, layout.keys.flatten())
        keys, values = gathered.view(*layout.keys.shape, 2, *self._heads).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            query.transpose(1, 2), keys, values, attn_mask=self._bias(query, layout), scale=1.0
        )
        mixed = mixed.transpose(1, 2).reshape(-1, width).index_select(0, layout.unpad)
        states = self._attention_norm(states + self._merge(mixed))
        update = self._contract(self._activation(self._expand(states)))
        return self._output_norm(states + update), pairs.index_select(0, layout.carry)

    def _bias(self, query: Tensor, layout: _Layout) -> Tensor:
        rows, length, keys = layout.other_segment.shape
        scores = torch.baddbmm(
            self._constants.index_select(2, layout.distances),
            query.flatten(0, 1).transpose(0, 1),
            self._table.index_select(2, layout.distances),
        )
        scores = scores.view(-1, rows, length, len(layout.distances)).transpose(0, 1)
        # The relative shift: query i and key j are in column Q - 1 - i + j.
        row, head, token, _ = scores.stride()
        shape = (rows, self._heads[0], length, keys)
        shifted = scores.as_strided(shape, (row, head, token - 1, 1), length - 1)
        bias = query.new_empty(shape)  # (B, N, Q, K)
        torch.addcmul(shifted, scores[..., -1:], layout.other_segment[:, None], out=bias)
        return bias if layout.mask is None else bias.add_(layout.mask[:, None])


class FrozenXLNet:
    """The first `depth` layers, for segments and memory of `reach` tokens together."""

    def __init__(
        self, model: XLNet, depth: int, reach: int, device: torch.device, precision: str
    ) -> None:
        self._device, self._dtype = device, DTYPES[precision]
        limit = model.config.clamp_len
        self._farthest = min(reach, limit) if limit > 0 else reach
        with torch.no_grad():
            table = sinusoids(torch.arange(-self._farthest, self._farthest + 1), model.config)
            self._embeddings = model.word_embedding.weight.detach().to(device)
            self._layers = [
                _FrozenLayer(layer, table, device, precision)
                for layer in model.layer[:depth]
                if isinstance(layer, Layer)
            ]

    @torch.no_grad()
    def __call__(self, block: Block, carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The float32 states of a block's text tokens, and what to carry into the next block."""
        layout = self._layout(block)
        states = self._embeddings.index_select(0, self._move(_rounded_up(block.ids)))
        carry = []
        for depth, layer in enumerate(self._layers):
            states, pairs = layer(states, carried[depth] if carried else None, layout)
            carry.append(pairs)
        return states.index_select(0, self._move(block.text_tokens)), carry

    def _move(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _layout(self, block: Block) -> _Layout:
        _, length, keys = block.other_segment.shape
        distances = np.arange(keys - 1, -length, -1).clip(-self._farthest, self._farthest)
        mask = np.where(block.absent, -np.inf, 0).astype(np.float32)[:, None]
        return _Layout(
            queries=self._move(block.queries),
            unpad=self._move(_rounded_up(block.unpad)),
            keys=self._move(block.keys),
            mask=self._move(mask).to(self._dtype) if block.absent.any() else None,
            other_segment=self._move(block.other_segment).to(self._dtype),
            carry=self._move(block.carry),
            distances=self._move(np.append(distances, self._farthest + 1) + self._farthest),
        )
