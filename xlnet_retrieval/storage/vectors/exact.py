"""Exact search: all of a small index, and the end of a large one.

The writer saves its rows in files that are mapped, and the newest few are read from the store into
memory. N rows, M documents, D model width.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from xlnet_retrieval.storage.snapshot import Snapshot, VectorBatch
from xlnet_retrieval.storage.vectors.fallback import GpuCopy
from xlnet_retrieval.storage.vectors.int8 import row_lengths
from xlnet_retrieval.storage.vectors.protocol import Gpu
from xlnet_retrieval.storage.vectors.rows import Rows

# A part's files, in the order in which `Rows` takes them.
_ARRAYS = {"documents": "<i8", "starts": "<i8", "rows": "i1", "lengths": "<f4"}
# Verified on opening. Damage there would give rows to the wrong documents.
OWNER_FILES = ("documents", "starts")
_MOST_DELETED = 0.25  # the share of rows past which the part in memory is built anew


def write_rows(folder: Path, batches: Iterator[VectorBatch], most: int) -> tuple[int, int]:
    """Write a part's rows from `batches`, stopping once it has `most`.

    Returns its number of rows and its last document.
    """
    folder.mkdir(parents=True)
    count, documents, counts = 0, [], [np.zeros(1, np.int64)]
    with (folder / "rows").open("wb") as rows, (folder / "lengths").open("wb") as lengths:
        for batch in batches:
            _append(rows, batch.rows)
            _append(lengths, row_lengths(batch.rows))
            documents.append(batch.documents)
            counts.append(batch.counts)
            if (count := count + len(batch.rows)) >= most:
                break
    with (folder / "documents").open("wb") as file:
        _append(file, np.concatenate(documents))
    with (folder / "starts").open("wb") as file:
        _append(file, np.concatenate(counts).cumsum())
    return count, int(documents[-1][-1])


def _append(file: BinaryIO, values: np.ndarray) -> None:
    file.write(values.astype(_ARRAYS[Path(file.name).name], copy=False).tobytes())


def mapped(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(os.fspath(path), _ARRAYS.get(path.name, "u1"), "r"))


def mapped_rows(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Map what `write_rows` wrote, as the arguments of `Rows`."""
    documents, starts, rows, lengths = (mapped(folder / name) for name in _ARRAYS)
    return documents, starts, rows.reshape(len(lengths), -1), lengths


class MappedPart(Rows):
    """A saved exact part. It never changes, so threads may search it at once."""

    def __init__(self, folder: Path, gpu: Gpu | None) -> None:
        super().__init__(*mapped_rows(folder))
        self.last_document = int(self.documents[-1])
        self._on_gpu = GpuCopy(gpu, lambda gpu: gpu.exact(self.rows.shape[1]))
        self._on_gpu.add(self.rows)


class _Growing:
    """The rows that successive `Flat`s share. A row never changes, so a search needs no lock."""

    def __init__(self, width: int, gpu: Gpu | None) -> None:
        self.rows, self.lengths = np.empty((0, width), np.int8), np.empty(0, np.float32)
        self.count = 0
        self.on_gpu = GpuCopy(gpu, lambda gpu: gpu.exact(width))

    def reserve(self, more: int) -> None:
        if self.count + more > len(self.rows):
            size = max(self.count + more, len(self.rows) * 3 // 2)
            rows = np.empty((size, self.rows.shape[1]), np.int8)
            lengths = np.empty(size, np.float32)
            rows[: len(self.rows)], lengths[: len(self.rows)] = self.rows, self.lengths
            self.rows, self.lengths = rows, lengths

    def add(self, rows: np.ndarray) -> None:
        self.reserve(len(rows))
        place = slice(self.count, self.count + len(rows))
        self.rows[place], self.lengths[place] = rows, row_lengths(rows)
        self.count += len(rows)
        self.on_gpu.add(rows)


class Flat(Rows):
    """An exact part in memory, at one watermark. It skips the rows that later ones add."""

    def __init__(
        self, shared: _Growing, documents: np.ndarray, counts: np.ndarray, last: int
    ) -> None:
        starts = np.concatenate([[0], counts.cumsum()])
        super().__init__(documents, starts, shared.rows[: starts[-1]], shared.lengths[: starts[-1]])
        self._shared, self._on_gpu, self.last_document = shared, shared.on_gpu, last

    @classmethod
    def after(cls, document: int, width: int, gpu: Gpu | None) -> "Flat":
        """Make an empty part for the documents numbered above `document`. `synced` fills it."""
        nothing = np.empty(0, np.int64)
        return cls(_Growing(width, gpu), nothing, nothing, document)

    def needs_compaction(self, deleted: np.ndarray) -> bool:
        """Whether too many rows are deleted, or an interrupted sync left rows behind."""
        dead = np.diff(self.starts)[self.holding(deleted)].sum() if len(deleted) else 0
        return bool(dead > _MOST_DELETED * len(self) or self._shared.count != len(self))

    def synced(self, snapshot: Snapshot) -> "Flat":
        """Return a part that also has the documents up to `snapshot`.

        One thread at a time may call this, and only on the newest part.
        """
        documents, counts = [self.documents], [np.diff(self.starts)]
        self._shared.reserve(snapshot.passages_after(self.last_document))
        for batch in snapshot.vectors_after(self.last_document, size=4096):
            self._shared.add(batch.rows)
            documents.append(batch.documents)
            counts.append(batch.counts)
        last = snapshot.encoded_up_to()
        return Flat(self._shared, np.concatenate(documents), np.concatenate(counts), last)
