"""Pretraining as a task for the loop: its micro-batches and its held-out loss."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.train.loop.runtime import Runtime
from xlnet_retrieval.train.loop.task import MicroBatch, Task
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.objective import Memory, Objective
from xlnet_retrieval.train.pretraining.settings import PretrainSettings
from xlnet_retrieval.train.pretraining.streams import Stream, unigram_losses


def _micro_batches(
    examples: Examples, step: int, rows: range, store: Tensor, all_rows: int
) -> Iterator[MicroBatch]:
    """Cut `rows`, this process's among `all_rows`, into micro-batches. `store` is their memory."""
    size, remembered = examples.settings.micro_batch, step * examples.settings.reuse_length
    for first in range(0, len(rows), size):
        batch = examples.batch(step, rows[first : first + size]).to(store.device)
        memory = Memory(store[:, first : first + size], remembered)
        yield MicroBatch((batch, memory), batch.ids.numel(), len(batch.ids) / all_rows)


class HeldOut:
    """Measures the loss on text that is never trained on.

    The targets are the same whatever the seed, so that runs can be compared. `counts` is how often
    each token occurs in the training text.
    """

    def __init__(
        self,
        stream: Stream,
        tokenizer: Tokenizer,
        settings: PretrainSettings,
        counts: np.ndarray,
        text_segment: int = 0,
    ) -> None:
        self._examples = Examples(stream, tokenizer, replace(settings, seed=0), text_segment)
        self._unigram_losses = unigram_losses(counts)

    @torch.no_grad()
    def losses(self, objective: Objective) -> dict[str, float]:
        """Return the token loss, and that of guessing the same targets by their frequency."""
        stream, settings = self._examples.stream, self._examples.settings
        rows, store = range(stream.rows), objective.new_memory(stream.rows)
        steps = (stream.row_length - settings.sequence_length) // settings.reuse_length + 1
        loss = guessed = 0.0
        for step in range(steps):
            for micro_batch in _micro_batches(self._examples, step, rows, store, stream.rows):
                labels = micro_batch.batch[0].labels.cpu().numpy()
                loss += float(objective(micro_batch.batch)["token_loss"]) * micro_batch.share
                guessed += float(self._unigram_losses[labels].mean()) * micro_batch.share
        return {"loss": loss / steps, "unigram_loss": guessed / steps}


class PretrainTask(Task):
    """Trains on this process's rows of each batch, and carries their memory between steps."""

    module: Objective

    def __init__(
        self,
        objective: Objective,
        training: Examples,
        held_out: HeldOut | None,
        runtime: Runtime,
        export: Callable[[], object],
    ) -> None:
        self.module = objective.to(runtime.device)
        self._training, self._held_out = training, held_out
        self._settings, self._export = training.settings, export
        # A process keeps its rows for the whole run, since it holds their memory.
        self._rows = range(runtime.rank, self._settings.batch_size, runtime.processes)
        self._store = objective.new_memory(len(self._rows))

    def parameter_groups(self) -> list[dict[str, Any]]:
        decayed: list[Tensor] = []
        plain: list[Tensor] = []
        for name, weight in self.module.named_parameters():
            if weight.requires_grad:
                (plain if name.endswith("bias") or "layer_norm" in name else decayed).append(weight)
        rate = self._settings.learning_rate
        return [{"params": decayed, "lr": rate}, {"params": plain, "lr": rate, "weight_decay": 0.0}]

    def micro_batches(self, step: int) -> Iterator[MicroBatch]:
        return _micro_batches(
            self._training, step, self._rows, self._store, self._settings.batch_size
        )

    def held_out(self) -> dict[str, float]:
        return self._held_out.losses(self.module) if self._held_out else {}

    def carried(self) -> dict[str, Tensor]:
        topics = self.module.topics  # kept, since another machine might find other axes
        return {"memory": self._store} | ({} if topics is None else {"topics": topics})

    def publish(self) -> None:
        self._export()
