"""Whether a passage's confidence tells that there is an answer, and how often it is right.

    python benchmarks/confidence.py DATA_DIR documentation-test meetings --manuals FOLDER

Each collection is a BEIR folder with a spans.jsonl, and FOLDER is that of manuals.py. Each question
is asked twice, once with its documents filtered out. The area under the ROC curve is the chance
that the best confidence is higher for a question that has its documents than for one that has not.
--plot draws how often the passages of both searches answer, by their confidence.
"""

import random
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from manuals import read_manuals
from matplotlib.figure import Figure
from passages import documents_in
from scipy.stats import mannwhitneyu

from xlnet_retrieval import Document, Index, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation.spans import Span, read_spans
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.ranking.confidence import LOW

PASSAGES = 5  # of each search
EDGES = np.array([0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9, 1.001])  # of the plot's bins
AROUND_EIGHT = (0.7, 0.9)
FEWEST_IN_A_BIN = 10
HEADER = (
    "| Collection | Questions | Area under the ROC curve | Passages at .7 to .9 that answer "
    '| "Nothing seems to answer": with the document | without it |\n|---|' + "--:|" * 5
)

Collection = tuple[list[Document], dict[str, str], dict[str, list[Span]]]


class Outcome(NamedTuple):
    """Q questions, N passages."""

    best: np.ndarray  # (2, Q) each one's best confidence, with its documents and without
    confidences: np.ndarray  # (N,)
    answers: np.ndarray  # (N,)


def read_collection(folder: Path) -> Collection:
    documents = documents_in(folder)
    spans = read_spans(folder / "spans.jsonl")
    return documents, {n: text for n, text in read_queries(folder).items() if n in spans}, spans


def ask_twice(index: Index, collection: Collection, most: int) -> Outcome:
    documents, questions, gold = collection
    ids, best, passages = {document.id for document in documents}, [], []
    for name in random.Random(0).sample(sorted(questions), min(most, len(questions))):
        for among in (None, sorted(ids - {span.document for span in gold[name]})):
            hits = index.search(questions[name], PASSAGES, unit="passage", among=among)
            found = [(hit.id, passage) for hit in hits for passage in hit.passages]
            best.append(max((passage.confidence for _, passage in found), default=0.0))
            passages += (
                (p.confidence, any(d == id and a < p.end and p.start < b for d, a, b in gold[name]))
                for id, p in found
            )
    return Outcome(np.reshape(best, (-1, 2)).T, *np.array(passages).T)


def row(name: str, outcome: Outcome) -> str:
    present, absent = outcome.best
    area = mannwhitneyu(present, absent).statistic / len(present) ** 2
    low, high = AROUND_EIGHT
    likely = outcome.answers[(low <= outcome.confidences) & (outcome.confidences < high)]
    return (
        f"| {name} | {len(present)} | {area:.3f} | {likely.sum():.0f} of {len(likely)} "
        f"| {(present < LOW).mean():.2f} | {(absent < LOW).mean():.2f} |"
    )


def plot(path: Path, outcomes: dict[str, Outcome]) -> None:
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for name, (_, confidences, answers) in outcomes.items():
        bins = [np.digitize(confidences, EDGES) == at for at in range(1, len(EDGES))]
        bins = [members for members in bins if members.sum() >= FEWEST_IN_A_BIN]
        given, shares = (np.array([v[m].mean() for m in bins]) for v in (confidences, answers))
        errors = np.sqrt(shares * (1 - shares) / [members.sum() for members in bins])
        axes.errorbar(given, shares, errors, marker="o", markersize=4, capsize=2, label=name)
    axes.set(xlabel="confidence", ylabel="share that answer, with its standard error")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--manuals", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--queries", "most", default=600, show_default=True, help="The most a collection.")
@click.option("--plot", "picture", type=click.Path(path_type=Path))
def main(
    data_dir: Path,
    names: tuple[str, ...],
    manuals: Path | None,
    work: Path,
    model: str,
    most: int,
    picture: Path | None,
) -> None:
    collections = {"manuals": read_manuals(manuals)} if manuals else {}
    collections |= {name: read_collection(data_dir / name) for name in names}
    print(HEADER)
    outcomes = {}
    for name, collection in collections.items():
        with open_or_create(work / name, model, device="auto", precision="auto") as index:
            index.add(collection[0])
            outcomes[name] = ask_twice(index, collection, most)
        print(row(name, outcomes[name]), flush=True)
    if picture:
        plot(picture, outcomes)


if __name__ == "__main__":
    main()
