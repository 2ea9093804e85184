"""Make the multilingual built-in model, with both its rankers. The defaults made xlnet-multi-v1.

    python training/multilingual_model.py DATA_DIR --output DIR

It transplants the donor, trains it to rank passages, and fits the rankers to other documents.
It reads the training splits of DATA_DIR's collections, and the plain text in DATA_DIR/text. It
keeps clear of SQuAD, which XQuAD translates. DIR/changes gets the small files that a built-in
model consists of. The same command again resumes.
"""

import random
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from default_ranker import LEFT_TO_USERS, PENALTY
from labelled import Labelled
from pinned_model import Contrast, Mixture, Source, fit, ranking_terms
from windows import Batch
from windows import Windows as QuestionWindows

from xlnet_retrieval import Document, Encoder, Index, ModelError, read_corpus
from xlnet_retrieval.cli.console import note, show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.devices import CPU
from xlnet_retrieval.encoder.bundle import Bundle, load_transplant
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.evaluation.spans import Span
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.checkpoint import read_tensors, write_tensors
from xlnet_retrieval.model.files import digest, read_json, write_json
from xlnet_retrieval.model.folder import HEAD, PROFILE
from xlnet_retrieval.ranking import knrm, passages
from xlnet_retrieval.ranking.passages import PassageWeights, weights_to_json
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.train.corpus import sample_corpus
from xlnet_retrieval.train.finetuning.walk import TrainableWalk
from xlnet_retrieval.train.loop.run_folder import claim
from xlnet_retrieval.train.loop.runtime import open_runtime
from xlnet_retrieval.train.lora import LINEAR_MAPS, TrainableChanges, zero_changes
from xlnet_retrieval.train.ranker.examples import examples
from xlnet_retrieval.train.ranker.fit import CandidateList, balanced, fit_ranker
from xlnet_retrieval.train.ranker.passage_fit import PassageExample, fit_passages
from xlnet_retrieval.train.ranker.passages import answered, passage_examples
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
# The encoder's questions. French is left out, to show what a language gains that it has not seen.
SHARES = {"drcd-zh": 0.3, "jsquad-ja": 0.3, "selqa": 0.2, "fairytaleqa": 0.2}
CONTRAST = Contrast(own_document=0.3, best_match=0.5)
MIX = {name: Source(share, decoys=0, ranking=CONTRAST) for name, share in SHARES.items()}
RANK, LEARNING_RATE, FROZEN_LAYERS = 16, 8e-4, 1 / 3
BLEND = 0.6  # the share of the training's changes that the model keeps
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
    passages: list[PassageExample]


class RankingLoss(TrainableChanges):
    """LoRA on a model's upper layers, which learns to rank passages."""

    def __init__(self, source: Bundle) -> None:
        torch.manual_seed(0)
        lowest, tokenizer = int(FROZEN_LAYERS * source.walk.layer), source.tokenizer
        trained = {
            name: weight
            for name, weight in source.model.state_dict().items()
            if name.endswith(LINEAR_MAPS) and int(name.split(".")[1]) >= lowest
        }
        super().__init__(zero_changes(trained, LINEAR_MAPS, RANK))
        ending = (tokenizer.sep_id, tokenizer.cls_id)
        self.walk = TrainableWalk(source.model, source.walk, ending).requires_grad_(False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.values), "lr": LEARNING_RATE}]

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        read = self.walk.reader(self.changes())
        queries, passages = read(batch.queries).float(), read(batch.windows).float()
        return ranking_terms(batch, queries, passages, MIX[batch.source].ranking)


def write_transplant(folder: Path, texts: list[list[str]], steps: int) -> None:
    donor, config = read_embedder(DONOR, REVISION), TransplantConfig(steps=steps)
    with open_runtime() as runtime, claim(folder.with_name("transplant"), KIND, runtime) as work:
        fitted = fit_transplant(donor, Windows(texts, donor, SWAPPED), config, runtime, work)
    # The position keys are badly conditioned. Half precision does for the rest.
    changes = {k: t if "rel_attn.r:" in k else t.half() for k, t in fitted.changes.stored().items()}
    write_changes(folder, DONOR, donor.folder, changes)
    write_head(folder, texts, **WALK)


