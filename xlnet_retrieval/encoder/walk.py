"""Walking texts on one device: token ids in, token states or passage sums out, a block at a time.

To walk a text is to read it a segment at a time, each with a memory of the tokens before it.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xlnet_retrieval.devices import Device, exclusive
from xlnet_retrieval.encoder.backends import cpu
from xlnet_retrieval.encoder.backends.loop import BlockLoop
from xlnet_retrieval.encoder.backends.protocol import EncodingBackend
from xlnet_retrieval.encoder.blocks import Segment, Text
from xlnet_retrieval.encoder.head import Head
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.weights import Weights

T = TypeVar("T")


@dataclass(frozen=True)
class Chunk:
    """The states of consecutive tokens of one text."""

    text: int  # which text
    start: int  # the place of its first token in that text
    states: np.ndarray  # (tokens, D) float32


@dataclass(frozen=True)
class PooledChunk:
    """What the head leaves of a `Chunk`."""

    text: int
    start: int
    passage: int  # of its first token
    sums: np.ndarray  # (passages, D) of the standardised states that it has of each
    codes: np.ndarray  # (tokens, CODE_BYTES)


class _Stretch(NamedTuple):
    """The tokens that a block has of one text."""

    text: int
    start: int
    stop: int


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
        self.backend: EncodingBackend
        if device.type == "cpu" and precision in cpu.PRECISIONS:
            self.backend = cpu.CpuXLNet(weights, tokenizer, settings, precision)
        else:
            from xlnet_retrieval.encoder.backends.packed import frozen_xlnet

            with exclusive(device):
                self.backend = frozen_xlnet(weights.model, settings, device.in_torch(), precision)
        ending = (tokenizer.sep_id, tokenizer.cls_id)
        self.loop = BlockLoop(self.backend, settings, ending, shrink=True)

    def walk(self, texts: Iterable[tuple[int, Text]]) -> Iterator[Chunk]:
        """Yield chunks in reading order, for numbered texts of token ids. An empty one has none."""

        def start(stretches: list[_Stretch], states: Any) -> Callable[[], list[Chunk]]:
            arrival = self.backend.fetch(states)

            def chunks() -> list[Chunk]:
                each = np.split(arrival(), np.cumsum([s.stop - s.start for s in stretches]))
                return [
                    Chunk(s.text, s.start, own) for s, own in zip(stretches, each, strict=False)
                ]

            return chunks

        return self._ahead(texts, start)

    def pool(
        self, texts: Iterable[tuple[int, Text]], head: Head, bounds: Callable[[int], np.ndarray]
    ) -> Iterator[PooledChunk]:
        """As `walk`, but pooled on the device. `bounds` gives a text's passages' first tokens."""

        def start(stretches: list[_Stretch], states: Any) -> Callable[[], list[PooledChunk]]:
            rows, places, passages, tokens = [np.empty(0, np.int64)], [], 0, 0
            for text, first, stop in stretches:
                own = bounds(text).searchsorted(np.arange(first, stop), "right") - 1
                rows.append(own + (passages - own[0]))
                sums = slice(passages, passages := int(rows[-1][-1]) + 1)
                codes = slice(tokens, tokens := tokens + stop - first)
                places.append((text, first, int(own[0]), sums, codes))
            arrival = self.backend.pool(states, np.concatenate(rows), head)

            def chunks() -> list[PooledChunk]:
                sums, codes = arrival()
                return [PooledChunk(t, at, p, sums[a], codes[b]) for t, at, p, a, b in places]

            return chunks

        return self._ahead(texts, start)

    def _ahead(
        self,
        texts: Iterable[tuple[int, Text]],
        start: Callable[[list[_Stretch], Any], Callable[[], list[T]]],
    ) -> Iterator[T]:
        """Keep the device some blocks ahead of the caller."""
        blocks, started = self.loop.run(texts), deque[Callable[[], list[T]]]()
        try:
            while True:
                with exclusive(self.device):  # all use of the device is here, and spans no yield
                    if (block := next(blocks, None)) is None:
                        break
                    started.append(start(_stretches(block[0]), block[1]))
                if len(started) > self.backend.blocks_ahead:
                    yield from started.popleft()()
            while started:
                yield from started.popleft()()
        finally:
            while started and not sys.is_finalizing():  # nothing runs on after the walk
                with suppress(Exception):
                    started.popleft()()


def _stretches(segments: list[Segment]) -> list[_Stretch]:
    texts = ((text, list(own)) for text, own in groupby(segments, attrgetter("text")))
    return [_Stretch(text, own[0].start, own[-1].start + len(own[-1].ids)) for text, own in texts]
