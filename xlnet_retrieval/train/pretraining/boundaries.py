"""Where words and sentences begin, told from token ids alone."""

import unicodedata

import numpy as np

from xlnet_retrieval.model.tokenizer import Tokenizer

INSIDE, WORD, SENTENCE = 0, 1, 2


class Boundaries:
    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = tokenizer.pieces()
        self._begins_word = np.array([_begins_word(piece) for piece in pieces])
        self._ends_sentence = np.array([piece.endswith(tuple(".?!。")) for piece in pieces])
        self._document_end = tokenizer.document_end_id

    def between(self, ids: np.ndarray) -> np.ndarray:
        """(T,) ids in reading order -> (T - 1,) INSIDE, WORD or SENTENCE."""
        before, after = ids[:-1], ids[1:]
        word = self._begins_word[after]
        sentence = (word & self._ends_sentence[before]) | (before == self._document_end)
        return np.where(sentence, SENTENCE, word)


def _begins_word(piece: str) -> bool:
    """After a space, at punctuation, and at each piece of a script that has no spaces."""
    first = piece[:1] or " "
    return not first.isalnum() or unicodedata.east_asian_width(first) == "W"
