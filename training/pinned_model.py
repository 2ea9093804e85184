"""Train a model with pinned memory and a fixed attention bias. The defaults made xlnet-mini-v3.

    python training/pinned_model.py DATA_DIR --output DIR

It reads the training splits of DATA_DIR's collections, and the plain text in DATA_DIR/text.
DIR/changes gets the small files that a built-in model consists of, and DIR/model the whole
model. `--no-memory` gives the same training with no memory and no pins. The same command resumes.

n queries, P passages, T tokens, D model width.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from fixed_bias import CLAMP_LENGTH, FixedBias
from labelled import Labelled
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel
from windows import Batch, Windows

from xlnet_retrieval import Document, read_corpus
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.devices import CPU, has_fast_bf16
from xlnet_retrieval.encoder.backends.relations import RELATIVE_WEIGHTS
from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.bundle import Bundle, load_bundle, load_transplant, save_bundle
from xlnet_retrieval.model import builtin, hub
from xlnet_retrieval.model.checkpoint import assemble, write_tensors
from xlnet_retrieval.model.files import digest, read_json, write_json
from xlnet_retrieval.train.finetuning.walk import TrainableWalk
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.run_folder import claim
from xlnet_retrieval.train.loop.runtime import open_runtime
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import MicroBatch, Task
from xlnet_retrieval.train.loop.trainer import train
from xlnet_retrieval.train.lora import LINEAR_MAPS, TrainableChanges, zero_changes
from xlnet_retrieval.train.transplant.run import log_progress, write_head


class Contrast(NamedTuple):
    """How the ranking task is weighed."""

    own_document: float = 0.5  # the share with negatives from the query's own document alone
    best_match: float = 1.0  # the weight of the term for tokens, beside that for vectors


class Source(NamedTuple):
    """A share of the steps, and how those steps are drawn and weighed."""

    share: float
    contrast: float = 1.0
    passage_anchor: float = 0.0
    decoys: float = 0.15  # the share of documents whose pins are another's prose
    ranking: Contrast = Contrast()


START = "xlnet-mini-v2"
WALK = {"memory_length": 32, "pinned_length": 48, "part_length": 1536}
# Where the opening names nothing, it must not colour every passage of the document.
UNNAMED: dict[str, Any] = {"decoys": 0.5, "ranking": Contrast(own_document=0.25)}
# `trials` is left out, to show what happens on a collection that the model has not seen.
LABELLED = {
    "cuad-train": Source(0.10, decoys=0),
    "timeqa-train": Source(0.09, passage_anchor=0.3, decoys=0),
    "fairytaleqa": Source(0.16, **UNNAMED),
    "qmsum-dev": Source(0.08, **UNNAMED),
    "selqa": Source(0.11, passage_anchor=0.5),
    "squad-pairs": Source(0.15, passage_anchor=0.5),
    "medquad": Source(0.04, passage_anchor=0.5),
    "scifact": Source(0.05, passage_anchor=1.0),
}
# Plain text is held close to the donor, for the sake of fields that have no labels.
PLAIN = {
    "craft": Source(0.16, 0.3, 2.0),
    "sotu": Source(0.03, 0.3, 2.0),
    "books": Source(0.03, 0.3, 2.0),
}
MIX = LABELLED | PLAIN
RANK, LEARNING_RATE, BIAS_RATE = 32, 1.2e-3, 3e-2
FROZEN_LAYERS = 2  # which saves a quarter of the time
SCALE = 20.0
QUERY_ANCHOR, POOLED_ANCHOR, TOKEN_ANCHOR = 0.7, 4.0, 2.0
PINNED_SHARE = 0.15  # of the pins' mean state, in what the donor makes of a passage
_MOST_TEXT_CHARACTERS = 3_000_000


def pooled(states: Tensor, lengths: Sequence[int] | np.ndarray) -> Tensor:
    """The mean of each run of (T, D) states."""
    counts = torch.as_tensor(lengths, device=states.device)
    sums = states.new_zeros(len(counts), states.shape[1])
    return sums.index_add(0, torch.repeat_interleave(counts), states) / counts[:, None]


def drift(states: Tensor, targets: Tensor, vectors: Tensor, target_vectors: Tensor) -> Tensor:
    """How far token states, and the vectors pooled from them, lie from a teacher's."""
    tokens = 1 - functional.cosine_similarity(states, targets).mean()
    whole = 1 - functional.cosine_similarity(vectors, target_vectors).mean()
    return TOKEN_ANCHOR * tokens + POOLED_ANCHOR * whole


def best_matches(batch: Batch, queries: Tensor, passages: Tensor) -> Tensor:
    """(n, P) Each query token's best cosine in a passage, averaged by IDF, as the rankers do."""
    lengths = torch.as_tensor(batch.passage_lengths)[:, None]
    places = lengths.cumsum(0) - lengths + torch.arange(int(lengths.max())).minimum(lengths - 1)
    queries, passages = functional.normalize(queries), functional.normalize(passages)
    with torch.no_grad():  # only the best match has a gradient, so the rest need no keeping
        cosines = (passages @ queries.T)[places]  # (P, tokens, query tokens)
        best = places.to(queries.device).gather(1, cosines.argmax(dim=1))
    with torch.autocast(queries.device.type, enabled=False):
        matches = (passages @ queries.T).gather(0, best).T
    idf = torch.as_tensor(batch.idf, device=queries.device)[:, None]
    counts = list(map(len, batch.queries))
    return pooled(matches * idf, counts) / pooled(idf, counts)


