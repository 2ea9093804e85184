"""Where in a document the words of a query lie, from the inverted index: no text is scanned."""

from collections.abc import Iterable
from dataclasses import dataclass

from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.view import View

MOST_PLACES = 100


@dataclass(frozen=True)
class Place:
    """The passage `text[start:end]`, with its BM25 score."""

    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Locations:
    """The length of a document's text, and its best passages by BM25 in reading order."""

    length: int
    places: list[Place]


def locate(view: View, query: str, ids: Iterable[str]) -> dict[str, Locations]:
    """Where the words of `query` lie in each of the documents `ids` that the view has."""
    snapshot, found = view.snapshot, {}
    terms = Query(query, snapshot.language()).terms
    for name in ids:
        if entry := snapshot.entry_in_either_spelling(name):
            scores = view.inverted.passages.best_passages(terms, entry.number, MOST_PLACES)
            spans = zip(snapshot.offsets(scores), sorted(scores), strict=True)
            places = [Place(start, end, scores[number]) for (start, end), number in spans]
            found[name] = Locations(len(snapshot.text(entry)), places)
    return found
