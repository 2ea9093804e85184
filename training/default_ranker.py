"""Fit a model's default KNRM ranker, on training splits only.

    python training/default_ranker.py DATA_DIR --output MODEL_DIR

It reads qrels/train.tsv of each BEIR collection in DATA_DIR, and stores the ranker in
MODEL_DIR/retrieval.json. Beside the fit it prints what each collection scores under a ranker
fitted on the others.
"""

import random
from pathlib import Path

import click

from xlnet_retrieval import Encoder, Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.faults import Reporting
from xlnet_retrieval.encoder.bundle import PROFILE
from xlnet_retrieval.evaluation import read_qrels
from xlnet_retrieval.index.modes import RERANK_DEPTH
from xlnet_retrieval.model.files import read_json, write_json
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.ranking.weights import RankerWeights
from xlnet_retrieval.train.ranking.default import fit_ranker
from xlnet_retrieval.train.ranking.examples import Example, examples

Qrels = dict[str, dict[str, int]]


def training_examples(
    collection: Path, encoder: Encoder, folder: Path, most: int, own_documents: bool
) -> tuple[list[Example], Qrels]:
    qrels, texts = read_qrels(collection / "qrels" / "train.tsv"), read_queries(collection)
    judged = {document for grades in qrels.values() for document in grades}
    chosen = random.Random(0).sample(list(qrels), min(most, len(qrels)))
    note(f"{collection.name}: {len(chosen):,} queries")
    with Index.create(folder, encoder) as index:
        index.add(d for d in read_corpus(collection) if d.id in judged or not own_documents)
        found = examples(index, {name: texts[name] for name in chosen}, qrels, RERANK_DEPTH)
    return found, {name: qrels[name] for name in chosen}


def ndcg(found: list[Example], qrels: Qrels, weights: RankerWeights) -> float:
    return evaluate({e.query: e.ranked_by(weights) for e in found}, qrels)["ndcg@20"]


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="The model in MODEL_DIR, if it is not the default.")
@click.option("--work", type=click.Path(path_type=Path), default="build/ranker", show_default=True)
@click.option("--queries", "most", default=1200, show_default=True, help="The most a collection.")
@click.option(
    "--split-by-document",
    "split",
    multiple=True,
    default=["fairytaleqa", "squad-pairs"],
    show_default=True,
    help="Collections whose splits have documents of their own. The others' are left out.",
)
def main(
    data_dir: Path, output: Path, model: str | None, work: Path, most: int, split: list[str]
) -> None:
    encoder, profile = Encoder.load(model), read_json(output / PROFILE)
    data = {
        folder.name: training_examples(
            folder, encoder, work / folder.name, most, folder.name in split
        )
        for folder in sorted(path.parents[1] for path in data_dir.glob("*/qrels/train.tsv"))
    }
    weights = fit_ranker([found for found, _ in data.values()])
    write_json(output / PROFILE, profile | {"ranker": weights.to_json()})

    print("| NDCG@20, training split | `hybrid` | `knrm` | `knrm` fitted on the others |")
    print("|---|--:|--:|--:|")
    for name, (found, qrels) in data.items():
        others = [theirs for other, (theirs, _) in data.items() if other != name]
        rankers = [fusion.as_ranker(), weights, *([fit_ranker(others)] if others else [])]
        print(f"| {name} | " + " | ".join(f"{ndcg(found, qrels, r):.3f}" for r in rankers) + " |")


if __name__ == "__main__":
    main()
