"""What search asks of passage vectors, wherever they are kept.

A `VectorStore` saves them outside the store, in FAISS files or in Milvus, as one or more parts. Newer
passages are a last part, in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark


class OnGpu(Protocol):
    """A copy of some rows. It knows of no filter, and of no more than `most_results`."""

    most_results: int

    def add(self, rows: np.ndarray) -> None:
        """Given as they are stored: (n, D) int8."""

    def nearest(self, query: np.ndarray, depth: int) -> np.ndarray:
        """Row numbers. Threads may call this at once."""


class Gpu(Protocol):
    def exact(self, width: int) -> OnGpu:
        """An empty copy."""

    def compressed(self, lists: object, rows: np.ndarray) -> OnGpu:
        """A copy of a trained FAISS index, or else of the rows that it stands for."""


class Part(Protocol):
    """The passages of the documents after the part before, up to `last_document`."""

    @property
    def last_document(self) -> int: ...

    def nearest_documents(
        self, query: np.ndarray, count: int, among: np.ndarray | None, deleted: np.ndarray
    ) -> dict[int, float]:
        """`count` documents, if it has so many, with the cosine of each one's best passage."""

    def similarities(
        self, query: np.ndarray, entries: Sequence[Entry], snapshot: Snapshot
    ) -> list[np.ndarray]:
        """For each document, the cosine of each of its passages."""


@dataclass(frozen=True)
class Saved:
    parts: tuple[Part, ...] = ()
    mark: Watermark = field(default_factory=Watermark)  # the furthest that any part has come
    last_deletion: int = 0  # that every part has seen


class VectorStore(Protocol):
    def saved(self, snapshot: Snapshot, gpu: Gpu | None) -> Saved:
        """The newest that is saved, which may be behind `snapshot` or ahead of it."""

    def sync(self, snapshot: Snapshot, gpu: int | None, *, more_to_come: bool) -> None:
        """For the writer only. `gpu` is the number of a CUDA device that may do the work."""

    def rebuild(self, snapshot: Snapshot, gpu: int | None, *, damaged: bool) -> None:
        """For the writer only: leave out what was deleted, and if `damaged`, trust nothing."""

    def errors(self, snapshot: Snapshot) -> list[str]:
        """A sentence for each. Being behind the store is none. It may renew `snapshot`."""


class Vectors(NamedTuple):
    """The passage vectors of one snapshot."""

    snapshot: Snapshot
    parts: tuple[Part, ...]
    deleted: np.ndarray  # documents that a part may still hold

    def nearest_documents(
        self, query: np.ndarray, count: int, among: Sequence[int] | None = None
    ) -> list[int]:
        """The `count` documents with the nearest passages, nearest first."""
        wanted = None if among is None else np.asarray(among, np.int64)
        found: dict[int, float] = {}
        for part in self.parts:
            found |= part.nearest_documents(query, count, wanted, self.deleted)
        return sorted(found, key=found.__getitem__, reverse=True)[:count]

    def similarities(self, query: np.ndarray, entries: Sequence[Entry]) -> list[np.ndarray]:
        """For each document, the cosine of each of its passages."""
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
    parts, start = [], 0
    for entry in entries:
        parts.append(cosines[start : (start := start + entry.passages)])
    return parts
