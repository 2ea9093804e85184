"""Keeping one document, or one part of a question, from filling a list of passages."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xlnet_retrieval.ranking.confidence import LOW
from xlnet_retrieval.records import Hit
from xlnet_retrieval.search.hits import LEADERS, PassageHit
from xlnet_retrieval.search.passages.copies import Originals

_CROWD = 2  # passages of one document, after which another document may take a turn
_LIKELY = 0.35  # the confidence that earns it, had the other document been ranked first
_LARGE_CROWD = 4  # before so many, it must also be likelier than the passage that it moves down
_NEW_GROUND = 0.12  # the share of the query that a passage must match beyond all those above it
_LONGEST_QUESTION, _MOST_PARTS, _LEAST_WORDS = 300, 3, 3  # characters; parts; words of a part
_BETWEEN_QUESTIONS = re.compile(
    r"""(?<=[?？]) \s++ (?:(?:and|also),?\s)*
      | (?: [,;]?\s(?:and|also)(?:\salso)? | ; ) ,?\s
        (?= (?:how|what|when|where|which|who|whose|why)\b )
      | [,;]\s and\s (?= (?:is|are|was|were|do|does|did|can|should|must|will)\b )""",
    re.VERBOSE | re.IGNORECASE,
)


def varied(candidates: Sequence[PassageHit], k: int | None) -> list[Hit]:
    """Take the best `k` passages, but let a leading document in where another crowds it out.

    Its passage takes the place, and the score, of the one that it moves down.
    """
    waiting, shown = _leaders(candidates), list[PassageHit]()
    moved: set[int] = set()
    for candidate in candidates:
        if id(candidate) in moved:
            continue
        if len(shown) >= (k or len(candidates)):
            break
        waiting = [leader for leader in waiting if leader is not candidate]
        crowd = sum(_share_a_document(candidate, other) for other in shown) if waiting else 0
        if earning := [one for one in waiting if _earns_a_turn(one, candidate, shown, crowd)]:
            leader = max(earning, key=lambda one: one.judgment.as_if_first if one.judgment else 0)
            shown.append(leader._replace(hit=replace(leader.hit, score=candidate.hit.score)))
            waiting = [one for one in waiting if one is not leader]
            moved.add(id(leader))
        shown.append(candidate)
    return [candidate.hit for candidate in shown[:k]]


def _leaders(candidates: Sequence[PassageHit]) -> list[PassageHit]:
    """The best passage of each of the first few documents that are no copies of each other."""
    leaders: list[PassageHit] = []
    for candidate in sorted(candidates, key=lambda one: one.rank):
        if len(leaders) < LEADERS and not any(_share_a_document(candidate, c) for c in leaders):
            leaders.append(candidate)
    return leaders


def _share_a_document(one: PassageHit, other: PassageHit) -> bool:
    ours, theirs = ({c.hit.id, *c.hit.passages[0].copies} for c in (one, other))
    return not ours.isdisjoint(theirs)


def _earns_a_turn(
    leader: PassageHit, rival: PassageHit, shown: Sequence[PassageHit], crowd: int
) -> bool:
    """Whether a passage is a likely answer, or matches a part of the query that none above does."""
    if crowd < _CROWD or not (leader.judgment and rival.judgment):
        return False
    least = _LIKELY if crowd >= _LARGE_CROWD else max(_LIKELY, rival.judgment.confidence)
    if leader.judgment.as_if_first >= least:
        return True
    covered = np.max([c.judgment.matches for c in (*shown, rival) if c.judgment], axis=0)
    return bool(np.maximum(leader.judgment.matches - covered, 0).sum() >= _NEW_GROUND)


def parts_of(question: str) -> list[str]:
    """Split a query that asks several questions into them. Any other gives none.

    >>> parts_of("When does the ferry leave, and who mends the pump?")
    ['When does the ferry leave', 'who mends the pump?']
    """
    parts = _BETWEEN_QUESTIONS.split(question.strip()) if len(question) <= _LONGEST_QUESTION else []
    parts = [part for part in parts if len(part.split()) >= _LEAST_WORDS]
    return parts if 1 < len(parts) <= _MOST_PARTS else []


def serving_each_part(
    hits: Sequence[Hit], answers: Sequence[Hit], originals: Originals
) -> list[Hit]:
    """Put the likely `answers` to a question's parts right after the best hit for the whole."""
    if not hits:
        return []
    likely = [hit for hit in answers if (hit.passages[0].confidence or 0.0) >= LOW]
    first: list[Hit] = []
    for hit in (hits[0], *likely):
        if same := [at for at, other in enumerate(first) if _overlap(hit, other)]:
            first[same[0]] = max(first[same[0]], hit, key=lambda h: h.passages[0].confidence or 0.0)
        else:
            first.append(hit)
    for hit in first:
        originals.add(replace(hit, score=hits[0].score))
    for hit in hits[1:]:
        if not any(_overlap(hit, other) for other in first):
            originals.add(hit)
    return originals.hits


def _overlap(one: Hit, other: Hit) -> bool:
    (a,), (b,) = one.passages, other.passages
    return (one.id, one.index) == (other.id, other.index) and a.start < b.end and b.start < a.end
