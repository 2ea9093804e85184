"""A saved part of a large index: a trained FAISS index, and the stored vectors to rescore from.

Its files are mapped, so only what a search touches is read.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval.storage.vectors.exact import mapped, mapped_rows
from xlnet_retrieval.storage.vectors.fallback import if_room, nearest_if_room
from xlnet_retrieval.storage.vectors.gpu import gpu_numbered
from xlnet_retrieval.storage.vectors.ivf_training import trained
from xlnet_retrieval.storage.vectors.openmp import faiss, thread_guard
from xlnet_retrieval.storage.vectors.protocol import Gpu, OnGpu
from xlnet_retrieval.storage.vectors.rows import DEEPER, Rows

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
        self._copy: OnGpu | None = None
        with if_room():
            self._copy = gpu.compressed(self._lists, self.rows) if gpu else None

    def shortlists(
        self, query: np.ndarray, depth: int, allowed: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        options, passing, probes = faiss.SearchParametersIVF(), len(self), self._lists.nprobe
        if allowed is not None:
            counts = np.diff(self.starts)
            passing = int(counts[allowed].sum())
            bits = np.packbits(np.repeat(allowed, counts), bitorder="little")
            options.sel = selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
            selector.referenced_objects = [bits]
            # A filter thins out every list, so more of them are probed.
            probes *= _FILTERED_PROBES * len(self) / passing
            depth *= _FILTERED_DEPTH
        while _EXACT_BELOW * depth < passing:
            rows = None
            if (copy := self._copy) and allowed is None and depth <= copy.most_results:
                rows = nearest_if_room(copy, query, depth)
                if rows is None:
                    self._copy = None
            if rows is None:
                options.nprobe = min(math.ceil(probes), self._lists.nlist)
                with thread_guard():
                    rows = self._lists.search(query[None], depth, params=options)[1][0]
            yield rows
            depth, probes = depth * DEEPER, probes * 2
