"""Fitting a linear ranker to graded lists of candidates.

n lists, B candidates in each, F features. A feature has a weight for short queries and one for long
queries, and other lengths lie between them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.model_selection import KFold
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from xlnet_retrieval.records import RankerWeights

_PENALTIES = (1.0, 0.2, 0.04, 0.008)  # for cross-validation to choose from, strongest first
_VALIDATION_FOLDS = 3
_LEAST_GAIN = 1e-3
_MOST_ITERATIONS = 300
_LEAST_SPREAD = 1e-2


class CandidateList(NamedTuple):
    """One query's candidates: documents, or passages."""

    features: np.ndarray  # (B, F)
    grades: np.ndarray  # (B,) 0 for a candidate that is not relevant
    length: float  # of the query, from 0 (short) to 1 (long)
    weight: float = 1.0  # how much the list counts in the loss

    @property
    def is_informative(self) -> bool:
        """Whether some candidates are better than others."""
        return bool(len(self.grades) and self.grades.min() < self.grades.max())


# (n, B) scores and (n, B) grades, which are NaN past a list's end -> (n,) losses
Loss = Callable[[Tensor, Tensor], Tensor]


def softmax_loss(scores: Tensor, grades: Tensor) -> Tensor:
    """Cross-entropy between the softmax of the scores and each candidate's share of the gain."""
    gains = (2**grades - 1).nan_to_num(0)
    log_shares = scores.masked_fill(grades.isnan(), -1e9).log_softmax(dim=1)
    return -(gains * log_shares).sum(dim=1) / gains.sum(dim=1)


def hinge_loss(scores: Tensor, grades: Tensor) -> Tensor:
    """The K-NRM paper's loss: a hinge on the tanh of the scores, averaged over ordered pairs."""
    lists, better = (grades > 0).nonzero(as_tuple=True)  # R relevant candidates
    squashed = scores.tanh()
    pairs = grades[lists, better, None] > grades[lists]  # (R, B)
    hinges = (1 - squashed[lists, better, None] + squashed[lists]).relu() * pairs
    zeros = scores.new_zeros(len(scores))
    counts = zeros.index_add(0, lists, pairs.sum(dim=1).to(zeros.dtype))
    return zeros.index_add(0, lists, hinges.sum(dim=1)) / counts


def balanced(collections: Sequence[Sequence[CandidateList]]) -> list[CandidateList]:
    """Join several collections' lists, weighted so that each collection counts alike."""
    groups = [[each for each in group if each.is_informative] for group in collections]
    return [each._replace(weight=1 / len(group)) for group in groups for each in group]


def fit_ranker(
    lists: Sequence[CandidateList],
    names: Sequence[str],
    start: RankerWeights | None = None,
    *,
    penalty: float | None = None,
    loss: Loss = softmax_loss,
    seed: int = 0,
) -> RankerWeights:
    """Fit the weights of the features `names`, keeping them near `start` (by default zeros).

    `penalty` multiplies the squared change from `start`, and the squared gap between the changes
    for short and for long queries. Without one, cross-validation chooses it, and returns `start`
    if no change helps on held-out lists. So do lists that are too few to learn from.
    """
    first = (start or RankerWeights({})).matrix(names)  # (F, 2)
    usable = [each for each in lists if each.is_informative]
    if len(usable) < (2 if penalty is None else 1):
        return RankerWeights.of(names, first)
    problem = _Problem(usable, first, loss)
    if penalty is None and (penalty := _best_penalty(problem, len(usable), seed)) is None:
        return RankerWeights.of(names, first)
    change = problem.solve(np.arange(len(usable)), penalty)
    return RankerWeights.of(names, first + (change / problem.spread).T.numpy())


def split_folds(count: int, folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Deal `count` items into random folds. Return each fold's training and held-out numbers."""
    state = np.random.RandomState(np.random.MT19937(seed))  # KFold's own seeds end at 2^32
    return list(KFold(folds, shuffle=True, random_state=state).split(np.arange(count)))


class _Problem:
    """The lists as padded tensors. Features are standardised, so one penalty suits them all."""

    def __init__(self, lists: Sequence[CandidateList], start: np.ndarray, loss: Loss) -> None:
        # Centring a list's features changes no order, and stands in for the tanh's bias.
        centred = [torch.tensor(c.features - c.features.mean(axis=0)).double() for c in lists]
        grades = [torch.tensor(c.grades).double() for c in lists]
        self.spread = torch.cat(centred).std(dim=0).clamp_min(_LEAST_SPREAD)  # (F,)
        self._features = pad_sequence(centred, batch_first=True) / self.spread  # (n, B, F)
        self._grades = pad_sequence(grades, batch_first=True, padding_value=torch.nan)  # (n, B)
        self._lengths = torch.tensor([c.length for c in lists]).double()[:, None]  # (n, 1)
        self._weights = torch.tensor([c.weight for c in lists]).double()  # (n,)
        self._start = torch.from_numpy(start).T * self.spread  # (2, F)
        self._loss = loss

    def loss_on(self, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Return the mean loss of the lists `rows`, as a function of the (2, F) change."""
        features, grades, lengths = self._features[rows], self._grades[rows], self._lengths[rows]
        shares = self._weights[rows] / self._weights[rows].sum()

        def mean_loss(change: Tensor) -> Tensor:
            short, long = self._start + change
            scores = torch.einsum("nbf,nf->nb", features, (1 - lengths) * short + lengths * long)
            return shares @ self._loss(scores, grades)

        return mean_loss

    def no_change(self) -> Tensor:
        return torch.zeros(self._start.shape, dtype=torch.float64)

    def solve(self, rows: np.ndarray, penalty: float) -> Tensor:
        """Find the (2, F) change that minimises the penalised loss of the lists `rows`."""
        change, mean_loss = self.no_change().requires_grad_(), self.loss_on(rows)
        optimizer = torch.optim.LBFGS(
            [change], max_iter=_MOST_ITERATIONS, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            size = change.square().sum() + (change[0] - change[1]).square().sum()
            total = mean_loss(change) + penalty * size
            total.backward()
            return total.detach()

        optimizer.step(objective)
        return change.detach()


def _best_penalty(problem: _Problem, count: int, seed: int) -> float | None:
    """Weaken the penalty while the held-out loss falls. None means that no change is best."""
    splits = split_folds(count, min(_VALIDATION_FOLDS, count), seed)
    folds = [(training, problem.loss_on(held_out)) for training, held_out in splits]
    best, lowest = None, np.mean([float(loss(problem.no_change())) for _, loss in folds])
    for penalty in _PENALTIES:
        found = np.mean([float(loss(problem.solve(rows, penalty))) for rows, loss in folds])
        if found > lowest - _LEAST_GAIN:
            break
        best, lowest = penalty, found
    return best
