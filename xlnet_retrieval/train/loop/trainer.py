"""The loop: resume, update, evaluate, log and checkpoint."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import torch

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.journal import Figures, Journal
from xlnet_retrieval.train.loop.machine import Machine
from xlnet_retrieval.train.loop.optimizer import Optimising
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import Task

logger = logging.getLogger(__name__)

Progress = Callable[[Figures], object]


def train(
    task: Task,
    settings: LoopSettings,
    machine: Machine,
    checkpoints: Checkpoints | None = None,
    progress: Progress | None = None,
) -> Figures:
    """Train from the newest checkpoint to the last step, and return that step's figures.

    Without `checkpoints` nothing is written. Only the first process evaluates, logs and reports.
    """
    with ExitStack() as stack:
        optimising = stack.enter_context(closing(Optimising(task, settings, machine)))
        done, figures, journal = checkpoints.last_step if checkpoints else 0, {}, None
        if checkpoints and done:
            figures = _resume(checkpoints, optimising, settings, machine)
            if machine.is_first:
                task.publish()  # a kill may have come between the checkpoint and this
        if checkpoints and machine.is_first and done < settings.steps:
            journal = stack.enter_context(closing(Journal(checkpoints.work, done)))

        for step in range(done + 1, settings.steps + 1):
            began = time.perf_counter()
            figures = {"step": step, **optimising.update(step - 1)}
            figures["tokens_per_second"] = figures.pop("tokens") / (time.perf_counter() - began)
            evaluating, saving = (
                step % every == 0 or step == settings.steps
                for every in (settings.evaluate_every, settings.checkpoint_every)
            )
            if evaluating and machine.is_first:
                figures |= _held_out(task)
            broken = [name for name, value in figures.items() if not math.isfinite(value)]
            if not broken and saving and not optimising.weights_are_finite():
                broken = ["model"]
            if broken:
                raise _diverged(broken[0].replace("_", " "), step, checkpoints, machine)

            if journal:
                journal.add(figures)
                if evaluating or saving:
                    journal.settle()
            if checkpoints and saving:
                checkpoints.save(optimising.snapshot(step, figures))
                if machine.is_first:
                    task.publish()
            if progress and machine.is_first:
                progress(figures)
        machine.wait()
        return figures


def _resume(
    checkpoints: Checkpoints, optimising: Optimising, settings: LoopSettings, machine: Machine
) -> Figures:
    snapshot = checkpoints.load()
    optimising.restore(snapshot)
    if machine.is_first and snapshot.step < settings.steps:
        logger.info("Resuming from step %d of %d", snapshot.step, settings.steps)
    elif machine.is_first:
        logger.info("All %d steps were done already", settings.steps)
    return dict(snapshot.notes["figures"])


@torch.no_grad()
def _held_out(task: Task) -> Figures:
    task.module.eval()
    return {f"held_out_{name}": value for name, value in task.held_out().items()}


def _diverged(
    what: str, step: int, checkpoints: Checkpoints | None, machine: Machine
) -> ConfigError:
    kept = "No checkpoint had been written yet."
    if checkpoints and checkpoints.last_step:
        kept = f"The checkpoint of step {checkpoints.last_step} stays in {checkpoints.work.parent}."
    wider = "" if machine.precision == "fp32" else ", or resume in precision fp32"
    return ConfigError(
        f"the {what} is not finite at step {step}, so training stopped. {kept} "
        f"Train into a new folder with a lower learning rate{wider}."
    )
