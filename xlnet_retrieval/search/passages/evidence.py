"""Gathering what the passage ranker is told. Q query tokens, P passages, S sections."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xlnet_retrieval.ranking.passages import OPENING_PASSAGES, Evidence, QueryTokens
from xlnet_retrieval.search.matches import Match, Matcher
from xlnet_retrieval.search.passages.excerpts import Layout
from xlnet_retrieval.search.passages.outline import Outline
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.lexical.analysis import words
from xlnet_retrieval.storage.snapshot import Snapshot

MOST_QUERY_TOKENS = 48  # of a longer query, the rarest are read
_HEADING_ABOVE = 0.7  # what a word counts in a heading above the passage's own
_STEM = 3  # characters that a word surely shares with its other forms


class PassageQuery(NamedTuple):
    """A query as the passage ranker reads it."""

    query: Query
    tokens: QueryTokens
    terms: list[str]  # (Q,) of each token's word, or "" for a stop word


def passage_query(matcher: Matcher) -> PassageQuery:
    query, level = matcher.query, matcher.inverted.passages
    tokens = len(query.encoded.offsets)
    idf, terms = np.zeros(tokens), [""] * tokens
    rarest = np.log(2 * level.units() + 2)
    for word, (first, last) in zip(query.words, query.word_tokens, strict=True):
        idf[first:last] = max(level.idf(word.term) / rarest, 1e-3)
        terms[first:last] = [word.term] * (last - first)
    kept = np.sort(np.argsort(-idf, kind="stable")[:MOST_QUERY_TOKENS])
    typed = (query.text[start:end] for start, end in query.encoded.offsets[kept].tolist())
    number = np.array([any(map(str.isdigit, token)) for token in typed])
    read = QueryTokens(query.encoded.tokens[kept], idf[kept], number)
    return PassageQuery(query, read, [terms[at] for at in kept])


def heading_matches(query: Query, outline: Outline) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """For each query term its (S + 1,) weight in each section's headings, and the (S + 1,) share
    of each heading's words that the query has. The last place is for text under no heading.
    """
    found: dict[str, np.ndarray] = {}
    matched = np.zeros(size := len(outline.sections) + 1)
    if not (outline.sections and query.words):
        return found, matched
    terms = {word.term for word in query.words}
    stems = {query.text[word.start : word.end].casefold()[:_STEM] for word in query.words}
    has_a_stem = re.compile("|".join(map(re.escape, sorted(stems)))).search
    for number, section in enumerate(outline.sections):
        # Analysing every heading of a large manual would take longer than the search.
        if has_a_stem(section.heading.casefold()):
            own = _heading_terms(section.heading, query.language)
            for term in (shared := own & terms):
                if term not in found:
                    found[term] = np.zeros(size)
                found[term][number] = 1
            matched[number] = len(shared) / max(len(own), 1)
    above = np.array([*outline.parents, -1])
    ancestors = above
    own_weights = {term: weights.copy() for term, weights in found.items()}
    while found and (ancestors >= 0).any():
        for term, weights in own_weights.items():
            found[term] = np.maximum(found[term], _HEADING_ABOVE * weights[ancestors])
        ancestors = above[ancestors]
    return found, matched


@lru_cache(maxsize=16_384)
def _heading_terms(heading: str, language: str) -> frozenset[str]:
    return frozenset(word.term for word in words(heading, language))


def best_neighbour(values: np.ndarray, edge: float) -> np.ndarray:
    """For each of (P,) values, the greater of the two beside it. Beyond the ends lies `edge`."""
    padded = np.concatenate([[edge], values, [edge]])
    return np.asarray(np.maximum(padded[:-2], padded[2:]))


def gather(
    snapshot: Snapshot,
    asked: PassageQuery,
    match: Match,
    layout: Layout,
    depth: int,
    wanted: np.ndarray | None = None,
    holders: Mapping[str, np.ndarray] | None = None,
) -> Evidence:
    """The evidence on about `depth` of a document's passages.

    Of a longer document it takes the likeliest by cosine, BM25 and headings, with their
    neighbours. `wanted` is a (P,) mask of those that may be shown. For a pending document,
    `holders` has the numbers of the passages that hold each term.
    """
    spans, outline = layout.spans, layout.outline
    bm25 = match.bm25 / (match.bm25.max() or 1.0)
    cosines = match.cosines if holders is None else np.zeros(len(spans))
    cosines = (cosines - cosines.mean()) / (cosines.std() + 0.02)
    by_term, matched = heading_matches(asked.query, outline)
    # By its end, since a passage may begin with the headings above its own.
    sections = np.searchsorted(outline.starts, spans[:, 1], side="left") - 1  # (P,)
    places = np.arange(len(spans))
    if len(places) > depth:
        prior = cosines / 3 + bm25 + matched[sections]
        prior = prior if wanted is None else np.where(wanted, prior, -np.inf)
        prior = np.maximum(prior, best_neighbour(prior, -np.inf) - 0.3)
        prior[:OPENING_PASSAGES] = np.inf
        places = np.sort(np.argsort(-prior, kind="stable")[:depth])
    in_heading = np.zeros((len(asked.terms), len(places)), np.float32)
    for row, term in enumerate(asked.terms):
        if term in by_term:
            in_heading[row] = by_term[term][sections[places]]
    numbers, holds = match.entry.first_passage + places, None
    if holders is not None:
        holds = np.array([np.isin(numbers, holders.get(term, ())) for term in asked.terms])
    return Evidence(
        places=places,
        codes=snapshot.codes(numbers.tolist()) if holders is None else [],
        cosines=cosines[places],
        bm25=bm25[places],
        in_heading=in_heading,
        heading_matched=matched[sections[places]],
        holds=holds,
    )
