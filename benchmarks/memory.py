"""What segment memory is worth: a model, against itself without memory and a model trained without.

    python benchmarks/memory.py COLLECTION... [--trained-without MODEL_DIR]

Each COLLECTION is a BEIR folder. Indexes are kept beside those of quality.py.
"""

from pathlib import Path

import click
import numpy as np
from quality import search_all

from xlnet_retrieval import evaluate_per_query, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries
from xlnet_retrieval.evaluation.comparison import randomisation_test
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.model.builtin import DEFAULT_MODEL


def scores(
    collection: Path, split: str, work: Path, model: str, memory: int | None, mode: str
) -> np.ndarray:
    """Each judged query's NDCG@20."""
    qrels, run = collection / "qrels" / f"{split}.tsv", work / f"{split}-{mode}.run"
    queries = judged_queries(read_queries(collection), qrels)
    options = {"device": "auto", "precision": "auto", "memory_length": memory}
    with open_or_create(work / "index", model, **options) as index:
        index.add(read_corpus(collection))
        search_all(index, queries, mode, run)
    found = evaluate_per_query(run, qrels)
    return np.array([found[name]["ndcg@20"] for name in queries])


def cell(without: list[np.ndarray], with_memory: list[np.ndarray]) -> str:
    """Each collection counts alike, however many queries it has."""
    gaps = [(a - b) / len(a) / len(without) for a, b in zip(with_memory, without, strict=True)]
    gain, p = sum(gap.sum() for gap in gaps), randomisation_test(1000 * np.concatenate(gaps))
    chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    return f"{np.mean([each.mean() for each in without]):.3f} ({gain:+.3f}, {chance})"


@click.command(cls=Reporting, help=__doc__)
@click.argument(
    "collections", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--split", default="test", show_default=True)
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--trained-without", help="The model of the same training with memory=false.")
def main(
    collections: list[Path], split: str, work: Path, model: str, trained_without: str | None
) -> None:
    def measure(folder: str, model: str, memory: int | None, mode: str) -> list[np.ndarray]:
        return [scores(c, split, work / c.name / folder, model, memory, mode) for c in collections]

    names = " | ".join(collection.name for collection in collections)
    print(f"| NDCG@20 (memory's gain) | {names} | Mean |\n|---|" + "--:|" * (len(collections) + 1))
    for mode in ("dense", "knrm"):
        ours = measure("", model, None, mode)
        means = [each.mean() for each in ours]
        print(f"| `{mode}` | " + " | ".join(f"{m:.3f}" for m in [*means, np.mean(means)]) + " |")
        rivals = {"with `--no-memory`": measure("no-memory", model, 0, mode)}
        if trained_without and mode == "dense":
            rivals["trained and run without"] = measure("trained-without", trained_without, 0, mode)
        for name, theirs in rivals.items():
            cells = [cell([b], [a]) for a, b in zip(ours, theirs, strict=True)]
            print(f"| `{mode}`, {name} | " + " | ".join([*cells, cell(theirs, ours)]) + " |")


if __name__ == "__main__":
    main()
