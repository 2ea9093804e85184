"""FAISS on a GPU, within that GPU's limits.

There it ignores selectors, cannot delete, and is not thread-safe even to search. torch takes
the searches that FAISS cannot: those with a filter, and those that want too many results.
"""

import sys
import threading
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xlnet_retrieval.storage.vectors.int8 import as_unit
from xlnet_retrieval.storage.vectors.openmp import faiss
from xlnet_retrieval.storage.vectors.protocol import Gpu, OnGpu

if TYPE_CHECKING:
    from xlnet_retrieval.storage.vectors.torch_exact import TorchGpu

GPU_MOST = 2048  # results, and lists probed
GPU_CODE_BYTES = (1, 2, 3, 4, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 96)  # of 8-bit IVFPQ
_MOST_BYTES_WITH_FLOAT32_TABLES = 48
_SCRATCH_BYTES = 256 << 20  # FAISS would take 1.5 GB from the encoder
_SPARE_BYTES = 256 << 20  # for cuBLAS, streams and kernels


@cache
def gpu_numbered(number: int | None) -> "FaissGpu | None":
    """Return the GPU with this CUDA number, or None if FAISS cannot use it."""
    return FaissGpu(number) if number is not None and number < faiss.get_num_gpus() else None


class FaissGpu(Gpu):
    """A CUDA device for FAISS. All work on it takes turns, under `lock`."""

    def __init__(self, number: int) -> None:
        self._number, self.lock = number, threading.RLock()
        self._resources: Any = None  # must outlive every copy

    def require_room(self, size: int = 0) -> None:
        """Raise RuntimeError unless `size` bytes are free, with some to spare.

        FAISS raises when its own data does not fit, but aborts the process when CUDA's does not.
        """
        if (free := self.in_torch().free_bytes()) < size + _SPARE_BYTES:
            raise RuntimeError(f"only {free >> 20} MB of its memory are free")

    def copy_of(self, index: Any) -> Any:
        options = faiss.GpuClonerOptions()
        options.useFloat16 = isinstance(index, faiss.IndexFlat) or (
            isinstance(index, faiss.IndexIVFPQ)
            and index.code_size > _MOST_BYTES_WITH_FLOAT32_TABLES
        )
        with self.lock:
            resources = self._resources
            self.require_room(_SCRATCH_BYTES if resources is None else 0)
            if resources is None:
                resources = faiss.StandardGpuResources()
                resources.setTempMemory(_SCRATCH_BYTES)
            copy = faiss.index_cpu_to_gpu(resources, self._number, index, options)
            self._resources = resources  # a failed first copy leaves them half made
            return copy

    def in_torch(self) -> "TorchGpu":
        from xlnet_retrieval.storage.vectors import torch_exact

        return torch_exact.on_cuda(self._number)

    def exact(self, width: int) -> "_FaissCopy":
        return _FaissCopy(self, faiss.IndexFlatIP(width), [])

    def compressed(self, lists: Any, rows: np.ndarray) -> "_FaissCopy":
        copy = _FaissCopy(self, lists, [rows])
        copy.index.nprobe = min(lists.nprobe, GPU_MOST)
        return copy


class _FaissCopy(OnGpu):
    def __init__(self, gpu: FaissGpu, index: Any, rows: list[np.ndarray]) -> None:
        self._gpu = gpu
        self._in_torch: OnGpu | None = None
        self._not_in_torch = rows  # moved there when a search first needs them
        self.index = gpu.copy_of(index)

    def __del__(self) -> None:
        """Free the copy under the lock, since that changes resources that all copies share."""
        if not sys.is_finalizing():  # a stopped thread may have the lock
            with self._gpu.lock:
                self.index = None

    def add(self, rows: np.ndarray) -> None:
        with self._gpu.lock:
            self._gpu.require_room(4 * rows.size)
            self.index.add(as_unit(rows))
            self._not_in_torch.append(rows)

    def nearest(self, queries: np.ndarray, depth: int, allowed: np.ndarray | None) -> np.ndarray:
        with self._gpu.lock:
            if allowed is None and depth <= GPU_MOST:
                return np.asarray(self.index.search(queries, depth)[1])
            self._in_torch = self._in_torch or self._gpu.in_torch().exact(self.index.d)
            while self._not_in_torch:
                self._gpu.require_room(self._not_in_torch[0].size)
                self._in_torch.add(self._not_in_torch.pop(0))
            return self._in_torch.nearest(queries, depth, allowed)
