"""The `experiment` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import note, print_json, print_table, progress, stages
from xlnet_retrieval.cli.corpus_options import ReadingOptions, query_field_option, reading_options
from xlnet_retrieval.cli.options import (
    PATH,
    fold_options,
    json_option,
    layer_option,
    machine_options,
    model_option,
    option,
    was_given,
)
from xlnet_retrieval.cli.skips import warn_of_skips
from xlnet_retrieval.errors import InputError

if TYPE_CHECKING:
    from xlnet_retrieval.train.experiment.results import Results


@click.command()
@click.argument("corpus", nargs=-1, required=True, type=PATH)
@click.option("--run", type=PATH, required=True, metavar="RUN", help="The run to rerank and beat.")
@click.option("--queries", type=PATH, required=True, multiple=True, help="A file of queries.")
@query_field_option
@click.option("--qrels", type=PATH, required=True, multiple=True, help="A file of judgments.")
@click.option("--output", type=PATH, required=True, metavar="DIR", help="The folder to write.")
@option("--rerank-depth", type=click.IntRange(2), default=100, help="Candidates for each query.")
@fold_options
@click.option("--fold-file", type=PATH, help="Your own folds: lines of QUERY FOLD, or JSON lists.")
@reading_options
@model_option
@layer_option
@click.option("--language", metavar="NAME", help="The language of BM25's stemmer and stop words.")
@json_option
@machine_options
def experiment(
    corpus: tuple[Path, ...],
    run: Path,
    queries: tuple[Path, ...],
    query_field: str | None,
    qrels: tuple[Path, ...],
    output: Path,
    rerank_depth: int,
    folds: int,
    fold_file: Path | None,
    seed: int,
    reading: ReadingOptions,
    model: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Rerank a run with plain K-NRM and with our ranker, and cross-validate both against it.

    Only the run's candidates in CORPUS are encoded. The same command again reuses their index.

    Example: xlnet-retrieve experiment docs --run a.run --queries q.tsv --qrels q.txt --output out
    """
    from xlnet_retrieval.train.experiment.design import read_design
    from xlnet_retrieval.train.experiment.run import cross_validate, index_candidates

    if fold_file and was_given("folds"):
        raise click.UsageError("give --folds or --fold-file, not both")
    design = read_design(
        run,
        queries,
        qrels,
        depth=rerank_depth,
        folds=fold_file or folds,
        seed=seed,
        query_field=query_field,
        encoding=reading.keywords["encoding"],
    )
    output = output.expanduser()
    skipped: list[InputError] = []
    source = reading.corpus(corpus, skipped.append, outputs=[output])
    try:
        with progress("Indexing", "tokens") as report:
            index = index_candidates(design, source, output, model, report, **settings)
    finally:
        warn_of_skips(skipped)
    with index, stages() as show_stage:
        results = cross_validate(design, index, output, show_stage)
    if as_json:
        print_json(asdict(results))
    else:
        _print_tables(results)
    note(f"Wrote the runs, folds, scores and kernel features to {output}.")


def _print_tables(results: "Results") -> None:
    """Print a table for each metric, with a row for each system and a column for each fold."""
    from xlnet_retrieval.evaluation.comparison import format_p
    from xlnet_retrieval.train.experiment.results import METRICS, SYSTEMS

    rows: list[list[str]] = []
    for metric in METRICS:
        rows += [[], [metric, *(f"fold {name}" for name in results.folds), "all"]]
        for row in (row for row in results.overall if row.metric == metric):
            scores = [*(fold[row.run][metric] for fold in results.folds.values()), row.mean]
            test = [] if row.p is None else [format_p(row.p)]
            rows.append([SYSTEMS[row.run], *(f"{score:.4f}" for score in scores), *test])
    print_table(rows[1:])
