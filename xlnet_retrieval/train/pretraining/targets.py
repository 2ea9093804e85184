"""Choosing which tokens to predict, and finding words and sentences from token ids alone."""

import unicodedata

import numpy as np

from xlnet_retrieval.model.tokenizer import Tokenizer

INSIDE, WORD, SENTENCE = 0, 1, 2


class Boundaries:
    """Classifies the gaps between tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = tokenizer.pieces()
        self._begins_word = np.array([_begins_word(piece) for piece in pieces])
        self._ends_sentence = np.array([piece.endswith(tuple(".?!。")) for piece in pieces])
        self._document_end = tokenizer.document_end_id

    def between(self, ids: np.ndarray) -> np.ndarray:
        """Label the T - 1 gaps of T ids in reading order as INSIDE, WORD or SENTENCE."""
        before, after = ids[:-1], ids[1:]
        word = self._begins_word[after]
        sentence = (word & self._ends_sentence[before]) | (before == self._document_end)
        return np.where(sentence, SENTENCE, word)


def _begins_word(piece: str) -> bool:
    """Whether a piece follows a space, is punctuation, or is of a script without spaces."""
    first = piece[:1] or " "
    return not first.isalnum() or unicodedata.east_asian_width(first) == "W"


# A span has n words with a chance in proportion to 1 / n.
_SPAN_CHANCES = np.cumsum(1 / np.arange(1, 6)) / np.sum(1 / np.arange(1, 6))


def span_targets(
    rng: np.random.Generator, gaps: np.ndarray, allowed: np.ndarray, count: int, one_in: int
) -> np.ndarray:
    """Choose `count` of T positions, in runs of whole words.

    gaps     (T + 1,) nonzero where a word begins, or the last one ends
    allowed  (T,) false at tokens that are never predicted, each of which is a word of its own
    """
    edges = np.flatnonzero(gaps)
    usable = allowed[edges[:-1]]
    starts, ends = edges[:-1][usable].tolist(), edges[1:][usable].tolist()

    chosen: list[int] = []
    # Spans first. Other words make up for a shortfall, and single tokens only as a last resort.
    words = _spans(rng, len(starts), one_in) + rng.permutation(len(starts)).tolist()
    for word in dict.fromkeys(words):
        if len(chosen) + ends[word] - starts[word] <= count:
            chosen += range(starts[word], ends[word])
        if len(chosen) == count:
            return np.sort(np.array(chosen, np.int64))
    left = allowed.copy()
    left[chosen] = False
    return np.sort(np.array([*chosen, *token_targets(rng, left, count - len(chosen))], np.int64))


def token_targets(rng: np.random.Generator, allowed: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` of the allowed positions at random."""
    return np.sort(rng.permutation(np.flatnonzero(allowed))[:count])


def _spans(rng: np.random.Generator, words: int, one_in: int) -> list[int]:
    """List the words of random spans. A span of n lies in a context of n x `one_in` words."""
    lengths = 1 + np.searchsorted(_SPAN_CHANCES[:-1], rng.random(words // one_in + 5))
    contexts = lengths * one_in
    # Starting before the first word makes it as likely a target as any other.
    firsts = contexts.cumsum() - lengths - rng.integers(contexts - lengths + 1)
    firsts -= rng.integers(one_in, 5 * one_in + 1)
    # In random order, so that a surplus is not always cut from the right.
    spans = rng.permutation(np.stack([firsts, firsts + lengths], axis=1)).tolist()
    return [word for first, end in spans for word in range(max(first, 0), min(end, words))]
