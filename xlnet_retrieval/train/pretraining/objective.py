"""The loss. B rows, P targets, L layers, M memory rows, D model width, V vocabulary."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from xlnet_retrieval.model.xlnet import XLNet, next_memory
from xlnet_retrieval.train.pretraining.examples import RowBatch
from xlnet_retrieval.train.pretraining.settings import PretrainSettings

_TOPIC_RUN = 16  # tokens


class Memory:
    """A view of some rows' (L, B, M, D) store, of which the last `filled` of M are real."""

    def __init__(self, store: Tensor, filled: int) -> None:
        self._store, self._filled = store, min(filled, store.shape[2])

    def read(self) -> list[Tensor] | None:
        # A copy, since `write` comes before the backward pass.
        return list(self._store[:, :, -self._filled :].clone()) if self._filled else None

    def write(self, layers: list[Tensor] | None) -> None:
        for slot, rows in zip(self._store, layers or (), strict=False):
            slot[:, -rows.shape[1] :] = rows


class Objective(nn.Module):
    """The permutation or denoising loss, and optionally next-sentence prediction and topics.

    `topics` is each token's (V, D) topic vector, for the states of `layer` to add up to.
    """

    def __init__(
        self, model: XLNet, settings: PretrainSettings, topics: Tensor | None = None, layer: int = 0
    ) -> None:
        super().__init__()
        self.topics: Tensor | None
        self.register_buffer("topics", topics)
        self._layer = layer
        self.model, self._settings = model, settings
        self._two_streams = settings.objective == "permutation"
        model.mask_emb.requires_grad_(self._two_streams)
        self.next_sentence = None
        if settings.next_sentence:
            width = model.config.d_model
            self.next_sentence = nn.Sequential(
                nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
            )

    def new_memory(self, rows: int) -> Tensor:
        """Allocate the (L, B, M, D) memory of `rows` rows."""
        config = self.model.config
        shape = (config.n_layer, rows, self._settings.memory_length, config.d_model)
        return torch.zeros(shape, device=self.model.lm_bias.device)

    def forward(self, inputs: tuple[RowBatch, Memory]) -> dict[str, Tensor]:
        """Return the terms of the loss, and advance the memory by this batch."""
        settings, (batch, memory) = self._settings, inputs
        remembered = memory.read()
        reads_top = self.next_sentence is not None or self._layer == len(self.model.layer)
        output = self.model(
            batch.ids,
            segments=batch.segments,
            memory=remembered,
            blocked=batch.blocked(),
            targets=batch.targets if self._two_streams else None,
            backward_rows=batch.backward if settings.bidirectional else None,
            query_only=self._two_streams and not reads_top,
            recompute=settings.recompute and self.training,
        )
        memory.write(
            next_memory(
                output, remembered, reuse=settings.reuse_length, length=settings.memory_length
            )
        )
        states = output.query  # (B, P, D)
        if states is None:
            states = output.content.take_along_dim(batch.targets[..., None], dim=1)
        logits = self.model.logits(states).flatten(0, 1)  # (B P, V)
        terms = {"token_loss": functional.cross_entropy(logits, batch.labels.flatten())}
        if self.next_sentence is not None:
            odds = self.next_sentence(output.content[:, -1])[:, 0].float()
            terms["next_sentence_loss"] = functional.binary_cross_entropy_with_logits(
                odds, batch.follows.float()
            )
        if self.topics is not None:
            gap = _topic_gap(output.states[self._layer].float(), self.topics[batch.ids])
            terms["topic_loss"] = settings.topics * gap
        return terms


def _topic_gap(states: Tensor, topics: Tensor) -> Tensor:
    """Measure how far runs of (B, Q, D) states, pooled, point away from their tokens' topics.

    With prediction alone, frequent words crowd all pooled states into a few directions.
    """
    pooled, wanted = (
        torch.stack([run.sum(dim=1) for run in each.split(_TOPIC_RUN, dim=1)])
        for each in (states, topics)
    )
    return 1 - functional.cosine_similarity(pooled, wanted, dim=-1).mean()
