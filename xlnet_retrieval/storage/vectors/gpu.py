"""FAISS as each machine needs it: on a GPU within that GPU's limits, and on macOS beside torch.

On a GPU, FAISS ignores selectors, cannot delete, and is not thread-safe even to search.
"""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import faiss
import numpy as np

from xlnet_retrieval.storage.vectors.int8 import as_unit
from xlnet_retrieval.storage.vectors.protocol import OnGpu

__all__ = ["GPU_CODE_BYTES", "FaissGpu", "faiss", "gpu_numbered", "if_room", "nearest_if_room"]

logger = logging.getLogger(__name__)

GPU_MOST = 2048  # results, and lists probed
GPU_CODE_BYTES = (1, 2, 3, 4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96)  # of 8-bit IVFPQ
_MOST_BYTES_WITH_FLOAT32_TABLES = 48
_SCRATCH_BYTES = 256 << 20  # FAISS would take 1.5 GB from the encoder

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)  # its libomp crashes beside torch's with more


@contextmanager
def if_room() -> Iterator[None]:
    """Give up work on a GPU that is full. FAISS and torch both raise RuntimeError for that."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:300]
        logger.warning("Using the CPU for some vectors, since the GPU failed: %s", cause)


def nearest_if_room(copy: OnGpu, query: np.ndarray, depth: int) -> np.ndarray | None:
    """A search needs memory of its own, which another program may have taken since."""
    with if_room():
        return copy.nearest(query, depth)
    return None


@cache
def gpu_numbered(number: int | None) -> "FaissGpu | None":
    """None where FAISS has no such GPU. StandardGpuResources succeeds even then."""
    return FaissGpu(number) if number is not None and number < faiss.get_num_gpus() else None


class FaissGpu:
    """All that uses one GPU takes turns, under `lock`."""

    def __init__(self, number: int) -> None:
        self._number, self.lock = number, threading.RLock()
        self._resources = faiss.StandardGpuResources()  # must outlive every copy
        self._resources.setTempMemory(_SCRATCH_BYTES)

    def copy_of(self, index: Any) -> Any:
        options = faiss.GpuClonerOptions()
        if isinstance(index, faiss.IndexIVFPQ):
            options.useFloat16 = index.code_size > _MOST_BYTES_WITH_FLOAT32_TABLES
        with self.lock:
            return faiss.index_cpu_to_gpu(self._resources, self._number, index, options)

    def exact(self, width: int) -> "_Copy":
        return _Copy(self, faiss.IndexFlatIP(width))

    def compressed(self, lists: Any, rows: np.ndarray) -> "_Copy":
        copy = _Copy(self, lists)
        copy.index.nprobe = min(lists.nprobe, GPU_MOST)
        return copy


class _Copy:
    most_results = GPU_MOST

    def __init__(self, gpu: FaissGpu, index: Any) -> None:
        self._gpu = gpu
        self.index = gpu.copy_of(index)

    def __del__(self) -> None:
        """Freeing it changes the resources that every copy shares."""
        if not sys.is_finalizing():  # a stopped thread may have the lock
            with self._gpu.lock:
                self.index = None

    def add(self, rows: np.ndarray) -> None:
        with self._gpu.lock:
            self.index.add(as_unit(rows))

    def nearest(self, query: np.ndarray, depth: int) -> np.ndarray:
        with self._gpu.lock:
            return np.asarray(self.index.search(query[None], depth)[1][0])
