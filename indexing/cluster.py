"""Index a corpus on a Ray cluster. Run it again to go on after a stop.

ray start --head                     on the machine that is to hold the index
ray start --address HEAD:6379        on each of the others
python indexing/cluster.py CORPUS... --index DIR

Every machine needs xlnet-retrieval with the ray extra. Those that have the corpus at the same path
share the reading too.
"""

from pathlib import Path

import click

from xlnet_retrieval import Index, read_corpus
from xlnet_retrieval.cli.console import show_log, warn
from xlnet_retrieval.cli.errors import Reporting


@click.command(cls=Reporting, help=__doc__)
@click.argument("corpus", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--index", "folder", required=True, type=click.Path(path_type=Path))
@click.option("--ray", "address", default="auto", show_default=True, metavar="ADDRESS")
def main(corpus: tuple[Path, ...], folder: Path, address: str) -> None:
    show_log()
    with Index.create(folder) as index:
        documents = read_corpus(corpus, on_skip=lambda error: warn(str(error)))
        summary = index.add(documents, ray=address)
        print(f"{summary.added:,} added, {summary.unchanged:,} unchanged, {len(index):,} in all")


if __name__ == "__main__":
    main()
