"""Pooling one document's token states into vectors and codes. P passages, D model width."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.head import Head, quantise, unit
from xlnet_retrieval.encoder.plan import Plan
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.records import CODE_BYTES, Encoded

# Passages whose states are kept as one sum. Without parts, a document's vector is the mean of all
# its states, which its passages' unit vectors cannot give.
_RUN = 32


@dataclass(frozen=True)
class Pooled:
    """A document's vectors and token codes, before the vectors are rounded for storage."""

    vector: np.ndarray  # (D,) unit length
    offsets: np.ndarray  # (P, 2) characters of the text
    vectors: np.ndarray  # (P, D) unit length
    codes: list[bytes]  # for each passage


class Pooling:
    """Gathers a document's states as they come."""

    def __init__(self, plan: Plan, head: Head, walk: WalkSettings) -> None:
        self._bounds, self._offsets, self._head = plan.bounds, plan.offsets, head
        self._ids, self._walk = plan.ids, walk
        self._lead_in = (0, 0)  # tokens that are read only to fill the memory
        self._reused_sums = np.zeros((0, len(head.mean)), np.float32)
        self._unread = dict(zip(pairwise(plan.parts.tolist()), plan.texts(), strict=True))
        self._sums = np.zeros((len(plan.offsets), len(head.mean)), np.float32)
        self._codes = np.zeros((len(plan.ids), CODE_BYTES), np.uint8)
        self._reused: list[tuple[slice, np.ndarray]] = []
        self.unread_tokens = len(plan.ids)

    def reuse(self, plan: Plan, encoded: Encoded) -> None:
        """Take what cannot have changed from an earlier version's `encoded`."""
        stored = np.cumsum([0, *map(len, encoded.codes)]) // CODE_BYTES
        if np.array_equal(stored, plan.bounds):
            (self._reuse_parts if self._walk.part_length else self._reuse_beginning)(plan, encoded)

    def _reuse_parts(self, plan: Plan, encoded: Encoded) -> None:
        known = {
            _content(part, plan.bounds[first : stop + 1]): slice(first, stop)
            for (first, stop), part in zip(pairwise(plan.parts), plan.texts(), strict=True)
        }
        for (first, stop), part in list(self._unread.items()):
            if same := known.get(_content(part, self._bounds[first : stop + 1])):
                self._take(first, encoded, same)
                self.unread_tokens -= len(self._unread.pop((first, stop)).ids)

    def _reuse_beginning(self, plan: Plan, encoded: Encoded) -> None:
        """Without parts, an edit moves every later segment. Those before it stay as they were."""
        walk, shape = self._walk, (-(-len(plan.offsets) // _RUN), self._sums.shape[1])
        if len(encoded.sums) != 4 * shape[0] * shape[1]:
            return
        sums = np.frombuffer(encoded.sums, "<f4").reshape(shape)
        whole = quantise(self._head.vectors(sums.sum(axis=0), len(plan.ids)))
        if not np.abs(whole - encoded.vector.astype(int)).max() <= 1:  # damaged
            return
        settled = _shared(self._ids, plan.ids) // walk.segment_length * walk.segment_length
        alike = self._bounds[1 : _shared(self._bounds, plan.bounds)]
        passages = np.count_nonzero(alike <= settled) // _RUN * _RUN
        if not passages:
            return
        self._take(0, encoded, slice(0, passages))
        self._reused_sums, first = sums[: passages // _RUN], int(self._bounds[passages])
        reach = walk.layer * -(-walk.memory_length // walk.segment_length)  # in segments
        start = max(first // walk.segment_length - reach, 0) * walk.segment_length
        self._lead_in, self.unread_tokens = (start, first), len(self._ids) - start
        self._unread = {(0, len(self._sums)): Pinned.bare(self._ids[start:])}

    def _take(self, first: int, encoded: Encoded, passages: slice) -> None:
        """Take stored passages for those from `first` on."""
        vectors = encoded.vectors[passages]
        codes = np.frombuffer(b"".join(encoded.codes[passages]), np.uint8).reshape(-1, CODE_BYTES)
        self._codes[self._bounds[first] :][: len(codes)] = codes
        self._reused.append((slice(first, first + len(vectors)), vectors))

    def unread(self) -> Iterator[tuple[int, Pinned]]:
        """The parts that the model must read, each with the place of its first token."""
        for (first, _), part in self._unread.items():
            yield self._lead_in[0] + int(self._bounds[first]), part

    def add(self, start: int, states: np.ndarray) -> None:
        """Take in the standardised states of the tokens from `start` on."""
        start, states = max(start, self._lead_in[1]), states[max(self._lead_in[1] - start, 0) :]
        if not len(states):
            return
        stop = start + len(states)
        first, last = np.searchsorted(self._bounds, [start, stop - 1], side="right") - 1
        cuts = [start, *self._bounds[first + 1 : last + 1].tolist(), stop]
        for passage, (a, b) in enumerate(pairwise(cuts), first):
            self._sums[passage] += states[a - start : b - start].sum(axis=0)
        self._codes[start:stop] = self._head.codes(states)

    def pooled(self) -> Pooled:
        codes = [self._codes[a:b].tobytes() for a, b in pairwise(self._bounds.tolist())]
        vector = self._head.vectors(self._run_sums().sum(axis=0), len(self._codes))
        vectors = self._head.vectors(self._sums, np.diff(self._bounds))
        return Pooled(vector, self._offsets, vectors, codes)

    def encoded(self) -> Encoded:
        pooled = self.pooled()
        vector, vectors = pooled.vector, quantise(pooled.vectors)
        for passages, stored in self._reused:
            vectors[passages] = stored
        sums = b""
        if self._walk.part_length:  # from what is stored, so a reused part counts as a new one does
            lengths = np.diff(self._bounds).astype(np.float32)[:, None]
            vector = unit((unit(vectors.astype(np.float32)) * lengths).sum(axis=0))
        elif len(vectors) > _RUN:
            sums = self._run_sums().astype("<f4").tobytes()
        return Encoded(quantise(vector), self._offsets, vectors, pooled.codes, sums)

    def _run_sums(self) -> np.ndarray:
        sums = np.add.reduceat(self._sums, np.arange(0, len(self._sums), _RUN))
        sums[: len(self._reused_sums)] = self._reused_sums
        return sums


def _shared(first: np.ndarray, second: np.ndarray) -> int:
    """How many values two arrays begin with alike."""
    length = min(len(first), len(second))
    return int(np.append(first[:length] != second[:length], True).argmax())


def _content(part: Pinned, bounds: np.ndarray) -> tuple[bytes, ...]:
    """All that decides a part's vectors and codes."""
    return tuple(array.astype(np.int64).tobytes() for array in (*part, np.diff(bounds)))
