"""Cutting texts into segments, and packing segments into blocks that run as one batch.

Layer n's memory is the previous segment's input to layer n, so consecutive segments of one text
can share a block. A block's tokens lie end to end, T in all, with no padding: only attention
sees them as B rows of Q queries and K = M + Q keys. C keys are carried in from the last block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from xlnet_retrieval.encoder.settings import WalkSettings

CLS_SEGMENT = 2


@dataclass(frozen=True)
class Segment:
    text: int  # which text
    start: int  # the place of its first token in that text
    ids: np.ndarray


@dataclass(frozen=True)
class Block:
    segments: list[Segment]
    ids: np.ndarray  # (T,) each segment as: tokens <sep> <cls>
    text_tokens: np.ndarray  # which of the T are text
    queries: np.ndarray  # (B, Q) index into T
    unpad: np.ndarray  # (T,) index into B * Q
    keys: np.ndarray  # (B, K) index into C + T
    absent: np.ndarray  # (B, K) true where a key is padding
    other_segment: np.ndarray  # (B, Q, K) true where segment ids differ
    carry: np.ndarray  # index into C + T: the memory that the next block may need


def blocks(
    texts: Iterable[np.ndarray], walk: WalkSettings, ending: tuple[int, int], budget: int
) -> Iterator[Block]:
    """Blocks of about `budget` tokens, in reading order. `ending` is the ids of <sep> and <cls>."""
    pending: list[Segment] = []
    tokens = longest = carried = 0
    for number, ids in enumerate(texts):
        for start in range(0, len(ids), walk.segment_length):
            segment = Segment(number, start, ids[start : start + walk.segment_length])
            length = len(segment.ids) + len(ending)
            padded = max(longest, length) * (len(pending) + 1)
            if pending and (tokens + length > budget or padded > 2 * budget):
                block = _pack(pending, carried, walk, ending)
                yield block
                pending, tokens, longest, carried = [], 0, 0, len(block.carry)
            pending.append(segment)
            tokens, longest = tokens + length, max(longest, length)
    if pending:
        yield _pack(pending, carried, walk, ending)


def _pack(
    segments: list[Segment], carried: int, walk: WalkSettings, ending: tuple[int, int]
) -> Block:
    counts = np.array([len(segment.ids) for segment in segments])[:, None]  # (B, 1)
    lengths = counts + len(ending)
    columns = np.arange(lengths.max())
    present = columns < lengths  # (B, Q)
    queries = lengths.cumsum(axis=0) - lengths + np.minimum(columns, lengths - 1)
    text_tokens = queries[columns < counts]

    # Only text enters memory. It is aligned right, so that distances hold in every row.
    history = np.concatenate([np.arange(carried), carried + text_tokens])
    remembered = np.array([min(s.start, walk.memory_length) for s in segments])[:, None]
    back = np.arange(remembered.max(), 0, -1)  # (M,)
    memory = history[np.maximum(carried + counts.cumsum(axis=0) - counts - back, 0)]

    query_segments = np.where(columns == lengths - 1, CLS_SEGMENT, walk.text_segment)
    key_segments = np.pad(query_segments, ((0, 0), (len(back), 0)))
    kept = min(walk.memory_length, segments[-1].start + len(segments[-1].ids))
    return Block(
        segments=segments,
        ids=np.concatenate([part for segment in segments for part in (segment.ids, ending)]),
        text_tokens=text_tokens,
        queries=queries,
        unpad=np.flatnonzero(present),
        keys=np.concatenate([memory, carried + queries], axis=1),
        absent=np.concatenate([back > remembered, ~present], axis=1),
        other_segment=query_segments[:, :, None] != key_segments[:, None, :],
        carry=history[len(history) - kept :],
    )
