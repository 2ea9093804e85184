"""Fitting a ranker for each fold, on the queries of the other folds."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from xlnet_retrieval.ranking import knrm
from xlnet_retrieval.ranking import plain as plain_knrm
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.train.ranker.examples import Example
from xlnet_retrieval.train.ranker.fit import CandidateList, fit_ranker, hinge_loss, softmax_loss

Fold = TypeVar("Fold", bound=Hashable)


def feature_names(plain: bool) -> Sequence[str]:
    return plain_knrm.FEATURES if plain else knrm.FEATURES


def fit_folds(
    found: Sequence[Example],
    fold_of: Mapping[str, Fold],
    default: RankerWeights,
    *,
    plain: bool,
    seed: int,
) -> dict[Fold, RankerWeights]:
    """Fit each fold's ranker without that fold's queries. `fold_of` maps a query to its fold.

    Our ranker starts from `default`, and the paper's plain K-NRM from zero.
    """
    names, loss = feature_names(plain), hinge_loss if plain else softmax_loss
    start = RankerWeights.of(names, np.zeros((len(names), 2))) if plain else default
    fitted = {}
    for fold in dict.fromkeys(fold_of.values()):
        others = (e for e in found if fold_of[e.query] != fold)
        lists = [CandidateList(e.table(start), e.grades, e.length) for e in others]
        fitted[fold] = fit_ranker(lists, names, start, loss=loss, seed=seed)
    return fitted
