"""Turning a ranked document into a hit that a person or a language model can read."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.search.candidates import Candidate
from xlnet_retrieval.search.passages import Chosen
from xlnet_retrieval.storage.lexical.analysis import query_words, words
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.text import widen


class _Piece(NamedTuple):
    start: int
    end: int
    score: float
    leads: bool  # false for the part of a passage that runs over to another page


def make_hit(
    snapshot: Snapshot, candidate: Candidate, passages: Chosen, query: str, options: SearchOptions
) -> Hit:
    """A hit that shows these stored passages."""
    numbered = zip(sorted(passages), snapshot.offsets(passages), strict=True)
    spans = [(*span, passages[number]) for number, span in numbered]
    return hit_at(snapshot, candidate, spans, query, options)


def hit_at(
    snapshot: Snapshot,
    candidate: Candidate,
    spans: Sequence[tuple[int, int, float]],
    query: str,
    options: SearchOptions,
) -> Hit:
    """A hit that shows these spans, widened to sentence ends, merged and best first.

    One that crosses a page break is cut there, so that a passage's page is always right. The
    part with most of the query's words leads, and the others follow while there is room.
    """
    entry = candidate.entry
    text, pages = (snapshot.text(entry), snapshot.page_starts(entry)) if spans else ("", ())
    language = snapshot.language() if pages else ""
    terms = {word.term for word in query_words(query, language)} if pages else set()

    def merit(part: tuple[int, int], span: tuple[int, int]) -> tuple[int, int]:
        start, end = max(part[0], span[0]), min(part[1], span[1])
        return len(terms & {word.term for word in words(text[start:end], language)}), end - start

    pieces = []
    for start, end, best in spans:
        parts = _by_page(text, pages, *widen(text, start, end, options.context))
        merits = [merit(part, (start, end)) for part in parts] if len(parts) > 1 else [(0, 0)]
        lead = merits.index(max(merits))
        pieces += [_Piece(*part, best, at == lead) for at, part in enumerate(parts)]
    kept = sorted(_merged(pieces), key=lambda piece: (not piece.leads, -piece.score))
    passages = [
        Passage(start, end, text[start:end], best, bisect_right(pages, start) or None)
        for start, end, best, _ in kept[: options.passages]
    ]
    passages.sort(key=lambda passage: -passage.score)
    return Hit(entry.id, candidate.score, entry.title, json.loads(entry.metadata), passages)


def _by_page(text: str, pages: Sequence[int], start: int, end: int) -> list[tuple[int, int]]:
    """The parts that are not blank, without white space at their ends."""
    parts = []
    breaks = pages[bisect_right(pages, start) : bisect_left(pages, end)]
    for first, last in pairwise((start, *breaks, end)):
        if (part := text[first:last]).strip():
            parts.append((last - len(part.lstrip()), first + len(part.rstrip())))
    return parts


def _merged(pieces: Iterable[_Piece]) -> list[_Piece]:
    merged: list[_Piece] = []
    for piece in sorted(pieces):
        if merged and piece.start < merged[-1].end:
            last = merged.pop()
            # A part that ran over from another page does not lend its score to a passage here.
            leads, score = max((last.leads, last.score), (piece.leads, piece.score))
            piece = _Piece(last.start, max(last.end, piece.end), score, leads)
        merged.append(piece)
    return merged
