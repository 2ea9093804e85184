"""The contrastive loss, over LoRA's or all weights. n queries, P passages, D model width."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from xlnet_retrieval.model.donor import with_changes
from xlnet_retrieval.train.finetuning.batches import Batch
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.finetuning.walking import TrainableWalk

_LOW_RANK = re.compile(r"rel_attn\.[qkvor]$|ff\.layer_[12]\.weight$")
_RELATIVE = re.compile(r"r_[rs]_bias|seg_embed")
_UNDECAYED = re.compile(r"bias:|layer_norm")
_LAYER = re.compile(r"layer\.(\d+)\.")


class Contrast(nn.Module):
    """What is trained is changes to frozen weights, so the starting model stays as the anchor."""

    def __init__(self, walk: TrainableWalk, settings: FinetuneSettings) -> None:
        super().__init__()
        self.walk, self._settings = walk.requires_grad_(False), settings
        start, full = {}, settings.weights == "full"
        for name, weight in walk.model.state_dict().items():
            if _LOW_RANK.search(name) and not full:
                rows, columns = weight.flatten(1).shape
                start[f"{name}:left"] = torch.zeros(rows, settings.rank)
                start[f"{name}:right"] = torch.randn(settings.rank, columns) / columns**0.5
            elif name.startswith("layer.") or (full and name.startswith("word_embedding.")):
                start[f"{name}:shift"] = torch.zeros_like(weight)
        self.keys, self.values = list(start), nn.ParameterList(start.values())

    def changes(self) -> dict[str, Tensor]:
        return dict(zip(self.keys, self.values, strict=True))

    def weights(self) -> dict[str, Tensor]:
        with torch.autocast(self.values[0].device.type, enabled=False):
            return with_changes(self.walk.model.state_dict(), self.changes())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Top layer first. Adam cancels a scaled gradient, so the decay is in the rates."""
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
        queries, passages = self._vectors(batch, self.changes())
        terms = {"contrast": self._misses(batch, queries, passages).mean()}
        if self._settings.anchor:
            with torch.no_grad():
                before = self._vectors(batch, {})
            apart = [
                1 - (new * old).sum(dim=1).mean()
                for new, old in zip((queries, passages), before, strict=True)
            ]
            terms["anchor"] = self._settings.anchor * (apart[0] + apart[1])
        return terms

    def misses(self, batch: Batch) -> Tensor:
        """(n,) each query's contrastive loss."""
        return self._misses(batch, *self._vectors(batch, self.changes()))

    def _misses(self, batch: Batch, queries: Tensor, passages: Tensor) -> Tensor:
        positive, ignored = (
            torch.from_numpy(mask).to(queries.device) for mask in (batch.positive, batch.ignored)
        )
        with torch.autocast(queries.device.type, enabled=False):
            scores = self._settings.scale * queries @ passages.T  # (n, P)
        # Any one of a query's positives may carry it: a document is as good as its best passage.
        right = scores.masked_fill(~positive, -torch.inf).logsumexp(dim=1)
        return scores.masked_fill(ignored, -torch.inf).logsumexp(dim=1) - right

    def _vectors(self, batch: Batch, changes: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The (n, D) queries and (P, D) passages, at unit length."""
        read = self.walk.reader(changes)

        def pooled(texts: Sequence[np.ndarray], lengths: Sequence[int]) -> Tensor:
            states = read(texts).float()
            owners = torch.repeat_interleave(torch.tensor(lengths, device=states.device))
            sums = states.new_zeros(len(lengths), states.shape[1]).index_add(0, owners, states)
            return functional.normalize(sums, dim=1)

        queries = pooled(batch.queries, list(map(len, batch.queries)))
        return queries, pooled(batch.windows, batch.passage_lengths)
