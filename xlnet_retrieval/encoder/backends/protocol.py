"""What a back end is: something that runs a model's layers on one block of tokens."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from xlnet_retrieval.encoder.blocks import Block
from xlnet_retrieval.encoder.head import Head

States = TypeVar("States", covariant=True)


class Backend(Protocol[States]):
    """A block and carried memory in, states and memory out.

    A back end keeps nothing between calls, so threads may share one and a block can be retried.
    """

    @property
    def block_tokens(self) -> int:
        """The size of block at which it is fastest."""

    @property
    def padded(self) -> bool:
        """Whether it wants a block as one padded group, as a GPU does (see `blocks.pack`)."""

    def __call__(self, block: Block, memory: Any) -> tuple[States, Any]:
        """The (text tokens, width) float32 states of `block`, and the memory for the next one.

        `memory` is what the last call returned, or None. Only the back end looks inside it.
        """


class EncodingBackend(Backend[Any], Protocol):
    """A back end that works while its caller goes on. T text tokens, P passages, D model width.

    `fetch` and `pool` start their work, and return a function that waits for the result.
    """

    @property
    def blocks_ahead(self) -> int:
        """How many blocks to start before waiting for the first."""

    def fetch(self, states: Any) -> Callable[[], np.ndarray]:
        """Bring a block's (T, D) states to the host."""

    def pool(
        self, states: Any, passages: np.ndarray, head: Head
    ) -> Callable[[], Sequence[np.ndarray]]:
        """Bring only the (P, D) sums of standardised states, and the tokens' packed codes.

        `passages` is (T,), and says to which sum each token belongs.
        """
