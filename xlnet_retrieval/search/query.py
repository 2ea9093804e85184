"""A query as the stages of a search read it."""

from dataclasses import dataclass
from functools import cached_property

import tantivy

from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.records import EncodedQuery
from xlnet_retrieval.storage.lexical.analysis import Word, query_words
from xlnet_retrieval.storage.lexical.bm25 import any_of


@dataclass(frozen=True)
class Query:
    text: str
    language: str
    encoding: EncodedQuery | None = None  # None where no model is loaded

    @cached_property
    def words(self) -> list[Word]:
        """The words that BM25 searches for, without stop words."""
        return query_words(self.text, self.language)

    @cached_property
    def terms(self) -> tantivy.Query:
        return any_of(word.term for word in self.words)

    @property
    def encoded(self) -> EncodedQuery:
        assert self.encoding is not None
        return self.encoding

    @property
    def length(self) -> float:
        """From 0 for a short query to 1 for a long one. Fusion and the rankers blend by it."""
        return fusion.query_length(len(self.encoded.tokens))
