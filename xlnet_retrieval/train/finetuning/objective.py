"""The contrastive loss, over LoRA's or all weights. n queries, P passages, E vector width."""

import re
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.encoder.backends.relations import RELATIVE_WEIGHTS, has_fixed_bias
from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.head import Output
from xlnet_retrieval.model.donor import with_changes
from xlnet_retrieval.train.finetuning.batches import PairBatch
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.finetuning.walk import EncodeTexts, TrainableWalk
from xlnet_retrieval.train.lora import LINEAR_MAPS, TrainableChanges, zero_changes

_RELATIVE = re.compile(r"r_[rs]_bias|seg_embed")
_UNDECAYED = re.compile(r"bias:|layer_norm")
_LAYER = re.compile(r"layer\.(\d+)\.")
_WORDS = "word_embedding.weight"
_ROWS = f"{_WORDS}:rows"  # a shift of some words' vectors
_NO_TOKENS = np.empty(0, np.int64)
_SOFTENING = 0.5  # a higher temperature, so that more than the hardest negative counts
_MASKED = -1e4  # finite, since a query may have no wrong passage


class _Side(NamedTuple):
    """A batch's queries or its passages: the texts, their runs of tokens, and the runs to pool."""

    texts: list[Pinned]
    lengths: list[int]
    pooled: slice


