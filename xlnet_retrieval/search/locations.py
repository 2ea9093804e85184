"""Where in a document the words of a query lie, from the word index: no text is scanned."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xlnet_retrieval.options import MAX_QUERY_LENGTH
from xlnet_retrieval.search.selection import checked_text
from xlnet_retrieval.storage.lexical.analysis import query_words
from xlnet_retrieval.storage.lexical.bm25 import any_of
from xlnet_retrieval.text import well_formed

if TYPE_CHECKING:
    from xlnet_retrieval.index.index import Index

MOST_PLACES = 100


@dataclass(frozen=True)
class Place:
    """The passage `text[start:end]`, with its BM25 score."""

    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Layout:
    """The length of a document's text, and its best-worded passages in reading order."""

    length: int
    places: list[Place]


def locate(index: "Index", query: str, ids: str | Iterable[str]) -> dict[str, Layout]:
    """Where the words of `query` lie in each of the documents `ids` that is here."""
    query = well_formed(checked_text("query", query, MAX_QUERY_LENGTH))
    layouts = {}
    with index._views.current() as view:
        snapshot = view.snapshot
        terms = any_of(word.term for word in query_words(query, snapshot.language()))
        for name in [ids] if isinstance(ids, str) else ids:
            if entry := snapshot.entry_in_either_spelling(well_formed(name)):
                scores = view.inverted.passages.best_passages(terms, entry.number, MOST_PLACES)
                spans = zip(snapshot.offsets(scores), sorted(scores), strict=True)
                places = [Place(start, end, scores[number]) for (start, end), number in spans]
                layouts[name] = Layout(len(snapshot.text(entry)), places)
    return layouts
