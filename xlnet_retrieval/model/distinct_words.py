"""Tokenising each distinct word once, where no token depends on a neighbouring word.

A word is kept as rows of three numbers: each token's id, start and end, and then the space that
follows it as `_SPACE`, 0 and the width of both. V new words, T tokens.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

Encode = Callable[[str], tuple[list[int], list[tuple[int, int]]]]

MOST_CHARACTERS = 600_000  # of the words that are kept, which then take about 15 MB
_SPACE = -1


class KnownWords:
    """The tokens of the words that one tokenizer has seen. Threads may share it."""

    def __init__(self) -> None:
        self._rows: dict[str, bytes] = {}
        self._characters = 0

    def encode(self, text: str, encode: Encode) -> tuple[np.ndarray, np.ndarray]:
        """Return the (T,) ids and (T, 2) offsets that `encode` gives, calling it for new words."""
        if self._characters > MOST_CHARACTERS:
            self._rows, self._characters = {}, 0  # not cleared, since another thread may read it
        known, words = self._rows, text.split(" ")
        if new := list(set(words).difference(known)):
            known.update(zip(new, _rows_of(new, encode), strict=True))
            self._characters += sum(map(len, new))
        rows = np.frombuffer(b"".join(map(known.__getitem__, words)), np.int32).reshape(-1, 3)
        is_space = rows[:, 0] == _SPACE
        tokens, starts = np.flatnonzero(~is_space), (rows[:, 2] * is_space).cumsum()
        rows = rows.take(tokens, axis=0)
        return rows[:, 0], rows[:, 1:] + starts[tokens, None]


def _rows_of(words: list[str], encode: Encode) -> list[bytes]:
    ids, spans = encode(" ".join(words))
    widths = np.fromiter(map(len, words), np.int32, len(words)) + 1  # (V,)
    ends, offsets = widths.cumsum(), np.array(spans, np.int32).reshape(-1, 2)
    owners = ends.searchsorted(offsets[:, 0], "right")  # (T,)
    tokens = np.column_stack([np.array(ids, np.int32), offsets - (ends - widths)[owners, None]])
    spaces = np.column_stack([np.full_like(widths, _SPACE), np.zeros_like(widths), widths])
    counts = np.bincount(owners, minlength=len(words))
    rows = np.insert(tokens, counts.cumsum(), spaces, axis=0).astype(np.int32)
    packed, stops = rows.tobytes(), (counts + 1).cumsum() * rows[0].nbytes
    return [packed[start:stop] for start, stop in pairwise([0, *stops.tolist()])]
