"""Make the multilingual built-in model, with both its rankers. The defaults made xlnet-multi-v1.

    python training/multilingual_model.py DATA_DIR --output DIR

It reads the training splits of DATA_DIR's collections, and the plain text in DATA_DIR/text. It
keeps clear of SQuAD, which XQuAD translates. DIR/changes gets the small files that a built-in
model consists of. The same command again resumes.
"""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from default_ranker import LEFT_TO_USERS, PENALTY
from labelled import Labelled

from xlnet_retrieval import Document, Encoder, Index, ModelError, read_corpus
from xlnet_retrieval.cli.console import note, show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.devices import CPU
from xlnet_retrieval.encoder.bundle import load_transplant
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.evaluation.spans import Span
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.files import read_json, write_json
from xlnet_retrieval.model.folder import HEAD, PROFILE
from xlnet_retrieval.ranking import knrm, passages
from xlnet_retrieval.ranking.passages import PassageWeights, weights_to_json
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.train.corpus import sample_corpus
from xlnet_retrieval.train.loop.run_folder import claim
from xlnet_retrieval.train.loop.runtime import open_runtime
from xlnet_retrieval.train.ranker.examples import examples
from xlnet_retrieval.train.ranker.fit import CandidateList, balanced, fit_ranker
from xlnet_retrieval.train.ranker.passage_fit import Lesson, fit_passages
from xlnet_retrieval.train.ranker.passages import answered, lessons
from xlnet_retrieval.train.transplant.embedder import read_embedder
from xlnet_retrieval.train.transplant.run import (
    KIND,
    WALK,
    fit_transplant,
    write_changes,
    write_head,
)
from xlnet_retrieval.train.transplant.settings import TransplantConfig
from xlnet_retrieval.train.transplant.windows import Windows

DONOR = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
TEXTS = ("piaf-fr", "drcd-zh", "jsquad-ja", "text/books.jsonl.gz", "text/craft.jsonl.gz")
TEXT_CHARACTERS, SWAPPED = 400_000, 0.2
# The collections that the rankers learn from, and their languages.
COLLECTIONS = {
    "piaf-fr": "french",
    "drcd-zh": "chinese",
    "jsquad-ja": "japanese",
    "fairytaleqa": "english",
}
# In UTF-8 bytes: how much of each collection is encoded, and the pieces that it is cut into.
COLLECTION_BYTES, PIECE_BYTES = 200_000, 2500
DEPTH = 20  # candidates for each query
RANKER_START = "xlnet-mini-v2"  # whose ranker has seen long queries and long documents


class Taught(NamedTuple):
    """What each ranker is shown for a collection's queries."""

    lists: list[CandidateList]
    lessons: list[Lesson]


def write_encoder(data_dir: Path, output: Path, steps: int) -> None:
    texts = [sample_corpus(read_corpus(data_dir / n), TEXT_CHARACTERS).excerpts for n in TEXTS]
    donor, config = read_embedder(DONOR, REVISION), TransplantConfig(steps=steps)
    with open_runtime() as runtime, claim(output / "transplant", KIND, runtime) as work:
        fitted = fit_transplant(donor, Windows(texts, donor, SWAPPED), config, runtime, work)
    # The position keys are badly conditioned. Half precision does for the rest.
    changes = {k: t if "rel_attn.r:" in k else t.half() for k, t in fitted.changes.stored().items()}
    write_changes(output / "changes", DONOR, donor.folder, changes)
    write_head(output / "changes", texts, **WALK)


