"""Cutting texts into segments, and packing segments into blocks that run as one batch.

Layer n's memory is the previous segment's input to layer n, so consecutive segments of one text
can share a block. A block's tokens lie end to end, T in all, with no padding: only attention
sees them as groups of B rows of Q queries and K = M + Q keys. C keys are carried in from the
last block.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xlnet_retrieval.model.folder import WalkSettings

CLS_SEGMENT = 2
_ENDING = 2  # <sep> and <cls>


@dataclass(frozen=True)
class Segment:
    """Consecutive tokens of a text that the model reads together."""

    text: int  # which text
    start: int  # the place of its first token in that text
    ids: np.ndarray


@dataclass(frozen=True)
class Group:
    """Segments of a block whose attention runs as one batch."""

    absent: np.ndarray  # (B, K) true where a key is padding
    other_segment: np.ndarray  # (B or 1, Q, K) true where segment ids differ


@dataclass(frozen=True)
class Block:
    """Segments packed end to end, with the indices that attention needs."""

    ids: np.ndarray  # (T,) each segment as: tokens <sep> <cls>
    text_tokens: np.ndarray  # which of the T are text
    groups: list[Group]
    queries: np.ndarray  # each group's B * Q, end to end: index into T
    unpad: np.ndarray  # (T,) index into those
    keys: np.ndarray  # each group's B * K, end to end: index into C + T
    carry: np.ndarray  # index into C + T: the memory that the next block may need


def segments_of(texts: Iterable[tuple[int, np.ndarray]], length: int) -> Iterator[Segment]:
    """Cut each (number, token ids) text into segments of `length` tokens."""
    for number, ids in texts:
        for start in range(0, len(ids), length):
            yield Segment(number, start, ids[start : start + length])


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
    segments: list[Segment], carried: int, walk: WalkSettings, ending: tuple[int, int], padded: bool
) -> Block:
    """Pack segments into a block, after `carried` tokens of memory. `ending` is <sep>, <cls>.

    A GPU is fastest with one `padded` group. Otherwise each shape has a group, so that no sum
    depends on the rest of the block: int8's rounding would turn its last bit into a real change.
    """
    counts = np.array([len(segment.ids) for segment in segments])[:, None]  # (segments, 1)
    lengths = counts + _ENDING
    columns = np.arange(lengths.max())
    present = columns < lengths
    tokens = lengths.cumsum(axis=0) - lengths + np.minimum(columns, lengths - 1)
    text_tokens = tokens[columns < counts]

    # Only text enters memory. It is aligned right, so that distances hold in every row.
    history = np.concatenate([np.arange(carried), carried + text_tokens])
    remembered = np.array([min(s.start, walk.memory_length) for s in segments])[:, None]
    before = carried + counts.cumsum(axis=0) - counts

    by_shape = defaultdict(list)
    for row, shape in enumerate(zip(counts.flat, remembered.flat, strict=True)):
        by_shape[None if padded else shape].append(row)
    groups, queries, keys, real = [], [], [], []
    for rows in by_shape.values():
        length, back = lengths[rows].max(), np.arange(remembered[rows].max(), 0, -1)  # Q, (M,)
        queries.append(tokens[rows, :length])
        real.append(present[rows, :length])
        memory = history[np.maximum(before[rows] - back, 0)]
        keys.append(np.concatenate([memory, carried + queries[-1]], axis=1))
        is_cls = columns[:length] == lengths[rows if padded else rows[:1]] - 1
        query_segments = np.where(is_cls, CLS_SEGMENT, walk.text_segment)
        key_segments = np.pad(query_segments, ((0, 0), (len(back), 0)))
        absent = np.concatenate([back > remembered[rows], ~real[-1]], axis=1)
        groups.append(Group(absent, query_segments[:, :, None] != key_segments[:, None, :]))

    order, places = np.concatenate(queries, axis=None), np.concatenate(real, axis=None).nonzero()[0]
    kept = min(walk.memory_length, segments[-1].start + len(segments[-1].ids))
    return Block(
        ids=np.concatenate([part for segment in segments for part in (segment.ids, ending)]),
        text_tokens=text_tokens,
        groups=groups,
        queries=order,
        unpad=places[order[places].argsort()],
        keys=np.concatenate(keys, axis=None),
        carry=history[len(history) - kept :],
    )
