"""One update of the weights: accumulation, mixed precision, clipping and AdamW."""

import math
from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.train.loop.checkpoints import Snapshot
from xlnet_retrieval.train.loop.machine import Machine
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import Task

_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Optimising:
    def __init__(self, task: Task, settings: LoopSettings, machine: Machine) -> None:
        self._task, self._settings, self._machine = task, settings, machine
        task.module.to(machine.device)
        self._weights = {n: p for n, p in task.module.named_parameters() if p.requires_grad}
        self._adam = torch.optim.AdamW(
            task.parameter_groups(),
            betas=(0.9, settings.adam_beta2),
            eps=settings.adam_epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self._peak_rates = [group["lr"] for group in self._adam.param_groups]
        self._module, self._optimiser = machine.accelerator.prepare(task.module, self._adam)

    def update(self, step: int) -> dict[str, float]:
        """Do a step, counted from 0. The figures are those of all processes together."""
        machine, accelerator = self._machine, self._machine.accelerator
        self._seed(step)
        for group, peak in zip(self._adam.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * self._settings.rate_share(step)

        self._module.train()
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=machine.device))
        portions = list(self._task.portions(step))
        for portion in portions:
            with nullcontext() if portion is portions[-1] else accelerator.no_sync(self._module):
                terms = self._module(portion.batch)
                loss = torch.stack(list(terms.values())).sum()
                # The processes' gradients are averaged, and shares call for their sum.
                accelerator.backward(loss * (portion.share * machine.processes))
            for name, term in {"loss": loss, **(terms if len(terms) > 1 else {})}.items():
                sums[name] += term.detach() * portion.share
            sums["tokens"] += portion.tokens
        figures = dict(zip(sums, machine.total(torch.stack(list(sums.values()))), strict=True))

        weights = list(self._weights.values())
        norm = float(accelerator.clip_grad_norm_(weights, self._settings.clip or math.inf))
        # In fp16 an overflow is routine: the scaler skips that update and lowers its scale.
        if math.isfinite(norm) or accelerator.scaler is None:
            figures["gradient_norm"] = norm
        self._optimiser.step()
        self._optimiser.zero_grad()
        return figures | {"learning_rate": self._adam.param_groups[0]["lr"]}

    def _seed(self, step: int) -> None:
        """Random state follows from the step, so a checkpoint need not hold it."""
        sequence = np.random.SeedSequence([self._settings.seed, step, self._machine.rank])
        torch.manual_seed(int(sequence.generate_state(1)[0]))

    def weights_are_finite(self) -> bool:
        return all(bool(weight.isfinite().all()) for weight in self._weights.values())

    def snapshot(self, step: int, figures: dict[str, float]) -> Snapshot:
        shared: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            shared[f"weight/{name}"] = weight
            shared |= {f"{kind}/{name}": t for kind, t in self._adam.state[weight].items()}
        scaler = self._machine.accelerator.scaler
        notes = {"figures": figures, "scaler": scaler and scaler.state_dict()}
        return Snapshot(step, shared, self._task.carried(), notes)

    @torch.no_grad()
    def restore(self, snapshot: Snapshot) -> None:
        slots = {f"weight/{name}": weight for name, weight in self._weights.items()}
        saved = snapshot.shared | snapshot.own
        for name, slot in (slots | self._task.carried()).items():
            if name not in saved or saved[name].shape != slot.shape:
                raise StorageError(
                    f"the checkpoint of step {snapshot.step} does not fit this model at {name}. "
                    "Train into a new folder."
                )
            slot.copy_(saved[name])
        for name, weight in self._weights.items():
            self._adam.state[weight] = {
                kind: saved[f"{kind}/{name}"].to(weight.device, copy=True)
                for kind in _MOMENTS
                if f"{kind}/{name}" in saved
            }
        if (scaler := self._machine.accelerator.scaler) and snapshot.notes["scaler"]:
            scaler.load_state_dict(snapshot.notes["scaler"])

    def close(self) -> None:
        """Take Accelerate's autocast off the module again."""
        self._machine.accelerator.unwrap_model(self._module, keep_fp32_wrapper=False)
