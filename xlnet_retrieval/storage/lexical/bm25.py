"""BM25 search over one state of the tantivy indexes."""

import json
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import tantivy
from tantivy import Occur, Query

from xlnet_retrieval.errors import RetrievalError, StorageError, check_command
from xlnet_retrieval.storage.lexical.analysis import Word
from xlnet_retrieval.storage.lexical.codes import continued, glued, is_code

TOKENIZER = "words"
SCHEMA = (
    tantivy.SchemaBuilder()
    .add_integer_field("document", indexed=True, fast=True)
    .add_integer_field("passage", fast=True)
    .add_text_field("text", tokenizer_name=TOKENIZER, index_option="freq")
    .add_text_field("name", tokenizer_name=TOKENIZER, index_option="freq")  # of its file
    .build()
)
_SUBJECT = "the inverted index"
_SATURATION = 2.2  # k1 + 1: the most that a term can score, in units of its IDF
_REMEMBERED_TERMS = 1024
_FEW_DOCUMENTS = 400  # a union of so many terms is quicker than a term set's automaton
_SPARE_UNITS = 128  # a longer list costs little, and a further round as much as the first


class DamageError(StorageError):
    """The inverted index's files hold wrong bytes."""


def damage_error(home: Path, subject: object = _SUBJECT) -> DamageError:
    """Make the one error for the damaged inverted index, or file of it, of the index `home`."""
    return DamageError(
        f"{subject} is damaged. The documents are safe. Run: {check_command(home, repair=True)}"
    )


@contextmanager
def reporting(home: Path, subject: object = _SUBJECT) -> Iterator[None]:
    """Turn tantivy's errors into ours. It raises ValueError, for a full disk too, or panics."""
    try:
        yield
    except RetrievalError:
        raise
    except BaseException as error:
        if type(error).__name__ == "PanicException":
            raise damage_error(home, subject) from error
        if not isinstance(error, ValueError):
            raise
        raise StorageError(
            f"{subject}: {error}. The documents are safe. Free some space if the disk is full, "
            f"or else run: {check_command(home, repair=True)}"
        ) from error


class Term(NamedTuple):
    """A term of a query. A repeated one counts as often as it comes."""

    text: str
    repeats: int = 1
    parts: tuple[str, ...] = ()  # of a code
    share: float = 1.0  # a code's weight: the share of the query's words that are parts of codes


class Counts(NamedTuple):
    """What IDF is made of. As in tantivy, deleted units count until a merge."""

    units: int
    holders: Counter[str]  # the units that hold each term


Statistics = tuple[Counts, ...]  # for each size of unit


def summed(statistics: Sequence[Statistics]) -> Statistics:
    """Return the statistics that one index of all these indexes' documents would have."""
    return tuple(
        Counts(sum(c.units for c in level), sum((c.holders for c in level), Counter()))
        for level in zip(*statistics, strict=True)
    )


def any_of(terms: Iterable[str]) -> list[Term]:
    return [Term(term, count) for term, count in Counter(terms).items()]


def terms_of(words: Sequence[Word]) -> list[Term]:
    """Return the terms of a query's words, each code with its parts."""
    plain = [word for word in words if not is_code(word.term)]
    ends = [word.end for word in plain]
    places = {
        word: range(bisect_right(ends, word.start), bisect_right(ends, word.end))
        for word in words
        if is_code(word.term)
    }
    share = max(len(set().union(*places.values())), 1) / max(len(plain), 1)
    parts = {code.term: tuple(plain[at].term for at in span) for code, span in places.items()}
    return [
        term._replace(parts=parts[term.text], share=share) if term.text in parts else term
        for term in any_of(word.term for word in words)
    ]


def _term(text: str, field: str = "text") -> Query:
    return Query.term_query(SCHEMA, field, text, "freq")


