"""Cutting texts into segments, and packing segments into blocks that run as one batch.

Layer n's memory is the previous segment's input to layer n, so consecutive segments of one text
can share a block. A block's tokens lie end to end, T in all, with no padding: only attention
sees them as groups of B rows of Q queries and K = F + M + Q keys: pins, memory, and the segment
itself. C keys are carried in from the last block.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from xlnet_retrieval.model.folder import WalkSettings

CLS_SEGMENT = 2
_ENDING = 2  # <sep> and <cls>


class Pinned(NamedTuple):
    """A text's token ids, and those that are pinned in the memory of each of its segments."""

    ids: np.ndarray
    pins: np.ndarray

    @classmethod
    def bare(cls, ids: np.ndarray) -> Self:
        return cls(ids, ids[:0])


Text = np.ndarray | Pinned


class Segment(NamedTuple):
    """Consecutive tokens of a text that the model reads together, or the pins of what follows."""

    text: int  # which text
    start: int  # the place of its first token in that text
    ids: np.ndarray
    pinned: int = 0  # how many pins it sees: all of the latest, or none
    holds_pins: bool = False


class Carried(NamedTuple):
    """How many keys pass from one block to the next: the pins first, then the memory."""

    pins: int = 0
    memory: int = 0


@dataclass(frozen=True)
class Group:
    """Segments of a block whose attention runs as one batch."""

    absent: np.ndarray  # (B, K) true where a key is padding
    segment_ids: np.ndarray  # (B or 1, K) of the keys, of which the last Q are the queries
    shape: tuple[int, int, int]  # B, Q, K
    pinned: int  # F

    def distances(self, farthest: int) -> np.ndarray:
        """(Q, K) How far each key lies before each query. Pins are as far as can be."""
        _, queries, keys = self.shape
        distances = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
        distances[:, : self.pinned] = farthest
        return distances.clip(-farthest, farthest)


@dataclass(frozen=True)
class Block:
    """Segments packed end to end, with the indices that attention needs."""

    ids: np.ndarray  # (T,) each segment as: tokens <sep> <cls>
    text_tokens: np.ndarray  # which of the T are text
    groups: list[Group]
    queries: np.ndarray  # each group's B * Q, end to end: index into T
    unpad: np.ndarray  # (T,) index into those
    keys: np.ndarray  # each group's B * K, end to end: index into C + T
    carry: np.ndarray  # index into C + T: the keys that the next block may need
    carried: Carried
    carried_in: int  # C


def segments_of(texts: Iterable[tuple[int, Text]], length: int) -> Iterator[Segment]:
    """Cut each numbered text into segments of `length` tokens. Pins are read when they change."""
    latest: np.ndarray = np.empty(0)
    for number, text in texts:
        ids, pins = text if isinstance(text, Pinned) else Pinned.bare(text)
        if len(ids) and len(pins) and not np.array_equal(pins, latest):
            yield Segment(number, 0, latest := pins, holds_pins=True)
        for start in range(0, len(ids), length):
            yield Segment(number, start, ids[start : start + length], len(pins))


def batched(segments: Iterable[Segment], budget: int) -> Iterator[list[Segment]]:
    """Gather segments into batches of up to `budget` tokens, or twice that once padded."""
    pending: list[Segment] = []
    tokens = longest = 0
    for segment in segments:
        length = len(segment.ids) + _ENDING
        padded = max(longest, length) * (len(pending) + 1)
        if pending and (tokens + length > budget or padded > 2 * budget):
            yield pending
            pending, tokens, longest = [], 0, 0
        pending.append(segment)
        tokens, longest = tokens + length, max(longest, length)
    if pending:
        yield pending


def pack(
    segments: list[Segment],
    carried: Carried,
    walk: WalkSettings,
    ending: tuple[int, int],
    padded: bool,
) -> Block:
    """Pack segments into a block, after the `carried` keys. `ending` is <sep>, <cls>.

    A GPU is fastest with one `padded` group. Otherwise each shape has a group, so that no sum
    depends on the rest of the block: int8's rounding would turn its last bit into a real change.
    """
    counts = np.array([len(segment.ids) for segment in segments])[:, None]  # (segments, 1)
    lengths = counts + _ENDING
    columns = np.arange(lengths.max())
    present = columns < lengths
    tokens = lengths.cumsum(axis=0) - lengths + np.minimum(columns, lengths - 1)
    is_text = np.array([not segment.holds_pins for segment in segments])[:, None]
    text_tokens = tokens[(columns < counts) & is_text]

    # Only text enters memory. It is aligned right, so that distances hold in every row.
    first = sum(carried)  # the key of the block's first token
    history = np.concatenate([np.arange(carried.pins, first), first + text_tokens])
    remembered = np.array([min(s.start, walk.memory_length) for s in segments])[:, None]
    before = carried.memory + (counts * is_text).cumsum(axis=0) - counts

    pinned, pins = np.array([s.pinned for s in segments])[:, None], np.arange(carried.pins)
    first_pins = np.zeros_like(pinned)
    for row, segment in enumerate(segments):
        if segment.holds_pins:
            pins = first + tokens[row, : len(segment.ids)]
            first_pins[row:] = pins[0]

    by_shape = defaultdict(list)
    for row, shape in enumerate(zip(counts.flat, remembered.flat, pinned.flat, strict=True)):
        by_shape[None if padded else shape].append(row)
    groups, queries, keys, real = [], [], [], []
    for rows in by_shape.values():
        length, back = int(lengths[rows].max()), np.arange(remembered[rows].max(), 0, -1)  # Q, (M,)
        queries.append(tokens[rows, :length])
        real.append(present[rows, :length])
        places = np.arange(pinned[rows].max())  # (F,)
        unpinned = places >= pinned[rows]
        memory = history[np.maximum(before[rows] - back, 0)]
        own_pins = first_pins[rows] + places * ~unpinned
        keys.append(np.concatenate([own_pins, memory, first + queries[-1]], axis=1))
        is_cls = columns[:length] == lengths[rows if padded else rows[:1]] - 1
        absent = np.concatenate([unpinned, back > remembered[rows], ~real[-1]], axis=1)
        segment_ids = np.zeros((len(is_cls), absent.shape[1]), np.int8)
        segment_ids[:, -length:] = np.where(is_cls, CLS_SEGMENT, walk.text_segment)
        groups.append(Group(absent, segment_ids, (len(rows), length, absent.shape[1]), len(places)))

    order, places = np.concatenate(queries, axis=None), np.concatenate(real, axis=None).nonzero()[0]
    unpad = np.empty_like(places)
    unpad[order[places]] = places
    last, end = segments[-1], np.array(ending)
    kept = 0 if last.holds_pins else min(walk.memory_length, last.start + len(last.ids))
    return Block(
        ids=np.concatenate([part for segment in segments for part in (segment.ids, end)]),
        text_tokens=text_tokens,
        groups=groups,
        queries=order,
        unpad=unpad,
        keys=np.concatenate(keys, axis=None),
        carry=np.concatenate([pins, history[len(history) - kept :]]),
        carried=Carried(len(pins), kept),
        carried_in=first,
    )
