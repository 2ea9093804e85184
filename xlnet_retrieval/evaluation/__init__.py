"""Judgments, runs and the metrics that compare them."""

from xlnet_retrieval.evaluation.metrics import DEFAULT_METRICS, GAINS, Metric, parse_metric
from xlnet_retrieval.evaluation.qrels import judged_queries, read_qrels
from xlnet_retrieval.evaluation.runs import read_run, write_run
from xlnet_retrieval.evaluation.scores import evaluate, evaluate_per_query, mean_scores
from xlnet_retrieval.evaluation.spans import read_spans, write_passage_run

__all__ = [
    "DEFAULT_METRICS",
    "GAINS",
    "Metric",
    "evaluate",
    "evaluate_per_query",
    "judged_queries",
    "mean_scores",
    "parse_metric",
    "read_qrels",
    "read_run",
    "read_spans",
    "write_passage_run",
    "write_run",
]
