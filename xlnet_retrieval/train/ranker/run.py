"""The public `train_ranker`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_retrieval.errors import ConfigError, require_integer
from xlnet_retrieval.evaluation.comparison import compare, compare_scores
from xlnet_retrieval.evaluation.passage_scores import judged_spans
from xlnet_retrieval.evaluation.runs import Run, in_given_order
from xlnet_retrieval.evaluation.scores import evaluate
from xlnet_retrieval.evaluation.spans import Span, SpanSource
from xlnet_retrieval.evaluation.tables import TableSource
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.runs import RUN_DEPTH, candidates_of
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.options import RERANK_DEPTH
from xlnet_retrieval.ranking import fusion, passages
from xlnet_retrieval.ranking.passages import PassageWeights
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.search import rankers
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Snapshot, Watermark
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.train.judgments import QuerySource, match_judgments
from xlnet_retrieval.train.provenance import PROVENANCE, write_provenance
from xlnet_retrieval.train.ranker.cross_validation import feature_names, fit_folds
from xlnet_retrieval.train.ranker.examples import Example, examples, with_plain_features
from xlnet_retrieval.train.ranker.folds import random_folds, require_enough
from xlnet_retrieval.train.ranker.passage_fit import fit_passages
from xlnet_retrieval.train.ranker.passages import answered, passage_examples

_MOST_PASSAGE_STEPS = 300


@dataclass(frozen=True)
class RankerReport:
    """NDCG@20 on held-out folds, of the new ranker and of the baseline.

    The baseline, `before`, is the run that was reranked, or else the index's ranker.

    For the passage ranker, the metric is how often the best stored passage of the right document
    answers, `before` is the model's passage ranker, and `run` is empty.
    """

    queries: int
    before: float
    after: float
    p: float  # of the difference, by a paired randomisation test
    stored: bool
    run: dict[str, dict[str, float]]  # each query as ranked by the fold that held it out
    current: float | None = None  # the index's ranker on the same candidates, before training


def train_ranker(
    index: Index,
    queries: QuerySource,
    qrels: TableSource | None = None,
    *,
    folds: int = 5,
    plain: bool = False,
    rerank: TableSource | None = None,
    rerank_depth: int | None = None,
    store: bool = True,
    seed: int = 0,
    progress: Callable[[str, int, int], object] | None = None,
    spans: SpanSource | None = None,
    encoding: str | None = None,
) -> RankerReport:
    """Train the index's ranker on judgments, and store it if it does better on held-out queries.

    Candidates are the index's best `rerank_depth` (20) documents for each query, or the best (100)
    of the run `rerank`. `plain` trains the paper's K-NRM in place of ours. `progress` gets what
    is being counted, how many are done, and of how many.

    With `spans`, the parts of documents that answer each query, it trains the passage ranker
    instead. `qrels` is then optional, and only says which queries to use. `encoding` names that of
    any of these files that is not Unicode.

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
    if spans is None and qrels is None:
        raise ConfigError("there is nothing to train on; give qrels, or spans")
    if spans is not None and (plain or rerank is not None or rerank_depth is not None):
        raise ConfigError("plain, rerank and rerank_depth do not apply to spans")
    if rerank_depth is None:
        rerank_depth = RERANK_DEPTH if rerank is None else RUN_DEPTH
    require_integer("rerank_depth", rerank_depth, 1)
    own = index.shards.only()
    if store:
        with own.head.locked():  # refuse a read-only or busy index now, not after the training
            pass
    if spans is not None:
        gold = judged_spans(spans, qrels, encoding)
        answering = {query: {s.document: 1 for s in found} for query, found in gold.items()}
        texts = match_judgments(queries, answering, index.shards.ids(), encoding).queries
        return _train_passages(index, texts, gold, folds, store, seed, progress)
    assert qrels is not None
    with own.head.store.snapshot() as snapshot:
        default = rankers.default_ranker(snapshot) or fusion.as_ranker()
        current, earlier = rankers.current_ranker(snapshot), rankers.Training.read(snapshot)
    judged = match_judgments(queries, qrels, index.shards.ids(), encoding)
    texts, current = judged.queries, current or default
    given = None if rerank is None else candidates_of(rerank, index, texts, rerank_depth, encoding)
    # By text, so that one query under two ids is never on both sides.
    keys = {name: rankers.query_key(text) for name, text in texts.items()}
    require_enough(given or texts, keys, folds, "judged queries can be used")

    found = examples(index, texts, judged.qrels, rerank_depth, given, progress)
    ordered = [e.query for e in found if e.grades.min() < e.grades.max()]
    require_enough(ordered, keys, folds, "queries have both better and worse candidates")
    if plain or current.is_plain:
        found = with_plain_features(index, found, texts, progress)

    fold_of = random_folds((keys[e.query] for e in found), folds, seed)
    held_out_in = {e.query: fold_of[keys[e.query]] for e in found}
    by_fold = fit_folds(found, held_out_in, default, plain=plain, seed=seed)
    names, fitted = feature_names(plain), [by_fold[fold] for fold in range(folds)]

    present = _run(found, [earlier.blind_to(texts[e.query]) or current for e in found])
    runs = {
        "before": present if given is None else in_given_order(given),
        "after": _run(found, [fitted[held_out_in[e.query]] for e in found]),
    }
    tested = {e.query: judged.qrels[e.query] for e in found}
    before, after = compare(runs, tested)
    # A stored ranker serves every search, so it must also beat the one that it replaces.
    replaced = evaluate(present, tested, metrics=[after.metric])[after.metric]
    if stored := store and after.mean > max(before.mean, replaced):
        # The layer is linear, so the mean of the folds' weights scores as their ensemble would.
        ranker = RankerWeights.of(names, np.mean([w.matrix(names) for w in fitted], axis=0))
        with own.head.locked():
            own.configure(rankers.Training(fitted, fold_of).store, ranker)
        settings = {"folds": folds, "seed": seed, "plain": plain, "rerank_depth": rerank_depth}
        _record(own, "ranker", settings, queries=texts, judgments=judged.qrels, run=given)
    scores = (before.mean, after.mean, after.p or 0.0)
    return RankerReport(len(found), *scores, stored, runs["after"], replaced)


