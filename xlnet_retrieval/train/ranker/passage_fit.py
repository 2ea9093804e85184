"""Fitting the passage ranker: a softmax over a document's passages, toward those that answer.

B queries of a batch, Q query tokens, P passages, H hidden units.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from xlnet_retrieval.ranking import passages
from xlnet_retrieval.ranking.passages import Features

HIDDEN, GATE_HIDDEN = 16, 8
_BATCH, _MOST_ANSWERS = 32, 8  # queries, and answers for each
_RATE, _DECAY = 0.01, 1e-4


class PassageExample(NamedTuple):
    """One query, and some passages of a document that answers it."""

    features: Features
    answers: np.ndarray  # (P,) whether each overlaps an answer

    @property
    def is_informative(self) -> bool:
        return bool(self.answers.any() and not self.answers.all())


def fit_passages(
    collections: Sequence[Sequence[PassageExample]],
    steps: int,
    start: Mapping[str, np.ndarray] | None = None,
    seed: int = 0,
    sampled: int = 32,
) -> dict[str, np.ndarray]:
    """Fit new weights, or tune those of `start` and stay near them. Collections count equally.

    Each step reads `sampled` passages for a query. More take longer, and hold more near misses.
    """
    rng = np.random.default_rng(seed)
    pools = [
        pool for examples in collections if (pool := [x for x in examples if x.is_informative])
    ]
    initial = {n: torch.tensor(w, dtype=torch.float32) for n, w in (start or _random(rng)).items()}
    weights = {name: value.clone().requires_grad_() for name, value in initial.items()}
    # A few labels must not undo what many collections taught.
    pull = 1 / sum(map(len, pools)) + _DECAY if start else _DECAY
    anchor = initial if start else dict.fromkeys(initial, torch.tensor(0.0))
    rate = _RATE / 3 if start else _RATE
    optimizer = torch.optim.Adam(weights.values(), lr=rate)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min(1.0, 2 * (1 - step / steps))
        chosen = [pools[at] for at in rng.integers(len(pools), size=_BATCH)]
        drawn = [pool[rng.integers(len(pool))] for pool in chosen]
        inputs, present, offsets, answers = _batch(drawn, sampled, rng)
        logits = passages.score(weights, inputs, present) + offsets  # (B, P)
        loss = (logits.logsumexp(1) - logits.masked_fill(~answers, -1e9).logsumexp(1)).mean()
        loss = loss + pull * sum((w - anchor[name]).square().sum() for name, w in weights.items())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return {name: value.detach().numpy() for name, value in weights.items()}


def _random(rng: np.random.Generator) -> dict[str, np.ndarray]:
    tokens, pairs = len(passages.TOKEN_FEATURES), len(passages.PAIR_FEATURES)
    shapes = {
        "gate": (tokens, GATE_HIDDEN),
        "gate_bias": (GATE_HIDDEN,),
        "gate_out": (GATE_HIDDEN,),
        "token": (tokens, HIDDEN),
        "pair": (pairs, HIDDEN),
        "pair_bias": (HIDDEN,),
        "pair_out": (HIDDEN,),
        "passage": (len(passages.PASSAGE_FEATURES),),
    }
    return {name: rng.normal(0, 0.4, shape) for name, shape in shapes.items()}


def _batch(
    examples: Sequence[PassageExample], sampled: int, rng: np.random.Generator
) -> tuple[Features, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Pad a sample of each example's passages. A (B, P) offset makes each stand for its share."""
    size, longest = len(examples), max(len(example.features.tokens) for example in examples)
    tokens = np.zeros((size, longest, len(passages.TOKEN_FEATURES)), np.float32)
    pairs = np.zeros((size, longest, sampled, len(passages.PAIR_FEATURES)), np.float32)
    own = np.zeros((size, sampled, len(passages.PASSAGE_FEATURES)), np.float32)
    present = np.zeros((size, longest), np.float32)
    offsets = np.full((size, sampled), -1e9, np.float32)
    answers = np.zeros((size, sampled), bool)
    for row, (features, is_answer) in enumerate(examples):
        right, wrong = np.flatnonzero(is_answer), np.flatnonzero(~is_answer)
        some = rng.permutation(right)[:_MOST_ANSWERS]
        kept = np.concatenate([some, rng.permutation(wrong)[: sampled - len(some)]])
        length, count = len(features.tokens), len(kept)
        tokens[row, :length], present[row, :length] = features.tokens, 1
        pairs[row, :length, :count], own[row, :count] = (
            features.pairs[:, kept],
            features.passages[kept],
        )
        answers[row, : len(some)] = True
        offsets[row, : len(some)] = np.log(len(right) / len(some))
        offsets[row, len(some) : count] = np.log(len(wrong) / (count - len(some)))
    inputs = Features(*map(torch.from_numpy, (tokens, pairs, own)))
    return inputs, torch.from_numpy(present), torch.from_numpy(offsets), torch.from_numpy(answers)
