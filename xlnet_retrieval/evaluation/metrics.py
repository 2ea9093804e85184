"""The metrics, each for one query, and their names."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from xlnet_retrieval.errors import ConfigError

DEFAULT_METRICS = ("ndcg@20", "err@20", "map", "mrr", "p@20", "recall@100")
GAINS = ("exp", "linear")
METRIC_NAME = re.compile(r"([a-z]+)(?:@0*([1-9][0-9]{0,17}))?")


@dataclass(frozen=True)
class Graded:
    """One query's ranking. Unjudged documents and negative grades count as 0."""

    found: list[int]  # the grade at each rank
    ideal: list[int]  # every positive grade, highest first
    gain: str
    top_grade: int  # of the grading scale

    def score(self, metric: "Metric") -> float:
        return _MEASURES[metric.measure](self, metric.cutoff) if self.ideal else 0.0


def _exponential(grade: int, top: int) -> float:
    """Compute (2^grade - 1) / 2^top, in a form that no grade overflows."""
    return math.ldexp(1, grade - top) - math.ldexp(1, -top)


def _ndcg(query: Graded, k: int | None) -> float:
    def dcg(grades: list[int]) -> float:
        return sum(
            (_exponential(grade, query.ideal[0]) if query.gain == "exp" else grade)
            / math.log2(rank + 1)
            for rank, grade in enumerate(grades[:k], 1)
        )

    return dcg(query.found) / dcg(query.ideal)


def _err(query: Graded, k: int | None) -> float:
    total, still_looking = 0.0, 1.0
    for rank, grade in enumerate(query.found[:k], 1):
        satisfied = _exponential(grade, query.top_grade)
        total += still_looking * satisfied / rank
        still_looking *= 1 - satisfied
    return total


def _relevant_ranks(query: Graded, k: int | None) -> list[int]:
    return [rank for rank, grade in enumerate(query.found[:k], 1) if grade]


def _average_precision(query: Graded, k: int | None) -> float:
    ranks = _relevant_ranks(query, k)
    return sum(count / rank for count, rank in enumerate(ranks, 1)) / len(query.ideal)


def _reciprocal_rank(query: Graded, k: int | None) -> float:
    ranks = _relevant_ranks(query, k)
    return 1 / ranks[0] if ranks else 0.0


def _precision(query: Graded, k: int | None) -> float:
    assert k is not None
    return len(_relevant_ranks(query, k)) / k


def _recall(query: Graded, k: int | None) -> float:
    return len(_relevant_ranks(query, k)) / len(query.ideal)


_MEASURES: dict[str, Callable[[Graded, int | None], float]] = {
    "ndcg": _ndcg,
    "err": _err,
    "map": _average_precision,
    "mrr": _reciprocal_rank,
    "p": _precision,
    "recall": _recall,
}
_WITHOUT_CUTOFF = {"ndcg": 20, "err": 20, "map": None, "mrr": None}


@dataclass(frozen=True)
class Metric:
    """A measure over the first `cutoff` ranks (for coverage, tokens), or over all of them."""

    measure: str
    cutoff: int | None

    @property
    def name(self) -> str:
        return self.measure if self.cutoff is None else f"{self.measure}@{self.cutoff}"


def parse_metric(name: str) -> Metric:
    """Read a name such as `NDCG@10` or `map`.

    >>> parse_metric("NDCG@10")
    Metric(measure='ndcg', cutoff=10)
    """
    match = METRIC_NAME.fullmatch(str(name).strip().lower())
    if match and match[2] and match[1] in _MEASURES:
        return Metric(match[1], int(match[2]))
    if match and match[1] in _WITHOUT_CUTOFF:
        return Metric(match[1], _WITHOUT_CUTOFF[match[1]])
    raise ConfigError(
        f"metric is {name!r}; use ndcg@K, err@K, map, map@K, mrr, mrr@K, p@K or recall@K, "
        "where K is 1 or more. The metrics of passages need spans"
    )
