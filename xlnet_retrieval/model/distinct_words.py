"""Tokenising each distinct word of a text once, where no token depends on a neighbouring word.

W words, V distinct ones, T tokens.
"""

from collections.abc import Callable

import numpy as np

Encode = Callable[[str], tuple[list[int], list[tuple[int, int]]]]


def encode_by_words(text: str, encode: Encode) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T,) ids and (T, 2) offsets that `encode` gives, in under half of its time."""
    words = text.split(" ")
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
    which = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))  # (W,)
    widths = np.fromiter(map(len, numbers), np.int64, len(numbers)) + 1  # (V,) with a space
    places = widths.cumsum() - widths  # (V,) in the list of distinct words

    ids, spans = encode(" ".join(numbers))
    offsets = np.array(spans, np.int64).reshape(-1, 2)
    firsts = np.searchsorted(offsets[:, 0], places)  # (V,) each one's first token
    counts = np.diff(firsts, append=len(ids))[which]  # (W,) of tokens

    tokens = np.repeat(firsts[which] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    shifts = widths[which].cumsum() - widths[which] - places[which]  # (W,)
    return np.array(ids, np.int64)[tokens], offsets[tokens] + np.repeat(shifts, counts)[:, None]
