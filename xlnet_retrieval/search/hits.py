"""From ranked documents to hits: a hit for each document, or one for each passage."""

import heapq
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.search.passages.chooser import PassageChooser
from xlnet_retrieval.storage.snapshot import Entry

_HITS_AT_ONCE = 16
_DOCUMENTS_AT_ONCE = 4  # where passages compete, and most documents may never be read


class Ranked(NamedTuple):
    """A document with its place among those of all the shards."""

    entry: Entry
    score: float  # a logit, where passages compete
    rank: int  # from 0


def document_hits(chooser: PassageChooser, ranked: Sequence[Ranked], wanted: int) -> list[Hit]:
    """A hit for each document, with its best `wanted` passages."""
    if not wanted:
        return [_hit(entry, score, []) for entry, score, _ in ranked]
    hits = []
    for start in range(0, len(ranked), _HITS_AT_ONCE):
        entries, scores, ranks = zip(*ranked[start : start + _HITS_AT_ONCE], strict=True)
        chosen = chooser.passages(entries, ranks, wanted)
        for entry, score, passages in zip(entries, scores, chosen, strict=True):
            first = islice(passages, min(wanted, sys.maxsize))
            hits.append(_hit(entry, score, [passage for passage, _ in first]))
    return hits


def passage_hits(chooser: PassageChooser, ranked: Sequence[Ranked], k: int | None) -> list[Hit]:
    """The best `k` passages of all the documents, by the document's evidence plus their own.

    A passage never scores above its document, so a document is read only once it could compete.
    """
    waiting: list[tuple[float, int, Hit, Iterator[Hit]]] = []
    order, hits = count(), list[Hit]()

    def queue(remaining: Iterator[Hit]) -> None:
        if hit := next(remaining, None):
            heapq.heappush(waiting, (-hit.score, next(order), hit, remaining))

    def take_above(floor: float) -> None:
        while waiting and len(hits) != k and -waiting[0][0] >= floor:
            *_, hit, remaining = heapq.heappop(waiting)
            hits.append(hit)
            queue(remaining)

    def scored(document: Ranked, chosen: Iterator[tuple[Passage, float]]) -> Iterator[Hit]:
        score = document.score
        for passage, chance in chosen:
            score = min(score, document.score + math.log(chance))
            yield _hit(document.entry, score, [passage])

    for start in range(0, len(ranked), _DOCUMENTS_AT_ONCE):
        take_above(ranked[start].score)
        if len(hits) == k:
            break
        some = ranked[start : start + _DOCUMENTS_AT_ONCE]
        entries, _, ranks = zip(*some, strict=True)
        for remaining in map(scored, some, chooser.passages(entries, ranks, k)):
            queue(remaining)
    take_above(-math.inf)
    return hits


def within_budget(hits: Iterable[Hit], budget: int, tokens: Callable[[str], int]) -> list[Hit]:
    """Take whole passages, best first, until the next would pass `budget` tokens in all.

    One that is longer than the whole budget is passed over. A hit that has no passages, such as a
    title alone, costs nothing.
    """
    kept, left = [], budget
    for hit in hits:
        passages = []
        for passage in hit.passages:
            if (size := tokens(passage.text)) <= budget and (left := left - size) >= 0:
                passages.append(passage)
        kept += [replace(hit, passages=passages)] if passages or not hit.passages else []
        if left < 0:
            break
    return kept


def _hit(entry: Entry, score: float, passages: list[Passage]) -> Hit:
    metadata = json.loads(entry.metadata)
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
