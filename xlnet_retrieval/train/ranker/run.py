"""The public `train_ranker`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xlnet_retrieval.errors import InputError, require_integer
from xlnet_retrieval.evaluation.comparison import compare
from xlnet_retrieval.evaluation.runs import Run
from xlnet_retrieval.evaluation.tables import TableSource
from xlnet_retrieval.index.index import Index, core_of
from xlnet_retrieval.index.runs import RUN_DEPTH, candidates_of
from xlnet_retrieval.options import RERANK_DEPTH
from xlnet_retrieval.ranking import fusion, knrm
from xlnet_retrieval.ranking import plain as plain_knrm
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.search import rankers
from xlnet_retrieval.train.judgments import QuerySource, examples_of, line_up
from xlnet_retrieval.train.ranker.examples import Example, examples, with_plain_features
from xlnet_retrieval.train.ranker.fit import (
    CandidateList,
    fit_ranker,
    hinge_loss,
    softmax_loss,
    split_folds,
)

_LEAST_QUERIES_A_FOLD = 2


@dataclass(frozen=True)
class RankerReport:
    """NDCG@20 on held-out folds, of the index's ranker before and of the new one."""

    queries: int
    before: float
    after: float
    p: float  # of the difference, by a paired randomisation test
    stored: bool
    run: dict[str, dict[str, float]]  # each query as ranked by the fold that held it out


def train_ranker(
    index: Index,
    queries: QuerySource,
    qrels: TableSource,
    *,
    folds: int = 5,
    plain: bool = False,
    rerank: TableSource | None = None,
    rerank_depth: int | None = None,
    store: bool = True,
    seed: int = 0,
    progress: Callable[[str, int, int], object] | None = None,
) -> RankerReport:
    """Train the index's ranker on judgments, and store it if it does better on held-out queries.

    Candidates are the index's best `rerank_depth` (20) documents for each query, or the best (100)
    of the run `rerank`. `plain` trains the paper's K-NRM in place of ours. `progress` gets what
    is being counted, how many are done, and of how many.

    >>> from xlnet_retrieval import Document, Index, train_ranker
    >>> words = ["ferry", "pump", "tide", "lamp"]
    >>> with Index.create("harbour") as index:
    ...     _ = index.add([Document(word, f"A note about the {word}.") for word in words])
    ...     queries, qrels = {w: f"the {w}" for w in words}, {w: {w: 1} for w in words}
    ...     report = train_ranker(index, queries, qrels, folds=2)
    >>> report.queries, report.before, report.stored  # nothing can beat a perfect ranking
    (4, 1.0, False)
    """
    require_integer("folds", folds, 2)
    require_integer("seed", seed, 0)
    if rerank_depth is None:
        rerank_depth = RERANK_DEPTH if rerank is None else RUN_DEPTH
    require_integer("rerank_depth", rerank_depth, 1)
    core = core_of(index)
    if store:
        with core.locked():  # refuse a read-only or busy index now, not after the training
            pass
    with core.store.snapshot() as snapshot:
        default = rankers.default_ranker(snapshot) or fusion.as_ranker()
        current, earlier = rankers.current_ranker(snapshot), rankers.Training.read(snapshot)
        judged = line_up(queries, qrels, snapshot.ids())
    texts, current = judged.queries, current or default
    given = None if rerank is None else candidates_of(rerank, index, texts, rerank_depth)
    # By text, so that one query under two ids is never on both sides.
    keys = {name: rankers.query_key(text) for name, text in texts.items()}
    _require_enough(given or texts, keys, folds, "judged queries can be used")

    found = examples(index, texts, judged.qrels, rerank_depth, given, progress)
    ordered = [e.query for e in found if e.grades.min() < e.grades.max()]
    _require_enough(ordered, keys, folds, "queries have both better and worse candidates")
    if plain or current.is_plain:
        found = with_plain_features(index, found, texts, progress)

    names = plain_knrm.FEATURES if plain else knrm.FEATURES
    start = RankerWeights.of(names, np.zeros((len(names), 2))) if plain else default
    loss = hinge_loss if plain else softmax_loss
    distinct = sorted({keys[e.query] for e in found})
    splits = split_folds(len(distinct), folds, seed)
    fold_of = {distinct[at]: fold for fold, (_, held_out) in enumerate(splits) for at in held_out}
    fitted = []
    for fold in range(folds):
        others = [e for e in found if fold_of[keys[e.query]] != fold]
        lists = [CandidateList(e.table(start), e.grades, e.length) for e in others]
        fitted.append(fit_ranker(lists, names, start, loss=loss, seed=seed))

    runs = {
        "before": _run(found, [earlier.blind_to(texts[e.query]) or current for e in found]),
        "after": _run(found, [fitted[fold_of[keys[e.query]]] for e in found]),
    }
    before, after = compare(runs, {e.query: judged.qrels[e.query] for e in found})
    if stored := store and after.mean > before.mean:
        # The layer is linear, so the mean of the folds' weights scores as their ensemble would.
        ranker = RankerWeights.of(names, np.mean([w.matrix(names) for w in fitted], axis=0))
        with core.locked(), core.store.transaction() as transaction:
            rankers.Training(fitted, fold_of).store(transaction, ranker)
    return RankerReport(len(found), before.mean, after.mean, after.p or 0.0, stored, runs["after"])


def _run(found: Sequence[Example], weights: Sequence[RankerWeights]) -> Run:
    return {e.query: e.ranked_by(ranker) for e, ranker in zip(found, weights, strict=True)}


def _require_enough(names: Iterable[str], keys: Mapping[str, str], folds: int, what: str) -> None:
    """Queries with the same text count as one."""
    queries = {keys[name]: name for name in names}.values()
    if len(queries) < (least := _LEAST_QUERIES_A_FOLD * folds):
        such_as = f" (such as {examples_of(queries)})" if queries else ""
        raise InputError(
            f"only {len(queries)} {what}{such_as}, and {folds} folds need at least {least}. "
            "Judge more queries, or use fewer folds."
        )
