"""Walking texts on one device: token ids in, token states out, a block at a time.

To walk a text is to read it a segment at a time, each with a memory of the tokens before it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from xlnet_retrieval.devices import Device, exclusive
from xlnet_retrieval.encoder.backends import cpu
from xlnet_retrieval.encoder.backends.loop import BlockLoop
from xlnet_retrieval.encoder.backends.protocol import Backend
from xlnet_retrieval.encoder.blocks import Segment, Text
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.weights import Weights


@dataclass(frozen=True)
class Chunk:
    """The states of consecutive tokens of one text."""

    text: int  # which text
    start: int  # the place of its first token in that text
    states: np.ndarray  # (tokens, D) float32


class Walker:
    """A model on one device. It keeps nothing between calls, so threads may share it."""

    def __init__(
        self,
        weights: Weights,
        tokenizer: Tokenizer,
        settings: WalkSettings,
        device: Device,
        precision: str,
    ) -> None:
        if settings.layer > weights.config.n_layer:
            raise ConfigError(
                f"layer is {settings.layer}; this model has layers 0 to {weights.config.n_layer}"
            )
        self.device = device
        self._fetch: Callable[[Any], Callable[[], np.ndarray]]  # starts bringing states here
        backend: Backend[Any]
        if device.type == "cpu" and precision in cpu.PRECISIONS:
            backend = cpu.CpuXLNet(weights, tokenizer, settings, precision)
            self._fetch = lambda states: lambda: states
        else:
            from xlnet_retrieval.encoder.backends.packed import frozen_xlnet, to_cpu

            with exclusive(device):
                backend = frozen_xlnet(weights.model, settings, device.in_torch(), precision)
            self._fetch = to_cpu
        self.loop = BlockLoop(backend, settings, (tokenizer.sep_id, tokenizer.cls_id), shrink=True)

    def walk(self, texts: Iterable[Text]) -> Iterator[Chunk]:
        """Yield chunks in reading order, for texts given as token ids. An empty text has none."""
        return self.walk_numbered(enumerate(texts))

    def walk_numbered(self, texts: Iterable[tuple[int, Text]]) -> Iterator[Chunk]:
        """As `walk`, for texts that come with their numbers."""
        # One block behind, so that a GPU has work while the caller pools the last one.
        waiting: Iterator[Chunk] = iter(())
        blocks = self.loop.run(texts)
        while (arriving := self._start_next(blocks)) is not None:
            yield from waiting
            waiting = arriving
        yield from waiting

    def _start_next(self, blocks: Iterator[tuple[list[Segment], Any]]) -> Iterator[Chunk] | None:
        """Run the next block, if any. All use of the device is here, so no lock spans a yield."""
        with exclusive(self.device):
            block = next(blocks, None)
            return None if block is None else _chunks(block[0], self._fetch(block[1]))


def _chunks(segments: list[Segment], arrival: Callable[[], np.ndarray]) -> Iterator[Chunk]:
    states, done = arrival(), 0
    for text, group in groupby(segments, key=lambda segment: segment.text):
        own = list(group)
        count = sum(len(segment.ids) for segment in own)
        yield Chunk(text, own[0].start, states[done : done + count])
        done += count