def _stored_units(searcher: tantivy.Searcher) -> int:
    """Count the units, deleted ones included. tantivy tells it only in explaining a score."""
    if not searcher.num_segments:
        return 0
    (document,) = searcher.fast_field_values("document", [first := tantivy.DocAddress(0, 0)])
    score = Query.term_query(SCHEMA, "document", document).explain(searcher, first)
    _, idf, _ = json.loads(score.to_json())["details"]
    return int(idf["details"][1]["value"])


def _within(documents: Iterable[int]) -> Query:
    if len(numbers := list(documents)) > _FEW_DOCUMENTS:
        return Query.const_score_query(Query.term_set_query(SCHEMA, "document", numbers), 0.0)
    each = [(Occur.Should, Query.term_query(SCHEMA, "document", number)) for number in numbers]
    return Query.const_score_query(Query.boolean_query(each), 0.0)


class Bm25:
    """A BM25 index of one size of unit: documents, windows of passages, or passages."""

    def __init__(self, searcher: tantivy.Searcher, home: Path) -> None:
        self._searcher, self._home = searcher, home  # the index's folder, for errors
        # Each stage of a search asks for its terms' IDF.
        self._doc_freq = lru_cache(_REMEMBERED_TERMS)(partial(searcher.doc_freq, "text"))
        self._stored_units = cache(partial(_stored_units, searcher))
        self._shared: Counts | None = None

    def counts(self, terms: Iterable[str]) -> Counts:
        with reporting(self._home):
            return Counts(self._stored_units(), Counter({t: self._doc_freq(t) for t in terms}))

    def held(self, terms: Iterable[str]) -> dict[str, int]:
        """Count the units that hold each term, for the terms that any holds. Nothing is cached."""
        with reporting(self._home):
            return {term: n for term in terms if (n := self._searcher.doc_freq("text", term))}

    def among(self, shared: Counts) -> "Bm25":
        """Return this index as one of several, whose counts give each term's IDF."""
        one = copy(self)
        one._shared = shared  # noqa: SLF001 (its own copy)
        return one

    def __len__(self) -> int:
        return self._searcher.num_docs

    def count_within(self, documents: Iterable[int]) -> int:
        """Count the units of these documents."""
        with reporting(self._home):
            return int(self._searcher.search(_within(documents), 1).count)  # type: ignore[attr-defined]

    def holding_all(self, terms: Iterable[str], among: Collection[int] | None = None) -> set[int]:
        """Return the documents that have a unit with every one of `terms`."""
        clauses = [(Occur.Must, _term(term)) for term in terms]
        clauses += [] if among is None else [(Occur.Must, _within(among))]
        most = len(self) if among is None else self.count_within(among)
        return set(self._columns(Query.boolean_query(clauses), most, "document")[0])

    def named(self, terms: Sequence[Term], count: int, among: Collection[int] | None) -> set[int]:
        """Return up to `count` documents whose file name has every term, shortest names first."""
        with reporting(self._home):
            if not (terms and all(self._searcher.doc_freq("name", t.text) for t in terms)):
                return set()
        clauses = [(Occur.Must, _term(term.text, "name")) for term in terms]
        clauses += [] if among is None else [(Occur.Must, _within(among))]
        return set(self._columns(Query.boolean_query(clauses), count, "document")[0])

    def best_by_document(
        self,
        terms: Sequence[Term],
        count: int,
        among: Collection[int] | None = None,
        units_each: int = 1,
    ) -> dict[int, float]:
        """Return the best documents in order, each with the score of its best unit.

        There are `count` or more, or else all that match. One long document can fill a list, so
        each round asks for `units_each` of a document's units, and passes over those found.
        """
        if not (terms and count):
            return {}
        query = self._query(terms)
        best: dict[int, float] = {}
        while len(best) < count:
            clauses = [(Occur.Must, query)]
            if among is not None:
                clauses.append((Occur.Must, _within(n for n in among if n not in best)))
            elif best:
                clauses.append((Occur.MustNot, _within(best)))
            limit = units_each * (count - len(best)) + _SPARE_UNITS
            documents, scores = self._columns(Query.boolean_query(clauses), limit, "document")
            best.update(zip(documents, scores, strict=True))  # for their order
            best.update(zip(reversed(documents), reversed(scores), strict=True))  # and best unit
            if len(documents) < limit:
                break
        return best

    def best_passages(self, terms: Sequence[Term], document: int, count: int) -> dict[int, float]:
        """Return the scores of one document's `count` best units, by their first passage."""
        numbers, scores = self.passages_of(terms, [document], count)
        return dict(zip(numbers.tolist(), scores.tolist(), strict=True))

    def passages_of(
        self, terms: Sequence[Term], documents: Iterable[int], most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers and scores of these documents' matching passages, best first."""
        query = self._query(terms)
        within = Query.boolean_query([(Occur.Must, query), (Occur.Must, _within(documents))])
        numbers, scores = self._columns(within, most, "passage")
        return np.array(numbers, np.int64), np.array(scores)

    def idf(self, term: str) -> float:
        """Return a term's inverse document frequency. Deleted units count until a merge."""
        holders = self._holders(term)
        return math.log(1 + (self.units() - holders + 0.5) / (holders + 0.5))

    def units(self) -> int:
        """Count the units among which IDF is taken."""
        return self._shared.units if self._shared else len(self)

    def _holders(self, term: str) -> int:
        if self._shared:
            return self._shared.holders[term]
        with reporting(self._home):
            return min(self._doc_freq(term), len(self))

    def _weighted(self, term: str, weight: float) -> Query:
        """Make a term's query. Among several indexes, a boost trades our IDF for the shared one."""
        if self._shared:
            units, holders = self.counts([term])
            # tantivy rounds to float32 here, which matters for a term that nearly all units hold.
            odds = np.float32(units - holders[term] + 0.5) / np.float32(holders[term] + 0.5)
            weight *= self.idf(term) / (math.log(1 + odds) or 1.0)
        return _term(term) if weight == 1 else Query.boost_query(_term(term), weight)

    def _query(self, terms: Sequence[Term]) -> Query:
        """Make a query for any of the terms.

        Where a query is nothing but a code, the whole also earns the most that its parts could. So
        a long text that has it once beats a short one full of its parts. Other words dilute this.
        """
        clauses = []
        for text, repeats, parts, share in terms:
            clauses.append(self._weighted(text, repeats * share))
            if is_code(text):
                clauses += [self._weighted(word, repeats) for word in glued(text)]
                most = repeats * share * _SATURATION * sum(map(self.idf, parts))
                # 3.11.7 comes between 3.11 and its parts.
                steps = [continued(text), text] if self._holders(continued(text)) else [text]
                for step, term in enumerate(steps, 1):
                    clauses.append(Query.const_score_query(_term(term), step * most))
        return Query.boolean_query([(Occur.Should, clause) for clause in clauses])

    def _columns(self, query: Query, limit: int, field: str) -> tuple[list[int], list[float]]:
        if not (limit := min(limit, self._searcher.num_docs)):
            return [], []
        with reporting(self._home):
            hits = self._searcher.search(query, limit, count=False).hits
            numbers = self._searcher.fast_field_values(field, [address for _, address in hits])
        if not all(numbers):  # documents and passages count from 1
            raise damage_error(self._home)
        return cast(list[int], numbers), [score for score, _ in hits]


class InvertedIndex(NamedTuple):
    """A BM25 index for each size of unit. A window is several passages in a row."""

    documents: Bm25
    windows: Bm25
    passages: Bm25

    def statistics(self, terms: Sequence[Term]) -> Statistics:
        """Return the counts of all that a query for these terms looks up."""
        texts = {text for term in terms for text in (term.text, *term.parts)}
        for code in filter(is_code, list(texts)):
            texts.update(glued(code), [continued(code)])
        return tuple(level.counts(texts) for level in self)

    def among(self, shared: Statistics | None) -> "InvertedIndex":
        """Return this index as one of several, whose statistics are given."""
        return self if shared is None else InvertedIndex(*map(Bm25.among, self, shared))
