"""The XLNet paper's ClueWeb09-B experiment: rerank a run's top 100 with K-NRM on a frozen XLNet.

    python indexing/clueweb09.py ClueWeb09_English_1 --run baseline.run --output experiment \\
        --topics wt09.xml --topics wt10.xml --qrels qrels.09 --qrels qrels.10

This is `xlnet-retrieve experiment` at the paper's depth, with the results as the paper's table.
"""

from pathlib import Path

import click

from xlnet_retrieval import read_corpus
from xlnet_retrieval.cli.console import progress, show_log, stages, warn
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.cli.options import machine_options
from xlnet_retrieval.evaluation.comparison import format_p
from xlnet_retrieval.train.experiment.design import read_design
from xlnet_retrieval.train.experiment.results import SYSTEMS
from xlnet_retrieval.train.experiment.run import cross_validate, index_candidates

FILE = click.Path(exists=True, path_type=Path)
INPUT = click.Path(path_type=Path)  # a file or irds:NAME; its reader names a missing one
PAPER_DEPTH = 100


@click.command(cls=Reporting, help=__doc__)
@click.argument("corpus", nargs=-1, required=True, type=INPUT)
@click.option("--run", "baseline", required=True, type=FILE, help="The run to rerank.")
@click.option("--topics", required=True, multiple=True, type=INPUT, help="One for each year.")
@click.option("--qrels", required=True, multiple=True, type=INPUT, help="One for each year.")
@click.option("--output", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", help="The paper used a pretrained one: xlnet/xlnet-base-cased.")
@click.option("--layer", type=int, help="The layer that gives the token vectors.")
@click.option("--folds", type=click.IntRange(min=2), default=5, show_default=True)
@machine_options
def main(
    corpus: tuple[Path, ...],
    baseline: Path,
    topics: tuple[Path, ...],
    qrels: tuple[Path, ...],
    output: Path,
    model: str | None,
    layer: int | None,
    folds: int,
    **machine: str,
) -> None:
    show_log()
    design = read_design(baseline, topics, qrels, depth=PAPER_DEPTH, folds=folds)
    source = read_corpus(corpus, on_skip=lambda error: warn(f"skipped {error}"), exclude=[output])
    with progress("Indexing", "tokens") as report:
        index = index_candidates(design, source, output, model, report, layer=layer, **machine)
    with index, stages() as show_stage:
        results = cross_validate(design, index, output, show_stage)

    print("| | NDCG@20 | ERR@20 |\n|---|--:|--:|")
    for system, name in SYSTEMS.items():
        cells = [
            f"{row.mean:.3f}" + ("" if row.p is None else f" ({format_p(row.p)})")
            for row in results.overall
            if row.run == system
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
