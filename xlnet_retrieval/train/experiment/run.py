"""Running an experiment: index the candidates, cross-validate both rankers, and score them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.progress import ProgressCounter
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.evaluation.ids import document_ids, with_document_ids
from xlnet_retrieval.evaluation.runs import in_given_order
from xlnet_retrieval.files import is_vacant, writing
from xlnet_retrieval.index.index import Index, open_or_create
from xlnet_retrieval.index.runs import candidates_of, only_in
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.train.experiment.design import Design
from xlnet_retrieval.train.experiment.results import Results, score_runs, write_results
from xlnet_retrieval.train.loop.run_folder import read_record, write_record
from xlnet_retrieval.train.ranker.cross_validation import fit_folds
from xlnet_retrieval.train.ranker.examples import Example, OnCount, examples, with_plain_features

_MARK = "experiment.json"


def index_candidates(
    design: Design,
    corpus: Corpus,
    output: Path,
    model: str | None,
    progress: Callable[[float, float], object],
    **settings: Any,
) -> Index:
    """Index only the run's candidates in `output`, and return the open index.

    `progress` gets the share that is done and the tokens so far. `settings` are those of
    `open_or_create`. No document is encoded a second time.
    """
    counter = ProgressCounter(corpus, progress)
    _claim(output, digest(sorted(document_ids(design.baseline))))
    index = open_or_create(output / "index", model, **settings)
    try:
        index.add(counter.reading(only_in(design.baseline, corpus)), progress=counter.advance)
    except BaseException:
        index.close()
        raise
    return index


def cross_validate(
    design: Design, index: Index, output: Path, progress: OnCount | None = None
) -> Results:
    """Rerank each fold's queries with rankers that were fitted to the other folds."""
    depth = max(map(len, design.baseline.values()))
    candidates = candidates_of(design.baseline, index, design.baseline, depth)
    given = in_given_order(candidates)
    found = _examples(design, index, candidates, depth, progress)
    default = index.encoder.engine.bundle.ranker or fusion.as_ranker()

    runs = {"given": given}
    for system in ("plain", "knrm"):
        fitted = fit_folds(
            found, design.fold_of, default, plain=system == "plain", seed=design.seed
        )
        # A query with no candidate in the corpus keeps the given order.
        runs[system] = given | {
            e.query: e.ranked_by(fitted[design.fold_of[e.query]]) for e in found
        }
    results = score_runs(design, runs)
    write_results(output, design, runs, results, found)
    return results


def _examples(
    design: Design,
    index: Index,
    candidates: dict[str, list[str]],
    depth: int,
    progress: OnCount | None,
) -> list[Example]:
    """Compute both rankers' features for every candidate."""
    named = {name for names in candidates.values() for name in names}
    qrels = with_document_ids(design.qrels, named)
    texts = {name: text for name, text in design.queries.items() if text.strip()}
    found = examples(index, texts, qrels, depth, candidates, progress)
    if len({design.fold_of[e.query] for e in found if e.grades.min() < e.grades.max()}) < 2:
        raise InputError(
            "fewer than two folds have a query with both better and worse candidates, so there is "
            "nothing to train on. The documents' ids in the run and the judgments must match"
        )
    return with_plain_features(index, found, texts, progress)


def _claim(output: Path, candidates: str) -> None:
    """Make the output folder, or accept that of an experiment on the same candidates."""
    record = read_record(output / _MARK)
    if record is None and not is_vacant(output):
        raise StorageError(
            f"{output} holds other files. Choose a new or empty folder.", path=output
        )
    # BM25 counts words in the whole index, so other candidates would change the scores.
    if record and record.get("candidates") != candidates:
        raise StorageError(
            f"{output} holds an experiment on other candidates. Choose a new folder.", path=output
        )
    with writing(output):
        output.mkdir(0o700, parents=True, exist_ok=True)
    write_record(output / _MARK, {"candidates": candidates})