def in_pieces(part: Labelled) -> tuple[list[Document], dict[str, list[Span]]]:
    """Cut some documents between paragraphs, so that a query's rivals share its subject."""
    pieces, size = {}, 0
    for document in random.Random(0).sample(part.documents, len(part.documents)):
        if (size := size + len(document.text.encode())) > COLLECTION_BYTES and pieces:
            break
        start = 0
        for end in [*(m.end() for m in re.finditer(r"\n+", document.text)), len(document.text)]:
            text = document.text[start:end]
            if len(text.encode()) >= PIECE_BYTES or (end == len(document.text) and text):
                pieces[document.id, start, end] = replace(
                    document, id=f"{document.id}:{start}", text=text
                )
                start = end
    spans = defaultdict(list)
    for name in part.queries:
        for (owner, start, end), piece in pieces.items():
            for document, first, last in part.spans.get(name, ()):
                if document == owner and start <= first < end:
                    spans[name].append(Span(piece.id, first - start, min(last, end) - start))
    return list(pieces.values()), dict(spans)


def taught_by(folder: Path, encoder: Encoder, work: Path, most: int) -> Taught:
    part = Labelled.read(folder)
    documents, spans = in_pieces(part)
    chosen = random.Random(0).sample(sorted(spans), min(most, len(spans)))
    queries = {name: part.queries[name] for name in chosen}
    qrels = {name: {span.document: 1 for span in spans[name]} for name in chosen}
    note(f"{folder.name}: {len(queries):,} queries, {len(documents):,} pieces")
    with Index.create(work / folder.name, encoder, language=COLLECTIONS[folder.name]) as index:
        index.add(documents)
        found, shown = examples(index, queries, qrels, DEPTH), lessons(index, queries, spans)
    used = ~np.isin(knrm.FEATURES, LEFT_TO_USERS)
    lists = [CandidateList(e.features * used, e.grades, e.length) for e in found]
    return Taught(lists, [lesson for own in shown.values() for lesson in own])


def fit_rankers(data: Sequence[Taught], steps: int) -> tuple[RankerWeights, PassageWeights]:
    """Fit both rankers, starting from the English ones."""
    start = read_json(builtin.folder_of(RANKER_START) / PROFILE)["ranker"]
    ranker = fit_ranker(
        balanced([each.lists for each in data]),
        knrm.FEATURES,
        RankerWeights.from_json(start, RANKER_START, ModelError),
        penalty=PENALTY,
    )
    return ranker, fit_passages([each.lessons for each in data], steps, passages.default_weights())


def firsts(rankers: tuple[RankerWeights, PassageWeights], data: Taught) -> str:
    """How often the right piece comes first, and the right passage of that piece."""
    best = [c.grades[knrm.score(rankers[0], c.features, c.length).argmax()] for c in data.lists]
    return f"{np.mean(best):.3f}, {answered(rankers[1], data.lessons):.3f}"


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--steps", default=300, show_default=True, help="Of the transplant.")
@click.option("--ranker-steps", default=300, show_default=True, help="Of the passage ranker.")
@click.option("--queries", "most", default=300, show_default=True, help="The most a collection.")
def main(data_dir: Path, output: Path, steps: int, ranker_steps: int, most: int) -> None:
    show_log()
    folder = output / "changes"
    if not (folder / HEAD).exists():
        write_encoder(data_dir, output, steps)
    # Under a built-in name, so that the indexes below hold no copy of it.
    encoder = Encoder(Engine(load_transplant(folder, builtin.MULTILINGUAL_MODEL), CPU, "auto"))
    data = {n: taught_by(data_dir / n, encoder, output / "indexes", most) for n in COLLECTIONS}
    rankers = fit_rankers(list(data.values()), ranker_steps)
    stored = {"ranker": rankers[0].to_json(), "passage_ranker": weights_to_json(rankers[1])}
    write_json(folder / PROFILE, read_json(folder / PROFILE) | stored)

    print("| Right piece, right passage | Fitted on all | Fitted on the others |\n|---|--:|--:|")
    for name, own in data.items():
        blind = fit_rankers([other for other in data.values() if other is not own], ranker_steps)
        print(f"| {name} | {firsts(rankers, own)} | {firsts(blind, own)} |", flush=True)


if __name__ == "__main__":
    main()
