"""An experiment's inputs, read and checked before anything is encoded."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlnet_retrieval.corpus import read_queries
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import listed, with_query_ids
from xlnet_retrieval.evaluation.qrels import Qrels, read_qrels, warn_of_missing
from xlnet_retrieval.evaluation.runs import Run, in_given_order, ranking, read_run
from xlnet_retrieval.search.rankers import query_key
from xlnet_retrieval.train.ranker.folds import random_folds, read_folds, require_enough

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Design:
    """The judged queries, under the ids of the query files, with their candidates and folds."""

    queries: dict[str, str]
    qrels: Qrels
    baseline: Run  # cut to the candidates
    fold_of: dict[str, str]
    seed: int


def read_design(
    run: Path,
    queries: Sequence[Path],
    qrels: Sequence[Path],
    *,
    depth: int,
    folds: int | Path,
    seed: int = 0,
    query_field: str | None = None,
    encoding: str | None = None,
) -> Design:
    """Read the baseline `run`, the queries and their judgments. `folds` is a number or a file."""
    texts: dict[str, str] = {}
    for path in queries:
        for name, text in read_queries(path, field=query_field, encoding=encoding).items():
            if texts.setdefault(name, text) != text:
                raise InputError(f"{path}: an earlier file has another text for query {name!r}")
    judged = _judgments([read_qrels(path, encoding=encoding) for path in qrels], texts)
    texts = {name: texts[name] for name in judged}

    given = with_query_ids(read_run(run, encoding=encoding), texts)
    best = {name: ranking(row)[:depth] for name, row in given.items()}
    if best.keys().isdisjoint(texts):
        raise InputError(f"{run} has none of the judged topics; their ids must match")
    warn_of_missing(run, best, texts)
    baseline = in_given_order({name: best[name] for name in texts if name in best})
    return Design(texts, judged, baseline, _folds(texts, folds, seed), seed)


def _judgments(files: Sequence[Qrels], texts: dict[str, str]) -> Qrels:
    """Join the files' judgments of these queries. Of two grades for one pair, the higher counts."""
    judged: Qrels = {}
    for qrels in files:
        for name, grades in with_query_ids(qrels, texts).items():
            row = judged.setdefault(name, {})
            row |= {document: max(g, row.get(document, g)) for document, g in grades.items()}
    if judged.keys().isdisjoint(texts):
        raise InputError("none of the queries is judged in the --qrels; their ids must match")
    if unknown := [name for name in judged if name not in texts]:
        logger.warning(
            "left out %d judged topics that the queries lack: %s", len(unknown), listed(unknown)
        )
    return {name: judged[name] for name in texts if name in judged}


def _folds(texts: dict[str, str], folds: int | Path, seed: int) -> dict[str, str]:
    # By text, so that one query under two ids is never on both sides of a split.
    keys = {name: query_key(text) for name, text in texts.items()}
    if isinstance(folds, int):
        require_enough(texts, keys, folds, "queries are judged")
        dealt = random_folds(keys.values(), folds, seed)
        return {name: str(dealt[key] + 1) for name, key in keys.items()}
    fold_of, first = read_folds(folds, texts), dict[str, str]()
    if split := [n for n, fold in fold_of.items() if first.setdefault(keys[n], fold) != fold]:
        logger.warning(
            "%s: these queries repeat one of another fold, which flatters the rankers: %s",
            folds,
            listed(split),
        )
    return fold_of