def contrast(batch: Batch, scores: Tensor, own_document: float) -> Tensor:
    """The loss of (n, P) scores, among all passages and among those of the query's document."""
    positive, ignored, own = (
        torch.as_tensor(mask, device=scores.device)
        for mask in (batch.positive, batch.ignored, batch.same_document)
    )
    right, everywhere, within = (
        (SCALE * scores).masked_fill(~mask, -torch.inf).logsumexp(dim=1)
        for mask in (positive, ~ignored, own & ~ignored)
    )
    return (torch.lerp(everywhere, within, own_document) - right).mean()


def ranking_terms(
    batch: Batch, queries: Tensor, passages: Tensor, weights: Contrast
) -> dict[str, Tensor]:
    """The contrastive terms, from the token states of a batch's queries and passages."""
    left = functional.normalize(pooled(queries, list(map(len, batch.queries))))
    right = functional.normalize(pooled(passages, batch.passage_lengths))
    with torch.autocast(queries.device.type, enabled=False):
        by_vectors = contrast(batch, left @ right.T, weights.own_document)
    by_tokens = contrast(batch, best_matches(batch, queries, passages), weights.own_document)
    return {"vectors": by_vectors, "best_match": weights.best_match * by_tokens}


class Donor(nn.Module):
    """The frozen donor, which reads each text after its pins."""

    def __init__(self, source: Bundle) -> None:
        super().__init__()
        record = read_json(builtin.folder_of(source.name) / builtin.DONOR)
        folder = hub.fetch(record["repository"], record["revision"], list(record["sha256"]))
        self.bert, self._tokenizer = AutoModel.from_pretrained(folder), source.tokenizer
        self.requires_grad_(False).to(torch.bfloat16 if has_fast_bf16(CPU) else torch.float32)

    @torch.no_grad()
    def forward(self, texts: Sequence[Pinned]) -> tuple[Tensor, Tensor]:
        """The (T, D) states of the texts' tokens, and for each token the mean of its pins'."""
        cls, sep = self._tokenizer.cls_id, self._tokenizer.sep_id
        rows = [torch.tensor([cls, *pins, *ids, sep]) for ids, pins in texts]
        ids = pad_sequence(rows, batch_first=True, padding_value=-1).to(self.bert.device)
        ids = functional.pad(ids, (0, -ids.shape[1] % 16), value=-1)  # few shapes to compile
        states = self.bert.eval()(ids.clamp_min(0), ids >= 0).last_hidden_state.float()
        own, pinned = [], []
        for row, (text, pins) in zip(states, texts, strict=True):
            own.append(row[1 + len(pins) :][: len(text)])
            pinned.append((row[1 : 1 + len(pins)].sum(0) / max(len(pins), 1)).expand_as(own[-1]))
        return torch.cat(own), torch.cat(pinned)


class Student(TrainableChanges):
    """LoRA and a fixed bias on a model, above its `frozen` lowest layers."""

    def __init__(self, source: Bundle, texts: list[list[str]], rank: int, frozen: int) -> None:
        torch.manual_seed(0)
        weights, tokenizer = source.model.state_dict(), source.tokenizer
        trained = {
            name: weight
            for name, weight in weights.items()
            if name.startswith("layer.")
            and int(name.split(".")[1]) >= frozen
            and not name.endswith(RELATIVE_WEIGHTS)
        }
        super().__init__(zero_changes(trained, LINEAR_MAPS, rank))
        ending = (tokenizer.sep_id, tokenizer.cls_id)
        ends = [tokenizer.encode(text[-2000:]).ids[:62] for each in texts for text in each[:8]]
        sample = torch.tensor([[*np.resize(ids, 62), *ending] for ids in ends])
        self.bias = FixedBias(source.model, sample, frozen)
        model = assemble(replace(source.model.config, clamp_len=CLAMP_LENGTH), weights, Path())
        self.walk = TrainableWalk(model, source.walk, ending).requires_grad_(False)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": list(self.values), "lr": LEARNING_RATE},
            {"params": list(self.bias.parameters()), "lr": BIAS_RATE},
        ]

    def changes(self) -> dict[str, Tensor]:
        return super().changes() | self.bias.changes()


