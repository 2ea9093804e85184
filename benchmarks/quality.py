"""NDCG@20 of our four modes, beside BM25, a current embedder, and the two together.

    python benchmarks/quality.py DATA_DIR

DATA_DIR is a BEIR collection or a folder of them. Indexes and the peers' vectors are kept, so a
rerun only repeats the searches.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from peers import Peers, sampled

from xlnet_retrieval import Document, Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries, read_qrels
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.options import MODES
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

DEPTH = 100

Run = dict[str, dict[str, float]]


def as_run(scores: np.ndarray, queries: Sequence[str], documents: Sequence[Document]) -> Run:
    """The best documents of each query, from (queries, documents) scores."""
    return {
        name: {documents[n].id: float(row[n]) for n in np.argsort(-row)[:DEPTH]}
        for name, row in zip(queries, scores, strict=True)
    }


def our_runs(index: Index, queries: dict[str, str], documents: list[Document]) -> dict[str, Run]:
    runs = {}
    for mode in MODES:
        found = index.search_many(queries.values(), DEPTH, mode=mode, passages=0)
        scores = ({hit.id: hit.score for hit in hits} for hits in found)
        runs[f"`{mode}`"] = dict(zip(queries, scores, strict=True))
    # The index holds each document's `embed()` vector already.
    stored = [document for document in documents if document.id in index]
    with index.shards.head.store.snapshot() as snapshot:
        blobs = [snapshot.document_vectors([snapshot.entry(d.id).number])[0] for d in stored]
    vectors = unit_vectors(blobs, index.encoder.dimension)
    cosines = index.encoder.embed_queries(list(queries.values())) @ vectors.T
    return runs | {"`embed()` alone": as_run(cosines, list(queries), stored)}


def measure(
    collection: Path,
    split: str,
    work: Path,
    model: str,
    neural: bool,
    one_vector: bool,
    most: int | None,
) -> dict[str, float]:
    qrels = read_qrels(collection / "qrels" / f"{split}.tsv")
    queries = judged_queries(read_queries(collection), qrels)
    if most and most < len(queries):
        queries = sampled(queries, most)
        qrels = {name: qrels[name] for name in queries}
    documents = list(read_corpus(collection))
    note(f"{collection.name}: {len(queries):,} queries")
    peers = Peers(documents, list(queries.values()), work / "peers")
    runs = {
        name: as_run(scores, list(queries), documents)
        for name, scores in peers.of_documents(neural, one_vector).items()
    }
    with open_or_create(work / collection.name, model, device="auto", precision="auto") as index:
        index.add(documents)
        runs |= our_runs(index, queries, documents)
    return {name: evaluate(run, qrels)["ndcg@20"] for name, run in runs.items()}


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="test", show_default=True)
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--neural-peers/--no-neural-peers", "neural", default=True)
@click.option("--one-vector/--no-one-vector", default=True, help="That peer is slow on long texts.")
@click.option("--queries", "most", type=int, help="A random sample of each collection's queries.")
def main(data_dir: Path, split: str, **options: Any) -> None:
    folders = [data_dir.resolve(), *sorted(data_dir.iterdir())]
    collections = [folder for folder in folders if (folder / "qrels" / f"{split}.tsv").is_file()]
    if not collections:
        raise click.ClickException(f"{data_dir} has no collection with qrels/{split}.tsv")
    columns = [measure(each, split, **options) for each in collections]
    print("| NDCG@20 | " + " | ".join(folder.name for folder in collections) + " |")
    print("|---|" + "--:|" * len(columns))
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(f"{column[name]:.3f}" for column in columns) + " |")


if __name__ == "__main__":
    main()
