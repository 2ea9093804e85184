"""`evaluate`."""

import json
from pathlib import Path

import click

from xlnet_retrieval import evaluation
from xlnet_retrieval.cli.console import printable
from xlnet_retrieval.cli.options import PATH, json_option
from xlnet_retrieval.errors import ConfigError


def _metrics(_context: click.Context, _option: click.Parameter, names: list[str]) -> list[str]:
    try:
        return [evaluation.parse_metric(name).name for name in names]
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--qrels", type=PATH, required=True, help="Judgments, in TREC or BEIR form.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    callback=_metrics,
    help="ndcg@K, err@K, map, mrr, p@K or recall@K. Repeat it for several.",
)
@click.option(
    "--gain",
    type=click.Choice(evaluation.GAINS),
    default="exp",
    show_default=True,
    help="NDCG's gain: 2^grade - 1, or the grade itself.",
)
@click.option("--per-query", is_flag=True, help="Show each query's scores too.")
@json_option
def evaluate(
    runs: tuple[str, ...],
    qrels: Path,
    metrics: list[str],
    gain: str,
    per_query: bool,
    as_json: bool,
) -> None:
    """Score TREC runs against judgments.

    Example: xlnet-retrieve evaluate bm25.run knrm.run --qrels qrels/test.tsv
    """
    scores = {
        run: evaluation.evaluate_per_query(run, qrels, metrics=metrics, gain=gain) for run in runs
    }
    means = {run: evaluation.mean_scores(queries) for run, queries in scores.items()}
    if as_json:
        extra = {run: {"per_query": scores[run]} if per_query else {} for run in runs}
        click.echo(json.dumps({run: {**means[run], **extra[run]} for run in runs}))
        return

    labels = ["run", "query"] if per_query else ["run"]
    rows = [[*labels, *means[runs[0]]]]
    for run, queries in scores.items():
        for query, values in [*(queries.items() if per_query else ()), ("all", means[run])]:
            names = [printable(name) for name in (run, query)[: len(labels)]]
            rows.append([*names, *(f"{value:.4f}" for value in values.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
