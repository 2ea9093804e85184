"""What the page's routes read from one index, on the machine that has it.

A function that is given a `version` returns None if the document's text is no longer of it.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_retrieval.errors import MissingDocumentError
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.options import checked_id
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.server.matches import Span, phrase_matches, typed_matches, word_matches
from xlnet_retrieval.server.originals import Original
from xlnet_retrieval.server.structure.document import Structure, version_of
from xlnet_retrieval.server.structure.elements import Element
from xlnet_retrieval.storage.lexical.bm25 import Term
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.text import composed


class _Opened(NamedTuple):
    entry: Entry
    document: Structure
    language: str

    def is_of(self, version: str | None) -> bool:
        return version in (None, version_of(self.entry))


def outline(core: Shard, id: str) -> dict[str, Any]:
    entry, document, _ = _open(core, id)
    return {
        "id": entry.id,
        "title": entry.title,
        "metadata": json.loads(entry.metadata),
        "version": version_of(entry),
        "length": len(document.text),
        "page_starts": document.page_starts,
        "sections": document.sections,
        "part_starts": document.part_starts(),
    }


def origin(core: Shard, id: str) -> tuple[str, Original | None]:
    """Return the version of a document's text, and its file."""
    with core.store.snapshot() as snapshot:
        entry = _entry(snapshot, id)
        return version_of(entry), Original.of(snapshot, entry)


def part(core: Shard, id: str, version: str | None, start: int, end: int) -> list[Element] | None:
    opened = _open(core, id)
    start, end, _ = slice(start, end).indices(len(opened.document.text))
    return opened.document.elements(start, end) if opened.is_of(version) else None


def matches(
    core: Shard, id: str, version: str | None, query: str, phrases: Sequence[str], typed: str
) -> list[Span] | None:
    opened = _open(core, id)
    text = opened.document.text
    if not opened.is_of(version):
        return None
    if typed.strip():
        return typed_matches(typed, text)
    if phrases:
        return phrase_matches(map(composed, phrases), text, opened.language)
    return word_matches(composed(query), text, opened.language)


def count(core: Shard, selection: Selection, terms: list[Term], most: int) -> tuple[int, int]:
    """Count the selected documents, and up to `most` of them that have one of `terms`."""
    with core.views.current() as view:
        among = selection.among(view)
        holding = view.inverted.documents.best_by_document(terms, most, among) if terms else {}
        return len(view.snapshot if among is None else among), len(holding)


def first_ids(core: Shard, selection: Selection, count: int) -> list[str]:
    """The least ids of the documents that a filter selects."""
    with core.views.current() as view:
        return view.snapshot.first_ids(selection.among(view) or (), count)


def _entry(snapshot: Snapshot, id: str) -> Entry:
    if not (entry := snapshot.entry_in_either_spelling(checked_id(id))):
        raise MissingDocumentError(f"the index has no document {id[:200]!r}", param="id")
    return entry


def _open(core: Shard, id: str) -> _Opened:
    with core.store.snapshot() as snapshot:
        entry = _entry(snapshot, id)
        if not (kept := _kept(core.folder, entry)):
            kept.append(Structure.of(snapshot, entry))
        return _Opened(entry, kept[0], snapshot.language())


@lru_cache(maxsize=4)
def _kept(folder: Path, entry: Entry) -> list[Structure]:
    """Return a cache slot for a document, so that it is not read again for each request."""
    return []
