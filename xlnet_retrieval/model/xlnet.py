"""XLNet: relative positions, relative segments, memory and two attention streams.

Shapes: B rows, Q tokens, M memory rows, K = M + Q keys, P targets, R distinct distances,
D model width, N heads, H head width, V vocabulary. Parameters bear Hugging Face's names.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from xlnet_retrieval.model.config import XLNetConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
    "swish": functional.silu,
}
# Finite, so that a row with every key blocked gives no NaN.
BLOCKED = -1e30


def sinusoids(distances: Tensor, config: XLNetConfig) -> Tensor:
    """Encode (R,) signed distances as (R, D): all the sines, then all the cosines."""
    if config.clamp_len > 0:
        distances = distances.clamp(-config.clamp_len, config.clamp_len)
    steps = torch.arange(0, config.d_model, 2, device=distances.device).float()
    angles = distances.float()[:, None] * (1 / torch.pow(10000, steps / config.d_model))
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


@dataclass(frozen=True)
class Relations:
    """How one stream's queries stand to the keys. For the query stream, read P for Q."""

    distance: Tensor  # (B or 1, 1, Q, K) row of the sinusoid table
    other_segment: Tensor | None  # (B, 1, Q, K) 1.0 where the segment ids differ
    barrier: Tensor | None  # (B, 1, Q, K) far below 0 where the key is blocked, else 0

    def at(self, targets: Tensor) -> "Relations":
        """The rows of the (B, P) target positions."""
        rows = targets[:, None, :, None]

        def pick(matrix: Tensor) -> Tensor:
            return matrix.take_along_dim(rows, dim=2)

        return Relations(
            pick(self.distance),
            None if self.other_segment is None else pick(self.other_segment),
            None if self.barrier is None else pick(self.barrier),
        )


@dataclass(frozen=True)
class XLNetOutput:
    states: list[Tensor]  # the embeddings, then each layer's content stream: (B, Q, D)
    query: Tensor | None  # the last layer's query stream: (B, P, D)
    scores: list[Tensor]  # on request, each layer's content attention logits: (B, N, Q, K)

    @property
    def content(self) -> Tensor:
        return self.states[-1]


class RelativeAttention(nn.Module):
    def __init__(self, config: XLNetConfig) -> None:
        super().__init__()
        heads = (config.n_head, config.d_head)
        self.q, self.k, self.v, self.o, self.r = (
            nn.Parameter(torch.empty(config.d_model, *heads)) for _ in range(5)
        )
        self.r_w_bias, self.r_r_bias, self.r_s_bias = (
            nn.Parameter(torch.empty(heads)) for _ in range(3)
        )
        self.seg_embed = nn.Parameter(torch.empty(2, *heads))
        self.layer_norm = nn.LayerNorm(config.d_model, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.dropout)
        self.scale = config.d_head**-0.5

    @staticmethod
    def heads(states: Tensor, weight: Tensor) -> Tensor:
        """Project (..., Q, D) states to (..., N, Q, H) heads."""
        return (states @ weight.flatten(1)).unflatten(-1, weight.shape[1:]).transpose(-2, -3)

    def position_keys(self, table: Tensor) -> Tensor:
        """Project the (R, D) table to (N, R, H), in float32: it is badly conditioned."""
        with torch.autocast(table.device.type, enabled=False):
            return self.heads(table, self.r.float())

    def scores(self, stream: Tensor, keys: Tensor, positions: Tensor, to: Relations) -> Tensor:
        query = self.heads(stream, self.q) * self.scale  # (B, N, Q, H)

        def biased(bias: Tensor) -> Tensor:
            return query + (bias * self.scale).to(query.dtype)[:, None]

        scores = biased(self.r_w_bias) @ keys.mT  # (B, N, Q, K)
        by_distance = biased(self.r_r_bias) @ positions.mT  # (B, N, Q, R)
        # In place, since scores are the largest tensors and no backward pass needs them.
        scores += by_distance.gather(-1, to.distance.expand_as(scores))
        if to.other_segment is not None:
            # Softmax ignores what all keys share, so only the two embeddings' difference counts.
            gap = biased(self.r_s_bias) @ (self.seg_embed[1] - self.seg_embed[0])[..., None]
            scores.addcmul_(gap, to.other_segment.to(gap.dtype))
        if to.barrier is not None:
            scores += to.barrier.clamp_min(torch.finfo(scores.dtype).min / 2).to(scores.dtype)
        return scores

    def forward(self, stream: Tensor, scores: Tensor, values: Tensor) -> Tensor:
        mixed = self.dropout(scores.softmax(dim=-1)) @ values  # (B, N, Q, H)
        update = mixed.transpose(1, 2).flatten(2) @ self.o.flatten(1).T
        return self.layer_norm(stream + self.dropout(update))


class FeedForward(nn.Module):
    def __init__(self, config: XLNetConfig) -> None:
        super().__init__()
        self.layer_1 = nn.Linear(config.d_model, config.d_inner)
        self.layer_2 = nn.Linear(config.d_inner, config.d_model)
        self.layer_norm = nn.LayerNorm(config.d_model, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.dropout)
        self.activation = ACTIVATIONS[config.ff_activation]

    def forward(self, stream: Tensor) -> Tensor:
        inner = self.dropout(self.activation(self.layer_1(stream)))
        return self.layer_norm(stream + self.dropout(self.layer_2(inner)))


