"""Index one BEIR collection, run its judged queries and print the metrics.

python indexing/beir.py COLLECTION --index DIR
"""

from pathlib import Path

import click

from xlnet_retrieval import Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries


@click.command(cls=Reporting, help=__doc__)
@click.argument("collection", type=click.Path(exists=True, path_type=Path))
@click.option("--index", "folder", required=True, type=click.Path(path_type=Path))
@click.option("--split", default="test", show_default=True)
def main(collection: Path, folder: Path, split: str) -> None:
    qrels = collection / "qrels" / f"{split}.tsv"
    queries = judged_queries(read_queries(collection), qrels)
    with Index.create(folder) as index:
        index.add(read_corpus(collection))
        run = {
            name: {hit.id: hit.score for hit in index.search(text, k=100, passages=0)}
            for name, text in queries.items()
        }
    for metric, value in evaluate(run, qrels).items():
        print(f"{metric:<12}{value:.4f}")


if __name__ == "__main__":
    main()
