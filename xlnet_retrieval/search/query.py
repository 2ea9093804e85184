"""A query as the stages of a search read it. D model width."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count
from typing import TYPE_CHECKING, Self

import numpy as np

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.ranking.confidence import Calibration, calibration_of
from xlnet_retrieval.ranking.passages import PassageWeights, model_weights
from xlnet_retrieval.records import EncodedQuery
from xlnet_retrieval.storage.lexical.analysis import Word, query_words
from xlnet_retrieval.storage.lexical.bm25 import Statistics, Term, terms_of
from xlnet_retrieval.storage.lexical.codes import is_code, is_serial

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine
    from xlnet_retrieval.model.tokenizer import Tokenizer

UNREADABLE_NOTE = (
    "The model cannot read the script of this query, so modes knrm and hybrid rank by its words "
    "(BM25). To search by meaning, make a new index with a multilingual model, such as "
    "--model xlnet-multi-v1: see docs/multilingual.md"
)
# A vocabulary with fewer pieces in a script can at best spell it, letter by letter.
_LEAST_PIECES, _LEAST_SHARE_OF_PIECES = 1000, 0.1
_FIGURE = re.compile(r"(?!(?:19|20)\d\d$)\d.*")
_UNREADABLE, _READABLE = 0.5, 0.75  # shares of a query that the model can read


@dataclass(frozen=True)
class Query:
    text: str
    language: str
    encoding: EncodedQuery | None = None  # None where no model is loaded
    trust: float = 1.0  # how far the model counts, from 0 where it cannot read the query
    passage_weights: PassageWeights | None = None  # the passage ranker for that model
    calibration: Calibration | None = None  # of its passages' confidence
    corrections: dict[str, str] = field(default_factory=dict)  # that have been made to `text`

    @classmethod
    def read_by(cls, engine: "Engine", text: str, language: str, encoding: EncodedQuery) -> Self:
        """Make an encoded query, which trusts the model as far as its vocabulary can read it."""
        share = _readable_share(text, engine.tokenizer)
        trust = min(max((share - _UNREADABLE) / (_READABLE - _UNREADABLE), 0.0), 1.0)
        weights = model_weights(engine.bundle.passage_ranker)
        return cls(
            text, language, encoding, trust, weights, calibration_of(engine.bundle.confidence)
        )

    @cached_property
    def words(self) -> list[Word]:
        """The words that BM25 searches for, without stop words. A code follows its parts."""
        return query_words(self.text, self.language)

    @cached_property
    def terms(self) -> list[Term]:
        return terms_of(self.words)

    @cached_property
    def codes(self) -> set[str]:
        """The terms that mean nothing unless they match exactly, such as 3.11.7 and E1042."""
        typed = {w: w.term if w.term.isdigit() else self.text[w.start : w.end] for w in self.words}
        found = [word for word in self.words if is_code(word.term) or is_serial(typed[word])]
        parts = {part for term in self.terms for part in term.parts}
        return {word.term for word in found} - parts

    @cached_property
    def figures(self) -> list[str]:
        """The terms of the numbers, versions and dates that are typed in digits, but not years."""
        typed = {w.term for w in self.words if re.search(r"\d", self.text[w.start : w.end])}
        parts = {part for term in self.terms for part in term.parts}
        return sorted(filter(_FIGURE.fullmatch, typed - parts))

    @property
    def encoded(self) -> EncodedQuery:
        assert self.encoding is not None
        return self.encoding

    @cached_property
    def word_tokens(self) -> list[tuple[int, int]]:
        """For each of `words`, its first token and the one after its last."""
        starts, ends = self.encoded.offsets.T
        firsts = np.searchsorted(ends, [word.start for word in self.words], "right")
        lasts = np.searchsorted(starts, [word.end for word in self.words])
        return list(zip(firsts.tolist(), lasts.tolist(), strict=True))

    @property
    def length(self) -> float:
        """From 0 for a short query to 1 for a long one. Fusion and the rankers blend by it."""
        return fusion.query_length(len(self.encoded.tokens))


@dataclass(frozen=True)
class Request:
    """What every shard is asked for one query."""

    query: Query
    options: SearchOptions
    statistics: Statistics | None = None  # of all the shards, or None where there is only one
    has_pending: bool = False  # whether any shard has documents that are not encoded yet
    example: np.ndarray | None = None  # (D,) the vector of the document that hits are to be like
    lists: bool = False  # whether every document that passes the filters is a hit
    # By this a shard knows a copy of the request, and reuses its work from the round before.
    key: int = field(default_factory=count().__next__)

    @property
    def vector(self) -> np.ndarray:
        return self.query.encoded.vector if self.example is None else self.example

    @property
    def is_semantic(self) -> bool:
        """Whether the model has a say in the ranking, and in the choice of passages."""
        mode = self.options.mode
        return mode == "dense" or (mode != "bm25" and self.query.trust > 0)


def _readable_share(text: str, tokenizer: "Tokenizer") -> float:
    """The share of a text's letters that are in scripts which the vocabulary knows.

    Letters count by their UTF-8 bytes, since a Chinese character says more than a Latin one.
    """
    letters = Counter(filter(str.isalpha, unicodedata.normalize("NFKC", text)))
    sizes = {letter: count * len(letter.encode()) for letter, count in letters.items()}
    foreign = [letter for letter in sizes if _script(letter) != "LATIN"]
    unknown = sum(sizes[c] for c in foreign if _script(c) not in _known_scripts(tokenizer))
    return 1 - unknown / sum(sizes.values()) if unknown else 1.0


@lru_cache(maxsize=4)
def _known_scripts(tokenizer: "Tokenizer") -> frozenset[str]:
    lasts = Counter(piece[-1] for piece in tokenizer.pieces() if piece[-1:].isalpha())
    pieces: Counter[str] = Counter()
    for letter, uses in lasts.items():
        pieces[_script(letter)] += uses
    least = min(_LEAST_PIECES, _LEAST_SHARE_OF_PIECES * pieces.total())
    return frozenset(script for script, count in pieces.items() if count >= least)


def _script(letter: str) -> str:
    """The first word of a letter's Unicode name, such as LATIN or CJK. The kana count as one."""
    script = unicodedata.name(letter, "").partition(" ")[0]
    return "KANA" if "KATAKANA" in script or script == "HIRAGANA" else script
