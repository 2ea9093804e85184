"""The torch back end: XLNet's content stream on packed blocks, for GPUs and fine-tuning.

Q, K and V are one product, memory is kept as keys and values, positions are projected once, and
the position and segment terms become one attention bias. Shapes are those of `blocks`, with
D model width, N heads, H head width and R distances.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.devices import without_cudnn_attention
from xlnet_retrieval.encoder.backends.relations import (
    farthest_distance,
    has_fixed_bias,
    layer_weights,
)
from xlnet_retrieval.encoder.blocks import Block, Group
from xlnet_retrieval.encoder.head import Head
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.xlnet import ACTIVATIONS, XLNet, sinusoids
from xlnet_retrieval.records import CODE_BYTES

Weights = Mapping[str, Tensor]
Linear = Callable[[Tensor], Tensor]

# On a CPU, larger blocks cost more in cache misses and page faults than they save.
CPU_BLOCK_TOKENS = 800
GPU_BLOCK_TOKENS = 32768  # the host makes some 200 calls a block, whatever its size
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# In half precision, torch compiles and keeps a CPU kernel for each number of rows. Allow it few.
_ROW_STEP = 16


def map_weights(layer: Weights) -> list[Tensor]:
    """A layer's four linear maps, each (outputs, inputs). Attention's scale is in the first."""
    query, key, value, out = (layer[f"rel_attn.{name}"] for name in "qkvo")
    fused = torch.cat([query * query.shape[2] ** -0.5, key, value], dim=1).flatten(1).T
    return [fused, out.flatten(1), layer["ff.layer_1.weight"], layer["ff.layer_2.weight"]]


def map_biases(layer: Weights) -> list[Tensor | None]:
    """The biases of the four maps of `map_weights`. The query's is r_w_bias."""
    bias = layer["rel_attn.r_w_bias"]
    fused = functional.pad(bias.flatten() * bias.shape[1] ** -0.5, (0, 2 * bias.numel()))
    return [fused, None, layer["ff.layer_1.bias"], layer["ff.layer_2.bias"]]


@dataclass(frozen=True)
class _DeviceGroup:
    """A `Group` on the device."""

    shape: tuple[int, int, int]  # B, Q, K
    mask: Tensor | None  # (B, 1, 1, K) minus infinity at padding
    segment_ids: Tensor  # (B or 1, 1, 1, K)
    # Columns of a layer's table: K - 1 down to 1 - Q, that of pins, and the segment gap. For a
    # fixed bias, the (Q, K) distances.
    distances: Tensor
    pinned: int

    @cached_property
    def other_segment(self) -> Tensor:
        """(B or 1, 1, Q, K) 1 where segment ids differ."""
        ids = self.segment_ids
        return (ids[..., -self.shape[1] :].mT != ids).to(ids.dtype)


@dataclass(frozen=True)
class _DeviceBlock:
    """A `Block` on the device."""

    ids: Tensor
    text_tokens: Tensor
    groups: list[_DeviceGroup]
    queries: Tensor
    unpad: Tensor
    keys: Tensor
    carry: Tensor


