"""Exact FAISS search, built in memory from the store: all of a small index, the end of a large."""

import threading
from collections.abc import Iterator

import numpy as np

from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.vectors.gpu import if_room, nearest_if_room
from xlnet_retrieval.storage.vectors.int8 import as_unit
from xlnet_retrieval.storage.vectors.openmp import faiss, thread_guard
from xlnet_retrieval.storage.vectors.protocol import Gpu
from xlnet_retrieval.storage.vectors.rows import DEEPER, Rows

_MOST_DELETED = 0.25  # the share of rows past which the index is built anew


class _Growing:
    """The FAISS index that successive `Flat`s share. It allows no search during a change."""

    def __init__(self, width: int, gpu: Gpu | None) -> None:
        self.index, self.lock = faiss.IndexFlatIP(width), threading.Lock()
        self.copy = None
        with if_room():
            self.copy = gpu.exact(width) if gpu else None

    @thread_guard()
    def add(self, rows: np.ndarray) -> None:
        vectors = as_unit(rows)
        with self.lock:
            self.index.add(vectors)
        copy, self.copy = self.copy, None  # until it has these rows too
        if copy is not None:
            with if_room():
                copy.add(rows)
                self.copy = copy


class Flat(Rows):
    """An exact part, at one watermark. Later ones add rows to the shared index, which it skips."""

    def __init__(
        self, shared: _Growing, documents: np.ndarray, counts: np.ndarray, last: int
    ) -> None:
        super().__init__(documents, np.concatenate([[0], counts.cumsum()]))
        self._shared, self.last_document = shared, last

    @classmethod
    def after(cls, document: int, width: int, gpu: Gpu | None) -> "Flat":
        """Make an empty part for the documents numbered above `document`. `synced` fills it."""
        nothing = np.empty(0, np.int64)
        return cls(_Growing(width, gpu), nothing, nothing, document)

    def needs_compaction(self, deleted: np.ndarray) -> bool:
        """Whether too many rows are deleted, or an interrupted sync left rows behind."""
        dead = np.diff(self.starts)[self.holding(deleted)].sum() if len(deleted) else 0
        return bool(dead > _MOST_DELETED * len(self) or self._shared.index.ntotal != len(self))

    def synced(self, snapshot: Snapshot) -> "Flat":
        """Return a part that also has the documents up to `snapshot`.

        One thread at a time may call this, and only on the newest part.
        """
        documents, counts = [self.documents], [np.diff(self.starts)]
        for batch in snapshot.vectors_after(self.last_document):
            self._shared.add(batch.rows)
            documents.append(batch.documents)
            counts.append(batch.counts)
        last = snapshot.watermark().document
        return Flat(self._shared, np.concatenate(documents), np.concatenate(counts), last)

    @thread_guard()
    def cosines(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        scores, pointer = np.empty(len(rows), np.float32), faiss.swig_ptr
        with self._shared.lock:
            self._shared.index.compute_distance_subset(
                1, pointer(query), len(rows), pointer(scores), pointer(rows)
            )
        return scores

    def shortlists(
        self, query: np.ndarray, depth: int, allowed: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        """Yield shortlists from the GPU, if any. On the CPU, making one means scoring every row."""
        copy = self._shared.copy
        while copy and allowed is None and depth <= min(copy.most_results, len(self)):
            if (rows := nearest_if_room(copy, query, depth)) is None:
                self._shared.copy = None
                return
            yield rows
            depth *= DEEPER
