"""A run's figures: one JSON line a step, the same for TensorBoard, and the loss curve."""

import json
import os
from pathlib import Path

from tensorboardX import SummaryWriter

from xlnet_retrieval.files import replace_text, writing
from xlnet_retrieval.train.loop.curve import draw

LOG = "log.jsonl"
CURVE = "loss.svg"

Figures = dict[str, float]


class Journal:
    """Opening it at a step forgets later ones, which a resumed run is about to do again."""

    def __init__(self, work: Path, step: int) -> None:
        self._work = work
        self._losses: dict[str, dict[int, float]] = {"loss": {}, "held_out_loss": {}}
        with writing(work):
            self._log = (work / LOG).open("a+b")
            self._log.seek(0)
            kept = 0
            for line in self._log:
                try:
                    figures = json.loads(line)
                except ValueError:  # cut short by a kill
                    break
                if figures["step"] > step:
                    break
                self._remember(figures)
                kept += len(line)
            self._log.seek(kept)
            self._log.truncate()
            self._board = SummaryWriter(
                str((work / "tensorboard").absolute()), purge_step=step + 1, flush_secs=30
            )

    def add(self, figures: Figures) -> None:
        self._remember(figures)
        with writing(self._work):
            self._log.write(json.dumps(figures).encode() + b"\n")
            self._log.flush()
            for name, value in figures.items():
                if name != "step":
                    self._board.add_scalar(name, value, figures["step"])

    def settle(self) -> None:
        """Put all figures so far on disk, and redraw the curve."""
        series = {"training": self._losses["loss"], "held out": self._losses["held_out_loss"]}
        with writing(self._work):
            os.fsync(self._log.fileno())
            self._board.flush()
            replace_text(self._work / CURVE, draw(series))

    def close(self) -> None:
        self._board.close()
        self._log.close()

    def _remember(self, figures: Figures) -> None:
        for name in self._losses.keys() & figures.keys():
            self._losses[name][int(figures["step"])] = figures[name]
