"""BM25 search over one state of the tantivy indexes."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import tantivy
from tantivy import Occur, Query

from xlnet_retrieval.errors import RetrievalError, StorageError

TOKENIZER = "words"
SCHEMA = (
    tantivy.SchemaBuilder()
    .add_integer_field("document", indexed=True, fast=True)
    .add_integer_field("passage", fast=True)
    .add_text_field("text", tokenizer_name=TOKENIZER, index_option="freq")
    .build()
)
_SUBJECT = "the inverted index"
_UNITS_A_DOCUMENT = 4  # how many units to ask for, for each document still wanted


class DamageError(StorageError):
    """The inverted index's files hold wrong bytes."""


def damage_error(subject: object) -> DamageError:
    """Make the one error for a damaged inverted index, or a damaged file of it."""
    return DamageError(
        f"{subject} is damaged. The documents are safe. Run: xlnet-retrieve check --repair"
    )


@contextmanager
def reporting(subject: object) -> Iterator[None]:
    """Turn tantivy's errors into ours. It raises ValueError, for a full disk too, or panics."""
    try:
        yield
    except RetrievalError:
        raise
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise damage_error(subject) from error
        if not isinstance(error, ValueError):
            raise
        raise StorageError(
            f"{subject}: {error}. The documents are safe. Free some space if the disk is full, "
            "or else run: xlnet-retrieve check --repair"
        ) from error


def any_of(terms: Iterable[str]) -> Query:
    """Make a query for any of the terms. A repeated term counts as often as it comes."""
    return Query.boolean_query(
        [
            (Occur.Should, Query.boost_query(Query.term_query(SCHEMA, "text", term, "freq"), count))
            for term, count in Counter(terms).items()
        ]
    )


def _within(documents: Iterable[int]) -> Query:
    return Query.const_score_query(Query.term_set_query(SCHEMA, "document", list(documents)), 0.0)


class Bm25:
    """A BM25 index of one size of unit: documents, windows of passages, or passages."""

    def __init__(self, searcher: tantivy.Searcher) -> None:
        self._searcher = searcher

    def __len__(self) -> int:
        return self._searcher.num_docs

    def count_within(self, documents: Iterable[int]) -> int:
        """Count the units of these documents."""
        with reporting(_SUBJECT):
            return int(self._searcher.search(_within(documents), 1).count)  # type: ignore[attr-defined]

    def holding_all(self, terms: Iterable[str]) -> set[int]:
        """Return the documents that have a unit with every one of `terms`."""
        clauses = [(Occur.Must, Query.term_query(SCHEMA, "text", term, "freq")) for term in terms]
        found = self._search(Query.boolean_query(clauses), len(self), "document")
        return {document for document, _ in found}

    def best_by_document(
        self, query: Query, count: int, among: Collection[int] | None = None
    ) -> dict[int, float]:
        """Return the `count` best documents, each with the score of its best unit.

        One long document can fill a list, so each round passes over those already found.
        """
        best: dict[int, float] = {}
        while len(best) < count:
            clauses = [(Occur.Must, query)]
            if among is not None:
                clauses.append((Occur.Must, _within(n for n in among if n not in best)))
            elif best:
                clauses.append((Occur.MustNot, _within(best)))
            limit = _UNITS_A_DOCUMENT * (count - len(best)) + 32
            found = self._search(Query.boolean_query(clauses), limit, "document")
            for document, score in found:
                best.setdefault(document, score)
                if len(best) == count:
                    break
            if len(found) < limit:
                break
        return best

    def best_passages(self, query: Query, document: int, count: int) -> dict[int, float]:
        """Return the scores of one document's `count` best units, by their first passage."""
        one = Query.const_score_query(Query.term_query(SCHEMA, "document", document), 0.0)
        within = Query.boolean_query([(Occur.Must, query), (Occur.Must, one)])
        return dict(self._search(within, count, "passage"))

    def passages_of(
        self, query: Query, documents: Iterable[int], most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers and scores of these documents' matching passages, best first."""
        within = Query.boolean_query([(Occur.Must, query), (Occur.Must, _within(documents))])
        numbers, scores = self._columns(within, most, "passage")
        return np.array(numbers, np.int64), np.array(scores)

    def idf(self, term: str) -> float:
        """Return a term's inverse document frequency. Deleted units count until a merge."""
        total = self._searcher.num_docs
        with reporting(_SUBJECT):
            holders = min(self._searcher.doc_freq("text", term), total)
        return math.log(1 + (total - holders + 0.5) / (holders + 0.5))

    def _search(self, query: Query, limit: int, field: str) -> list[tuple[int, float]]:
        return list(zip(*self._columns(query, limit, field), strict=True))

    def _columns(self, query: Query, limit: int, field: str) -> tuple[list[int], list[float]]:
        if not (limit := min(limit, self._searcher.num_docs)):
            return [], []
        with reporting(_SUBJECT):
            hits = self._searcher.search(query, limit, count=False).hits
            numbers = self._searcher.fast_field_values(field, [address for _, address in hits])
        if not all(numbers):  # documents and passages count from 1
            raise damage_error(_SUBJECT)
        return cast(list[int], numbers), [score for score, _ in hits]


class InvertedIndex(NamedTuple):
    """A BM25 index for each size of unit. A window is several passages in a row."""

    documents: Bm25
    windows: Bm25
    passages: Bm25
