"""Teach a small model to give a larger one's states. The defaults made xlnet-nano-v2.

    python training/taught_nano_model.py DATA_DIR --output DIR

Its data and output are those of taught_model.py, and it takes the larger model's KNRM ranker. The
same command resumes.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import torch
from nano_model import RANK, RANKING_WEIGHT, imitation_terms
from pinned_model import fit
from taught_model import MIX, Mixture, TaughtLoss, read_sources, write_model
from torch import Tensor
from windows import Batch, Windows

from xlnet_retrieval import Encoder
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.bundle import Bundle, load_bundle
from xlnet_retrieval.encoder.engine import Engine

START, TEACHER = "xlnet-nano-v1", "xlnet-mini-v4"
RATE_FACTOR = 2.5


class Distillation(TaughtLoss):
    """The labels' losses, with the larger model in the place of the current embedder."""

    def __init__(self, source: Bundle, sources: Sequence[Windows], larger: Engine) -> None:
        super().__init__(source, sources, MIX, RANK, frozen=0)
        self._larger = larger

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [group | {"lr": RATE_FACTOR * group["lr"]} for group in super().parameter_groups()]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        queries, passages = self.read(batch)
        with torch.autocast(queries.device.type, enabled=False):
            ranking = self.terms(batch, MIX[batch.source]._replace(teacher=0), queries, passages)
            imitation = imitation_terms(self._larger, batch, queries, passages)
        return {name: RANKING_WEIGHT * term for name, term in ranking.items()} | imitation


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--teacher", default=TEACHER, show_default=True)
@click.option("--steps", default=1600, show_default=True)
def main(data_dir: Path, output: Path, teacher: str, steps: int) -> None:
    show_log()
    source, larger = load_bundle(START).rewalked(embed_as_indexed=True), Encoder.load(teacher)
    sources, data = read_sources(data_dir, source, MIX)
    loss = Distillation(source, sources, larger.engine)
    fit(Mixture(loss, sources, 1), output, steps, {"data": data, "teacher": larger.fingerprint})
    source = replace(source, ranker=larger.engine.bundle.ranker)
    write_model(output, source, loss, 1.0, layers=None)  # it has only the start's two already


if __name__ == "__main__":
    main()
