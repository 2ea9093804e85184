"""Passage vectors in an exact FAISS index, built in memory from the store. D model width."""

import logging
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import faiss
import numpy as np

from xlnet_retrieval.storage.encoded import unit_vectors
from xlnet_retrieval.storage.snapshot import Entry, Mark, Snapshot

logger = logging.getLogger(__name__)

GPU_MOST_RESULTS = 2048
_MOST_DEAD = 0.25  # the share of deleted rows past which the index is built anew
_DELETED = -1

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)  # its libomp crashes beside torch's with more


@cache
def _faiss_has_gpu() -> bool:
    if faiss.get_num_gpus() > 0:
        return True
    logger.warning(
        "There is a GPU, but this FAISS cannot use it, so vectors are searched on the CPU. "
        "On Linux x86-64: pip uninstall faiss-cpu faiss-gpu, then pip install faiss-gpu"
    )
    return False


class FlatIndex:
    """Only ever grows. FAISS allows no search during a change, nor two at once on a GPU."""

    def __init__(self, width: int, gpu: int | None) -> None:
        self.width, self.gpu = width, gpu
        self._cpu = faiss.IndexFlatIP(width)
        self._on_gpu: Any = None
        if gpu is not None and _faiss_has_gpu():
            self._resources = faiss.StandardGpuResources()  # must outlive the copy
            self._on_gpu = faiss.index_cpu_to_gpu(self._resources, gpu, self._cpu)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return int(self._cpu.ntotal)

    def add(self, vectors: np.ndarray) -> None:
        with self._lock:
            self._cpu.add(vectors)
            if self._on_gpu is not None:
                self._on_gpu.add(vectors)

    def nearest(self, query: np.ndarray, depth: int, allowed: np.ndarray | None) -> np.ndarray:
        """The best rows, among those that the boolean mask allows."""
        with self._lock:
            if allowed is not None:  # a GPU would silently ignore the selector
                bits = np.packbits(allowed, bitorder="little")
                selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
                options = faiss.SearchParameters(sel=selector)
                _, rows = self._cpu.search(query[None], depth, params=options)
            elif self._on_gpu is not None and depth <= GPU_MOST_RESULTS:
                _, rows = self._on_gpu.search(query[None], depth)
            else:
                _, rows = self._cpu.search(query[None], depth)
        return np.asarray(rows[rows >= 0])

    def similarities(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        scores, pointer = np.empty(len(rows), np.float32), faiss.swig_ptr
        with self._lock:
            self._cpu.compute_distance_subset(
                1, pointer(query), len(rows), pointer(scores), pointer(rows)
            )
        return scores


def _no_rows() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Vectors:
    """The passage vectors at one mark. Later states share the index, and add rows that we skip."""

    index: FlatIndex
    mark: Mark = field(default_factory=Mark)
    passages: np.ndarray = field(default_factory=_no_rows)  # of each row, ascending
    documents: np.ndarray = field(default_factory=_no_rows)  # of each row, or _DELETED

    def caught_up(self, snapshot: Snapshot) -> "Vectors":
        """The state at `snapshot`. One thread at a time may ask, and only of the newest state."""
        if (mark := snapshot.mark()) == self.mark:
            return self
        index, passages = self.index, [self.passages]
        dead = np.isin(self.documents, [_DELETED, *snapshot.deletions_after(self.mark)])
        # The index is longer than we are only if an earlier catch-up was interrupted.
        if dead.sum() > _MOST_DEAD * len(dead) or len(index) != len(dead):
            return Vectors(FlatIndex(index.width, index.gpu)).caught_up(snapshot)
        documents = [np.where(dead, _DELETED, self.documents)]
        for batch in snapshot.passage_vectors_after(int(self.passages.max(initial=0))):
            numbers, owners, blobs = zip(*batch, strict=True)
            index.add(unit_vectors(list(blobs), index.width))
            passages.append(np.array(numbers))
            documents.append(np.array(owners))
        return replace(
            self, mark=mark, passages=np.concatenate(passages), documents=np.concatenate(documents)
        )

    def nearest_documents(
        self, query: np.ndarray, count: int, among: Sequence[int] | None = None
    ) -> list[int]:
        """The `count` documents with the nearest passages. The list deepens until it has them."""
        allowed = None if among is None else np.isin(self.documents, among)
        depth = 16 * count
        while len(self.documents):
            total = len(self.index)
            rows = self.index.nearest(query, min(depth, total), allowed)
            owners = self.documents[rows[rows < len(self.documents)]]
            found = list(dict.fromkeys(owners[owners != _DELETED].tolist()))
            if len(found) >= count or len(rows) < depth:
                return found[:count]
            depth *= 8
        return []

    def similarities(self, query: np.ndarray, entries: Sequence[Entry]) -> list[np.ndarray]:
        """For each document, the cosine of each of its passages."""
        if not entries:
            return []
        counts = np.array([entry.passages for entry in entries], np.int64)
        firsts = np.searchsorted(self.passages, [entry.first_passage for entry in entries])
        ends = counts.cumsum()
        rows = np.repeat(firsts - (ends - counts), counts) + np.arange(counts.sum())
        return np.split(self.index.similarities(query, rows), ends[:-1])
