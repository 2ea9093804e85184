"""Fit a model's default KNRM ranker, on training splits only.

    python training/default_ranker.py DATA_DIR --output MODEL_DIR

It reads qrels/train.tsv of BEIR collections in DATA_DIR, leaves out the queries that the
encoder is trained on, and stores the ranker in MODEL_DIR/retrieval.json. Beside the fit it
prints what each collection scores under a ranker fitted on the others.
"""

import random
from pathlib import Path

import click
import numpy as np
from labelled import Labelled, Qrels

from xlnet_retrieval import Encoder, Index, evaluate
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.model.files import read_json, write_json
from xlnet_retrieval.model.folder import PROFILE
from xlnet_retrieval.options import RERANK_DEPTH
from xlnet_retrieval.ranking import fusion, knrm
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.train.ranker.examples import Example, examples
from xlnet_retrieval.train.ranker.fit import CandidateList, balanced, fit_ranker

COLLECTIONS = (
    "fairytaleqa",
    "qmsum-dev",
    "scifact",
    "squad-pairs",
    "cacm",
    "vaswani",
    "documentation-train",
)
PENALTY = 0.05
# `feedback` does this job where it helps, and a user's own judgments may add to that.
LEFT_TO_USERS = ("neighbours",)


def training_examples(
    part: Labelled, encoder: Encoder, work: Path, most: int
) -> tuple[list[Example], Qrels]:
    chosen = random.Random(0).sample(list(part.qrels), min(most, len(part.qrels)))
    note(f"{part.name}: {len(chosen):,} queries")
    with Index.create(work / encoder.fingerprint[:12] / part.name, encoder) as index:
        index.add(part.documents)
        found = examples(index, {n: part.queries[n] for n in chosen}, part.qrels, RERANK_DEPTH)
    return found, {name: part.qrels[name] for name in chosen}


def fit_default(collections: list[list[Example]]) -> RankerWeights:
    """Fit one ranker to all the collections, each of which counts alike."""
    used = ~np.isin(knrm.FEATURES, LEFT_TO_USERS)
    lists = balanced(
        [[CandidateList(e.features * used, e.grades, e.length) for e in c] for c in collections]
    )
    if not lists:
        raise click.ClickException("no query has both better and worse candidates")
    fitted = fit_ranker(lists, knrm.FEATURES, penalty=PENALTY).matrix(knrm.FEATURES)
    # Few training queries are long and hard, so for long ones the fit only corrects the fusion.
    fitted[:, 1] += fusion.as_ranker().matrix(knrm.FEATURES)[:, 1]
    # Feedback chose these candidates, which biases its weight. So it gets the usual.
    features = RankerWeights.of(knrm.FEATURES, fitted).features
    del features["feedback"]
    return RankerWeights(features).with_feedback()


def ndcg(found: list[Example], qrels: Qrels, weights: RankerWeights | None) -> float:
    """Under a ranker, or else in the fused order."""
    fused = {e.query: {name: -rank for rank, name in enumerate(e.documents)} for e in found}
    run = {e.query: e.ranked_by(weights) for e in found} if weights else fused
    return evaluate(run, qrels)["ndcg@20"]


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="The encoder: by default MODEL_DIR's.")
@click.option("--work", type=click.Path(path_type=Path), default="build/ranker", show_default=True)
@click.option("--queries", "most", default=500, show_default=True, help="The most a collection.")
@click.option(
    "--collection",
    "names",
    multiple=True,
    default=COLLECTIONS,
    show_default=True,
)
@click.option(
    "--split-by-document",
    "split",
    multiple=True,
    default=["fairytaleqa", "squad-pairs"],
    show_default=True,
    help="Collections whose splits have documents of their own. The others' are left out.",
)
def main(
    data_dir: Path,
    output: Path,
    model: str | None,
    work: Path,
    most: int,
    names: list[str],
    split: list[str],
) -> None:
    encoder, profile, data = Encoder.load(model or output), read_json(output / PROFILE), {}
    for folder in (data_dir / name for name in names):
        part = Labelled.read(folder, own_documents=folder.name in split).for_ranker()
        data[folder.name] = training_examples(part, encoder, work, most)
    weights = fit_default([found for found, _ in data.values()])
    write_json(output / PROFILE, profile | {"ranker": weights.to_json()})

    print("| NDCG@20, training split | `hybrid` | `knrm` | `knrm` fitted on the others |")
    print("|---|--:|--:|--:|")
    for name, (found, qrels) in data.items():
        others = [theirs for other, (theirs, _) in data.items() if other != name]
        rankers = [None, weights, *([fit_default(others)] if others else [])]
        print(f"| {name} | " + " | ".join(f"{ndcg(found, qrels, r):.3f}" for r in rankers) + " |")


if __name__ == "__main__":
    main()
