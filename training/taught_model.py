"""Teach a model with pins from labelled questions and a teacher. The defaults made xlnet-mini-v4.

    python training/documentation.py DATA_DIR
    python training/taught_model.py DATA_DIR --output DIR [--recipe more-questions]

Its output is that of pinned_model.py. The same command resumes.

n queries, P passages, T tokens, D model width, C code bits, N documents of a collection.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from labelled import Labelled
from pinned_model import SCALE, contrast, fit, pooled, write_changes
from teacher import Teacher
from torch import Tensor, nn
from torch.nn import functional
from windows import Batch, Stretches, Windows

from xlnet_retrieval import read_corpus
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.backends.relations import RELATIVE_WEIGHTS
from xlnet_retrieval.encoder.bundle import (
    Bundle,
    load_bundle,
    load_transplant,
    save_bundle,
    write_profile,
)
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.train.finetuning.walk import TrainableWalk
from xlnet_retrieval.train.loop.task import MicroBatch, Task
from xlnet_retrieval.train.lora import LINEAR_MAPS, TrainableChanges, zero_changes


class Source(NamedTuple):
    """A share of the steps, and the weights of their losses."""

    share: float
    labels: float = 1.0
    teacher: float = 0.0
    whole: float = 0.0  # of the loss for the whole document's vector
    decoys: float = 0.15  # the share of documents whose pins are another's prose
    own_document: float = 0.5  # the share with negatives from the query's own document alone


class Recipe(NamedTuple):
    start: str  # the model to teach
    mix: dict[str, Source]
    steps: int
    share: float  # of the change that is kept


QUESTIONS, MORE_QUESTIONS, PLAIN = "documentation-train", "documentation-more-train", "craft"
MIX = {
    QUESTIONS: Source(0.50, teacher=0.7, whole=0.15, decoys=0.05, own_document=0.3),
    "fairytaleqa": Source(0.12, labels=0.6, whole=1.0, decoys=0.3, own_document=0.25),
    "qmsum-dev": Source(0.03, whole=0.5, decoys=0.5, own_document=0.25),
    "cuad-train": Source(0.06, decoys=0),
    "timeqa-train": Source(0.05, whole=0.2, decoys=0),
    "squad-pairs": Source(0.04, teacher=0.5),
    "selqa": Source(0.05, teacher=0.5, whole=0.3),
    "medquad": Source(0.02),
    "scifact": Source(0.05, teacher=1.0),
    PLAIN: Source(0.08, labels=0.2, teacher=1.0),
}
# The teacher takes longer than the student, so it is kept for text that has few labels.
LATER_MIX = {
    QUESTIONS: Source(0.20, whole=0.15, decoys=0.05, own_document=0.3),
    MORE_QUESTIONS: Source(0.46, whole=0.15, decoys=0.05, own_document=0.3),
    **{
        name: MIX[name]._replace(share=share)
        for name, share in {
            "fairytaleqa": 0.13,
            "qmsum-dev": 0.02,
            "cuad-train": 0.035,
            "timeqa-train": 0.03,
            "squad-pairs": 0.025,
            "selqa": 0.03,
            "medquad": 0.01,
            "scifact": 0.02,
            PLAIN: 0.04,
        }.items()
    },
}
RECIPES = {
    "xlnet-mini-v4": Recipe("xlnet-mini-v3", MIX, steps=2000, share=0.6),
    "more-questions": Recipe("xlnet-mini-v4", LATER_MIX, steps=2800, share=0.4),
}
RANK, FROZEN_LAYERS = 64, 1
LEARNING_RATE, PROJECTION_RATE = 5e-4, 3e-4
UNANSWERED = 4  # further questions about each document, for the loss of its whole vector
_LEAST_FRESH_SHARE = 0.25  # of a document's vector, which the rest of the batches stand in for
_DOCUMENT_SCALE = 30.0


def signs(values: Tensor) -> Tensor:
    """The signs of (T, C) values, with the gradient of a smooth step."""
    smooth = torch.tanh(values / values.detach().square().mean(dim=1, keepdim=True).sqrt())
    return smooth + (values.sign() - smooth).detach()


class Student(TrainableChanges):
    """LoRA above a model's `frozen` lowest layers, and the projection that gives token codes."""

    def __init__(self, source: Bundle, rank: int, frozen: int) -> None:
        torch.manual_seed(0)
        trained = {
            name: weight
            for name, weight in source.model.state_dict().items()
            if name.startswith("layer.")
            and int(name.split(".")[1]) >= frozen
            and not name.endswith(RELATIVE_WEIGHTS)
        }
        super().__init__(zero_changes(trained, LINEAR_MAPS, rank))
        ending = (source.tokenizer.sep_id, source.tokenizer.cls_id)
        self.walk = TrainableWalk(source.model, source.walk, ending).requires_grad_(False)
        self.code_mean = nn.Parameter(torch.tensor(source.head.code_mean))  # (D,)
        self.projection = nn.Parameter(torch.tensor(source.head.projection))  # (D, C)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": list(self.values), "lr": LEARNING_RATE},
            {"params": [self.code_mean, self.projection], "lr": PROJECTION_RATE},
        ]

    def read(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The (T, D) states of the batch's queries, and those of its passages."""
        states = self.walk.reader(self.changes())([*batch.queries, *batch.windows]).float()
        return states[: len(batch.idf)], states[len(batch.idf) :]

    def project(self, states: Tensor) -> Tensor:
        return (functional.normalize(states) - self.code_mean) @ self.projection

    def best_matches(self, batch: Batch, queries: Tensor, passages: Tensor) -> Tensor:
        """(n, P) Each query token's best match with a passage's codes, averaged by IDF."""
        lengths = torch.as_tensor(batch.passage_lengths)[:, None]
        places = lengths.cumsum(0) - lengths + torch.arange(int(lengths.max())).minimum(lengths - 1)
        left = functional.normalize(self.project(queries), p=1)
        matches = signs(self.project(passages)) @ left.T  # (T, query tokens)
        best = places.to(left.device).gather(1, matches.detach()[places].argmax(dim=1))
        idf = torch.as_tensor(batch.idf, device=left.device)[:, None]
        counts = list(map(len, batch.queries))
        return pooled(matches.gather(0, best).T * idf, counts) / pooled(idf, counts)


def label_terms(batch: Batch, source: Source, **scores: Tensor) -> dict[str, Tensor]:
    """The contrastive loss of each kind of (n, P) scores, for queries that the batch answers."""
    rows = batch.positive.any(axis=1)
    masks = {n: getattr(batch, n)[rows] for n in ("positive", "ignored", "same_document")}
    answered = replace(batch, **masks)
    return {
        name: source.labels * contrast(answered, each[rows], source.own_document)
        for name, each in scores.items()
    }


def ranking_divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean KL divergence of each row's softmax from a teacher's."""
    shares = logits.log_softmax(dim=1), targets.log_softmax(dim=1)
    return functional.kl_div(*shares, reduction="batchmean", log_target=True)


class DocumentVectors(nn.Module):
    """Running means of a collection's document vectors, since a batch holds only a few windows."""

    def __init__(self, documents: int, width: int) -> None:
        super().__init__()
        self.means = nn.Buffer(torch.zeros(documents, width))  # (N, D)
        self.visits = nn.Buffer(torch.zeros(documents))  # (N,)

    def forward(self, batch: Batch, queries: Tensor, passages: Tensor) -> Tensor:
        """The loss of finding each query's document, given unit query and passage vectors."""
        owners, lengths, about = (
            torch.as_tensor(array, device=queries.device)
            for array in (batch.owners, batch.passage_lengths, batch.about)
        )
        tokens = torch.zeros_like(self.visits).index_add(0, owners, lengths.float())[:, None]
        sums = torch.zeros_like(self.means).index_add(0, owners, passages * lengths[:, None])
        self.visits += tokens[:, 0] > 0
        share = (tokens > 0) * (1 / self.visits[:, None]).clamp(_LEAST_FRESH_SHARE, 1)
        means = torch.lerp(self.means.clone(), sums / tokens.clamp_min(1), share)
        self.means.copy_(means.detach())
        logits = _DOCUMENT_SCALE * queries @ functional.normalize(means).T
        return functional.cross_entropy(logits.masked_fill(self.visits == 0, -torch.inf), about)


class TaughtLoss(Student):
    """Teaches a model the labels, the teacher's rankings and which document a query is about."""

    def __init__(
        self,
        source: Bundle,
        sources: Sequence[Windows],
        mix: Mapping[str, Source],
        rank: int = RANK,
        frozen: int = FROZEN_LAYERS,
    ) -> None:
        super().__init__(source, rank, frozen)
        self.mix, self._teacher, width = mix, Teacher(), source.weights.config.d_model
        self.documents = nn.ModuleDict(
            {
                each.name: DocumentVectors(len(each.documents), width)
                for each in sources
                if mix[each.name].whole
            }
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        queries, passages = self.read(batch)
        with torch.autocast(queries.device.type, enabled=False):
            return self.terms(batch, self.mix[batch.source], queries, passages)

    def terms(
        self, batch: Batch, source: Source, queries: Tensor, passages: Tensor
    ) -> dict[str, Tensor]:
        left = functional.normalize(pooled(queries, list(map(len, batch.queries))))
        right = functional.normalize(pooled(passages, batch.passage_lengths))
        matches = self.best_matches(batch, queries, passages)
        terms = label_terms(batch, source, vectors=left @ right.T, best_match=matches)
        if source.whole:
            terms["whole"] = source.whole * self.documents[batch.source](batch, left, right)
        if source.teacher:
            ours, theirs = torch.cat([left, right]), self._teacher(batch.texts).to(left.device)
            itself = -1e4 * torch.eye(len(ours), device=left.device)
            logits = SCALE * ours @ ours.T + itself, Teacher.SCALE * theirs @ theirs.T + itself
            terms["teacher"] = source.teacher * ranking_divergence(*logits)
        return terms


class Mixture(Task):
    """Draws each batch from one source. A step's batch follows from the seed alone."""

    def __init__(self, module: TaughtLoss, sources: Sequence[Windows], seed: int) -> None:
        self.module, self._batches = module, enumerate(_mixed(sources, module.mix, seed))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.module.parameter_groups()

    def carried(self) -> dict[str, Tensor]:
        return dict(self.module.documents.named_buffers())

    def micro_batches(self, step: int) -> list[MicroBatch]:
        # Drawing is quick, so a resumed run draws its way to the step.
        batch = next(batch for number, batch in self._batches if number == step)
        return [MicroBatch(batch, batch.tokens)]


def _mixed(sources: Sequence[Windows], mix: Mapping[str, Source], seed: int) -> Iterator[Batch]:
    rng = np.random.default_rng(seed)
    shares = np.array([mix[source.name].share for source in sources])
    thresholds = np.cumsum(shares / shares.sum())[:-1]
    streams = [source.batches(rng, mix[source.name].decoys) for source in sources]
    for step in count():
        # Multiples of the golden ratio spread each source's steps evenly.
        yield next(streams[np.searchsorted(thresholds, step * 0.6180339887 % 1)])


def with_fewer_questions(part: Labelled, most: int) -> Labelled:
    """Keep whole documents, at random, until they have about `most` questions."""
    ids = sorted(part.judged_documents)
    share = min(most / len(part.queries), 1)
    return part.about(set(random.Random(0).sample(ids, len(ids))[: round(share * len(ids))]))


def read_sources(
    data_dir: Path, source: Bundle, mix: Mapping[str, Source], most: int | None = None
) -> tuple[list[Windows], str]:
    """The windows of each source that DATA_DIR has, and a digest of their questions."""
    folders = [data_dir / name for name in mix if (data_dir / name).is_dir()]
    parts = {folder.name: Labelled.read(folder).for_encoder() for folder in folders}
    asked = [name for name in (QUESTIONS, MORE_QUESTIONS) if name in mix]
    for name in asked:
        if name not in parts:
            raise click.ClickException(f"{data_dir} has no {name}: run training/documentation.py")
        parts[name] = with_fewer_questions(parts[name], most or len(parts[name].queries))
    sources: list[Windows] = [
        Stretches(part, source)
        if name in asked
        else Windows(name, part.documents, source, part, UNANSWERED * (mix[name].whole > 0))
        for name, part in parts.items()
    ]
    for path in data_dir.glob(f"text/{PLAIN}.*"):
        sources.append(Windows(PLAIN, list(read_corpus(path)), source))
    return sources, digest([part.queries for part in parts.values()])[:16]


def scaled(changes: Mapping[str, Tensor], share: float) -> dict[str, Tensor]:
    return {key: t if key.endswith(":right") else share * t for key, t in changes.items()}


def write_model(output: Path, source: Bundle, student: Student, share: float, **more: Any) -> None:
    """Write `share` of the student's changes, and the whole model, with the source's rankers."""
    folder = write_changes(output, source, scaled(student.changes(), share), **more)
    learned = {n: getattr(student, n).detach().cpu().numpy() for n in ("code_mean", "projection")}
    made = digest([array.tolist() for array in learned.values()])
    write_profile(replace(source, head=replace(source.head, **learned), head_digest=made), folder)
    save_bundle(load_transplant(folder, output.name), output / "model")


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--recipe", "name", type=click.Choice(list(RECIPES)), default="xlnet-mini-v4")
@click.option("--steps", type=click.IntRange(1), help="By default, the recipe's.")
@click.option("--questions", "most", type=int, help="Keep so many of each set on documentation.")
@click.option("--share", type=float, help="Of the change, to keep. By default, the recipe's.")
def main(
    data_dir: Path,
    output: Path,
    name: str,
    steps: int | None,
    most: int | None,
    share: float | None,
) -> None:
    show_log()
    recipe = RECIPES[name]
    source = load_bundle(recipe.start).rewalked(embed_as_indexed=True)
    sources, data = read_sources(data_dir, source, recipe.mix, most)
    loss = TaughtLoss(source, sources, recipe.mix)
    fit(Mixture(loss, sources, 0), output, steps or recipe.steps, {"data": data})
    write_model(output, source, loss, recipe.share if share is None else share)


if __name__ == "__main__":
    main()
