"""The loop: resume, update, evaluate, log and checkpoint."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict

import torch

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.metrics import Metrics, MetricsLog
from xlnet_retrieval.train.loop.optimizer import Optimizer
from xlnet_retrieval.train.loop.runtime import Runtime
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import Task
from xlnet_retrieval.train.provenance import PROVENANCE, write_provenance

logger = logging.getLogger(__name__)

Progress = Callable[[Metrics], object]


def train(
    task: Task,
    settings: LoopSettings,
    runtime: Runtime,
    checkpoints: Checkpoints | None = None,
    progress: Progress | None = None,
) -> Metrics:
    """Train from the newest checkpoint to the last step, and return that step's metrics.

    Without `checkpoints` nothing is written. Only the first process evaluates, logs and reports.
    """
    with ExitStack() as stack:
        optimizer = stack.enter_context(closing(Optimizer(task, settings, runtime)))
        done, metrics, log = checkpoints.last_step if checkpoints else 0, {}, None
        if checkpoints and done:
            metrics = _resume(checkpoints, optimizer, settings, runtime)
            if runtime.is_main:
                task.publish()  # the run may have been killed before it did so
        if checkpoints and runtime.is_main and done < settings.steps:
            _record(checkpoints, settings, runtime)
            log = stack.enter_context(closing(MetricsLog(checkpoints.work, done)))

        for step in range(done + 1, settings.steps + 1):
            began = time.perf_counter()
            metrics = {"step": step, **optimizer.update(step - 1)}
            metrics["tokens_per_second"] = metrics["tokens"] / (time.perf_counter() - began)
            evaluating, saving = (
                step % every == 0 or step == settings.steps
                for every in (settings.evaluate_every, settings.checkpoint_every)
            )
            if evaluating and runtime.is_main:
                metrics |= _held_out(task)
            broken = [name for name, value in metrics.items() if not math.isfinite(value)]
            if not broken and saving and not optimizer.weights_are_finite():
                broken = ["model"]
            if broken:
                raise _diverged(broken[0].replace("_", " "), step, checkpoints, runtime)

            if log:
                log.add(metrics)
                if evaluating or saving:
                    log.flush()
            if checkpoints and saving:
                checkpoints.save(optimizer.training_state(step, metrics))
                if runtime.is_main:
                    task.publish()
            if progress and runtime.is_main:
                progress(metrics)
        runtime.barrier()
        return metrics


def _record(checkpoints: Checkpoints, settings: LoopSettings, runtime: Runtime) -> None:
    values = asdict(settings)
    write_provenance(
        checkpoints.work / PROVENANCE,
        values,
        {k: v for k, v in checkpoints.identity.items() if k not in (*values, "processes")},
        resumed=bool(checkpoints.last_step),
        after_step=checkpoints.last_step,
        device=str(runtime.device),
        precision=runtime.precision,
        processes=runtime.processes,
    )


def _resume(
    checkpoints: Checkpoints, optimizer: Optimizer, settings: LoopSettings, runtime: Runtime
) -> Metrics:
    state = checkpoints.load()
    optimizer.restore(state)
    if runtime.is_main and state.step < settings.steps:
        logger.info("Resuming from step %d of %d", state.step, settings.steps)
    elif runtime.is_main:
        logger.info("All %d steps were done already", settings.steps)
    return dict(state.notes["figures"])


@torch.no_grad()
def _held_out(task: Task) -> Metrics:
    task.module.eval()
    return {f"held_out_{name}": value for name, value in task.held_out().items()}


def _diverged(
    what: str, step: int, checkpoints: Checkpoints | None, runtime: Runtime
) -> ConfigError:
    kept = "No checkpoint had been written yet."
    if checkpoints and checkpoints.last_step:
        kept = f"The checkpoint of step {checkpoints.last_step} stays in {checkpoints.work.parent}."
    wider = "" if runtime.precision == "fp32" else ", or resume in precision fp32"
    return ConfigError(
        f"the {what} is not finite at step {step}, so training stopped. {kept} "
        f"Train into a new folder with a lower learning rate{wider}."
    )
