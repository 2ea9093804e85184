"""The XLNet paper's ClueWeb09-B experiment: rerank a run's top 100 with K-NRM on a frozen XLNet.

    python indexing/clueweb09.py ClueWeb09_English_1 --run baseline.run --output experiment \\
        --topics wt09.xml --topics wt10.xml --qrels qrels.09 --qrels qrels.10

Only the run's candidates are encoded. Each ranker is cross-validated by query. Any corpus, queries
and judgments that xlnet-retrieve reads will do, `irds:NAME` and five-column prels too.
The same command again goes on where it stopped.
"""

from pathlib import Path

import click

from xlnet_retrieval import InputError, compare, read_corpus, read_queries, train_ranker, write_run
from xlnet_retrieval.cli.console import progress, show_log, warn
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.cli.options import machine_options, require_free
from xlnet_retrieval.evaluation import read_qrels, read_run
from xlnet_retrieval.evaluation.runs import ranking
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.index.runs import RUN_DEPTH, only_in

FILE = click.Path(exists=True, path_type=Path)
INPUT = click.Path(path_type=Path)  # a file or irds:NAME; its reader names a missing one
METRICS = ("ndcg@20", "err@20")
RANKERS = {"plain": "plain K-NRM", "knrm": "our KNRM"}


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
    for file in RANKERS:
        require_free(output / f"{file}.run", "--output", output / "index", baseline, *qrels)
    queries, judged = judged_topics(topics, qrels)
    given = {
        name: {document: scores[document] for document in ranking(scores)[:RUN_DEPTH]}
        for name, scores in read_run(baseline).items()
        if name in queries
    }
    if not given:
        raise InputError(f"{baseline} has none of the judged topics; their ids must match")
    runs = {"the given run": given}
    source = read_corpus(corpus, on_skip=lambda error: warn(f"skipped {error}"), exclude=[output])
    with open_or_create(output / "index", model, layer=layer, **machine) as index:
        with progress("Indexing", "documents") as report:

            def show(_tokens: int, _characters: float) -> None:
                report(source.read_bytes / (source.total_bytes or 1), len(index))

            index.add(only_in(given, source), progress=show)
        for file, name in RANKERS.items():
            options = {"folds": folds, "plain": file == "plain", "rerank": given, "store": False}
            # A query with nothing relevant at hand cannot be trained on, and keeps its order.
            runs[name] = given | train_ranker(index, queries, judged, **options).run
            write_run(output / f"{file}.run", runs[name], tag=file)

    rows = compare(runs, judged, metrics=METRICS)
    print("| | NDCG@20 | ERR@20 |\n|---|--:|--:|")
    for name in runs:
        cells = [
            f"{row.mean:.3f}" + ("" if row.p is None else f" (p = {row.p:.3f})")
            for row in rows
            if row.run == name
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def judged_topics(
    topics: tuple[Path, ...], qrels: tuple[Path, ...]
) -> tuple[dict[str, str], dict[str, dict[str, int]]]:
    """The topics that have judgments, and those judgments. Several files may judge one topic."""
    texts = {name: text for path in topics for name, text in read_queries(path).items()}
    judged: dict[str, dict[str, int]] = {}
    for path in qrels:
        for name, grades in read_qrels(path).items():
            judged.setdefault(name, {}).update(grades)
    if not (queries := {name: text for name, text in texts.items() if name in judged}):
        raise InputError("none of the --topics is judged in the --qrels; their ids must match")
    if unknown := sorted(judged.keys() - queries.keys()):
        warn(f"left out {len(unknown)} judged topics that --topics lacks (such as {unknown[0]!r})")
    return queries, {name: judged[name] for name in queries}


if __name__ == "__main__":
    main()
