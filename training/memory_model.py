"""Train a built-in model to retrieve through its memory. The defaults made xlnet-mini-v2.

    python training/memory_model.py DATA_DIR --output DIR

It reads the training splits of DATA_DIR's collections, and the plain text in DATA_DIR/text.
DIR/changes gets the small files that a built-in model consists of, and DIR/model the whole
model. `--set memory=false` gives the same training without memory. The same command resumes.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from labelled import Labelled

from xlnet_retrieval import Document, Encoder, Index, read_corpus
from xlnet_retrieval.cli.console import note, show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.cli.train.options import assignments
from xlnet_retrieval.encoder.bundle import Bundle, load_bundle, load_transplant, save_bundle
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.checkpoint import write_tensors
from xlnet_retrieval.model.files import digest, read_json, write_json
from xlnet_retrieval.storage.vectors.int8 import unit_vectors
from xlnet_retrieval.train.finetuning.batches import Batches, PairBatch
from xlnet_retrieval.train.finetuning.models import contrastive_loss, with_walk_settings
from xlnet_retrieval.train.finetuning.negatives import CharSpan, Mined, judged_questions
from xlnet_retrieval.train.finetuning.questions import tokenised
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings, chosen_settings
from xlnet_retrieval.train.finetuning.task import FinetuneTask
from xlnet_retrieval.train.judgments import Judged
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.run_folder import claim
from xlnet_retrieval.train.loop.runtime import open_runtime
from xlnet_retrieval.train.loop.trainer import train
from xlnet_retrieval.train.transplant.run import log_progress, write_head

START = "xlnet-mini-v1"
SETTINGS = {
    "steps": 500,
    "int8": True,
    "learning_rate": 1.5e-3,
    "layer_decay": 1.0,
    "anchor": 1.0,
    "batch_size": 8,
    "window_passages": 5,
    "window_queries": 6,
    "hard_negatives": 3,
    "own_share": 0.0,
    "hidden_share": 0.5,
    "checkpoint_every": 50,
}
ENCODER_SHARES = {"fairytaleqa": 0.48, "squad-pairs": 0.14, "qmsum-dev": 0.16}  # of the steps
# Queries are cut from these. Science gets the most, since no labelled collection here has any.
TEXT_SHARES = {"craft": 0.16, "sotu": 0.04, "books": 0.02}
# For queries and passages. Labelled passages move freely, and plain text holds the rest in place.
LABELLED_ANCHORS, TEXT_ANCHORS = (1.0, 0.0), (3.0, 3.0)
_NEGATIVES = 4
_MOST_TEXT_CHARACTERS = 2_000_000


class Source(NamedTuple):
    batches: Batches
    share: float
    anchors: tuple[float, float]


class Mixture:
    """Draws each batch from one source, so that its negatives are of its answers' kind."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._shares = np.array([source.share for source in sources])

    def draw(self, rng: np.random.Generator) -> PairBatch:
        source = self._sources[rng.choice(len(self._sources), p=self._shares / self._shares.sum())]
        return replace(source.batches.draw(rng), anchors=source.anchors)


def mine(part: Labelled, encoder: Encoder, folder: Path) -> Mined:
    """Find each query's answers, and as negatives the nearest passages of other documents."""
    with Index.create(folder, encoder) as index:
        index.add(part.documents)
        with index.shards.head.store.snapshot() as snapshot:
            stored = {d.id: snapshot.encoded(snapshot.entry(d.id)) for d in part.documents}

        def best_passage(name: str) -> list[CharSpan]:
            among = list(part.qrels[name])
            hits = index.search(part.queries[name], mode="hybrid", passages=1, among=among)
            return [(hit.id, p.start, p.end) for hit in hits for p in hit.passages]

        answers = {name: part.spans.get(name) or best_passage(name) for name in part.queries}
    places = [(name, *span) for name, e in stored.items() for span in e.offsets.tolist()]
    passages = unit_vectors([e.vectors.tobytes() for e in stored.values()], encoder.dimension)
    mined = {}
    for name, query in zip(answers, encoder.embed_queries(part.queries.values()), strict=True):
        wrong: dict[str, CharSpan] = {}
        for at in np.argsort(-(passages @ query)):
            if places[at][0] not in part.qrels[name]:
                wrong.setdefault(places[at][0], places[at])
            if len(wrong) == _NEGATIVES:
                break
        mined[name] = {"answers": answers[name], "negatives": list(wrong.values())}
    return mined


