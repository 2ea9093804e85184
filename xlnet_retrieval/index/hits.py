"""Turning a ranked document into a hit that a person or a language model can read."""

import json

from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.sentences import widen
from xlnet_retrieval.storage.snapshot import Entry, Snapshot


def make_hit(
    snapshot: Snapshot, entry: Entry, score: float, passages: dict[int, float], context: int
) -> Hit:
    """Passages are widened to sentence ends, merged where they overlap, and put best first."""
    text = snapshot.text(entry) if passages else ""
    merged: list[Passage] = []
    for number, span in zip(sorted(passages), snapshot.offsets(passages), strict=True):
        (start, end), best = widen(text, *span, context), passages[number]
        if merged and start < merged[-1].end:
            last = merged.pop()
            start, end, best = min(start, last.start), max(end, last.end), max(best, last.score)
        if start < end:  # a document may be all title
            merged.append(Passage(start, end, text[start:end], best))
    merged.sort(key=lambda passage: -passage.score)
    return Hit(entry.id, score, entry.title, json.loads(entry.metadata), merged)
