"""Fitting a model's default ranker to several collections at once.

n queries, B candidates for each, F features.
"""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.ranking.knrm import FEATURES
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.train.ranker.examples import Example

# Worth nothing where a query has one relevant document, as in the training splits.
_LEFT_TO_USERS = ("neighbours",)


def fit_ranker(collections: Sequence[Sequence[Example]], penalty: float = 0.05) -> RankerWeights:
    """Minimise softmax cross-entropy over each query's candidates. The loss is convex.

    Each collection counts alike, whatever its size. `penalty` shrinks the weights, and the gap
    between those for short and for long queries.
    """
    usable = [[e for e in group if e.grades.min() < e.grades.max()] for group in collections]
    chosen = [(e, 1 / len(group)) for group in usable for e in group]
    if not chosen:
        raise InputError("no query has both a relevant and another document among its candidates")
    shares = torch.tensor([share for _, share in chosen]).double()  # (n,)
    shares /= shares.sum()
    lengths = torch.tensor([e.length for e, _ in chosen]).double()[:, None]
    centred = [torch.from_numpy(e.features - e.features.mean(axis=0)) for e, _ in chosen]
    spread = torch.cat(centred).std(dim=0).clamp_min(1e-2)  # (F,)
    table = pad_sequence(centred, batch_first=True) / spread  # (n, B, F)
    table[..., [FEATURES.index(name) for name in _LEFT_TO_USERS]] = 0
    gains = [torch.from_numpy(2.0**e.grades - 1) for e, _ in chosen]
    wanted = pad_sequence([gain / gain.sum() for gain in gains], batch_first=True)  # (n, B)
    absent = pad_sequence([torch.zeros(len(gain)) for gain in gains], True, -1e9)

    weights = torch.zeros(2, len(FEATURES), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        short, long = weights
        scores = torch.einsum("nbf,nf->nb", table, (1 - lengths) * short + lengths * long)
        misses = -(wanted * (scores + absent).log_softmax(dim=1)).sum(dim=1)
        total = shares @ misses + penalty * (weights.square().sum() + (short - long).square().sum())
        total.backward()
        return total.detach()

    optimiser.step(loss)
    fitted = (weights.detach() / spread).T.numpy()  # (F, 2)
    # Few training queries are long and hard, so for long ones the fit only corrects the fusion.
    fitted[:, 1] += fusion.as_ranker().matrix(FEATURES)[:, 1]
    return RankerWeights.of(FEATURES, fitted)
