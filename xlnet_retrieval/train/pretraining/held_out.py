"""The loss on text that is never trained on."""

from dataclasses import replace

import numpy as np
import torch

from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.micro_batches import cut
from xlnet_retrieval.train.pretraining.objective import Objective
from xlnet_retrieval.train.pretraining.settings import PretrainSettings
from xlnet_retrieval.train.pretraining.streams import Stream, surprises


class HeldOut:
    """Read forwards, with the same targets whatever the seed, so that runs can be compared."""

    def __init__(
        self,
        stream: Stream,
        tokenizer: Tokenizer,
        settings: PretrainSettings,
        counts: np.ndarray,
        text_segment: int = 0,
    ) -> None:
        """`counts` is how often each token occurs in the training text."""
        self._examples = Examples(stream, tokenizer, replace(settings, seed=0), text_segment)
        self._surprises = surprises(counts)

    @torch.no_grad()
    def losses(self, objective: Objective) -> dict[str, float]:
        """The loss on tokens alone, and that of guessing the same targets by their frequency."""
        stream, settings = self._examples.stream, self._examples.settings
        rows, store = range(stream.rows), objective.new_store(stream.rows)
        steps = (stream.row_length - settings.sequence_length) // settings.reuse_length + 1
        loss = guessed = 0.0
        for step in range(steps):
            for portion in cut(self._examples, step, rows, store, stream.rows):
                labels = portion.batch[0].labels.cpu().numpy()
                loss += float(objective(portion.batch)["token_loss"]) * portion.share
                guessed += float(self._surprises[labels].mean()) * portion.share
        return {"loss": loss / steps, "unigram_loss": guessed / steps}
