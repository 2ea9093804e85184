"""What the page's routes read from one index, on the machine that has it."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from xlnet_retrieval.errors import InputError, MissingDocumentError
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.markup import Span
from xlnet_retrieval.options import checked_id
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.server.matches import phrase_matches, typed_matches, word_matches
from xlnet_retrieval.server.originals import Original
from xlnet_retrieval.server.structure.document import Structure, version_of
from xlnet_retrieval.server.structure.elements import Element
from xlnet_retrieval.storage.lexical.bm25 import Term
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.text import composed


class ChangedDocumentError(InputError):
    """A document's text is no longer of the version whose offsets a request has."""


def outline(shard: Shard, id: str) -> dict[str, Any]:
    entry, document, _ = _open(shard, id)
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


def origin(shard: Shard, id: str) -> tuple[str, Original | None]:
    """Return the version of a document's text, and its file."""
    with shard.store.snapshot() as snapshot:
        entry = _entry(snapshot, id)
        return version_of(entry), Original.of(snapshot, entry)


def part(shard: Shard, id: str, version: str | None, start: int, end: int) -> list[Element]:
    _, document, _ = _open(shard, id, version)
    return document.elements(*slice(start, end).indices(len(document.text))[:2])


def matches(
    shard: Shard, id: str, version: str | None, query: str, phrases: Sequence[str], typed: str
) -> list[Span]:
    _, document, language = _open(shard, id, version)
    if typed.strip():
        return typed_matches(typed, document.text)
    if phrases:
        return phrase_matches(map(composed, phrases), document.text, language)
    return word_matches(composed(query), document.text, language)


def count(shard: Shard, selection: Selection, terms: list[Term], most: int) -> tuple[int, int]:
    """Count the selected documents, and up to `most` of them that have one of `terms`."""
    with shard.views.current() as view:
        among = selection.among(view)
        holding = view.inverted.documents.best_by_document(terms, most, among) if terms else {}
        return len(view.snapshot if among is None else among), len(holding)


def first_ids(shard: Shard, selection: Selection, count: int) -> list[str]:
    """List the first `count` ids, in sorted order, of the documents that a filter selects."""
    with shard.views.current() as view:
        return view.snapshot.first_ids(selection.among(view) or (), count)


def _entry(snapshot: Snapshot, id: str) -> Entry:
    if not (entry := snapshot.entry_in_either_spelling(checked_id(id))):
        raise MissingDocumentError(f"the index has no document {id[:200]!r}", param="id")
    return entry


def _open(shard: Shard, id: str, version: str | None = None) -> tuple[Entry, Structure, str]:
    """Return a document's entry and structure, and the index's language."""
    with shard.store.snapshot() as snapshot:
        entry = _entry(snapshot, id)
        if version not in (None, version_of(entry)):
            raise ChangedDocumentError("the document has changed", param="version")
        if not (kept := _kept(shard.folder, entry)):
            kept.append(Structure.of(snapshot, entry))
        return entry, kept[0], snapshot.language()


@lru_cache(maxsize=4)
def _kept(folder: Path, entry: Entry) -> list[Structure]:
    """Return a cache slot for a document, so that it is not read again for each request."""
    return []
