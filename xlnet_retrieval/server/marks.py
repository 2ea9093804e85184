"""What a page needs to show a hit: where its matches lie, and how its passages are laid out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.records import Hit
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.spelling import respelled
from xlnet_retrieval.server import matches
from xlnet_retrieval.server.originals import Original
from xlnet_retrieval.server.structure.document import Structure, version_of
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.view import View
from xlnet_retrieval.text import composed

MOST_PLACES = 400  # beyond this, neighbouring places are joined, so that none is left out
MOST_WORDS = 12  # a hit says whether it has each of a query's first words


@dataclass(frozen=True)
class ScoredSpan:
    """The passage `text[start:end]`, with its BM25 score or its count of phrases."""

    start: int
    end: int
    score: float


def marked(
    index: Index, query: str, phrases: Sequence[str], hits: Sequence[Hit]
) -> list[dict[str, Any]]:
    """Turn hits into JSON objects, each with the `marks` that the page highlights."""
    query, shards = composed(query[: matches.MARKED_CHARACTERS]), index.shards
    query = respelled(query, hits[0].corrections) if hits else query
    marks: dict[int, dict[str, Any]] = {}
    holders = [shards.shard_for(hit.id, hit.index) for hit in hits]
    for shard in set(holders):
        ours = {at: hit for at, hit in enumerate(hits) if holders[at] is shard}
        marks |= shard.apply(partial(_marks_in, query, phrases, ours))
    return [vars(hit) | {"marks": marks[at]} for at, hit in enumerate(hits)]


def _marks_in(
    query: str, phrases: Sequence[str], hits: Mapping[int, Hit], shard: Shard
) -> dict[int, dict[str, Any]]:
    marks: dict[int, dict[str, Any]] = {}
    with shard.views.current() as view:
        marker = _Marker(view, query, phrases)
        for id, some in groupby(sorted(hits, key=lambda at: hits[at].id), lambda at: hits[at].id):
            ranks = list(some)
            marks |= zip(ranks, marker.marks(id, [hits[at] for at in ranks]), strict=True)
    return marks


def _places(view: View, entry: Entry, query: Query, phrases: Sequence[str]) -> list[ScoredSpan]:
    """The passages that hold a phrase, or with no phrase a word, in reading order."""
    spans, scores = view.snapshot.spans(entry), dict[int, float]()
    if phrases:
        for start, _ in matches.phrase_matches(phrases, view.snapshot.text(entry), query.language):
            at = min(int(spans[:, 1].searchsorted(start, "right")), len(spans) - 1)
            scores[at] = scores.get(at, 0.0) + 1
    elif query.terms:
        found = view.inverted.passages.best_passages(query.terms, entry.number, entry.passages)
        scores = {number - entry.first_passage: found[number] for number in sorted(found)}
    bins = MOST_PLACES if len(scores) > MOST_PLACES else len(spans)
    groups = (list(group) for _, group in groupby(scores, lambda at: at * bins // len(spans)))
    return [
        ScoredSpan(
            int(spans[group[0], 0]), int(spans[group[-1], 1]), max(scores[at] for at in group)
        )
        for group in groups
    ]


class _Marker:
    def __init__(self, view: View, query: str, phrases: Sequence[str]) -> None:
        self._view, self._phrases = view, phrases
        self._query = Query(query, view.snapshot.language())
        self._rest = matches.without_phrases(query, phrases, self._query.language)

    def marks(self, id: str, hits: Sequence[Hit]) -> list[dict[str, Any]]:
        """The marks of one document's hits."""
        snapshot = self._view.snapshot
        if entry := snapshot.entry_in_either_spelling(id):
            document = Structure.of(snapshot, entry)
            passages = (passage for hit in hits for passage in hit.passages)
            if all(document.text[p.start : p.end] == p.text for p in passages):
                shared = {
                    "length": len(document.text),
                    "places": _places(self._view, entry, self._query, self._phrases),
                    "version": version_of(entry),
                    "pending": entry.number > snapshot.encoded_up_to(),
                    "words": self._words_in(entry),
                    "file": original.name if (original := Original.of(snapshot, entry)) else None,
                }
                return [self._of_hit(hit, document) | shared for hit in hits]
        return [self._of_hit(hit, None) for hit in hits]  # it changed or went since the search

    def _of_hit(self, hit: Hit, document: Structure | None) -> dict[str, Any]:
        return {
            "length": max((passage.end for passage in hit.passages), default=0),
            "places": [],
            "title": self._spans(hit.title),
            "passages": [self._spans(passage.text) for passage in hit.passages],
            "version": "gone",
            "pending": False,
            "words": {},
            "file": None,
            "elements": [
                document.elements(p.start, p.end)
                if document
                else Structure(p.text).elements(0, len(p.text))
                for p in hit.passages
            ],
        }

    def _spans(self, text: str) -> list[matches.Span]:
        language = self._query.language
        words = matches.word_matches(self._rest, text, language)
        return matches.merged(words + matches.phrase_matches(self._phrases, text, language))

    def _words_in(self, entry: Entry) -> dict[str, bool]:
        query, documents = self._query, self._view.inverted.documents
        typed = {word.term: query.text[word.start : word.end] for word in reversed(query.words)}
        parts = {part for term in query.terms for part in term.parts}
        terms = [term for term in query.terms if term.text not in parts][:MOST_WORDS]
        return {
            typed[term.text]: bool(documents.holding_all([term.text], [entry.number]))
            for term in terms
        }
