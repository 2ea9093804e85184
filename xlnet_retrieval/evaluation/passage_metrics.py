"""The metrics of passages, each for one query, and their names."""

import math
from collections.abc import Callable, Iterable, Sequence

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.evaluation.metrics import METRIC_NAME, Metric
from xlnet_retrieval.evaluation.spans import Retrieved, Span

DEFAULT_PASSAGE_METRICS = ("answer@1", "answer@5", "mrr", "coverage@1000", "length@1", "length")
CHARACTERS_A_TOKEN = 4  # for a run that does not count its tokens

Ranking = Sequence[Retrieved]
Gold = Sequence[Span]


def _overlap(a: Span, b: Span) -> int:
    return max(0, min(a.end, b.end) - max(a.start, b.start)) if a.document == b.document else 0


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Join the spans that overlap, so that no character counts twice."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and merged[-1].document == span.document and span.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def _reciprocal_rank(found: Ranking, gold: Gold, k: int | None) -> float:
    for rank, passage in enumerate(found[:k], 1):
        if any(_overlap(passage.span, span) for span in gold):
            return 1 / rank
    return 0.0


def _answer(found: Ranking, gold: Gold, k: int | None) -> float:
    return float(_reciprocal_rank(found, gold, k) > 0)


def _coverage(found: Ranking, gold: Gold, budget: int | None) -> float:
    assert budget is not None
    taken = []
    for span, tokens in found:
        estimate = math.ceil((span.end - span.start) / CHARACTERS_A_TOKEN)
        if (budget := budget - (estimate if tokens is None else tokens)) < 0:
            break
        taken.append(span)
    wanted = _merged(gold)
    covered = sum(_overlap(a, b) for a in _merged(taken) for b in wanted)
    return covered / sum(span.end - span.start for span in wanted)


def _length(found: Ranking, _gold: Gold, k: int | None) -> float:
    lengths = [span.end - span.start for span, _ in found[:k]]
    return sum(lengths) / len(lengths) if lengths else 0.0


MEASURES: dict[str, Callable[[Ranking, Gold, int | None], float]] = {
    "answer": _answer,
    "mrr": _reciprocal_rank,
    "coverage": _coverage,
    "length": _length,
}
_WITHOUT_CUTOFF = ("mrr", "length")


def parse_passage_metric(name: str) -> Metric:
    """Read a name such as `answer@5` or `MRR`."""
    match = METRIC_NAME.fullmatch(str(name).strip().lower())
    if match and match[1] in (MEASURES if match[2] else _WITHOUT_CUTOFF):
        return Metric(match[1], int(match[2]) if match[2] else None)
    raise ConfigError(
        f"metric is {name!r}; with spans, use answer@K, mrr, mrr@K, coverage@TOKENS, length or "
        "length@K, where K is 1 or more"
    )