class PinnedLoss(Student):
    """Teaches a model to rank passages, and to stay near the donor."""

    def __init__(self, source: Bundle, texts: list[list[str]]) -> None:
        super().__init__(source, texts, RANK, FROZEN_LAYERS)
        self.donor = Donor(source)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        source, read = MIX[batch.source], self.walk.reader(self.changes())
        queries, passages = read(batch.queries).float(), read(batch.windows).float()
        ranking = ranking_terms(batch, queries, passages, source.ranking)
        terms = {name: source.contrast * term for name, term in ranking.items()}

        targets, _ = self.donor(list(map(Pinned.bare, batch.queries)))
        lengths = list(map(len, batch.queries))
        vectors = pooled(queries, lengths), pooled(targets, lengths)
        terms["anchor"] = QUERY_ANCHOR * drift(queries, targets, *vectors)
        if source.passage_anchor:
            targets, pins = self.donor(batch.passages())
            whole = (passages, targets + PINNED_SHARE * pins)
            vectors = [pooled(states, batch.passage_lengths) for states in whole]
            terms["anchor"] += source.passage_anchor * drift(passages, targets, *vectors)
        return terms


class Mixture(Task):
    """Draws each batch from one source, so that its negatives are of its answers' kind."""

    def __init__(
        self,
        module: nn.Module,
        sources: Sequence[Windows],
        seed: int,
        mix: Mapping[str, Source] = MIX,
    ) -> None:
        self.module, self._sources, self._seed, self._mix = module, sources, seed, mix
        shares = np.array([mix[source.name].share for source in sources])
        self._thresholds = np.cumsum(shares / shares.sum())[:-1]

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.module.parameter_groups()

    def micro_batches(self, step: int) -> list[MicroBatch]:
        # Multiples of the golden ratio spread each source's steps evenly.
        source = self._sources[np.searchsorted(self._thresholds, step * 0.6180339887 % 1)]
        rng = np.random.default_rng([self._seed, step])
        batch = source.draw(rng, self._mix[source.name].decoys)
        return [MicroBatch(batch, batch.tokens)]


def read_sources(data_dir: Path, source: Bundle) -> tuple[list[Windows], list[list[str]], str]:
    """Each source's windows, the plain texts, and a digest of all the data."""
    plain: dict[str, list[Document]] = {}
    for path in sorted((data_dir / "text").iterdir()):
        if (name := path.name.split(".")[0]) in PLAIN:
            documents = list(read_corpus(path))
            every = sum(len(document.text) for document in documents) // _MOST_TEXT_CHARACTERS + 1
            plain[name] = documents[::every]
    folders = [data_dir / name for name in LABELLED if (data_dir / name).is_dir()]
    parts = {folder.name: Labelled.read(folder).for_encoder() for folder in folders}
    sources = [Windows(name, documents, source) for name, documents in plain.items()]
    sources += [Windows(name, part.documents, source, part) for name, part in parts.items()]
    texts = [[document.text for document in documents] for documents in plain.values()]
    return sources, texts, digest(texts, [part.queries for part in parts.values()])[:16]


def fit(task: Task, output: Path, steps: int, identity: dict[str, Any]) -> None:
    settings = LoopSettings(
        steps=steps, warmup_share=0.04, weight_decay=0.0, adam_beta2=0.98, checkpoint_every=100
    )
    with open_runtime() as runtime, claim(output / "fit", "pinned", runtime) as run:
        checkpoints = Checkpoints(run, identity | settings.fixed_on_resume(), runtime)
        train(task, settings, runtime, checkpoints, log_progress)


def write_changes(output: Path, source: Bundle, changes: dict[str, Tensor], **more: Any) -> Path:
    """Write the changes to `source`, with `more` for their record, and return their folder."""
    folder = output / "changes"
    folder.mkdir(exist_ok=True)
    record = read_json(builtin.folder_of(source.name) / builtin.DONOR)
    after = [*record.get("after", []), source.name]
    write_json(folder / builtin.DONOR, record | {"after": after, **more})
    stored = {
        key: value.detach().cpu().to(torch.float32 if exact else torch.float16)
        for key, value in changes.items()
        for exact in [key.split(":")[0].endswith(RELATIVE_WEIGHTS)]
    }
    write_tensors(folder / builtin.CHANGES, stored)
    return folder


def write_model(
    output: Path, source: Bundle, changes: dict[str, Tensor], texts: list[list[str]], **more: Any
) -> None:
    """Write the changes, a head that is fitted to `texts`, and the whole model."""
    folder = write_changes(output, source, changes, **more)
    lengths = {n: value for n, value in asdict(source.walk).items() if n.endswith("_length")}
    write_head(folder, texts, **lengths)
    save_bundle(load_transplant(folder, output.name), output / "model")


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--steps", default=900, show_default=True)
@click.option("--memory/--no-memory", default=True)
def main(data_dir: Path, output: Path, steps: int, memory: bool) -> None:
    show_log()
    source = load_bundle(START).rewalked(**WALK).rewalked(memory_length=None if memory else 0)
    sources, texts, data = read_sources(data_dir, source)
    loss = PinnedLoss(source, texts)
    fit(Mixture(loss, sources, 0), output, steps, {"data": data, **source.walk.to_json()})
    write_model(output, source, loss.changes(), texts, clamp_len=CLAMP_LENGTH)


if __name__ == "__main__":
    main()
