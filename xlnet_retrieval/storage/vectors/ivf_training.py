"""Training of an IVF index: inverted lists of product-quantised codes. D model width.

It is the one compressed kind that a CPU can search from a mapped file and a GPU can search too.
"""

import math
from typing import Any

import numpy as np

from xlnet_retrieval.storage.vectors.fallback import if_room
from xlnet_retrieval.storage.vectors.gpu import GPU_CODE_BYTES, FaissGpu
from xlnet_retrieval.storage.vectors.int8 import as_unit
from xlnet_retrieval.storage.vectors.openmp import faiss, thread_guard

_SAMPLE_A_LIST = 64
_CODE_SAMPLE = 40 * 256  # FAISS wants at least 39 for each of a byte's 256 values
_ITERATIONS = 8
_ROWS_AT_ONCE = 32768
_PROBES = 3.5  # times the root of the number of lists: 20% of 100,000 rows, 11% of a million


@thread_guard()
def trained(rows: np.ndarray, gpu: FaissGpu | None) -> Any:
    """Train and fill a CPU index of (N, D) int8 rows. Ids are row numbers; N is at least 256."""
    if gpu is not None:
        with if_room():
            return _trained(rows, gpu)
    return _trained(rows, None)


def _codes(width: int) -> str:
    """Choose the codes: about a byte for 8 dimensions, in a size that a GPU takes."""
    size = max(n for n in GPU_CODE_BYTES if width % n == 0 and n <= max(width // 8, 16))
    return f"PQ{size}np" if width // size <= 16 else "SQ8"


def _trained(rows: np.ndarray, gpu: FaissGpu | None) -> Any:
    count, width = rows.shape
    lists = round(math.sqrt(count))
    index = faiss.index_factory(width, f"IVF{lists},{_codes(width)}", faiss.METRIC_INNER_PRODUCT)
    index.quantizer.add(_centroids(_sample(rows, _SAMPLE_A_LIST * lists), lists, gpu))
    if isinstance(index, faiss.IndexIVFPQ):
        index.pq.cp.niter, index.pq.cp.min_points_per_centroid = _ITERATIONS, 1
    index.train(_sample(rows, _CODE_SAMPLE))  # only the codes, since the lists have centroids
    if gpu is None:
        for start in range(0, count, _ROWS_AT_ONCE):
            index.add(as_unit(rows[start : start + _ROWS_AT_ONCE]))
    else:
        with gpu.lock:
            copy = gpu.copy_of(index)
            for start in range(0, count, _ROWS_AT_ONCE):
                copy.add(as_unit(rows[start : start + _ROWS_AT_ONCE]))
            index = faiss.index_gpu_to_cpu(copy)
            del copy  # freeing it needs the lock too
    index.nprobe = min(lists, math.ceil(_PROBES * math.sqrt(lists)))
    return index


def _sample(rows: np.ndarray, size: int) -> np.ndarray:
    chosen = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
    return as_unit(rows[np.sort(chosen)])


def _centroids(sample: np.ndarray, count: int, gpu: FaissGpu | None) -> np.ndarray:
    width = sample.shape[1]
    means, nearest = faiss.Clustering(width, count), faiss.IndexFlatIP(width)
    means.niter, means.spherical, means.min_points_per_centroid = _ITERATIONS, True, 1
    if gpu is None:
        means.train(sample, nearest)
    else:
        with gpu.lock:
            means.train(sample, gpu.copy_of(nearest))
    return np.asarray(faiss.vector_to_array(means.centroids).reshape(count, width))
