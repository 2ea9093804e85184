"""The contrastive loss, over LoRA's or all weights. n queries, P passages, D model width."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.model.donor import with_changes
from xlnet_retrieval.train.finetuning.batches import Batch
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.finetuning.walk import Reader, TrainableWalk
from xlnet_retrieval.train.lora import LINEAR_MAPS, TrainableChanges, zero_changes

_RELATIVE = re.compile(r"r_[rs]_bias|seg_embed")
_UNDECAYED = re.compile(r"bias:|layer_norm")
_LAYER = re.compile(r"layer\.(\d+)\.")


class ContrastiveLoss(TrainableChanges):
    """Scores each query against all passages of its batch.

    Only changes to frozen weights are trained, so the starting model is at hand as the anchor.
    """

    def __init__(self, walk: TrainableWalk, settings: FinetuneSettings) -> None:
        full = settings.weights == "full"
        trained = ("layer.", "word_embedding.") if full else ("layer.",)
        weights = {n: w for n, w in walk.model.state_dict().items() if n.startswith(trained)}
        low_rank = () if full else (*LINEAR_MAPS, "rel_attn.r")
        super().__init__(zero_changes(weights, low_rank, settings.rank))
        self.walk, self._settings = walk.requires_grad_(False), settings

    def weights(self) -> dict[str, Tensor]:
        """Return the model's weights with the changes merged in."""
        with torch.autocast(self.values[0].device.type, enabled=False):
            return with_changes(self.walk.model.state_dict(), self.changes())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Group the changes by rate, top layer first.

        Adam cancels a scaled gradient, so layer-wise decay must be in the rates.
        """
        settings, layers = self._settings, len(self.walk.model.layer)
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for key, value in reversed(self.changes().items()):
            below = layers - 1 - int(match[1]) if (match := _LAYER.match(key)) else layers
            rate = settings.learning_rate * settings.layer_decay**below
            rate *= settings.relative_rate if _RELATIVE.search(key) else 1
            decay = 0.0 if _UNDECAYED.search(key) else settings.weight_decay
            groups.setdefault((rate, decay), []).append(value)
        return [
            {"params": values, "lr": rate, "weight_decay": decay}
            for (rate, decay), values in groups.items()
        ]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        vectors = self._vectors(batch)
        terms = {"contrast": self._query_losses(batch, *vectors).mean()}
        if self._settings.anchor:
            before, drift = self.walk.reader({}), vectors[0].new_zeros(())
            for new, part, weight in zip(vectors, _parts(batch), batch.anchors, strict=True):
                if weight:
                    drift = drift + weight * (1 - (new * _pooled(before, *part)).sum(dim=1).mean())
            terms["anchor"] = self._settings.anchor * drift
        return terms

    def query_losses(self, batch: Batch) -> Tensor:
        """Return each query's contrastive loss, (n,)."""
        return self._query_losses(batch, *self._vectors(batch))

    def _query_losses(self, batch: Batch, queries: Tensor, passages: Tensor) -> Tensor:
        positive, ignored = (
            torch.from_numpy(mask).to(queries.device) for mask in (batch.positive, batch.ignored)
        )
        with torch.autocast(queries.device.type, enabled=False):
            scores = self._settings.scale * queries @ passages.T  # (n, P)
        # Any one of a query's positives may carry it: a document is as good as its best passage.
        right = scores.masked_fill(~positive, -torch.inf).logsumexp(dim=1)
        return scores.masked_fill(ignored, -torch.inf).logsumexp(dim=1) - right

    def _vectors(self, batch: Batch) -> list[Tensor]:
        """Encode the (n, D) queries and (P, D) passages."""
        read = self.walk.reader(self.changes())
        return [_pooled(read, *part) for part in _parts(batch)]


def _parts(batch: Batch) -> list[tuple[list[np.ndarray], list[int]]]:
    return [(batch.queries, list(map(len, batch.queries))), (batch.windows, batch.passage_lengths)]


def _pooled(read: Reader, texts: Sequence[np.ndarray], lengths: Sequence[int]) -> Tensor:
    """Pool a unit vector for each of the runs of tokens that `lengths` cuts the texts into."""
    states = read(texts).float()
    owners = torch.repeat_interleave(torch.tensor(lengths, device=states.device))
    sums = states.new_zeros(len(lengths), states.shape[1]).index_add(0, owners, states)
    return functional.normalize(sums, dim=1)
