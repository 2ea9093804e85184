"""The block loop, which encoding and fine-tuning share: token ids through a back end, in order."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Generic

from xlnet_retrieval.devices import is_out_of_memory
from xlnet_retrieval.encoder.backends.protocol import Backend, States
from xlnet_retrieval.encoder.blocks import Carried, Segment, Text, batched, pack, segments_of
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.folder import WalkSettings

logger = logging.getLogger(__name__)


class BlockLoop(Generic[States]):
    """Cuts texts into blocks, and carries memory from each block to the next.

    `ending` is the ids of <sep> and <cls>. With `shrink`, a block that runs out of memory is
    tried again in halves. That is no help in training, where every block's activations are kept.
    """

    def __init__(
        self,
        backend: Backend[States],
        settings: WalkSettings,
        ending: tuple[int, int],
        *,
        shrink: bool,
    ) -> None:
        self.backend, self.settings = backend, settings
        self.padded, self.block_tokens = backend.padded, backend.block_tokens
        self._ending, self._shrink = ending, shrink

    def run(self, texts: Iterable[tuple[int, Text]]) -> Iterator[tuple[list[Segment], States]]:
        """Yield each block's segments of text and their states. Pins have none."""
        memory, carried = None, Carried()
        batches = batched(segments_of(texts, self.settings.segment_length), self.block_tokens)
        while segments := next(batches, None):
            block = pack(segments, carried, self.settings, self._ending, self.padded)
            try:
                states, memory = self.backend(block, memory)
            except (RuntimeError, MemoryError) as error:
                if not (self._shrink and is_out_of_memory(error)):
                    raise
                self._halve(len(block.ids), len(segments))
                batches = batched(chain(segments, chain.from_iterable(batches)), self.block_tokens)
                continue
            carried = block.carried
            yield [segment for segment in segments if not segment.holds_pins], states

    def _halve(self, tokens: int, segments: int) -> None:
        if segments == 1:
            raise ConfigError(
                f"the device has too little free memory for one segment of {tokens} tokens. "
                "Close other programs that use it, or choose another device."
            ) from None
        self.block_tokens = min(self.block_tokens, tokens // 2)
        logger.warning(
            "The device ran out of memory; going on with %d tokens a batch", self.block_tokens
        )
