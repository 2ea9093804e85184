"""Scoring a run against judgments."""

import logging
import math
import os
from collections.abc import Iterable

from xlnet_retrieval.errors import require_choice
from xlnet_retrieval.evaluation.ids import document_ids, encode_id, encode_query_id, match_ids
from xlnet_retrieval.evaluation.metrics import DEFAULT_METRICS, GAINS, Graded, parse_metric
from xlnet_retrieval.evaluation.qrels import load_qrels
from xlnet_retrieval.evaluation.runs import load_run, ranking
from xlnet_retrieval.evaluation.tables import TableSource

logger = logging.getLogger(__name__)

_WEB_TRACK_TOP_GRADE = 4


def evaluate(
    run: TableSource, qrels: TableSource, *, metrics: Iterable[str] | None = None, gain: str = "exp"
) -> dict[str, float]:
    """Average each metric over the judged queries. A judged query that the run lacks scores 0.

    `run` and `qrels` are paths, or {query: {document: number}}. NDCG's gain is 2^grade - 1, or
    with `gain="linear"` the grade itself. `qrels` may also be `irds:NAME`.

    >>> evaluate({"q": {"a": 2.0, "b": 1.0}}, {"q": {"b": 1}}, metrics=["MRR", "p@4"])
    {'mrr': 0.5, 'p@4': 0.25}
    """
    return mean_scores(evaluate_per_query(run, qrels, metrics=metrics, gain=gain))


def mean_scores(per_query: dict[str, dict[str, float]]) -> dict[str, float]:
    """Average each metric over the queries.

    >>> mean_scores({"q1": {"mrr": 1.0}, "q2": {"mrr": 0.5}})
    {'mrr': 0.75}
    """
    rows = list(per_query.values())
    return {name: math.fsum(row[name] for row in rows) / len(rows) for name in rows[0]}


def evaluate_per_query(
    run: TableSource, qrels: TableSource, *, metrics: Iterable[str] | None = None, gain: str = "exp"
) -> dict[str, dict[str, float]]:
    """Score each judged query, in the qrels' order. The arguments are those of `evaluate`.

    >>> evaluate_per_query({"q": {"a": 2.0, "b": 1.0}}, {"q": {"b": 1}}, metrics=["mrr"])
    {'q': {'mrr': 0.5}}
    """
    require_choice("gain", gain, GAINS)
    names = [metrics] if isinstance(metrics, str) else list(metrics or ()) or DEFAULT_METRICS
    parsed = [parse_metric(name) for name in names]
    judgments, found = load_qrels(qrels), load_run(run)

    queries = match_ids(found, judgments, encode_query_id)
    documents = match_ids(document_ids(found), document_ids(judgments), encode_id)
    found = {queries.get(query, query): scores for query, scores in found.items()}
    if found.keys().isdisjoint(judgments):
        logger.warning(
            "%s shares no query with the judgments, so every score is 0. It has %s; they have %r",
            run if isinstance(run, str | os.PathLike) else "the run",
            repr(next(iter(found))) if found else "no results",
            next(iter(judgments)),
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
        table[query] = {metric.name: metric.score(graded) for metric in parsed}
    return table
