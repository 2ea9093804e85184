"""The walk on one device: texts of any length in, token states out, a block at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.devices import is_out_of_memory
from xlnet_retrieval.encoder.backends.linear import DTYPES, make_linear
from xlnet_retrieval.encoder.backends.packed import (
    PackedXLNet,
    layer_weights,
    map_biases,
    map_weights,
)
from xlnet_retrieval.encoder.blocks import Segment, batched, pack, segments_of
from xlnet_retrieval.encoder.settings import WalkSettings
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.xlnet import XLNet

logger = logging.getLogger(__name__)

# On a CPU, larger blocks cost more in cache misses and page faults than they save.
CPU_BLOCK_TOKENS = 800
GPU_BLOCK_TOKENS = 16384


@dataclass(frozen=True)
class Chunk:
    """The states of consecutive tokens of one text."""

    text: int
    start: int
    states: Tensor  # (tokens, D) float32, on the CPU


class Walker:
    """Holds nothing of a text between calls, so threads may share one."""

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
        self.settings, self.device = settings, device
        self.padded = device.type != "cpu"
        self.block_tokens = GPU_BLOCK_TOKENS if self.padded else CPU_BLOCK_TOKENS
        self._ending = (tokenizer.sep_id, tokenizer.cls_id)
        weights = {name: weight.to(device) for name, weight in model.state_dict().items()}
        layers = (layer_weights(weights, depth) for depth in range(settings.layer))
        maps = [
            [
                make_linear(weight, bias, precision)
                for weight, bias in zip(map_weights(layer), map_biases(layer), strict=True)
            ]
            for layer in layers
        ]
        self._model = PackedXLNet(model.config, weights, maps, settings, DTYPES[precision])

    def walk(self, texts: Iterable[np.ndarray]) -> Iterator[Chunk]:
        """Stretches in reading order, for texts given as token ids. An empty text has none."""
        return self.walk_numbered(enumerate(texts))

    def walk_numbered(self, texts: Iterable[tuple[int, np.ndarray]]) -> Iterator[Chunk]:
        # One block behind, so that a GPU has work while the caller pools the last one.
        waiting: Iterator[Chunk] = iter(())
        for segments, states in self._blocks(segments_of(texts, self.settings.segment_length)):
            arriving = _stretches(segments, _to_cpu(states))
            yield from waiting
            waiting = arriving
        yield from waiting

    def _blocks(self, segments: Iterable[Segment]) -> Iterator[tuple[list[Segment], Tensor]]:
        carried: list[Tensor] = []
        remembered = 0
        for batch in batched(segments, self.block_tokens):
            while batch:
                first = next(batched(batch, self.block_tokens))
                block = pack(first, remembered, self.settings, self._ending, self.padded)
                try:
                    states, carried = self._model(block, carried)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    self._shrink(len(block.ids), len(first))
                    continue
                remembered, batch = len(block.carry), batch[len(first) :]
                yield first, states

    def _shrink(self, tokens: int, segments: int) -> None:
        if segments == 1:
            raise ConfigError(
                f"{self.device} has too little free memory for one segment of {tokens} tokens. "
                "Close other programs that use it, or choose another device."
            ) from None
        self.block_tokens = min(self.block_tokens, tokens // 2)
        logger.warning(
            "%s ran out of memory; going on with %d tokens a batch", self.device, self.block_tokens
        )


def _to_cpu(states: Tensor) -> Callable[[], Tensor]:
    """Start the copy, and return what waits for it."""
    if states.device.type != "cuda":
        return states.cpu
    pinned = torch.empty(states.shape, pin_memory=True).copy_(states, non_blocking=True)
    copied = torch.cuda.current_stream(states.device).record_event()

    def wait() -> Tensor:
        copied.synchronize()
        return pinned

    return wait


def _stretches(segments: list[Segment], arrival: Callable[[], Tensor]) -> Iterator[Chunk]:
    states, done = arrival(), 0
    for text, group in groupby(segments, key=lambda segment: segment.text):
        own = list(group)
        count = sum(len(segment.ids) for segment in own)
        yield Chunk(text, own[0].start, states[done : done + count])
        done += count
