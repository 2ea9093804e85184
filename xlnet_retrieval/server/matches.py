"""Every place in a text that matches: a query's words, exact phrases, or typed characters."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from xlnet_retrieval.markup import Span, through_markup
from xlnet_retrieval.storage.lexical.analysis import chunk_words, form_words, matching_spans
from xlnet_retrieval.storage.lexical.phrases import Phrase
from xlnet_retrieval.text import composed

MARKED_CHARACTERS = 1_000  # of a query, which may be as long as a document
_CHUNK = re.compile(r"\S+")
_ALIKE = {sign: f"[{signs}]" for signs in ("'‘’", '"“”', "-‐–—") for sign in signs}


def word_matches(query: str, text: str, language: str) -> list[Span]:
    """Find the query's words, in any inflection. Adjacent ones make one match.

    Each distinct chunk of a long text is analysed only once. Dates and numbers may cross chunks.
    """
    chunks = list({chunk[0] for chunk in _CHUNK.finditer(text)})
    starts = [0, *accumulate(len(chunk) + 1 for chunk in chunks)]
    within: dict[str, list[Span]] = {}
    query = query[:MARKED_CHARACTERS]
    for start, end in matching_spans(query, "\n".join(chunks), language, chunk_words):
        at = bisect_right(starts, start) - 1
        within.setdefault(chunks[at], []).append((start - starts[at], end - starts[at]))
    spans: list[Span] = []
    for chunk in _CHUNK.finditer(text) if within else ():
        for first, last in within.get(chunk[0], ()):
            start, end = chunk.start() + first, chunk.start() + last
            follows = spans and spans[-1][1] == start - 1 and text[start - 1] == " "
            if follows and text[start:end].lower() not in text[slice(*spans[-1])].lower():
                start = spans.pop()[0]
            spans.append((start, end))
    return merged(spans + matching_spans(query, text, language, form_words))


def phrase_matches(phrases: Iterable[str], text: str, language: str) -> list[Span]:
    return merged(span for phrase in phrases for span in Phrase(phrase, language).spans(text))


def typed_matches(typed: str, text: str) -> list[Span]:
    """Find a substring as a browser's Find does: in any case, and within words too."""
    words = ("".join(_ALIKE.get(c) or re.escape(c) for c in w) for w in composed(typed).split())
    pattern = re.compile(r"\s+".join(words) or "(?!)", re.IGNORECASE)
    return merged(through_markup(lambda shown: map(re.Match.span, pattern.finditer(shown)), text))


def without_phrases(query: str, phrases: Sequence[str], language: str) -> str:
    """Remove the phrases from a query, so that their words are not marked one by one."""
    for start, end in reversed(phrase_matches(phrases, query, language)):
        query = f"{query[:start]} {query[end:]}"
    return query


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sort spans, and join those that overlap."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start < found[-1][1]:
            start, end = found[-1][0], max(end, found.pop()[1])
        found.append((start, end))
    return found
