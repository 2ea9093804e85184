"""From ranked documents to hits: a hit for each document, or one for each passage."""

import heapq
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from xlnet_retrieval.ranking.confidence import LOW
from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.search.passages.chooser import Chosen, Judgment, PassageChooser, Ranked
from xlnet_retrieval.search.passages.copies import Originals
from xlnet_retrieval.storage.snapshot import Entry

LEADERS = 3  # the first documents, whose best passage is weighed even if it is not among the best
_HITS_AT_ONCE = 16
_DOCUMENTS_AT_ONCE = 4  # where passages compete, and most documents may never be read
_MOST_READ_FOR_VARIETY = 24  # documents, since the first ones may all be copies


class PassageHit(NamedTuple):
    """A hit of one passage, with what decides its place among those of all the shards."""

    hit: Hit
    rank: int  # of its document
    judgment: Judgment | None


def document_hits(chooser: PassageChooser, ranked: Sequence[Ranked], wanted: int) -> list[Hit]:
    """A hit for each document, with its best `wanted` passages."""
    if not wanted:
        return [_hit(document.entry, document.score, []) for document in ranked]
    hits = []
    for start in range(0, len(ranked), _HITS_AT_ONCE):
        some = ranked[start : start + _HITS_AT_ONCE]
        each = [list(islice(c, min(wanted, sys.maxsize))) for c in chooser.passages(some, wanted)]
        judgments = iter(chooser.judged(list(chain.from_iterable(each))))
        for document, chosen in zip(some, each, strict=True):
            passages = [_with_confidence(one.passage, next(judgments)) for one in chosen]
            hits.append(_hit(document.entry, document.score, passages))
    return hits


def passage_candidates(
    chooser: PassageChooser, ranked: Sequence[Ranked], k: int | None, originals: Originals
) -> list[PassageHit]:
    """The best `k` distinct passages, then the best one of a few documents that these leave out.

    A passage scores its document's evidence plus its own, so it never scores above its document,
    which is read only once it could compete.
    """
    waiting: list[tuple[float, int, Hit, Chosen, Iterator[Chosen]]] = []
    order, taken, holders = count(), list[Chosen](), set[str]()

    def queue(remaining: Iterator[Chosen], ceiling: float = math.inf) -> None:
        if chosen := next(remaining, None):
            score = min(ceiling, chosen.document.score + min(math.log(chosen.excerpt.score), 0))
            hit = _hit(chosen.document.entry, score, [chosen.passage])
            heapq.heappush(waiting, (-score, next(order), hit, chosen, remaining))

    def take_above(floor: float) -> int:
        """Take the waiting passages, and count the documents that first come with a new one."""
        newcomers = 0
        while waiting and -waiting[0][0] >= floor:
            *_, hit, chosen, remaining = heapq.heappop(waiting)
            is_full, is_new = len(taken) >= (k or math.inf), hit.id not in holders
            holders.add(hit.id)
            is_a_copy = originals.add(hit, only_a_copy=is_full and not is_new)
            if not is_a_copy and (is_new or not is_full):
                taken.append(chosen)
                newcomers += is_new
            if is_a_copy or not is_full:
                queue(remaining, hit.score)
        return newcomers

    documents = 0
    for start in range(0, len(ranked), _DOCUMENTS_AT_ONCE):
        documents += take_above(ranked[start].score)
        if len(taken) >= (k or math.inf):
            documents += take_above(-math.inf)
            if documents >= LEADERS or start >= _MOST_READ_FOR_VARIETY:
                break
        for remaining in chooser.passages(ranked[start : start + _DOCUMENTS_AT_ONCE], k):
            queue(remaining)
    take_above(-math.inf)
    return [
        PassageHit(
            replace(hit, passages=[_with_confidence(hit.passages[0], judgment)]),
            chosen.document.rank,
            judgment,
        )
        for hit, chosen, judgment in zip(originals.hits, taken, chooser.judged(taken), strict=True)
    ]


def _with_confidence(passage: Passage, judgment: Judgment | None) -> Passage:
    return replace(passage, confidence=judgment.confidence) if judgment else passage


def confident(hits: Iterable[Hit], least: float) -> list[Hit]:
    """Keep the passages that have at least this confidence, and the hits that have any."""
    kept = (
        replace(hit, passages=[p for p in hit.passages if (p.confidence or 0.0) >= least])
        for hit in hits
    )
    return [hit for hit in kept if hit.passages]


def seems_unanswered(hits: Iterable[Hit]) -> bool:
    """Whether the hits have passages, and even the best has a low confidence."""
    chances = [passage.confidence for hit in hits for passage in hit.passages]
    return bool(chances) and all(chance is not None and chance < LOW for chance in chances)


def correction_note(hits: Sequence[Hit]) -> str:
    """Say which words of the query were taken for slips, or return "" if none was."""
    taken = (
        [f"{meant!r} for {slip!r}" for slip, meant in hits[0].corrections.items()] if hits else []
    )
    return f"Searched with {' and '.join(taken)}, which no document has." if taken else ""


def within_budget(hits: Iterable[Hit], budget: int, tokens: Callable[[str], int]) -> list[Hit]:
    """Take whole passages, best first, until the next would pass `budget` tokens of prompt text.

    One that is longer than the whole budget is passed over. A hit that has no passages, such as a
    title alone, costs nothing.
    """
    kept, left = [], budget
    for hit in hits:
        passages = []
        for passage in hit.passages:
            if (size := tokens(passage.prompt_text)) <= budget and (left := left - size) >= 0:
                passages.append(passage)
        kept += [replace(hit, passages=passages)] if passages or not hit.passages else []
        if left < 0:
            break
    return kept


def _hit(entry: Entry, score: float, passages: list[Passage]) -> Hit:
    metadata = {} if entry.metadata == "{}" else json.loads(entry.metadata)
    return Hit(entry.id, score, entry.title, metadata, passages, source_of(entry.source, metadata))


def source_of(stored: str, metadata: dict[str, Any]) -> str | None:
    """The file that a document was read from, or the address of a page in a web archive."""
    if isinstance(url := metadata.get("url"), str):
        from xlnet_retrieval.corpus.formats.registry import SUFFIXES, format_suffix

        if SUFFIXES.get(format_suffix(Path(stored))) in ("warc", "trec"):
            return url
    # An index may have been built on another system.
    is_absolute = stored.startswith("/") or PureWindowsPath(stored).is_absolute()
    return stored if is_absolute or "://" in stored else None
