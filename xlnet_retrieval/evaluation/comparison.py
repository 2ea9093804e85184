"""Confidence intervals and significance tests between runs. n is the number of queries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.metrics import DEFAULT_METRICS
from xlnet_retrieval.evaluation.passage_metrics import DEFAULT_PASSAGE_METRICS
from xlnet_retrieval.evaluation.scores import scorer
from xlnet_retrieval.evaluation.spans import SpanSource
from xlnet_retrieval.evaluation.tables import TableSource

PerQuery = Mapping[str, Mapping[str, float]]

CONFIDENCE = 0.95
_DRAWS = 10_000
_MOST_QUERIES_ENUMERATED = 14
_VALUES_AT_ONCE = 4_000_000
_TIE = 1e-12


@dataclass(frozen=True)
class Comparison:
    """One run on one metric. The fields from `difference` on are None for the baseline."""

    run: str
    metric: str
    mean: float
    interval: tuple[float, float]
    difference: float | None = None  # from the baseline's mean
    difference_interval: tuple[float, float] | None = None
    p: float | None = None  # two-sided, corrected for all comparisons of the call
    wins: int | None = None
    losses: int | None = None
    ties: int | None = None


def compare(
    runs: Mapping[str, TableSource | SpanSource],
    qrels: TableSource | None = None,
    *,
    metrics: Iterable[str] | None = None,
    gain: str = "exp",
    spans: SpanSource | None = None,
) -> list[Comparison]:
    """Compare each named run with the first, by default on NDCG@20, or with `spans` on answer@1.

    Intervals are 95% percentile bootstraps over queries. `p` is from a paired randomisation test,
    with Holm's correction. The same input always gives the same figures.

    >>> runs = {"old": {"q": {"a": 2, "b": 1}}, "new": {"q": {"b": 2, "a": 1}}}
    >>> [(row.run, row.difference) for row in compare(runs, {"q": {"b": 1}}, metrics=["mrr"])]
    [('old', None), ('new', 0.5)]
    """
    if not isinstance(runs, Mapping) or not runs:
        raise InputError("give the runs as {name: run}, with the baseline first")
    score = scorer(qrels, spans, metrics or leading_metric(spans is not None), gain)
    return compare_scores({name: score(run) for name, run in runs.items()})


def leading_metric(passages: bool) -> str:
    """Name the metric on which runs are compared, unless others are asked for."""
    return (DEFAULT_PASSAGE_METRICS if passages else DEFAULT_METRICS)[0]


def compare_scores(
    scores: Mapping[str, PerQuery], metrics: Sequence[str] | None = None
) -> list[Comparison]:
    baseline, rows = next(iter(scores)), []
    for metric in metrics or next(iter(scores[baseline].values())):
        for run in scores:
            values = column(scores, run, metric)
            row = Comparison(run, metric, float(values.mean()), bootstrap_interval(values))
            if run != baseline:
                gaps = values - column(scores, baseline, metric)
                row = replace(
                    row,
                    difference=float(gaps.mean()),
                    difference_interval=bootstrap_interval(gaps),
                    p=randomisation_test(gaps),
                    wins=int((gaps > _TIE).sum()),
                    losses=int((gaps < -_TIE).sum()),
                    ties=int((abs(gaps) <= _TIE).sum()),
                )
            rows.append(row)
    corrected = iter(holm([row.p for row in rows if row.p is not None]))
    return [row if row.p is None else replace(row, p=next(corrected)) for row in rows]


def column(scores: Mapping[str, PerQuery], run: str, metric: str) -> np.ndarray:
    """Collect a run's (n,) values of one metric, in the baseline's order of queries."""
    return np.array([scores[run][query][metric] for query in next(iter(scores.values()))])


def bootstrap_interval(values: np.ndarray) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    means = [rng.choice(values, (size, len(values))).mean(axis=1) for size in _batches(len(values))]
    low, high = np.quantile(np.concatenate(means), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def randomisation_test(gaps: np.ndarray) -> float:
    """Compute p: how often swapping the runs on random queries gives a difference this large."""
    gaps = gaps[abs(gaps) > _TIE]
    count, seen = len(gaps), abs(gaps.sum()) - 1e-9
    if count <= _MOST_QUERIES_ENUMERATED:
        swapped = np.arange(2**count)[:, None] >> np.arange(count) & 1
        return float((abs((1 - 2 * swapped) @ gaps) >= seen).mean())
    rng = np.random.default_rng(0)
    as_large = sum(
        int((abs(rng.choice([-1.0, 1.0], (size, count)) @ gaps) >= seen).sum())
        for size in _batches(count)
    )
    return (as_large + 1) / (_DRAWS + 1)  # the observed order counts as a draw


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return list(np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist())


def _batches(queries: int) -> list[int]:
    size = max(1, _VALUES_AT_ONCE // queries)
    return [min(size, _DRAWS - done) for done in range(0, _DRAWS, size)]


def format_p(p: float) -> str:
    """Word a p-value, without rounding a small one to zero."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
