"""The protocols of vector search, which hold wherever the vectors are kept.

A search goes through `VectorPart`s, each with the passage vectors of a range of documents. A
`VectorStore` saves parts outside SQLite, as files or in Milvus. Passages that it has yet to
save are a last, exact part in memory. A `Gpu` makes copies that shortlist a part's rows.
Q queries, N rows, D model width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark


class OnGpu(Protocol):
    """A copy of a part's rows on a GPU."""

    def add(self, rows: np.ndarray) -> None:
        """Append (n, D) int8 rows."""

    def nearest(self, queries: np.ndarray, depth: int, allowed: np.ndarray | None) -> np.ndarray:
        """Return the (Q, depth) numbers of the nearest rows, among an (N,) mask if there is one.

        Where too few are allowed, others fill the list. Threads may call this at once.
        """


class Gpu(Protocol):
    """A device that can hold copies of vectors."""

    def exact(self, width: int) -> OnGpu:
        """Make an empty copy that is searched exactly."""

    def compressed(self, lists: object, rows: np.ndarray) -> OnGpu:
        """Copy a trained FAISS index, or else the rows that it stands for."""


class VectorPart(Protocol):
    """The passage vectors of the documents after the previous part, up to `last_document`."""

    last_document: int

    def nearest_documents(
        self, queries: np.ndarray, count: int, among: np.ndarray | None, deleted: np.ndarray
    ) -> list[dict[int, float]]:
        """For each of (Q, D) queries, find up to `count` near documents and their best cosines."""

    def similarities(
        self, query: np.ndarray, entries: Sequence[Entry], snapshot: Snapshot
    ) -> list[np.ndarray]:
        """Return the cosine of each passage, for each document."""


@dataclass(frozen=True)
class Saved:
    """The parts that a vector store holds, and their watermark."""

    parts: tuple[VectorPart, ...] = ()
    mark: Watermark = field(default_factory=Watermark)  # the furthest that any part has come
    last_deletion: int = 0  # that every part has seen


class VectorStore(Protocol):
    """A place where passage vectors are saved for search. All of it can be rebuilt from SQLite."""

    def saved(self, snapshot: Snapshot, gpu: Gpu | None) -> Saved:
        """Open the newest saved parts, which may be behind `snapshot` or ahead of it."""

    def sync(self, snapshot: Snapshot, gpu: int | None, *, more_to_come: bool) -> None:
        """Save the changes up to `snapshot`. For the writer only.

        `gpu` is the number of a CUDA device that may do the work.
        """

    def rebuild(self, snapshot: Snapshot, gpu: int | None, *, damaged: bool) -> None:
        """Drop deleted rows, and if `damaged`, save everything anew. For the writer only."""

    def errors(self, snapshot: Snapshot) -> list[str]:
        """Verify what is saved, and return a sentence for each error.

        Being behind the store is none. It may renew `snapshot`.
        """

    def close(self) -> None:
        """Let go of open files and connections."""


class Vectors(NamedTuple):
    """The passage vectors of one snapshot."""

    snapshot: Snapshot
    parts: tuple[VectorPart, ...]
    deleted: np.ndarray  # documents that a part may still hold

    def nearest_documents(
        self, queries: np.ndarray, count: int, among: Sequence[int] | None = None
    ) -> list[list[int]]:
        """For each of (Q, D) queries, find the `count` documents with the nearest passages.

        An IVF or Milvus part may miss a near document. Those found are in exact order, unless a
        Milvus server scores them from compressed vectors.
        """
        wanted = None if among is None else np.asarray(among, np.int64)
        found: list[dict[int, float]] = [{} for _ in queries]
        for part in self.parts:
            lists = part.nearest_documents(queries, count, wanted, self.deleted)
            found = [earlier | own for earlier, own in zip(found, lists, strict=True)]
        return [sorted(each, key=each.__getitem__, reverse=True)[:count] for each in found]

    def similarities(self, query: np.ndarray, entries: Sequence[Entry]) -> list[np.ndarray]:
        """Return the cosine of each passage, for each document."""
        found: dict[int, np.ndarray] = {}
        left = sorted(entries, key=lambda entry: entry.number)
        for part in self.parts:
            last = part.last_document
            if held := [entry for entry in left if entry.number <= last]:
                cosines = part.similarities(query, held, self.snapshot)
                found.update(zip((entry.number for entry in held), cosines, strict=True))
                left = left[len(held) :]
        return [found[entry.number] for entry in entries]


def by_document(cosines: np.ndarray, entries: Sequence[Entry]) -> list[np.ndarray]:
    """Split the cosines of consecutive documents' passages into an array for each document."""
    parts, start = [], 0
    for entry in entries:
        parts.append(cosines[start : (start := start + entry.passages)])
    return parts
