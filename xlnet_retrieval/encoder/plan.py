"""Where passages begin and end. They are pooled after the walk, so segments do not bind them."""

import re

import numpy as np

from xlnet_retrieval.text import SENTENCE_GAP

# Places to cut, from the least good to the best.
_GAPS = (re.compile(r"\s+"), re.compile(r"\n\s*"), SENTENCE_GAP)


def passage_bounds(text: str, offsets: np.ndarray, length: int) -> np.ndarray:
    """The (P + 1,) token numbers that bound the passages, given the (T, 2) token offsets.

    A passage has half to all of `length` tokens. The last has from a quarter to five quarters,
    so that no scrap is left over.
    """
    count = len(offsets)
    merit = np.zeros(count + 1, np.int8)  # of cutting before each token
    for rank, gap in enumerate(_GAPS, 1):
        ends = np.fromiter((match.end() for match in gap.finditer(text)), np.int64)
        merit[np.searchsorted(offsets[:, 0], ends)] = rank
    bounds = [0]
    while count - bounds[-1] > length + length // 4:
        last = bounds[-1] + length
        bounds.append(last - int(merit[last : last - length // 2 - 1 : -1].argmax()))
    return np.array([*bounds, count] if count else bounds)


def passage_offsets(offsets: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The (P, 2) character spans of the passages."""
    return np.stack([offsets[bounds[:-1], 0], offsets[bounds[1:] - 1, 1]], axis=1)
