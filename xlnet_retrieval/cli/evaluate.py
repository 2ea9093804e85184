"""The `evaluate` command: score and compare runs."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval import evaluation
from xlnet_retrieval.cli.console import print_json, print_table
from xlnet_retrieval.cli.corpus_options import encoding_option
from xlnet_retrieval.cli.options import PATH, as_wrong_usage, checked_by, json_option
from xlnet_retrieval.evaluation.passage_metrics import parse_passage_metric
from xlnet_retrieval.evaluation.scores import scorer

if TYPE_CHECKING:
    from xlnet_retrieval.evaluation.comparison import Comparison


def _metrics(context: click.Context, _option: click.Parameter, names: list[str]) -> list[str]:
    passages = isinstance(context.params.get("spans"), Path)
    parse = parse_passage_metric if passages else evaluation.parse_metric
    with as_wrong_usage():
        return list(dict.fromkeys(parse(name).name for name in names))


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--qrels", type=PATH, help="Judgments: TREC, BEIR or irds:NAME.")
@click.option(
    "--spans",
    type=PATH,
    is_eager=True,  # it decides what --metric may be
    help="Score passage runs against these answers. Then --qrels only chooses the queries.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    callback=_metrics,
    help="ndcg@K, err@K, map, mrr, p@K or recall@K. With --spans: answer@K, mrr, coverage@TOKENS "
    "or length. Repeat it for several.",
)
@click.option(
    "--gain",
    type=click.Choice(evaluation.GAINS),
    default="exp",
    show_default=True,
    help="NDCG's gain: 2^grade - 1, or the grade itself.",
)
@click.option("--per-query", is_flag=True, help="Show each query's scores too.")
@click.option(
    "--compare",
    is_flag=True,
    help="Add intervals and tests against the first run. A table of several runs always has them.",
)
@click.option(
    "--plot",
    type=PATH,
    metavar="FILE",
    callback=checked_by("xlnet_retrieval.evaluation.plot:plot_format"),
    help="Draw the comparison, as .png, .svg or .pdf.",
)
@encoding_option
@json_option
def evaluate(
    runs: tuple[str, ...],
    qrels: Path | None,
    spans: Path | None,
    metrics: list[str],
    gain: str,
    per_query: bool,
    compare: bool,
    plot: Path | None,
    encoding: str | None,
    as_json: bool,
) -> None:
    """Score runs against judgments or spans, and compare each with the first.

    Example: xlnet-retrieve evaluate bm25.run knrm.run --qrels qrels/test.tsv
    """
    if qrels is None and spans is None:
        raise click.UsageError("Give --qrels to score documents, or --spans to score passages.")
    score = scorer(qrels, spans, metrics, gain, encoding)
    scores = {run: score(run) for run in dict.fromkeys(runs)}
    means = {run: evaluation.mean_scores(queries) for run, queries in scores.items()}
    compare = compare or (len(scores) > 1 and not as_json)
    compared = []
    if compare or plot:
        # Imported here, since numpy is slow to load.
        from xlnet_retrieval.evaluation import plot as plotting
        from xlnet_retrieval.evaluation.comparison import compare_scores, leading_metric

        compared = compare_scores(scores, metrics or [leading_metric(spans is not None)])
        if plot:
            plotting.plot(plot, compared, scores)

    if as_json:
        report: dict[str, dict[str, Any]] = {run: dict(means[run]) for run in scores}
        for run in scores if per_query else ():
            report[run]["per_query"] = scores[run]
        for row in map(asdict, compared if compare else ()):
            report[row.pop("run")].setdefault("comparison", {})[row.pop("metric")] = row
        print_json(report)
        return

    labels = ["run", "query"] if per_query else ["run"]
    rows = [[*labels, *means[runs[0]]]]
    for run, queries in scores.items():
        for query, values in [*(queries.items() if per_query else ()), ("all", means[run])]:
            rows.append([*(run, query)[: len(labels)], *(f"{v:.4f}" for v in values.values())])
    print_table(rows)
    for metric, group in groupby(compared if compare else (), key=lambda row: row.metric):
        click.echo()
        against = ["difference", "95% interval", "p", "wins", "losses"] if len(scores) > 1 else []
        print_table([["run", metric, "95% interval", *against], *map(_cells, group)])


def _cells(row: "Comparison") -> list[str]:
    cells = [row.run, f"{row.mean:.4f}", "{:.4f} to {:.4f}".format(*row.interval)]
    if row.difference_interval is not None:
        cells += [f"{row.difference:+.4f}", "{:+.4f} to {:+.4f}".format(*row.difference_interval)]
        cells += [f"{row.p:.4f}", str(row.wins), str(row.losses)]
    return cells
