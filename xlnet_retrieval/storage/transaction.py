"""Writes to the store."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from xlnet_retrieval.corpus.json_values import as_json
from xlnet_retrieval.corpus.limits import MOST_JSON_DEPTH
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document, Encoded
from xlnet_retrieval.storage import fields, outlines
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import (
    Deleted,
    Entry,
    Snapshot,
    SourceStamp,
    checksum,
    content_hash,
)
from xlnet_retrieval.text import well_formed

# The deepest that a reader yields. Much deeper JSON would overflow the stack when it is read back.
_DEEPEST_METADATA = MOST_JSON_DEPTH + 1
_HAS_PENDING_DUPLICATE = (
    "EXISTS (SELECT 1 FROM documents WHERE content_hash = retired.content_hash AND number > ?)"
)


def metadata_json(document: Document) -> str:
    try:
        values = as_json(document.metadata, max_depth=_DEEPEST_METADATA)
        return well_formed(json.dumps(values, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"document {document.id!r}: its metadata cannot be stored as JSON: {error}"
        ) from None


def _pages_json(document: Document) -> str | None:
    return json.dumps(document.page_starts) if document.page_starts else None


class Transaction(Snapshot):
    """A snapshot that can also write. All of its changes are committed, or none."""

    def set_all(self, settings: Mapping[Setting, object]) -> None:
        for name, value in settings.items():
            self.set(name, value)

    def set(self, name: Setting, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def insert(self, document: Document, metadata: str, encoded: Encoded) -> None:
        """Store a document with its encoding. No other may be pending. `metadata` is JSON."""
        entry = self.insert_text(document, metadata, encoded.offsets, encoded.tokens)
        self.complete(entry, encoded)

    def insert_text(
        self, document: Document, metadata: str, offsets: np.ndarray, tokens: int
    ) -> Entry:
        """Store a new document as pending, given the (passages, 2) offsets of its passages."""
        if self.setting(Setting.ENCODED) is None:
            self.set(Setting.ENCODED, self.encoded_up_to())
        number = self._last_number("documents") + 1
        entry = Entry(
            number=number,
            id=document.id,
            title=document.title,
            metadata=metadata,
            source=document.source,
            content_hash=content_hash(document),
            first_passage=self._last_number("passages") + 1,
            passages=len(offsets),
        )
        self._db.execute(
            "INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)", (*entry, tokens)
        )
        fields.insert(self._db, number, fields.rows_of(metadata))
        self._set_outline(number, document)
        self.forget_stamp(document.source)
        text = (number, _pages_json(document), document.text)
        self._db.execute("INSERT INTO texts VALUES (?, ?, ?)", text)
        spans = zip(entry.passage_numbers, offsets.tolist(), strict=True)
        self._db.executemany(
            "INSERT INTO passages VALUES (?, ?, ?, ?)", ((n, number, *span) for n, span in spans)
        )
        return entry

    def first_pending(self) -> Entry | None:
        return next(
            self._entries("number > ? ORDER BY number LIMIT 1", (self.encoded_up_to(),)), None
        )

    def complete(self, entry: Entry, encoded: Encoded) -> None:
        """Give the first pending document its vectors and codes."""
        passages, vector = entry.passage_numbers, encoded.vector.tobytes()
        self._db.execute("INSERT INTO document_vectors VALUES (?, ?)", (entry.number, vector))
        vectors = zip(passages, (vector.tobytes() for vector in encoded.vectors), strict=True)
        self._db.executemany("INSERT INTO passage_vectors VALUES (?, ?)", vectors)
        codes = zip(passages, encoded.codes, strict=True)
        self._db.executemany("INSERT INTO token_codes VALUES (?, ?)", codes)
        self._db.execute(
            "UPDATE documents SET checksum = ?, tokens = ? WHERE number = ?",
            (checksum(encoded), encoded.tokens, entry.number),
        )
        self.set(Setting.ENCODED, entry.number)
        self._release(entry.id)

    def relabel(self, entry: Entry, document: Document, metadata: str) -> None:
        """Update a document's metadata, source, pages and lines, where they differ.

        No derived file depends on these.
        """
        self._db.execute("DELETE FROM unconfirmed WHERE document = ?", (entry.number,))
        if (metadata, document.source) != (entry.metadata, entry.source):
            self._db.execute(
                "UPDATE documents SET metadata = ?, source = ? WHERE number = ?",
                (metadata, document.source, entry.number),
            )
            self.forget_stamp(entry.source)
        if metadata != entry.metadata:
            self._replace_fields(entry, metadata)
        self._set_outline(entry.number, document)
        self._db.execute(
            "UPDATE texts SET page_starts = :pages "
            "WHERE document = :number AND page_starts IS NOT :pages",
            {"pages": _pages_json(document), "number": entry.number},
        )

    def delete(self, entry: Entry) -> None:
        """Delete a document with any earlier version, and record that for the derived files."""
        self.retire(entry)
        self._release(entry.id)

    def retire(self, entry: Entry) -> None:
        """Delete a document, but keep its encoding for the version that is inserted next."""
        if entry.number <= self.encoded_up_to():
            query = "INSERT INTO retired SELECT * FROM documents WHERE number = ?"
            self._db.execute(query, (entry.number,))
        else:
            self._erase(entry)
        self._db.execute("DELETE FROM documents WHERE number = ?", (entry.number,))
        self._db.execute("DELETE FROM unconfirmed WHERE document = ?", (entry.number,))
        self._replace_fields(entry, "{}")
        self.forget_stamp(entry.source)
        self._db.execute(
            "INSERT INTO deletions VALUES (NULL, ?, ?, ?)",
            (entry.number, entry.first_passage, entry.passages),
        )

    def erase_retired(self) -> None:
        """Erase the retired versions. One that a pending document duplicates only loses its id."""
        self._erase_retired(f"NOT {_HAS_PENDING_DUPLICATE}", (self.encoded_up_to(),))
        self._db.execute("UPDATE retired SET id = '', metadata = '{}', source = ''")

    def _release(self, document_id: str) -> None:
        """Erase the retired versions of an id, unless a pending document has the same content.

        Once none is pending, erase all.
        """
        if self.first_pending():
            values = (document_id, self.encoded_up_to())
            self._erase_retired(f"id = ? AND NOT {_HAS_PENDING_DUPLICATE}", values)
        else:
            self._erase_retired("1", ())

    def _erase_retired(self, condition: str, values: tuple[str | int, ...]) -> None:
        for entry in list(self._entries(condition, values, "retired")):
            self._erase(entry)
            self._db.execute("DELETE FROM retired WHERE number = ?", (entry.number,))

    def _erase(self, entry: Entry) -> None:
        span = (entry.first_passage, entry.first_passage + entry.passages - 1)
        self._db.execute("DELETE FROM passages WHERE number BETWEEN ? AND ?", span)
        self._db.execute("DELETE FROM passage_vectors WHERE passage BETWEEN ? AND ?", span)
        self._db.execute("DELETE FROM token_codes WHERE passage BETWEEN ? AND ?", span)
        self._db.execute("DELETE FROM texts WHERE document = ?", (entry.number,))
        self._db.execute("DELETE FROM document_vectors WHERE document = ?", (entry.number,))
        self._db.execute("DELETE FROM outlines WHERE document = ?", (entry.number,))

    def stamp_sources(self, stamps: Iterable[SourceStamp]) -> None:
        """Record files whose documents are all stored. Any change to one removes its record."""
        self._db.executemany("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?)", stamps)

    def set_unconfirmed(self, ids: Iterable[str]) -> None:
        query = "INSERT OR IGNORE INTO unconfirmed SELECT number FROM documents WHERE id = ?"
        self._db.executemany(query, ((id,) for id in ids))

    def add_deleted(self, rows: Iterable[Deleted]) -> None:
        self._db.executemany("INSERT INTO deleted VALUES (?, ?, ?, ?)", rows)

    def forget_deleted(self, source: str, id: str | None = None) -> None:
        """Let a file's deleted documents, or one of them, be indexed again."""
        query = "DELETE FROM deleted WHERE source = ?1 AND (?2 IS NULL OR id = ?2)"
        self._db.execute(query, (source, id))

    def clear_records_of_files(self) -> None:
        for table in ("sources", "deleted", "unconfirmed"):
            self._db.execute(f"DELETE FROM {table}")

    def set_roots(self, roots: list[tuple[str, dict[str, Any]]]) -> None:
        if json.dumps(roots) != json.dumps(self.roots()):
            self._db.execute("DELETE FROM roots")
            rows = [(path, json.dumps(options)) for path, options in roots]
            self._db.executemany("INSERT INTO roots VALUES (NULL, ?, ?)", rows)

    def rebuild_fields(self) -> None:
        fields.rebuild(self._db)

    def forget_stamp(self, path: str) -> None:
        if path:
            self._db.execute("DELETE FROM sources WHERE path = ?", (path,))

    def _replace_fields(self, entry: Entry, metadata: str) -> None:
        """Bring the fields in line with a document's row, which has been changed already."""
        if fields.delete(self._db, entry.number, entry.metadata):
            fields.insert(self._db, entry.number, fields.rows_of(metadata))
        else:  # the old metadata was damaged, so it does not say which rows were its own
            self.rebuild_fields()

    def _set_outline(self, number: int, document: Document) -> None:
        outline = (
            outlines.pack_sections(document.sections),
            outlines.pack_line_starts(document.line_starts),
        )
        query = "SELECT sections, line_starts FROM outlines WHERE document = ?"
        if outline != (self._db.execute(query, (number,)).fetchone() or (None, None)):
            self._db.execute("INSERT OR REPLACE INTO outlines VALUES (?, ?, ?)", (number, *outline))
