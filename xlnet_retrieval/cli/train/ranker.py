"""The `train-ranker` command."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import note, print_json, print_table, stages
from xlnet_retrieval.cli.corpus_options import encoding_option, query_field_option
from xlnet_retrieval.cli.options import (
    PATH,
    fold_options,
    index_option,
    json_option,
    machine_options,
    require_free,
    require_replaceable_run,
)
from xlnet_retrieval.corpus import read_queries
from xlnet_retrieval.evaluation import write_run

if TYPE_CHECKING:
    from xlnet_retrieval.evaluation.runs import Ranked


@click.command("train-ranker")
@click.option("--queries", type=PATH, required=True, help="A file of queries.")
@query_field_option
@encoding_option
@click.option("--qrels", type=PATH, help="Their judgments.")
@click.option("--spans", type=PATH, help="Where their answers lie: trains the passage ranker.")
@index_option
@fold_options
@click.option("--plain", is_flag=True, help="The paper's K-NRM, which encodes at query time.")
@click.option("--rerank", type=PATH, metavar="RUN", help="Rerank this run, and compare with it.")
@click.option(
    "--rerank-depth",
    type=click.IntRange(min=1),
    help="Candidates for each query.  [default: 20, or 100 with --rerank]",
)
@click.option("--output-run", type=PATH, metavar="RUN", help="Write the held-out folds' run.")
@click.option("--dry-run", is_flag=True, help="Report, but leave the index as it is.")
@json_option
@machine_options
def train_ranker(
    queries: Path,
    query_field: str | None,
    encoding: str | None,
    qrels: Path | None,
    folder: Path,
    output_run: Path | None,
    dry_run: bool,
    as_json: bool,
    device: str,
    precision: str,
    **options: Any,
) -> None:
    """Train an index's KNRM ranker on your judgments, and keep it if it is better.

    With --spans it trains the passage ranker instead, and --qrels only picks the queries.

    Example: xlnet-retrieve train-ranker --queries queries.tsv --qrels qrels.txt
    """
    from xlnet_retrieval import Index, train_ranker

    by_passage = options["spans"] is not None
    if qrels is None and not by_passage:
        raise click.UsageError("give --qrels, or --spans")
    if by_passage and output_run is not None:
        raise click.UsageError("--output-run does not apply to --spans")
    options |= {"encoding": encoding, "store": not dry_run}
    texts, summary = read_queries(queries, field=query_field, encoding=encoding), {}

    def results() -> Iterator[tuple[str, "Ranked"]]:
        with Index.open(folder, device=device, precision=precision) as index, stages() as show:
            report = train_ranker(index, texts, qrels, progress=show, **options)
        summary.update(asdict(report))
        yield from summary.pop("run").items()

    if output_run is None:
        list(results())
    else:  # the file is opened first, so a bad path is found before the training
        require_free(output_run, "--output-run", folder, queries, qrels, options["rerank"])
        require_replaceable_run(output_run, "--output-run")
        write_run(output_run, results(), tag="xlnet-knrm")
    if as_json:
        print_json(summary)
        return
    metric = "answer@1" if by_passage else "ndcg@20"
    cells = [f"{summary[name]:.4f}" for name in ("before", "after", "p")]
    before = "before" if options["rerank"] is None else f"of {options['rerank']}"
    print_table(
        [
            ["held-out queries", f"{metric} {before}", f"{metric} after", "p"],
            [f"{summary['queries']:,}", *cells],
        ]
    )
    if summary["stored"]:
        note(f"The new ranker is better, and {folder} now uses it.")
    elif dry_run:
        note(f"This was a dry run, so {folder} is unchanged.")
    elif summary["after"] > summary["before"]:
        note(f"The index's own ranker scores {summary['current']:.4f}, so {folder} is unchanged.")
    else:
        note(f"It is no better, so {folder} is unchanged.")