def _attention(query: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    if bias.requires_grad:  # the fused kernel's stand-in for this case is slow
        return (query @ keys.mT + bias).softmax(dim=-1) @ values
    return functional.scaled_dot_product_attention(query, keys, values, bias, scale=1.0)


class _PackedLayer:
    def __init__(
        self,
        weights: Weights,
        maps: Sequence[Linear],
        table: Tensor,
        config: XLNetConfig,
        dtype: torch.dtype,
        fixed: bool,
    ) -> None:
        self._fixed = fixed
        self._project, self._merge, self._expand, self._contract = maps
        self._activation, self._eps = ACTIVATIONS[config.ff_activation], config.layer_norm_eps
        self._heads = (config.n_head, config.d_head)
        self._norms = [
            (weights[f"{part}.layer_norm.weight"], weights[f"{part}.layer_norm.bias"])
            for part in ("rel_attn", "ff")
        ]
        content, position, segment = (
            weights[f"rel_attn.r_{kind}_bias"][:, None] * config.d_head**-0.5 for kind in "wrs"
        )  # (N, 1, H)
        # The sinusoids are too badly conditioned for less than float32.
        with torch.autocast(table.device.type, enabled=False):
            positions = torch.einsum("rd,dnh->nhr", table, weights["rel_attn.r"])
            # Softmax ignores what all keys share, so only the embeddings' difference counts.
            gap = weights["rel_attn.seg_embed"].diff(dim=0)[0, ..., None]  # (N, H, 1)
            if fixed:
                self._table = (position @ positions)[:, 0].to(dtype)  # (N, R)
                self._to_segment = (segment @ gap).to(dtype)
            else:
                self._table = torch.cat([positions, gap], dim=2).to(dtype)
                self._to_position = (position - content).to(dtype)
                self._to_segment = ((segment - position) @ gap).to(dtype)

    def __call__(
        self, states: Tensor, carried: Tensor | None, block: _DeviceBlock
    ) -> tuple[Tensor, Tensor]:
        """Advance (T, D) states by this layer, and update its (C, 2D) carried keys and values."""
        width, groups = states.shape[1], block.groups
        query, pairs = self._project(states).split([width, 2 * width], dim=1)
        if carried is not None:
            pairs = torch.cat([carried, pairs])
        queries = query.index_select(0, block.queries).split(
            [rows.shape[0] * rows.shape[1] for rows in groups]
        )
        keys = pairs.index_select(0, block.keys).split(
            [rows.shape[0] * rows.shape[2] for rows in groups]
        )
        parts = list(map(self._attend, queries, keys, groups))
        mixed = (torch.cat(parts) if len(parts) > 1 else parts[0]).index_select(0, block.unpad)
        states = self._normalise(states + self._merge(mixed), 0)
        update = self._contract(self._activation(self._expand(states)))
        return self._normalise(states + update, 1), pairs.index_select(0, block.carry)

    def _normalise(self, states: Tensor, which: int) -> Tensor:
        return functional.layer_norm(states, states.shape[1:], *self._norms[which], self._eps)

    def _attend(self, query: Tensor, pairs: Tensor, group: _DeviceGroup) -> Tensor:
        """Attention for one group: (B * Q, D) queries, (B * K, 2D) keys and values."""
        rows, length, reach = group.shape
        query = query.view(rows, length, *self._heads).transpose(1, 2)  # (B, N, Q, H)
        keys, values = pairs.view(rows, reach, 2, *self._heads).permute(2, 0, 3, 1, 4)
        inputs, device = (query, keys, values, self._bias(query, group)), query.device.type
        if device == "cpu" and torch.is_autocast_enabled(device):
            # A CPU trains twice as fast with attention in float32.
            with torch.autocast(device, enabled=False):
                mixed = _attention(*(each.float() for each in inputs)).to(query.dtype)
        else:
            mixed = _attention(*inputs)
        return mixed.transpose(1, 2).reshape(rows * length, -1)

    def _bias(self, query: Tensor, group: _DeviceGroup) -> Tensor:
        """The (B, N, Q, K) attention bias: the position, segment and padding terms."""
        _, length, reach = group.shape
        if self._fixed:
            by_distance = self._table.index_select(1, group.distances.flatten())
            shifted, gap = by_distance.view(-1, length, reach), self._to_segment
        else:
            scores = (query + self._to_position) @ self._table.index_select(2, group.distances)
            # The relative shift: query i and key j are in column Q - 1 - i + j.
            row, head, token, _ = scores.stride()
            shifted = scores.as_strided(
                (*scores.shape[:3], reach), (row, head, token - 1, 1), length - 1
            )
            if group.pinned:
                pins = scores[..., -2:-1].expand(-1, -1, -1, group.pinned)
                shifted = torch.cat([pins, shifted[..., group.pinned :]], dim=3)
            gap = scores[..., -1:] + self._to_segment
        bias = torch.addcmul(shifted, gap, group.other_segment)
        return bias if group.mask is None else bias.add_(group.mask)


class PackedXLNet:
    """An `EncodingBackend` on the weights' device. `maps` has four linear maps for each layer."""

    blocks_ahead = 2  # so that a GPU has work while the host takes in one and packs another

    def __init__(
        self,
        config: XLNetConfig,
        weights: Weights,
        maps: Sequence[Sequence[Linear]],
        walk: WalkSettings,
        dtype: torch.dtype,
    ) -> None:
        self._embeddings, self._dtype = weights["word_embedding.weight"], dtype
        self.device = self._embeddings.device
        self.padded = self.device.type != "cpu"
        self.block_tokens = GPU_BLOCK_TOKENS if self.padded else CPU_BLOCK_TOKENS
        self._farthest, self._fixed = farthest_distance(config, walk), has_fixed_bias(weights)
        self._head: tuple[Head | None, list[Tensor]] = (None, [])  # the last one, on the device
        self._bit_values = self._move(2 ** np.arange(7, -1, -1, dtype=np.uint8))
        table = sinusoids(torch.arange(-self._farthest, self._farthest + 1), config).to(self.device)
        self._layers = [
            _PackedLayer(
                layer_weights(weights, depth), layer_maps, table, config, dtype, self._fixed
            )
            for depth, layer_maps in enumerate(maps)
        ]

    def __call__(self, block: Block, memory: list[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        """Run a block. Memory is each layer's (C, 2D) keys and values."""
        moved = self.moved(block)
        states = self._embeddings.index_select(0, moved.ids)
        carry = []
        with without_cudnn_attention():
            for depth, layer in enumerate(self._layers):
                states, pairs = layer(states, memory[depth] if memory else None, moved)
                carry.append(pairs)
        return states.index_select(0, moved.text_tokens), carry

    def moved(self, block: Block) -> _DeviceBlock:
        return _DeviceBlock(
            ids=self._move(_rounded_up(block.ids)),
            text_tokens=self._move(block.text_tokens),
            groups=list(map(self._move_group, block.groups)),
            queries=self._move(block.queries),
            unpad=self._move(_rounded_up(block.unpad)),
            keys=self._move(block.keys),
            carry=self._move(block.carry),
        )

    def fetch(self, states: Tensor) -> Callable[[], np.ndarray]:
        return _to_cpu(states)

    def pool(
        self, states: Tensor, passages: np.ndarray, head: Head
    ) -> Callable[[], list[np.ndarray]]:
        if (moved := self._head)[0] is not head:
            arrays = head.token_arrays().values()
            moved = self._head = head, [self._move(array.copy()) for array in arrays]
        mean, deviation, code_mean, projection = moved[1]
        states = (states - mean) / deviation
        sums = states.new_zeros((int(passages.max(initial=0)) + 1, states.shape[1]))
        # On CUDA, index_add_ would sum in another order each time.
        sums.index_put_((self._move(passages),), states, accumulate=True)
        bits = (functional.normalize(states) - code_mean) @ projection > 0
        codes = (bits.view(-1, CODE_BYTES, 8) * self._bit_values).sum(dim=2).to(torch.uint8)
        arrivals = _to_cpu(sums), _to_cpu(codes)
        return lambda: [arrival() for arrival in arrivals]

    def _move(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":  # from pinned memory, a copy does not wait for the GPU
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def _move_group(self, group: Group) -> _DeviceGroup:
        _, length, keys = group.shape
        farthest = self._farthest
        if self._fixed:
            distances = group.distances(farthest)
        else:
            distances = np.arange(keys - 1, -length, -1).clip(-farthest, farthest)
            distances = np.append(distances, [farthest, farthest + 1])
        mask = np.where(group.absent, -np.inf, 0).astype(np.float32)[:, None, None]
        return _DeviceGroup(
            shape=group.shape,
            mask=self._move(mask).to(self._dtype) if group.absent.any() else None,
            segment_ids=self._move(group.segment_ids)[:, None, None].to(self._dtype),
            distances=self._move(distances + farthest),
            pinned=group.pinned,
        )


def frozen_xlnet(
    model: XLNet, walk: WalkSettings, device: torch.device, precision: str
) -> PackedXLNet:
    """Copy `model`, up to the pooled layer, to `device` at `precision`, for encoding only."""
    weights = {name: weight.to(device) for name, weight in model.state_dict().items()}
    layers = (layer_weights(weights, depth) for depth in range(walk.layer))
    maps = [
        [
            _frozen_map(weight, bias, _DTYPES[precision])
            for weight, bias in zip(map_weights(layer), map_biases(layer), strict=True)
        ]
        for layer in layers
    ]
    return PackedXLNet(model.config, weights, maps, walk, _DTYPES[precision])


def _to_cpu(states: Tensor) -> Callable[[], np.ndarray]:
    """Start copying `states` to the CPU, and return a function that waits for the copy."""
    if states.device.type != "cuda":
        return states.cpu().numpy
    pinned = torch.empty(states.shape, dtype=states.dtype, pin_memory=True)
    pinned.copy_(states, non_blocking=True)
    copied = torch.cuda.current_stream(states.device).record_event()

    def wait() -> np.ndarray:
        copied.synchronize()
        return pinned.numpy()

    return wait


def _frozen_map(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Linear:
    weight, bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
    return lambda rows: functional.linear(rows.to(dtype), weight, bias)


def _rounded_up(tokens: np.ndarray) -> np.ndarray:
    """Pad to a multiple of `_ROW_STEP`. The added rows are computed, but never read."""
    return np.pad(tokens, (0, -len(tokens) % _ROW_STEP))
