"""A saved part of a large index: a trained FAISS index, and the stored vectors to rescore from.

Its files are mapped, so only what a search touches is read. N rows, M documents, D model width.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from xlnet_retrieval.storage.snapshot import VectorBatch
from xlnet_retrieval.storage.vectors.gpu import gpu_numbered, if_room, nearest_if_room
from xlnet_retrieval.storage.vectors.int8 import lengths
from xlnet_retrieval.storage.vectors.ivf_training import trained
from xlnet_retrieval.storage.vectors.openmp import faiss, thread_guard
from xlnet_retrieval.storage.vectors.protocol import Gpu, OnGpu
from xlnet_retrieval.storage.vectors.rows import DEEPER, Rows

_LISTS = "lists.faiss"
# (N, D) vectors, their (N,) lengths, (M,) document numbers and (M + 1,) first rows.
_ARRAYS = {"rows": "i1", "lengths": "<f4", "documents": "<i8", "starts": "<i8"}
# Small enough to verify on opening. Damage there would give rows to the wrong documents.
OWNER_FILES = ("documents", "starts")
_ROWS_IN_CACHE = 256
_EXACT_BELOW = 4  # times a shortlist's length: so few rows are as quickly scored all
# A filter may leave out all that is near. The best of the rest is scattered, and scores alike.
_FILTERED_PROBES, _FILTERED_DEPTH = 4, 2


def write_part(
    folder: Path, batches: Iterator[VectorBatch], most: int, gpu: int | None
) -> tuple[int, int]:
    """Write a part from `batches`, stopping once it has `most` rows.

    Returns its number of rows and its last document.
    """
    folder.mkdir(parents=True)
    count, documents, counts = 0, [], [np.zeros(1, np.int64)]
    with (folder / "rows").open("wb") as rows, (folder / "lengths").open("wb") as norms:
        for batch in batches:
            _append(rows, batch.rows)
            _append(norms, lengths(batch.rows.astype(np.float32)))
            documents.append(batch.documents)
            counts.append(batch.counts)
            if (count := count + len(batch.rows)) >= most:
                break
    with (folder / "documents").open("wb") as file:
        _append(file, np.concatenate(documents))
    with (folder / "starts").open("wb") as file:
        _append(file, np.concatenate(counts).cumsum())
    index = trained(_mapped(folder, "rows").reshape(count, -1), gpu_numbered(gpu))
    with (folder / _LISTS).open("wb") as file:  # by Python, for its errors and its file names
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
    return count, int(documents[-1][-1])


def _append(file: BinaryIO, values: np.ndarray) -> None:
    file.write(values.astype(_ARRAYS[Path(file.name).name], copy=False).tobytes())


def _mapped(folder: Path, name: str) -> np.ndarray:
    return np.asarray(np.memmap(os.fspath(folder / name), _ARRAYS.get(name, "u1"), "r"))


class IvfPart(Rows):
    """A saved part, opened for search. It never changes, so threads may search it at once."""

    @thread_guard()
    def __init__(self, folder: Path, gpu: Gpu | None) -> None:
        super().__init__(_mapped(folder, "documents"), _mapped(folder, "starts"))
        self.last_document = int(self.documents[-1])
        self._rows = _mapped(folder, "rows").reshape(len(self), -1)
        self._lengths, self._file = _mapped(folder, "lengths"), _mapped(folder, _LISTS)
        self._lists: Any = faiss.read_index(
            faiss.ZeroCopyIOReader(faiss.swig_ptr(self._file), len(self._file))
        )
        self._copy: OnGpu | None = None
        with if_room():
            self._copy = gpu.compressed(self._lists, self._rows) if gpu else None

    @thread_guard()
    def cosines(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        products = np.empty(len(rows), np.float32)
        block = np.empty((_ROWS_IN_CACHE, len(query)), np.float32)
        for start in range(0, len(rows), _ROWS_IN_CACHE):
            some = rows[start : start + _ROWS_IN_CACHE]
            block[: len(some)] = self._rows.take(some, axis=0)
            # Not BLAS, whose sum for a row depends on where in the block it stands.
            pointers = map(faiss.swig_ptr, (products[start:], query, block))
            faiss.fvec_inner_products_ny(*pointers, len(query), len(some))
        return products / self._lengths[rows]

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