def _train_passages(
    index: Index,
    texts: Mapping[str, str],
    spans: Mapping[str, Sequence[Span]],
    folds: int,
    store: bool,
    seed: int,
    progress: Callable[[str, int, int], object] | None,
) -> RankerReport:
    own = index.shards.only()
    start = passages.model_weights(index.encoder.engine.bundle.passage_ranker)
    gold = {name: spans[name] for name in texts if name in spans}
    labelled = passage_examples(index, {name: texts[name] for name in gold}, gold, progress)
    labelled = {
        name: found for name, found in labelled.items() if any(x.is_informative for x in found)
    }
    keys = {name: rankers.query_key(texts[name]) for name in labelled}
    require_enough(
        labelled, keys, folds, "queries have passages that answer and others that do not"
    )

    def fit(names: Iterable[str]) -> PassageWeights:
        chosen = [example for name in names for example in labelled[name]]
        return fit_passages([chosen], min(len(chosen), _MOST_PASSAGE_STEPS), start, seed)

    fold_of = random_folds(keys.values(), folds, seed)
    fitted = [fit(n for n in labelled if fold_of[keys[n]] != fold) for fold in range(folds)]
    scores = {
        "before": {n: {"answer": answered(start, found)} for n, found in labelled.items()},
        "after": {
            n: {"answer": answered(fitted[fold_of[keys[n]]], f)} for n, f in labelled.items()
        },
    }
    before, after = compare_scores(scores)
    if stored := store and after.mean > before.mean:
        weights = passages.weights_to_json(fit(labelled))
        with own.head.locked():
            own.configure(Transaction.set, Setting.PASSAGE_RANKER, weights)
        settings = {"folds": folds, "seed": seed}
        _record(own, "passage-ranker", settings, queries=texts, spans=gold)
    return RankerReport(len(labelled), before.mean, after.mean, after.p or 0.0, stored, {})


def _contents(snapshot: Snapshot) -> list[tuple[str, str]]:
    return [(entry.id, entry.content_hash.hex()) for entry in snapshot.entries_after(Watermark())]


def _record(index: IndexShards, name: str, settings: Mapping[str, Any], **labels: object) -> None:
    """Write a stored ranker's provenance into the index's folder."""
    documents = sorted(document for some in index.read(_contents) for document in some)
    inputs = {key: digest(value)[:16] for key, value in labels.items() if value is not None}
    inputs |= {"corpus": digest(documents)[:16], "model": index.head.model.fingerprint[:16]}
    write_provenance(index.folder / f"{name}-{PROVENANCE}", settings, inputs)


def _run(found: Sequence[Example], weights: Sequence[RankerWeights]) -> Run:
    return {e.query: e.ranked_by(ranker) for e, ranker in zip(found, weights, strict=True)}