class Layer(nn.Module):
    def __init__(self, config: XLNetConfig) -> None:
        super().__init__()
        self.rel_attn = RelativeAttention(config)
        self.ff = FeedForward(config)

    def forward(
        self,
        content: Tensor,
        streams: Sequence[Tensor],
        relations: Sequence[Relations],
        memory: Tensor | None,
        table: Tensor,
    ) -> tuple[list[Tensor], Tensor]:
        """Advance each of `streams`, with keys and values from the memory and `content`."""
        attention = self.rel_attn
        context = content if memory is None else torch.cat([memory, content], dim=1)
        keys, values = attention.heads(context, attention.k), attention.heads(context, attention.v)
        positions = attention.position_keys(table)
        scores = [
            attention.scores(stream, keys, positions, to)
            for stream, to in zip(streams, relations, strict=True)
        ]
        pairs = zip(streams, scores, strict=True)
        return [self.ff(attention(stream, score, values)) for stream, score in pairs], scores[0]


class XLNet(nn.Module):
    """The trainable model. `encoder.backends` runs the same weights faster."""

    def __init__(self, config: XLNetConfig) -> None:
        super().__init__()
        self.config = config
        self.word_embedding = nn.Embedding.from_pretrained(
            torch.empty(config.vocab_size, config.d_model), freeze=False
        )
        self.mask_emb = nn.Parameter(torch.empty(1, 1, config.d_model))
        self.layer = nn.ModuleList(Layer(config) for _ in range(config.n_layer))
        self.lm_bias = nn.Parameter(torch.empty(config.vocab_size))
        self.dropout = nn.Dropout(config.dropout)
        if not self.mask_emb.is_meta:
            self._initialise()

    def _initialise(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith((".bias", "lm_bias")):
                nn.init.zeros_(parameter)
            elif "layer_norm" not in name:
                nn.init.normal_(parameter, std=self.config.initializer_range)

    def forward(
        self,
        ids: Tensor,
        *,
        segments: Tensor | None = None,
        padding: Tensor | None = None,
        memory: Sequence[Tensor] | None = None,
        blocked: Tensor | None = None,
        targets: Tensor | None = None,
        backward_rows: Tensor | None = None,
        keep_scores: bool = False,
        query_only: bool = False,
        recompute: bool = False,
    ) -> XLNetOutput:
        """Encode (B, Q) token ids.

        segments       (B, Q) segment ids. Memory has id 0.
        padding        (B, Q) true at tokens that no other may see.
        memory         one (B, M, D) a layer: earlier inputs of that layer. Never masked.
        blocked        (B, Q, Q) true where token i may not see token j. The content stream
                       always sees its own token.
        targets        (B, P) positions for the query stream.
        backward_rows  (B,) true for rows whose text is reversed, so distances change sign.
        query_only     skip the last layer's content stream, which no target sees. `content` is
                       then that layer's input.
        recompute      keep only each layer's inputs for the backward pass, and redo the rest.
        """
        rows, length = ids.shape
        remembered = memory[0].shape[1] if memory else 0
        distance, table = self.distances(length, remembered, backward_rows, ids.device)
        other_segment = None
        if segments is not None:
            key_segments = functional.pad(segments, (remembered, 0))
            other_segment = (segments[:, None, :, None] != key_segments[:, None, None]).float()
        if padding is not None:
            padded = padding[:, None].expand(rows, length, length)
            blocked = padded if blocked is None else blocked | padded

        def relate(mask: Tensor | None) -> Relations:
            if mask is None:
                return Relations(distance, other_segment, None)
            barrier = functional.pad(mask, (remembered, 0))[:, None] * BLOCKED
            return Relations(distance, other_segment, barrier)

        others = ~torch.eye(length, dtype=torch.bool, device=ids.device)
        streams = [self.dropout(self.word_embedding(ids))]
        relations = [relate(None if blocked is None else blocked & others)]
        if targets is not None:
            streams.append(self.dropout(self.mask_emb.expand(*targets.shape, -1)))
            relations.append(relate(blocked).at(targets))

        table = self.dropout(table)
        states, kept = [streams[0]], []
        for depth, layer in enumerate(self.layer):
            idle = int(query_only and depth == len(self.layer) - 1)
            run = partial(checkpoint, layer, use_reentrant=False) if recompute else layer
            remembered_rows = memory[depth] if memory else None
            moved, scores = run(
                streams[0], streams[idle:], relations[idle:], remembered_rows, table
            )
            streams = streams[:idle] + moved
            states.append(streams[0])
            if keep_scores:
                kept.append(scores)
        return XLNetOutput(states, streams[1] if targets is not None else None, kept)

    def logits(self, stream: Tensor) -> Tensor:
        """The (..., V) logits of (..., D) states. The output layer is tied to the embeddings."""
        return functional.linear(self.dropout(stream), self.word_embedding.weight, self.lm_bias)

    def distances(
        self, length: int, remembered: int, backward_rows: Tensor | None, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """The table row of each query and key, (B or 1, 1, Q, K), and the (R, D) table."""
        keys = torch.arange(remembered + length, device=device)
        distance = (keys[remembered:, None] - keys)[None, None]
        low, high = 1 - length, remembered + length - 1
        if backward_rows is not None:
            distance = torch.where(backward_rows[:, None, None, None], -distance, distance)
            low = -high
        if (limit := self.config.clamp_len) > 0:
            low, high = max(low, -limit), min(high, limit)
        table = sinusoids(torch.arange(low, high + 1, device=device), self.config)
        return distance.clamp(low, high) - low, table


def next_memory(
    output: XLNetOutput, memory: Sequence[Tensor] | None, *, reuse: int, length: int
) -> list[Tensor] | None:
    """Each layer's last `length` rows of its memory and its first `reuse` inputs, detached."""
    if length == 0:
        return None
    fresh = [state[:, :reuse].detach() for state in output.states[:-1]]
    if memory:
        fresh = [torch.cat(pair, dim=1) for pair in zip(memory, fresh, strict=True)]
    return [rows[:, -length:] for rows in fresh]
