"""Fitting a ranker to pairs of candidates, with early stopping.

n queries, B candidates for each, F features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from xlnet_retrieval.records import RankerWeights

_QUERIES_A_STEP, _STEPS_A_CHECK, _MOST_CHECKS, _PATIENCE = 32, 10, 100, 8
_RATE = 0.03
_LEAST_GAIN = 1e-3
_STOPPING_ONE_IN = 5


class Candidates(NamedTuple):
    features: np.ndarray  # (B, F)
    grades: np.ndarray  # (B,)
    length: float


def fit_pairs(
    queries: Sequence[Candidates], names: Sequence[str], start: RankerWeights, seed: int
) -> RankerWeights:
    """Move from `start` for as long as a fifth of the queries, kept aside, gain by it.

    The plain ranker has the paper's hinge loss on a tanh, and the default a logistic loss.
    """
    rng = np.random.default_rng(seed)
    usable = [query for query in queries if query.grades.min() < query.grades.max()]
    if len(usable) < 2:
        return start
    order = rng.permutation(len(usable))
    stopping, training = np.split(order, [max(1, len(usable) // _STOPPING_ONE_IN)])

    # Centring each query's features changes no order, and stands in for the tanh's bias.
    centred = [torch.from_numpy(q.features - q.features.mean(axis=0)).float() for q in usable]
    spread = torch.cat(centred).std(dim=0).clamp_min(1e-2)  # (F,)
    table = pad_sequence(centred, batch_first=True) / spread  # (n, B, F)
    grades = pad_sequence([torch.tensor(q.grades).float() for q in usable], True, torch.nan)
    lengths = torch.tensor([query.length for query in usable])[:, None]
    first = torch.from_numpy(start.matrix(names)).float().T * spread  # (2, F) short and long
    change = torch.zeros(len(names), requires_grad=True)  # the same for all lengths

    def loss(rows: np.ndarray) -> Tensor:
        weights = torch.lerp(first[0], first[1], lengths[rows]) + change  # (n, F)
        scores = torch.einsum("nbf,nf->nb", table[rows], weights)
        scores = scores.tanh() if start.is_plain else scores
        margins = scores[:, :, None] - scores[:, None]  # (n, B, B)
        misses = (1 - margins).relu() if start.is_plain else functional.softplus(-margins)
        pairs = grades[rows][:, :, None] > grades[rows][:, None]
        return ((misses * pairs).sum(dim=(1, 2)) / pairs.sum(dim=(1, 2))).mean()

    @torch.no_grad()
    def stopping_loss() -> float:
        parts = np.array_split(stopping, -(-len(stopping) // _QUERIES_A_STEP))
        return sum(float(loss(part)) * len(part) for part in parts) / len(stopping)

    optimiser = torch.optim.Adam([change], lr=_RATE, eps=1e-5)
    lowest, best, waited = stopping_loss(), change.detach().clone(), 0
    for _ in range(_MOST_CHECKS):
        for _ in range(_STEPS_A_CHECK):
            optimiser.zero_grad()
            loss(rng.choice(training, _QUERIES_A_STEP)).backward()
            optimiser.step()
        if (now := stopping_loss()) < lowest - _LEAST_GAIN:
            lowest, best, waited = now, change.detach().clone(), 0
        elif (waited := waited + 1) == _PATIENCE:
            break
    return RankerWeights.of(names, ((first + best) / spread).T.numpy())
