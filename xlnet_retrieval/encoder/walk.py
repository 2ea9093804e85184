"""The walk: texts of any length in, token states out, a block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.encoder.blocks import blocks
from xlnet_retrieval.encoder.frozen import FrozenXLNet
from xlnet_retrieval.encoder.settings import WalkSettings
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.xlnet import XLNet

# On a CPU, larger blocks cost more in cache misses and page faults than they save.
CPU_BLOCK_TOKENS = 800
GPU_BLOCK_TOKENS = 16384


@dataclass(frozen=True)
class Stretch:
    """The states of consecutive tokens of one text."""

    text: int
    start: int
    states: Tensor  # (tokens, D) float32, on the CPU


class Walker:
    """Holds no state between calls, so threads may share one."""

    def __init__(
        self,
        model: XLNet,
        tokenizer: Tokenizer,
        settings: WalkSettings,
        device: torch.device,
        precision: str,
    ) -> None:
        if settings.layer > model.config.n_layer:
            raise ConfigError(
                f"layer is {settings.layer}; this model has layers 0 to {model.config.n_layer}"
            )
        self.settings = settings
        self.block_tokens = CPU_BLOCK_TOKENS if device.type == "cpu" else GPU_BLOCK_TOKENS
        self._ending = (tokenizer.sep_id, tokenizer.cls_id)
        reach = settings.segment_length + len(self._ending) + settings.memory_length
        self._model = FrozenXLNet(model, settings.layer, reach, device, precision)

    def walk(self, texts: Iterable[np.ndarray]) -> Iterator[Stretch]:
        """Stretches in reading order, for texts given as token ids. An empty text has none."""
        carried: list[Tensor] = []
        for block in blocks(texts, self.settings, self._ending, self.block_tokens):
            states, carried = self._model(block, carried)
            states, done = states.cpu(), 0
            for text, group in groupby(block.segments, key=lambda segment: segment.text):
                segments = list(group)
                count = sum(len(segment.ids) for segment in segments)
                yield Stretch(text, segments[0].start, states[done : done + count])
                done += count