def labelled_batches(
    folder: Path, start: str, source: Bundle, settings: FinetuneSettings, work: Path
) -> Batches:
    part = Labelled.read(folder).for_encoder()
    kept = work / f"{part.name}-{digest(start, part.queries)[:8]}.json"
    if not kept.exists():
        note(f"{part.name}: mining for {len(part.queries):,} queries")
        write_json(kept, mine(part, Encoder.load(start), work / part.name))
    judged = Judged(part.queries, part.qrels)
    questions = judged_questions(read_json(kept), judged, part.documents, source)
    asked = [question for group in questions.values() for question in group]
    texts = tokenised(part.documents, source.tokenizer, source.walk)
    return Batches(texts, [], asked, settings, source.walk.passage_length)


def text_batches(documents: list[Document], source: Bundle, settings: FinetuneSettings) -> Batches:
    every = sum(len(document.text) for document in documents) // _MOST_TEXT_CHARACTERS + 1
    texts = tokenised(documents[::every], source.tokenizer, source.walk)
    settings = replace(settings, batch_size=min(settings.batch_size, 6), window_queries=4)
    return Batches(texts, range(len(texts)), [], settings, source.walk.passage_length)


def write_model(
    output: Path, start: str, source: Bundle, changes: dict[str, Any], texts: list[list[str]]
) -> None:
    folder, walk = output / "changes", source.walk
    folder.mkdir(exist_ok=True)
    record = read_json(builtin.folder_of(start) / builtin.DONOR)
    write_json(folder / builtin.DONOR, record | {"after": [*record.get("after", []), start]})
    write_tensors(folder / builtin.CHANGES, changes)
    lengths = ("segment_length", "memory_length", "passage_length")
    write_head(folder, texts, **{name: getattr(walk, name) for name in lengths})
    save_bundle(load_transplant(folder, output.name), output / "model")


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--start", type=click.Choice(builtin.NAMES), default=START, show_default=True)
@click.option("--work", type=click.Path(path_type=Path), default="build/mining", show_default=True)
@click.option("--set", "given", multiple=True, callback=assignments, help="KEY=VALUE, as finetune.")
@click.option("--keep", default=0.6, show_default=True, help="Of the changes. Less forgets less.")
def main(
    data_dir: Path, output: Path, start: str, work: Path, keep: float, given: dict[str, Any]
) -> None:
    show_log()
    settings = chosen_settings(None, SETTINGS | given)
    source = with_walk_settings(load_bundle(start), settings)
    settings = settings.for_model(tuned=True, width=source.model.config.d_model)
    plain = {
        path.name.split(".")[0]: list(read_corpus(path))
        for path in sorted((data_dir / "text").iterdir())
        if path.name.split(".")[0] in TEXT_SHARES
    }
    sources = [
        Source(text_batches(documents, source, settings), TEXT_SHARES[name], TEXT_ANCHORS)
        for name, documents in plain.items()
    ]
    sources += [
        Source(
            labelled_batches(data_dir / name, start, source, settings, work),
            share,
            LABELLED_ANCHORS,
        )
        for name, share in ENCODER_SHARES.items()
        if (data_dir / name).is_dir()
    ]
    with open_runtime("auto", "auto") as runtime, claim(output / "fit", "memory", runtime) as run:
        contrast = contrastive_loss(source, settings)
        task = FinetuneTask(contrast, Mixture(sources), [], settings.seed, runtime, lambda: None)
        checkpoints = Checkpoints(run, {"start": start, **settings.fixed_on_resume()}, runtime)
        train(task, settings, runtime, checkpoints, log_progress)
    changes = {
        key: value.detach().cpu() * (1 if key.endswith(":right") else keep)
        for key, value in contrast.changes().items()
    }
    write_model(output, start, source, changes, [[d.text for d in each] for each in plain.values()])


if __name__ == "__main__":
    main()
