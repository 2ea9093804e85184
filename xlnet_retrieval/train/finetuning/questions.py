"""Training queries with their answers, and cutting them from text that has no labels."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.encoder.plan import plan_document
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.records import Document

_SHORTEST_CROP, _LONGEST_CROP = 4, 24
_KEPT_TOKENS = 0.8
# A crop of the passage; that with words from before it; a crop from nearby; the title.
_KIND_SHARES = (0.3, 0.25, 0.35, 0.1)


class Tokenised(NamedTuple):
    """A tokenised document."""

    ids: np.ndarray  # the title's tokens, then the text's, as the index reads them
    title_length: int
    part_starts: Sequence[int] = (0,)
    pins: Sequence[np.ndarray] = (np.empty(0, np.int64),)  # for each part

    def pins_at(self, token: int) -> np.ndarray:
        """Return what the model has pinned in its memory when it reads that token."""
        return self.pins[bisect_right(self.part_starts, token) - 1]


def tokenised(
    documents: Sequence[Document], tokenizer: Tokenizer, walk: WalkSettings
) -> list[Tokenised]:
    """Tokenise the documents as the encoder does."""
    plans = (plan_document(tokenizer, document, walk) for document in documents)
    return [
        Tokenised(p.ids, p.title_tokens, p.bounds[p.parts[:-1]].tolist(), p.pins) for p in plans
    ]


class TokenSpan(NamedTuple):
    """A run of one document's tokens."""

    document: int
    start: int
    end: int

    def shared(self, other: "TokenSpan") -> int:
        """Count the tokens that lie in both spans."""
        overlap = min(self.end, other.end) - max(self.start, other.start)
        return max(overlap, 0) if self.document == other.document else 0

    def meets(self, other: "TokenSpan") -> bool:
        """Whether half of the shorter one lies in the other."""
        return 2 * self.shared(other) >= max(1, min(self.end - self.start, other.end - other.start))


@dataclass(frozen=True, eq=False)
class Question:
    """A query's tokens, the span that answers it, and its hard negatives."""

    ids: np.ndarray
    answer: TokenSpan
    relevant: frozenset[int]  # documents that are no negatives for it
    negatives: tuple[TokenSpan, ...] = ()


def cropped_question(
    text: Tokenised, window: TokenSpan, passage: int, rng: np.random.Generator
) -> Question:
    """Cut a query about one of the window's passages from the document itself.

    Its own words teach matching, and words from nearby teach topic. Words from just before it
    stand for a query that names what the passage only calls "she", and so teach memory.
    """
    start = int(rng.choice(np.arange(window.start, window.end, passage)))
    end = min(start + passage, window.end)
    kind = rng.choice(len(_KIND_SHARES), p=_KIND_SHARES)
    if kind == 3 and text.title_length:
        ids = text.ids[: min(text.title_length, passage)]
    elif kind >= 2:
        ids = crop(text.ids[max(0, start - 2 * passage) : end + 2 * passage], rng)
    elif kind == 1 and start > window.start:
        parts = (text.ids[start - passage : start], text.ids[start:end])
        ids = np.concatenate([crop(part, rng, _LONGEST_CROP // 2) for part in parts])
    else:
        ids = crop(text.ids[start:end], rng)
    return Question(ids, TokenSpan(window.document, start, end), frozenset([window.document]))


def crop(ids: np.ndarray, rng: np.random.Generator, longest: int = _LONGEST_CROP) -> np.ndarray:
    """Take a random run of tokens and drop some, so that it is no exact quotation."""
    length = min(len(ids), int(rng.integers(_SHORTEST_CROP, longest + 1)))
    start = rng.integers(len(ids) - length + 1)
    kept = rng.random(length) < _KEPT_TOKENS
    kept[rng.integers(length)] = True
    return ids[start : start + length][kept]
