"""A run's metrics: one JSON line a step, the same for TensorBoard, and the loss curve."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tensorboardX import SummaryWriter

from xlnet_retrieval.files import replacing, writing

LOG = "log.jsonl"
CURVE = "loss.svg"
_CURVE_LABELS = {"loss": "training", "held_out_loss": "held out"}
_MOST_POINTS = 200

Metrics = dict[str, float]


class MetricsLog:
    """Records each step's metrics in the folder `work`.

    Opening it drops the steps after `step`, which a resumed run is about to repeat.
    """

    def __init__(self, work: Path, step: int) -> None:
        self._work = work
        self._losses: dict[str, dict[int, float]] = {name: {} for name in _CURVE_LABELS}
        with writing(work):
            self._log = (work / LOG).open("a+b")
            self._log.seek(0)
            kept = 0
            for line in self._log:
                try:
                    metrics = json.loads(line)
                except ValueError:  # cut short by a kill
                    break
                if metrics["step"] > step:
                    break
                self._remember(metrics)
                kept += len(line)
            self._log.seek(kept)
            self._log.truncate()
            self._board = SummaryWriter(
                str((work / "tensorboard").absolute()), purge_step=step + 1, flush_secs=30
            )

    def add(self, metrics: Metrics) -> None:
        self._remember(metrics)
        with writing(self._work):
            self._log.write(json.dumps(metrics).encode() + b"\n")
            self._log.flush()
            for name, value in metrics.items():
                if name != "step":
                    self._board.add_scalar(name, value, metrics["step"])

    def flush(self) -> None:
        """Write all metrics so far to disk, and redraw the curve."""
        with writing(self._work):
            os.fsync(self._log.fileno())
            self._board.flush()
            with replacing(self._work / CURVE) as (file,):
                _loss_curve(self._losses).savefig(file, format="svg")

    def close(self) -> None:
        self._board.close()
        self._log.close()

    def _remember(self, metrics: Metrics) -> None:
        for name in self._losses.keys() & metrics.keys():
            self._losses[name][int(metrics["step"])] = metrics[name]


def _loss_curve(losses: Mapping[str, Mapping[int, float]]) -> Figure:
    """Plot each loss against the step. Neighbouring steps are averaged, since one is noisy."""
    figure = Figure(figsize=(7.2, 4))
    axes = figure.add_subplot(xlabel="step", ylabel="loss")
    for name, by_step in losses.items():
        if by_step:
            bins = np.array_split(np.array([*by_step.items()]), min(len(by_step), _MOST_POINTS))
            steps, means = np.transpose([points.mean(axis=0) for points in bins])
            axes.plot(steps, means, marker=".", label=_CURVE_LABELS[name], gid=name)
    axes.legend(loc="upper right")
    return figure
