"""An experiment's scores, and the files that it leaves."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from xlnet_retrieval.evaluation.comparison import Comparison, compare_scores
from xlnet_retrieval.evaluation.ids import encode_query_id
from xlnet_retrieval.evaluation.runs import Run, write_run
from xlnet_retrieval.evaluation.scores import mean_scores, scorer
from xlnet_retrieval.files import replace_text, replacing, writing
from xlnet_retrieval.ranking import plain
from xlnet_retrieval.train.experiment.design import Design
from xlnet_retrieval.train.ranker.examples import Example

METRICS = ("ndcg@20", "err@20")
# Each system's key in the files, and its name in a table. The first is the baseline.
SYSTEMS = {"given": "the given run", "plain": "plain K-NRM", "knrm": "our KNRM"}


@dataclass(frozen=True)
class Results:
    overall: list[Comparison]  # one for each metric and system
    folds: dict[str, dict[str, Any]]  # a fold's number of "queries", and each system's metrics


def score_runs(design: Design, runs: Mapping[str, Run]) -> Results:
    """Score each run on every judged query, and on each fold's queries."""
    score = scorer({name: design.qrels[name] for name in design.baseline}, None, METRICS, "exp")
    zeros = {name: dict.fromkeys(METRICS, 0.0) for name in design.queries}
    scores = {system: zeros | score(run) for system, run in runs.items()}
    folds = {}
    for fold in sorted(set(design.fold_of.values()), key=lambda name: (len(name), name)):
        held_out = [name for name in design.queries if design.fold_of[name] == fold]
        means = {s: mean_scores({name: scores[s][name] for name in held_out}) for s in scores}
        folds[fold] = {"queries": len(held_out), **means}
    return Results(compare_scores(scores), folds)


def write_results(
    folder: Path,
    design: Design,
    runs: Mapping[str, Run],
    results: Results,
    found: Sequence[Example],
) -> None:
    for system in list(SYSTEMS)[1:]:
        write_run(folder / f"{system}.run", runs[system], tag=system)
    lines = (f"{encode_query_id(name)}\t{fold}\n" for name, fold in design.fold_of.items())
    replace_text(folder / "folds.tsv", "".join(lines))
    replace_text(folder / "results.json", json.dumps(asdict(results), indent=2) + "\n")
    _write_features(folder / "features.parquet", design, found)


def _write_features(path: Path, design: Design, found: Sequence[Example]) -> None:
    """Write a row for each query and candidate, with plain K-NRM's 11 kernel features."""
    import pyarrow as pa
    from pyarrow import parquet

    rows = []
    for example in found:
        assert example.kernels is not None
        query = {"query": example.query, "fold": design.fold_of[example.query]}
        for document, grade, kernels in zip(
            example.documents, example.grades.tolist(), example.kernels.tolist(), strict=True
        ):
            features = dict(zip(plain.FEATURES, kernels, strict=True))
            rows.append(query | {"document": document, "grade": grade} | features)
    with replacing(path) as (file,), writing(path):
        parquet.write_table(pa.Table.from_pylist(rows), file)
