"""A saved part of a large index: a trained FAISS index, and the stored vectors to rescore from.

Its files are mapped, so only what a search touches is read.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval.storage.vectors.exact import mapped, mapped_rows
from xlnet_retrieval.storage.vectors.fallback import GpuCopy
from xlnet_retrieval.storage.vectors.gpu import gpu_numbered
from xlnet_retrieval.storage.vectors.ivf_training import trained
from xlnet_retrieval.storage.vectors.openmp import faiss, thread_guard
from xlnet_retrieval.storage.vectors.protocol import Gpu
from xlnet_retrieval.storage.vectors.rows import Rows

_EXACT_BELOW = 4  # times a shortlist's length: so few rows are as quickly scored all
# A filter may leave out all that is near. The best of the rest is scattered, and scores alike.
_FILTERED_PROBES, _FILTERED_DEPTH = 4, 2


def write_lists(path: Path, gpu: int | None) -> None:
    """Train a FAISS index on the rows that lie beside `path`, and write it there."""
    _, _, rows, _ = mapped_rows(path.parent)
    index = trained(rows, gpu_numbered(gpu))
    with path.open("wb") as file:  # by Python, for its errors and its file names
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))


class IvfPart(Rows):
    """A saved part, opened for search. It never changes, so threads may search it at once."""

    @thread_guard()
    def __init__(self, lists: Path, gpu: Gpu | None) -> None:
        super().__init__(*mapped_rows(lists.parent))
        self.last_document = int(self.documents[-1])
        self._file = mapped(lists)
        self._lists: Any = faiss.read_index(
            faiss.ZeroCopyIOReader(faiss.swig_ptr(self._file), len(self._file))
        )
        self._on_gpu = GpuCopy(gpu, lambda gpu: gpu.compressed(self._lists, self.rows))

    def shortlists(
        self, queries: np.ndarray, depth: int, allowed: np.ndarray | None, attempt: int
    ) -> np.ndarray | None:
        options, passing = faiss.SearchParametersIVF(), len(self)
        probes = self._lists.nprobe * 2**attempt
        if allowed is not None:
            passing, bits = int(np.count_nonzero(allowed)), np.packbits(allowed, bitorder="little")
            options.sel = selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
            selector.referenced_objects = [bits]
            # A filter thins out every list, so more of them are probed.
            probes *= _FILTERED_PROBES * len(self) / passing
            depth *= _FILTERED_DEPTH
        if _EXACT_BELOW * depth >= passing:
            return None
        if (rows := self._on_gpu.nearest(queries, depth, allowed)) is not None:
            return rows
        options.nprobe = min(math.ceil(probes), self._lists.nlist)
        with thread_guard():
            return np.asarray(self._lists.search(queries, depth, params=options)[1])
