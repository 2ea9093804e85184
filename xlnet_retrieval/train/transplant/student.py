"""The XLNet that a transplant trains. It computes what `XLNet` does with the changes merged in.

The low-rank changes run beside their frozen maps: merged, each would need a whole map's gradient.
B windows, Q tokens in a segment with <sep> and <cls>, K keys, R distances, D model width, N heads,
H head width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from xlnet_retrieval.model.donor import with_changes
from xlnet_retrieval.model.xlnet import ACTIVATIONS, XLNet
from xlnet_retrieval.train.lora import LINEAR_MAPS

TEXT_SEGMENT, CLS_SEGMENT = 1, 2
_WORDS = "word_embedding.weight"

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class StudentOutput:
    """The student's output. Each list has one entry for each layer, from the last segment."""

    mean: Tensor  # (B, D) of the text tokens' last states
    states: list[Tensor]  # (B, Q, D)
    log_attention: list[Tensor]  # (B, N, Q, K)


class Student(nn.Module):
    """A frozen XLNet that walks windows with trainable changes. Its maps are kept in `dtype`."""

    def __init__(self, model: XLNet, ending: tuple[int, int], dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self._ending, self._dtype = model.requires_grad_(False), ending, dtype
        self._maps: Tensors = {}

    def forward(
        self, ids: Tensor, cuts: Sequence[int], changes: Tensors, unpooled: int = 0
    ) -> StudentOutput:
        """Walk (B, W) ids in segments that begin at `cuts`. Only the last one has gradients.

        The first `unpooled` tokens are left out of the mean.
        """
        ending = ids.new_tensor(self._ending).expand(len(ids), 2)
        words, ids = torch.cat([ids, ending], dim=1).unique(return_inverse=True)
        weights = self._weights(words, changes)
        memory: list[Tensors] = [{} for _ in self.model.layer]
        total, length = torch.zeros((), device=ids.device), ids.shape[1] - 2
        for start, end in pairwise([0, *cuts, length]):
            with torch.set_grad_enabled(torch.is_grad_enabled() and end == length):
                row = torch.cat([ids[:, start:end], ids[:, -2:]], dim=1)
                stream, states, log_attention = functional.embedding(row, weights[_WORDS]), [], []
                relations = self._relations(row.shape[1], start, ids.device)
                for depth, remembered in enumerate(memory):
                    prefix = f"layer.{depth}."
                    own = {n.removeprefix(prefix): t for n, t in weights.items() if prefix in n}
                    stream, log_weights = self._layer(stream, own, remembered, *relations)
                    states.append(stream)
                    log_attention.append(log_weights)
                total = total + stream[:, max(unpooled - start, 0) : -2].float().sum(dim=1)
        return StudentOutput(total / (length - unpooled), states, log_attention)

    def _weights(self, words: Tensor, changes: Tensors) -> Tensors:
        """Gather the linear maps and their LoRA factors, the word vectors and other weights."""
        weights = self.model.state_dict()
        weights[_WORDS] = weights[_WORDS][words]
        self._maps = self._maps or {
            name: weight.flatten(1).to(self._dtype)
            for name, weight in weights.items()
            if name.endswith(LINEAR_MAPS)
        }
        factors = {key: t for key, t in changes.items() if key.split(":")[0] in self._maps}
        with torch.autocast(words.device.type, enabled=False):
            merged = with_changes(weights, {k: t for k, t in changes.items() if k not in factors})
        return merged | self._maps | factors

    def _relations(self, length: int, remembered: int, device: torch.device) -> list[Tensor]:
        """Return the relative positions, their (R, D) sinusoids, and the segment mask."""
        distance, table = self.model.distances(length, remembered, None, device)
        segments = [0] * remembered + [TEXT_SEGMENT] * (length - 1) + [CLS_SEGMENT]
        keys = torch.tensor(segments, device=device)
        return [distance, table, (keys[remembered:, None] != keys).to(self._dtype)]

    def _layer(
        self,
        stream: Tensor,
        weights: Tensors,
        memory: Tensors,
        distance: Tensor,
        table: Tensor,
        other_segment: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Advance (B, Q, D) states, and add the text's keys and values to `memory`."""
        config = self.model.config

        def mapped(rows: Tensor, name: str, transposed: bool = True) -> Tensor:
            frozen, down, up = (weights[name + part] for part in ("", ":left", ":right"))
            frozen, down, up = (frozen.T, up.T, down.T) if transposed else (frozen, down, up)
            flat = rows.to(self._dtype).flatten(0, 1)
            return torch.addmm(flat @ frozen, flat @ down, up).unflatten(0, rows.shape[:2])

        def heads(rows: Tensor) -> Tensor:
            return rows.unflatten(-1, (config.n_head, -1)).transpose(-2, -3).contiguous()

        def normed(rows: Tensor, name: str) -> Tensor:
            gain, bias = weights[f"{name}.layer_norm.weight"], weights[f"{name}.layer_norm.bias"]
            return functional.layer_norm(rows, rows.shape[-1:], gain, bias, config.layer_norm_eps)

        rounded = stream.to(self._dtype)
        seen = {name: heads(mapped(rounded, f"rel_attn.{name}", False)) for name in "qkv"}
        for name in "kv":
            if name in memory:
                seen[name] = torch.cat([memory[name], seen[name]], dim=2)  # (B, N, K, H)
            memory[name] = seen[name][:, :, :-2]
        with torch.autocast(table.device.type, enabled=False):  # the table is badly conditioned
            positions = heads(table @ weights["rel_attn.r"].flatten(1))  # (N, R, H)

        def query(bias: str) -> Tensor:
            biased = seen["q"] + weights[f"rel_attn.{bias}"][:, None].to(self._dtype)
            return biased * config.d_head**-0.5

        scores = query("r_w_bias") @ seen["k"].mT  # (B, N, Q, K)
        scores += (query("r_r_bias") @ positions.mT).gather(-1, distance.expand_as(scores))
        same, other = weights["rel_attn.seg_embed"]
        gap = (query("r_s_bias") * (other - same)[:, None].to(self._dtype)).sum(-1, keepdim=True)
        log_weights = scores.addcmul_(gap, other_segment).log_softmax(dim=-1, dtype=torch.float32)
        mixed = (log_weights.exp() @ seen["v"]).transpose(1, 2).flatten(2)
        stream = normed(stream + mapped(mixed, "rel_attn.o"), "rel_attn")

        inner = mapped(stream, "ff.layer_1.weight") + weights["ff.layer_1.bias"].to(self._dtype)
        update = mapped(ACTIVATIONS[config.ff_activation](inner), "ff.layer_2.weight")
        return normed(stream + update + weights["ff.layer_2.bias"], "ff"), log_weights
