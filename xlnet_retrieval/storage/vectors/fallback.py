"""Falling back to the CPU when a GPU is full."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from xlnet_retrieval.storage.vectors.protocol import Gpu, OnGpu

logger = logging.getLogger(__name__)


@contextmanager
def if_room() -> Iterator[None]:
    """Give up work on a GPU that is full. FAISS and torch both raise RuntimeError for that."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:300]
        logger.warning("Using the CPU for some vectors, since the GPU failed: %s", cause)


class GpuCopy:
    """A copy of rows on a GPU, for as long as there is one with room."""

    def __init__(self, gpu: Gpu | None, make: Callable[[Gpu], OnGpu]) -> None:
        self._copy: OnGpu | None = None
        with if_room():
            self._copy = make(gpu) if gpu else None

    def add(self, rows: np.ndarray) -> None:
        copy, self._copy = self._copy, None  # until it has these rows too
        if copy is not None:
            with if_room():
                copy.add(rows)
                self._copy = copy

    def nearest(
        self, queries: np.ndarray, depth: int, allowed: np.ndarray | None
    ) -> np.ndarray | None:
        """As `OnGpu.nearest`, or None if there is no copy, or no longer the memory to search it."""
        if (copy := self._copy) is not None:
            with if_room():
                return copy.nearest(queries, depth, allowed)
            self._copy = None
        return None
