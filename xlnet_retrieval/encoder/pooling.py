"""Gathering one document's pooled chunks into vectors and codes. P passages, D model width."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.head import Head, quantise, unit
from xlnet_retrieval.encoder.plan import Plan
from xlnet_retrieval.encoder.walk import PooledChunk
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.records import CODE_BYTES, Encoded

_RUN = 32  # passages that are summed first. The order of the sums decides a vector's last bits


@dataclass(frozen=True)
class Pooled:
    """A document's vectors and token codes, before the vectors are rounded for storage."""

    vector: np.ndarray  # (D,) unit length
    offsets: np.ndarray  # (P, 2) characters of the text
    vectors: np.ndarray  # (P, D) unit length
    codes: list[bytes]  # for each passage


class Pooling:
    """Gathers a document's sums and codes as they come."""

    def __init__(self, plan: Plan, head: Head, walk: WalkSettings) -> None:
        self._bounds, self._offsets, self._head = plan.bounds, plan.offsets, head
        self._walk = walk
        self._unread = dict(zip(pairwise(plan.parts.tolist()), plan.texts(), strict=True))
        self._sums = np.zeros((len(plan.offsets), len(head.mean)), np.float32)
        self._codes = np.zeros((len(plan.ids), CODE_BYTES), np.uint8)
        self._reused: list[tuple[slice, np.ndarray]] = []
        self.unread_tokens = len(plan.ids)

    def reuse(self, plan: Plan, encoded: Encoded) -> None:
        """Take the unchanged parts from an earlier version's `encoded`. For a model with parts."""
        stored = np.cumsum([0, *map(len, encoded.codes)]) // CODE_BYTES
        if not np.array_equal(stored, plan.bounds):
            return
        known = {
            _content(part, plan.bounds[first : stop + 1]): slice(first, stop)
            for (first, stop), part in zip(pairwise(plan.parts), plan.texts(), strict=True)
        }
        for (first, stop), part in list(self._unread.items()):
            if same := known.get(_content(part, self._bounds[first : stop + 1])):
                codes = np.frombuffer(b"".join(encoded.codes[same]), np.uint8)
                self._codes[self._bounds[first] : self._bounds[stop]] = codes.reshape(
                    -1, CODE_BYTES
                )
                self._reused.append((slice(first, stop), encoded.vectors[same]))
                self.unread_tokens -= len(self._unread.pop((first, stop)).ids)

    def unread(self) -> Iterator[tuple[range, Pinned]]:
        """The parts that the model must read, each with its passages."""
        for (first, stop), part in self._unread.items():
            yield range(first, stop), part

    def starts(self, passages: range) -> np.ndarray:
        """The first token of each of a part's passages, counted from the part's own."""
        return np.asarray(self._bounds[passages.start : passages.stop] - self._bounds[passages[0]])

    def add(self, passages: range, chunk: PooledChunk) -> None:
        """Take in a chunk of the part that has these passages."""
        self._sums[passages[chunk.passage] :][: len(chunk.sums)] += chunk.sums
        self._codes[self._bounds[passages[0]] + chunk.start :][: len(chunk.codes)] = chunk.codes

    def pooled(self) -> Pooled:
        vectors = self._head.vectors(self._sums, np.diff(self._bounds))
        return Pooled(self.mean_vector(), self._offsets, vectors, self._codes_of_each())

    def mean_vector(self) -> np.ndarray:
        """The (D,) unit vector of the mean of all the token states."""
        runs = np.add.reduceat(self._sums, np.arange(0, len(self._sums), _RUN))
        return self._head.vectors(runs.sum(axis=0), len(self._codes))

    def vector(self) -> np.ndarray:
        """The (D,) unit vector that an index keeps for the document, before it is rounded."""
        if not self._walk.part_length:
            return self.mean_vector()
        # From what is stored, so a reused part counts as a new one does.
        lengths = np.diff(self._bounds).astype(np.float32)[:, None]
        return unit((unit(self._stored.astype(np.float32)) * lengths).sum(axis=0))

    def encoded(self) -> Encoded:
        return Encoded(quantise(self.vector()), self._offsets, self._stored, self._codes_of_each())

    @cached_property
    def _stored(self) -> np.ndarray:
        """The (P, D) passage vectors in int8."""
        vectors = quantise(self._head.vectors(self._sums, np.diff(self._bounds)))
        for passages, stored in self._reused:
            vectors[passages] = stored
        return vectors

    def _codes_of_each(self) -> list[bytes]:
        codes = self._codes.tobytes()
        return [codes[a:b] for a, b in pairwise((self._bounds * CODE_BYTES).tolist())]


def _content(part: Pinned, bounds: np.ndarray) -> tuple[bytes, ...]:
    """All that decides a part's vectors and codes."""
    return tuple(array.astype(np.int64).tobytes() for array in (*part, np.diff(bounds)))
