"""Distil a model into two of its layers. The defaults made xlnet-nano-v1.

    python training/nano_model.py DATA_DIR --output DIR

Its data and output are those of pinned_model.py, and it keeps the teacher's KNRM ranker. The same
command resumes.
"""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch
from pinned_model import (
    MIX,
    Mixture,
    Student,
    drift,
    fit,
    pooled,
    ranking_terms,
    read_sources,
    write_model,
)
from torch import Tensor
from windows import Batch

from xlnet_retrieval import Encoder
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.checkpoint import assemble
from xlnet_retrieval.model.donor import fitting_config, with_layers
from xlnet_retrieval.model.files import read_json, write_json
from xlnet_retrieval.model.folder import PROFILE
from xlnet_retrieval.model.weights import Weights

TEACHER = "xlnet-mini-v3"
LAYERS, MEMORY_LENGTH = [0, 5], 16
RANK, RATE_FACTOR = 128, 1.5
RANKING_WEIGHT, QUERY_ANCHOR, PASSAGE_ANCHOR = 0.4, 1.0, 1.5


def imitation_terms(
    teacher: Engine, batch: Batch, queries: Tensor, passages: Tensor
) -> dict[str, Tensor]:
    """How far the states of a batch's queries and passages lie from the teacher's."""
    terms = {}
    for name, weight, states, texts, lengths in (
        ("queries", QUERY_ANCHOR, queries, batch.queries, list(map(len, batch.queries))),
        ("passages", PASSAGE_ANCHOR, passages, batch.windows, batch.passage_lengths),
    ):
        targets = torch.from_numpy(teacher.token_states(*texts)).to(states.device)
        vectors = [pooled(each, np.array(lengths)) for each in (states, targets)]
        terms[name] = weight * drift(states, targets, *vectors)
    return terms


class Distillation(Student):
    """Teaches the kept layers to give the teacher's states, and to rank passages."""

    def __init__(self, source: Bundle, texts: list[list[str]], teacher: Engine) -> None:
        super().__init__(source, texts, RANK, frozen=0)
        self._teacher = teacher

    def parameter_groups(self) -> list[dict]:
        return [group | {"lr": RATE_FACTOR * group["lr"]} for group in super().parameter_groups()]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        read = self.walk.reader(self.changes())
        queries, passages = read(batch.queries).float(), read(batch.windows).float()
        ranking = ranking_terms(batch, queries, passages, MIX[batch.source].ranking)
        terms = {name: RANKING_WEIGHT * term for name, term in ranking.items()}
        return terms | imitation_terms(self._teacher, batch, queries, passages)


def cut_down(teacher: Bundle) -> Bundle:
    weights = with_layers(teacher.model.state_dict(), LAYERS)
    model = assemble(fitting_config(teacher.model.config, weights), weights, Path(teacher.name))
    walk = replace(teacher.walk, layer=len(LAYERS), memory_length=MEMORY_LENGTH)
    return replace(teacher, weights=Weights.of(model), walk=walk)


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--teacher", type=click.Choice(builtin.NAMES), default=TEACHER, show_default=True)
@click.option("--steps", default=600, show_default=True)
def main(data_dir: Path, output: Path, teacher: str, steps: int) -> None:
    show_log()
    engine = Encoder.load(teacher).engine
    source = cut_down(engine.bundle)
    sources, texts, data = read_sources(data_dir, source)
    loss = Distillation(source, texts, engine)
    fit(Mixture(loss, sources, 1), output, steps, {"data": data, "teacher": teacher})
    write_model(output, source, loss.changes(), texts, layers=LAYERS)
    for profile in (output / name / PROFILE for name in ("changes", "model")):
        write_json(profile, read_json(profile) | {"ranker": engine.bundle.ranker.to_json()})


if __name__ == "__main__":
    main()
