"""Scoring a run against judgments."""

import logging
import math
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from xlnet_retrieval.errors import InputError, require_choice
from xlnet_retrieval.evaluation.ids import document_ids, encode_id, match_ids, with_query_ids
from xlnet_retrieval.evaluation.metrics import DEFAULT_METRICS, GAINS, Graded, Metric, parse_metric
from xlnet_retrieval.evaluation.passage_scores import judged_spans, score_passages
from xlnet_retrieval.evaluation.qrels import Qrels, load_qrels, warn_of_missing
from xlnet_retrieval.evaluation.runs import load_run, ranking
from xlnet_retrieval.evaluation.spans import SpanSource
from xlnet_retrieval.evaluation.tables import TableSource

logger = logging.getLogger(__name__)

_WEB_TRACK_TOP_GRADE = 4


def evaluate(
    run: TableSource | SpanSource,
    qrels: TableSource | None = None,
    *,
    metrics: Iterable[str] | None = None,
    gain: str = "exp",
    spans: SpanSource | None = None,
    encoding: str | None = None,
) -> dict[str, float]:
    """Average each metric over the judged queries. A judged query that the run lacks scores 0.

    `run` and `qrels` are paths, or {query: {document: number}}. NDCG's gain is 2^grade - 1, or
    with `gain="linear"` the grade itself. `qrels` may also be `irds:NAME`. `encoding` names
    that of the files that are not in Unicode, where it cannot be detected.

    With `spans`, passages are scored, and `qrels` only chooses the queries. Then `run` and `spans`
    are paths, {query: [(document, start, end)]} or {query: hits}.

    >>> evaluate({"q": {"a": 2.0, "b": 1.0}}, {"q": {"b": 1}}, metrics=["MRR", "p@4"])
    {'mrr': 0.5, 'p@4': 0.25}
    >>> evaluate({"q": [("a", 0, 300)]}, spans={"q": [("a", 280, 320)]}, metrics=["answer@1"])
    {'answer@1': 1.0}
    """
    return mean_scores(
        evaluate_per_query(run, qrels, metrics=metrics, gain=gain, spans=spans, encoding=encoding)
    )


def mean_scores(per_query: dict[str, dict[str, float]]) -> dict[str, float]:
    """Average each metric over the queries.

    >>> mean_scores({"q1": {"mrr": 1.0}, "q2": {"mrr": 0.5}})
    {'mrr': 0.75}
    """
    rows = list(per_query.values())
    return {name: math.fsum(row[name] for row in rows) / len(rows) for name in rows[0]}


def evaluate_per_query(
    run: TableSource | SpanSource,
    qrels: TableSource | None = None,
    *,
    metrics: Iterable[str] | None = None,
    gain: str = "exp",
    spans: SpanSource | None = None,
    encoding: str | None = None,
) -> dict[str, dict[str, float]]:
    """Score each judged query, in the qrels' or spans' order. The arguments are `evaluate`'s.

    >>> evaluate_per_query({"q": {"a": 2.0, "b": 1.0}}, {"q": {"b": 1}}, metrics=["mrr"])
    {'q': {'mrr': 0.5}}
    """
    return scorer(qrels, spans, metrics, gain, encoding)(run)


def scorer(
    qrels: TableSource | None,
    spans: SpanSource | None,
    metrics: Iterable[str] | None,
    gain: str,
    encoding: str | None = None,
) -> Callable[[Any], dict[str, dict[str, float]]]:
    """Make the function that scores a run. It reads each file once, since that may be a pipe."""
    require_choice("gain", gain, GAINS)
    names = [metrics] if isinstance(metrics, str) else list(metrics or ())
    if spans is not None:
        gold = judged_spans(spans, qrels, encoding)
        return partial(score_passages, gold=gold, metrics=names, encoding=encoding)
    if qrels is None:
        raise InputError("give qrels to score documents, or spans to score passages", param="qrels")
    parsed = [parse_metric(name) for name in names or DEFAULT_METRICS]
    judgments = load_qrels(qrels, encoding)
    return partial(
        _score_documents, judgments=judgments, parsed=parsed, gain=gain, encoding=encoding
    )


def _score_documents(
    run: TableSource, judgments: Qrels, parsed: list[Metric], gain: str, encoding: str | None
) -> dict[str, dict[str, float]]:
    found = with_query_ids(load_run(run, encoding), judgments)
    retrieved, judged = document_ids(found), document_ids(judgments)
    documents = match_ids(retrieved, judged, encode_id)
    label = run if isinstance(run, str | os.PathLike) else "the run"
    if found.keys().isdisjoint(judgments):
        logger.warning(
            "%s shares no query with the judgments, so every score is 0. It has %s; they have %r",
            label,
            repr(next(iter(found))) if found else "no results",
            next(iter(judgments)),
        )
    else:
        warn_of_missing(label, found, judgments)
        if not documents and retrieved.isdisjoint(judged):
            logger.warning(
                "%s shares no document with the judgments, so every score is 0. "
                "It has %r; they have %r",
                label,
                min(retrieved),
                min(judged),
            )

    top_grade = max(_WEB_TRACK_TOP_GRADE, *(max(row.values()) for row in judgments.values()))
    table = {}
    for query, grades in judgments.items():
        ranked = (documents.get(name, name) for name in ranking(found.get(query, {})))
        graded = Graded(
            found=[max(0, grades.get(name, 0)) for name in ranked],
            ideal=sorted((grade for grade in grades.values() if grade > 0), reverse=True),
            gain=gain,
            top_grade=top_grade,
        )
        table[query] = {metric.name: graded.score(metric) for metric in parsed}
    return table
