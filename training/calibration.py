"""Calibrate the confidence of passages, on training splits only.

    python training/calibration.py DATA_DIR [--output MODEL_DIR] [--model MODEL]

With a folder as --output, it becomes that model's own, in MODEL_DIR/retrieval.json. By default it
is the one that the package ships for models with none. Fit the model's rankers first: this reads
their scores, and reuses the indexes that passage_ranker.py has left in --work.

Each question is asked twice, once with its documents filtered out. Some are asked of only a few
documents, or in another mode. Those that are labelled as having no answer are asked once.
"""

import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from passage_ranker import labelled_index
from scipy.optimize import minimize

from xlnet_retrieval import Encoder, Index
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation.spans import Span
from xlnet_retrieval.model.files import read_json, write_json
from xlnet_retrieval.model.folder import PROFILE
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import confidence
from xlnet_retrieval.ranking.confidence import Calibration
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.search.selection import Selection

# The most questions of each collection. Documentation is the most like what users search.
QUESTIONS = {
    "documentation-train": 900,
    "selqa": 200,
    "fairytaleqa": 150,
    "timeqa-train": 120,
    "medquad": 60,
}
PASSAGES = 5  # of each search
FEW_DOCUMENTS, SHARE_WITH_FEW = (1, 2, 5, 10), 0.4
MODES = ("knrm", "knrm", "knrm", "knrm", "hybrid", "dense")
PENALTY = 0.02  # on the squared weights
PACKAGE_MODEL = "xlnet-mini-v3"
OUTPUT = Path(confidence.__file__).with_name(confidence.WEIGHTS_FILE)

Example = tuple[np.ndarray, bool]  # a passage's features, and whether it answers


def judged(
    index: Index, question: str, among: Sequence[str], mode: str, answers: Sequence[Span]
) -> Iterator[Example]:
    options = SearchOptions(k=PASSAGES, unit="passage", among=tuple(among), mode=mode)
    with index.shards.searching([question], Selection.of(options), dense=True) as (shards, asked):
        ranking = pipeline.rank(shards, asked[0], options, index.shards.ranker(shards, options))
        found = shards.passages(*ranking, ranking.sharpness)
    for hit, _, judgment in found:
        start, end = hit.passages[0].start, hit.passages[0].end
        if judgment:
            yield (
                judgment.features,
                any(d == hit.id and a < end and start < b for d, a, b in answers),
            )


def examples_of(folder: Path, work: Path, encoder: Encoder) -> Iterator[Example]:
    rng = random.Random(0)
    with labelled_index(folder, work, encoder) as (index, documents, queries, spans):
        ids, names = sorted(document.id for document in documents), sorted(queries)
        chosen = rng.sample(names, min(QUESTIONS[folder.name], len(names)))
        note(f"{folder.name}: {len(chosen):,} questions")
        for name in chosen:
            own = sorted({span.document for span in spans[name]})
            others, mode = [id for id in ids if id not in own], rng.choice(MODES)
            if rng.random() < SHARE_WITH_FEW:
                others = rng.sample(others, min(rng.choice(FEW_DOCUMENTS), len(others)))
            # With one other document, the first search has the question's own alone.
            yield from judged(index, queries[name], [*own, *others[1:]], mode, spans[name])
            yield from judged(index, queries[name], others, mode, ())
        if (unanswered := folder / "unanswered.jsonl").exists():
            for row in map(json.loads, unanswered.read_text(encoding="utf-8").splitlines()):
                if row["about"] in ids:
                    yield from judged(index, row["text"], ids, "knrm", ())


def fit(examples: Sequence[Example]) -> Calibration:
    """Find the weights that make the labels likeliest."""
    table, answers = map(np.array, zip(*examples, strict=True))
    first, second = len(confidence.DOCUMENT_FEATURES) + 1, len(confidence.PASSAGE_FEATURES) + 1

    def loss(weights: np.ndarray) -> float:
        chances = confidence.chances(Calibration(*np.split(weights, [first])), table)
        likelihoods = np.where(answers, chances, 1 - chances).clip(1e-9)
        return float(PENALTY * weights @ weights - np.log(likelihoods).sum()) / len(answers)

    # Both factors start out favouring what they stand for, or they could trade places.
    start = np.zeros(first + second)
    start[confidence.DOCUMENT_FEATURES.index("ahead")] = 1
    start[first + confidence.PASSAGE_FEATURES.index("share")] = 1
    return Calibration(*np.split(minimize(loss, start, method="BFGS").x, [first]))


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", type=click.Path(path_type=Path), default=OUTPUT)
@click.option("--model", help=f"The encoder: by default MODEL_DIR's, or else {PACKAGE_MODEL}.")
@click.option("--work", type=click.Path(path_type=Path), default="build/ranker", show_default=True)
def main(data_dir: Path, output: Path, model: str | None, work: Path) -> None:
    folders = [data_dir / name for name in QUESTIONS if (data_dir / name).is_dir()]
    if not folders:
        raise click.ClickException(f"{data_dir} has none of {', '.join(QUESTIONS)}")
    profile = read_json(output / PROFILE) if output.is_dir() else None
    encoder = Encoder.load(model or (PACKAGE_MODEL if profile is None else str(output)))
    data = {folder.name: list(examples_of(folder, work, encoder)) for folder in folders}
    calibration = fit([example for examples in data.values() for example in examples])
    if profile is None:
        output.write_text(json.dumps(calibration.to_json()) + "\n", encoding="utf-8")
    else:
        write_json(output / PROFILE, profile | {"confidence": calibration.to_json()})

    print("| Training split | Passages | Answer | Expected to |\n|---|--:|--:|--:|")
    for name, examples in data.items():
        table, answers = map(np.array, zip(*examples, strict=True))
        expected = confidence.chances(calibration, table).sum()
        print(f"| {name} | {len(answers)} | {answers.sum()} | {expected:.0f} |")


if __name__ == "__main__":
    main()