def learn_to_rank(data_dir: Path, start: Path, steps: int) -> dict[str, torch.Tensor]:
    source = load_transplant(start, start.name)
    folders = [data_dir / name for name in MIX if (data_dir / name).is_dir()]
    parts = [Labelled.read(folder).for_encoder() for folder in folders]
    sources = [QuestionWindows(part.name, part.documents, source, part) for part in parts]
    loss, data = RankingLoss(source), digest([part.queries for part in parts])[:16]
    fit(Mixture(loss, sources, 0, MIX), start.parent, steps, {"data": data})
    return {key: change.detach().cpu() for key, change in loss.changes().items()}


def write_blend(start: Path, folder: Path, learned: dict[str, torch.Tensor]) -> None:
    """Add `BLEND` of the learned changes to the transplant's, as more rank in each factor."""
    changes = read_tensors(start / builtin.CHANGES)
    for key, factor in learned.items():
        factor, axis = (BLEND * factor, 1) if key.endswith(":left") else (factor, 0)
        changes[key] = torch.cat([changes[key], factor.half()], dim=axis)
    folder.mkdir(exist_ok=True)
    shutil.copy(start / builtin.DONOR, folder)
    write_tensors(folder / builtin.CHANGES, changes)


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
    part = Labelled.read(folder).for_ranker()
    part = part.about(part.judged_documents)
    documents, spans = in_pieces(part)
    chosen = random.Random(0).sample(sorted(spans), min(most, len(spans)))
    queries = {name: part.queries[name] for name in chosen}
    qrels = {name: {span.document: 1 for span in spans[name]} for name in chosen}
    note(f"{folder.name}: {len(queries):,} queries, {len(documents):,} pieces")
    with Index.create(work / folder.name, encoder, language=COLLECTIONS[folder.name]) as index:
        index.add(documents)
        found = examples(index, queries, qrels, DEPTH)
        shown = passage_examples(index, queries, spans)
    used = ~np.isin(knrm.FEATURES, LEFT_TO_USERS)
    lists = [CandidateList(e.features * used, e.grades, e.length) for e in found]
    return Taught(lists, [example for own in shown.values() for example in own])


def fit_rankers(data: Sequence[Taught], steps: int) -> tuple[RankerWeights, PassageWeights]:
    """Fit both rankers, starting from the English ones."""
    start = read_json(builtin.folder_of(RANKER_START) / PROFILE)["ranker"]
    ranker = fit_ranker(
        balanced([each.lists for each in data]),
        knrm.FEATURES,
        RankerWeights.from_json(start, RANKER_START, ModelError),
        penalty=PENALTY,
    )
    return ranker, fit_passages([each.passages for each in data], steps, passages.default_weights())


def firsts(rankers: tuple[RankerWeights, PassageWeights], data: Taught) -> str:
    """How often the right piece comes first, and the right passage of that piece."""
    best = [c.grades[knrm.score(rankers[0], c.features, c.length).argmax()] for c in data.lists]
    return f"{np.mean(best):.3f}, {answered(rankers[1], data.passages):.3f}"


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--steps", default=300, show_default=True, help="Of the transplant.")
@click.option("--ranking-steps", default=300, show_default=True, help="Of the encoder's training.")
@click.option("--ranker-steps", default=300, show_default=True, help="Of the passage ranker.")
@click.option("--queries", "most", default=300, show_default=True, help="The most a collection.")
def main(
    data_dir: Path, output: Path, steps: int, ranking_steps: int, ranker_steps: int, most: int
) -> None:
    show_log()
    start, folder = output / "start", output / "changes"
    texts = [sample_corpus(read_corpus(data_dir / n), TEXT_CHARACTERS).excerpts for n in TEXTS]
    if not (start / HEAD).exists():
        write_transplant(start, texts, steps)
    if not (folder / HEAD).exists():
        write_blend(start, folder, learn_to_rank(data_dir, start, ranking_steps))
        write_head(folder, texts, **WALK)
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
