"""One update of the weights: accumulation, mixed precision, clipping and AdamW."""

import math
from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.train.loop.checkpoints import TrainingState
from xlnet_retrieval.train.loop.runtime import Runtime
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import Task

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Optimizer:
    """Updates a task's weights, and saves and restores the state of doing so."""

    def __init__(self, task: Task, settings: LoopSettings, runtime: Runtime) -> None:
        self._task, self._settings, self._runtime = task, settings, runtime
        task.module.to(runtime.device)
        self._weights = {n: p for n, p in task.module.named_parameters() if p.requires_grad}
        self._adam = torch.optim.AdamW(
            task.parameter_groups(),
            betas=(0.9, settings.adam_beta2),
            eps=settings.adam_epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self._peak_rates = [group["lr"] for group in self._adam.param_groups]
        self._module, self._optimizer = runtime.accelerator.prepare(task.module, self._adam)

    def update(self, step: int) -> dict[str, float]:
        """Do a step, counted from 0, and return its metrics over all processes."""
        runtime, accelerator = self._runtime, self._runtime.accelerator
        self._seed(step)
        for group, peak in zip(self._adam.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self._settings.rate_share(step)

        self._module.train()
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=runtime.device))
        micro_batches = list(self._task.micro_batches(step))
        for micro_batch in micro_batches:
            with (
                nullcontext()
                if micro_batch is micro_batches[-1]
                else accelerator.no_sync(self._module)
            ):
                terms = self._module(micro_batch.batch)
                loss = torch.stack(list(terms.values())).sum()
                # The processes' gradients are averaged, and shares call for their sum.
                accelerator.backward(loss * (micro_batch.share * runtime.processes))
            for name, term in {"loss": loss, **(terms if len(terms) > 1 else {})}.items():
                sums[name] += term.detach() * micro_batch.share
            sums["tokens"] += micro_batch.tokens
        metrics = dict(zip(sums, runtime.all_reduce(torch.stack(list(sums.values()))), strict=True))

        weights = list(self._weights.values())
        norm = float(accelerator.clip_grad_norm_(weights, self._settings.clip or math.inf))
        # In fp16 an overflow is routine: the scaler skips that update and lowers its scale.
        if math.isfinite(norm) or accelerator.scaler is None:
            metrics["gradient_norm"] = norm
        self._optimizer.step()
        self._optimizer.zero_grad()
        return metrics | {"learning_rate": self._adam.param_groups[0]["lr"]}

    def _seed(self, step: int) -> None:
        """Seed torch from the step and the process, so a checkpoint needs no random state."""
        sequence = np.random.SeedSequence([self._settings.seed, step, self._runtime.rank])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def weights_are_finite(self) -> bool:
        return all(bool(weight.isfinite().all()) for weight in self._weights.values())

    def training_state(self, step: int, metrics: dict[str, float]) -> TrainingState:
        """Gather what a checkpoint holds."""
        shared: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            shared[f"weight/{name}"] = weight
            shared |= {f"{kind}/{name}": t for kind, t in self._adam.state[weight].items()}
        scaler = self._runtime.accelerator.scaler
        # The key is part of the checkpoint format.
        notes = {"figures": metrics, "scaler": scaler and scaler.state_dict()}
        return TrainingState(step, shared, self._task.carried(), notes)

    @torch.no_grad()
    def restore(self, state: TrainingState) -> None:
        """Load a checkpoint into the weights, the optimiser and the task."""
        slots = {f"weight/{name}": weight for name, weight in self._weights.items()}
        saved = state.shared | state.own
        for name, slot in (slots | self._task.carried()).items():
            if name not in saved or saved[name].shape != slot.shape:
                raise StorageError(
                    f"the checkpoint of step {state.step} does not fit this model at {name}. "
                    "Train into a new folder."
                )
            slot.copy_(saved[name])
        for name, weight in self._weights.items():
            self._adam.state[weight] = {
                kind: saved[f"{kind}/{name}"].to(weight.device, copy=True)
                for kind in _MOMENTS
                if f"{kind}/{name}" in saved
            }
        if (scaler := self._runtime.accelerator.scaler) and state.notes["scaler"]:
            scaler.load_state_dict(state.notes["scaler"])

    def close(self) -> None:
        """Remove Accelerate's autocast wrapper from the module."""
        self._runtime.accelerator.unwrap_model(self._module, keep_fp32_wrapper=False)
