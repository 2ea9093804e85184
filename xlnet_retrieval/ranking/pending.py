"""Estimating the scores that a pending document lacks, from the encoded candidates beside it.

Each array has one value for each of a query's candidates, and NaN stands for a missing one.
"""

import numpy as np

from xlnet_retrieval.ranking.fusion import Signals, standardise

# With few encoded candidates, the slope stays near a usual one, as if so many had shown it.
_PRIOR_CANDIDATES = 3
_DENSE_SLOPE = 0.05  # for each standard deviation of BM25
_USUAL_SLOPE = 2.0  # of feedback and of the ranker, for each unit of the fused score


def with_dense_estimates(signals: Signals, found_by_words: np.ndarray) -> Signals:
    """Give each pending candidate the dense score that is usual for its BM25.

    Only words find a pending document, so it is compared with others that words found.
    """
    missing = np.isnan(signals.dense)
    if not missing.any():
        return signals
    words = standardise(signals._replace(dense=np.zeros(len(missing))))[:, :2].mean(axis=1)
    alike = ~missing & found_by_words
    guesses = _on_the_line(words, signals.dense, alike if alike.any() else ~missing, _DENSE_SLOPE)
    return signals._replace(dense=np.where(missing, guesses, signals.dense))


def with_estimates(fused: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give each pending candidate the one of `scores` that is usual for its fused score."""
    missing = np.isnan(scores)
    if not missing.any():
        return scores
    return np.where(missing, _on_the_line(fused, scores, ~missing, _USUAL_SLOPE), scores)


def _on_the_line(x: np.ndarray, y: np.ndarray, known: np.ndarray, usual: float) -> np.ndarray:
    """The y for each x on a line through the `known` points.

    The least-squares line pulls every estimate to the mean, and so out of the first places. The
    line that keeps y's spread counts x twice, and so gives too many of them. This one lies midway.
    """
    if not known.any():
        return usual * x
    across, up = x[known] - x[known].mean(), y[known] - y[known].mean()
    prior = _PRIOR_CANDIDATES * max(float(x.var()), 1e-9)
    spread = across @ across + prior
    least_squares = max(across @ up + prior * usual, 0) / spread
    slope = (least_squares + np.sqrt((up @ up + prior * usual**2) / spread)) / 2
    return np.asarray(y[known].mean() + slope * (x - x[known].mean()))
