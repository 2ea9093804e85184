"""Falling back to the CPU when a GPU is full."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from xlnet_retrieval.storage.vectors.protocol import OnGpu

logger = logging.getLogger(__name__)


@contextmanager
def if_room() -> Iterator[None]:
    """Give up work on a GPU that is full. FAISS and torch both raise RuntimeError for that."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:300]
        logger.warning("Using the CPU for some vectors, since the GPU failed: %s", cause)


def nearest_if_room(copy: OnGpu, query: np.ndarray, depth: int) -> np.ndarray | None:
    """Search a copy, or return None if another program has taken the memory that this needs."""
    with if_room():
        return copy.nearest(query, depth)
    return None