class ContrastiveLoss(TrainableChanges):
    """Scores each query against all passages of its batch.

    Only changes to frozen weights are trained, so the starting model is at hand as the anchor.
    `prefix` is read before each query, and `output` projects what is pooled. `words` are the
    ascending ids of all tokens that will be read, if LoRA is to train their vectors too.
    """

    def __init__(
        self,
        walk: TrainableWalk,
        settings: FinetuneSettings,
        *,
        prefix: np.ndarray = _NO_TOKENS,
        output: Output | None = None,
        words: np.ndarray | None = None,
    ) -> None:
        full, given = settings.weights == "full", walk.model.state_dict()
        trained = ("layer.", "word_embedding.") if full else ("layer.",)
        fixed = RELATIVE_WEIGHTS if has_fixed_bias(given) else ()
        weights = {
            n: w for n, w in given.items() if n.startswith(trained) and not n.endswith(fixed)
        }
        low_rank = () if full else (*LINEAR_MAPS, "rel_attn.r")
        changes = zero_changes(weights, low_rank, settings.rank)
        self._words = None if full or not settings.word_rate else words
        if self._words is not None:
            changes[_ROWS] = torch.zeros_like(given[_WORDS][self._words])
        super().__init__(changes)
        self.walk, self._settings = walk.requires_grad_(False), settings
        self._prefix, self._output = prefix, output

    def weights(self) -> dict[str, Tensor]:
        """Return the model's weights with the changes merged in."""
        changes, given = self.changes(), self.walk.model.state_dict()
        if self._words is not None:
            given[_WORDS] = given[_WORDS].clone()
            given[_WORDS][self._words] += changes.pop(_ROWS)
        with torch.autocast(self.values[0].device.type, enabled=False):
            return with_changes(given, changes)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Group the changes by rate, top layer first.

        Adam cancels a scaled gradient, so layer-wise decay must be in the rates.
        """
        settings, layers = self._settings, len(self.walk.model.layer)
        groups: dict[tuple[float, float], list[Tensor]] = {}
        changes = self.changes()
        rows = changes.pop(_ROWS, None)
        for key, value in reversed(changes.items()):
            below = layers - 1 - int(match[1]) if (match := _LAYER.match(key)) else layers
            rate = settings.learning_rate * settings.layer_decay**below
            rate *= settings.relative_rate if _RELATIVE.search(key) else 1
            decay = 0.0 if _UNDECAYED.search(key) else settings.weight_decay
            groups.setdefault((rate, decay), []).append(value)
        if rows is not None:
            rate = settings.word_rate * float(self.walk.model.word_embedding.weight.std())
            groups.setdefault((rate, 0.0), []).append(rows)
        return [
            {"params": values, "lr": rate, "weight_decay": decay}
            for (rate, decay), values in groups.items()
        ]

    def forward(self, batch: PairBatch) -> dict[str, Tensor]:
        settings, vectors = self._settings, self._vectors(batch)
        scores = _cosines(*vectors)
        terms = {"contrast": _query_losses(batch, settings.scale * scores).mean()}
        teachers = [] if batch.topics is None else [scores.new_tensor(batch.topics)]
        if settings.anchor:
            read, drift, before = self.walk.reader({}), scores.new_zeros(()), []
            for new, side, weight in zip(vectors, self._sides(batch), batch.anchors, strict=True):
                if weight or teachers:
                    before.append(self._pooled(read, side))
                    drift = drift + weight * (1 - (new * before[-1]).sum(dim=1).mean())
            terms["anchor"] = settings.anchor * drift
            if teachers:
                teachers.append(_cosines(*before))
        if teachers and settings.topics:
            wanted, scale = torch.stack(teachers).mean(dim=0), _SOFTENING * settings.scale
            terms["topics"] = settings.topics * _divergence(batch, scale * scores, scale * wanted)
        return terms

    def query_losses(self, batch: PairBatch) -> Tensor:
        """Return each query's contrastive loss, (n,)."""
        return _query_losses(batch, self._settings.scale * _cosines(*self._vectors(batch)))

    def _vectors(self, batch: PairBatch) -> list[Tensor]:
        """Encode the (n, E) queries and (P, E) passages."""
        changes, sides = self.changes(), self._sides(batch)
        if (words := self._words) is not None:
            # A table of these words alone, or each block would make a gradient for the whole one.
            start = self.walk.model.word_embedding.weight[words]
            changes[f"{_WORDS}:value"] = start + changes.pop(_ROWS)
            sides = [
                side._replace(texts=[Pinned(*map(words.searchsorted, t)) for t in side.texts])
                for side in sides
            ]
        read = self.walk.reader(changes)
        return [self._pooled(read, side) for side in sides]

    def _sides(self, batch: PairBatch) -> list[_Side]:
        queries = [Pinned.bare(np.concatenate([self._prefix, ids])) for ids in batch.queries]
        lengths = [length for ids in batch.queries for length in (len(self._prefix), len(ids))]
        pins = batch.pins or [_NO_TOKENS] * len(batch.windows)
        return [
            _Side(queries, lengths, slice(1, None, 2)),
            _Side(list(map(Pinned, batch.windows, pins)), batch.passage_lengths, slice(None)),
        ]

    def _pooled(self, read: EncodeTexts, side: _Side) -> Tensor:
        """Pool unit vectors, as the encoder's head does."""
        states = read(side.texts).float()
        lengths = torch.tensor(side.lengths, device=states.device)
        sums = states.new_zeros(len(lengths), states.shape[1])
        pooled = sums.index_add(0, torch.repeat_interleave(lengths), states)[side.pooled]
        if output := self._output:
            with torch.autocast(states.device.type, enabled=False):
                means = pooled / lengths[side.pooled, None]
                pooled = means @ means.new_tensor(output.weight) + means.new_tensor(output.bias)
            pooled = pooled.tanh() if output.tanh else pooled
        return functional.normalize(pooled, dim=1)


def _cosines(queries: Tensor, passages: Tensor) -> Tensor:
    with torch.autocast(queries.device.type, enabled=False):
        return queries @ passages.T


def _query_losses(batch: PairBatch, scores: Tensor) -> Tensor:
    positive, ignored = (
        torch.from_numpy(mask).to(scores.device) for mask in (batch.positive, batch.ignored)
    )
    # One positive with a high score is enough: a document is as good as its best passage.
    right = scores.masked_fill(~positive, -torch.inf).logsumexp(dim=1)
    return scores.masked_fill(ignored, -torch.inf).logsumexp(dim=1) - right


def _divergence(batch: PairBatch, scores: Tensor, wanted: Tensor) -> Tensor:
    """The distillation loss: the KL divergence from the `wanted` scores of the wrong passages.

    The contrastive loss treats all negatives alike, though some are on the query's subject.
    """
    right = torch.from_numpy(batch.positive | batch.ignored).to(scores.device)
    given, target = (s.masked_fill(right, _MASKED).log_softmax(dim=1) for s in (scores, wanted))
    return functional.kl_div(given, target, reduction="batchmean", log_target=True)
