"""Scoring a passage run against gold spans."""

import logging
import os
from collections.abc import Collection, Iterable
from statistics import fmean

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import encode_query_id, match_ids
from xlnet_retrieval.evaluation.passage_metrics import (
    CHARACTERS_A_TOKEN,
    DEFAULT_PASSAGE_METRICS,
    MEASURES,
    parse_passage_metric,
)
from xlnet_retrieval.evaluation.qrels import load_qrels
from xlnet_retrieval.evaluation.spans import Span, SpanSource, load_passage_run, load_spans
from xlnet_retrieval.evaluation.tables import TableSource

logger = logging.getLogger(__name__)


def judged_spans(
    spans: SpanSource, qrels: TableSource | None, encoding: str | None = None
) -> dict[str, list[Span]]:
    """Load the spans. With qrels, keep those of the judged queries."""
    gold = load_spans(spans, encoding)
    if qrels is None:
        return gold
    judged = load_qrels(qrels, encoding)
    respelled = match_ids(gold, judged, encode_query_id)
    if kept := {query: gold[query] for query in gold if query in judged or query in respelled}:
        return kept
    raise InputError(
        f"no judged query has a span: the judgments have {next(iter(judged))!r}, and the spans "
        f"{next(iter(gold))!r}. Give the judgments and spans of one collection",
        param="qrels",
    )


def score_passages(
    run: SpanSource,
    gold: dict[str, list[Span]],
    metrics: Iterable[str],
    encoding: str | None = None,
) -> dict[str, dict[str, float]]:
    """Score each query that has a span."""
    parsed = [parse_passage_metric(name) for name in list(metrics) or DEFAULT_PASSAGE_METRICS]
    found = {name: row for name, row in load_passage_run(run, encoding).items() if name in gold}
    label = run if isinstance(run, str | os.PathLike) else "the run"
    _warn_of_missing(label, found, gold)
    uncounted = any(tokens is None for passages in found.values() for _, tokens in passages)
    if uncounted and any(metric.measure == "coverage" for metric in parsed):
        logger.warning(
            "%s does not count its passages' tokens, so coverage estimates one for %d characters",
            label,
            CHARACTERS_A_TOKEN,
        )

    table = {
        query: {m.name: MEASURES[m.measure](found.get(query, []), spans, m.cutoff) for m in parsed}
        for query, spans in gold.items()
    }
    # Finding nothing must not make a run's passages look shorter.
    answered = {query for query, passages in found.items() if passages}
    for metric in parsed:
        if metric.measure == "length" and answered:
            mean = fmean(table[query][metric.name] for query in answered)
            for query in gold.keys() - answered:
                table[query][metric.name] = mean
    return table


def _warn_of_missing(label: object, found: Collection[str], gold: Collection[str]) -> None:
    if missing := [query for query in gold if query not in found]:
        logger.warning(
            "%s has nothing for %d of the %d queries with spans, such as %r, and they score 0. "
            "If they are of another split, give the qrels of this one",
            label,
            len(missing),
            len(gold),
            missing[0],
        )
