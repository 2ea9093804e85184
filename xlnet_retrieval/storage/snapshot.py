"""Reads of the store as it stood at one moment."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xlnet_retrieval.errors import StorageError, check_command
from xlnet_retrieval.records import Document, Encoded, FieldValue, Section
from xlnet_retrieval.storage import fields, lookup, outlines
from xlnet_retrieval.storage.fields import Field
from xlnet_retrieval.storage.filter_syntax import Node
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.schema import Setting

_ENTRY = "SELECT number, id, title, metadata, source, content_hash, first_passage, passages"
_LISTED = "IN (SELECT value FROM json_each(?))"
_WITH_CONTENT = "content_hash = ? AND number <= ?"

T = TypeVar("T")

# A large manual is a hit again and again, and has thousands of headings.
_unpack_sections = lru_cache(maxsize=16)(outlines.unpack_sections)


class Watermark(NamedTuple):
    """A point in the store's history: the last document number and deletion number given out."""

    document: int = 0
    deletion: int = 0

    def precedes(self, other: "Watermark") -> bool:
        """Whether this watermark is at or before `other`."""
        return self.document <= other.document and self.deletion <= other.deletion


class Entry(NamedTuple):
    """A document's row in the store, without its text."""

    number: int
    id: str
    title: str
    metadata: str  # JSON
    source: str
    content_hash: bytes
    first_passage: int
    passages: int

    @property
    def passage_numbers(self) -> range:
        return range(self.first_passage, self.first_passage + self.passages)


class VectorBatch(NamedTuple):
    """The passage vectors of M documents, which have N passages in all."""

    documents: np.ndarray  # (M,)
    firsts: np.ndarray  # (M,) each one's first passage
    counts: np.ndarray  # (M,) of passages
    rows: np.ndarray  # (N, D) int8


class SourceStamp(NamedTuple):
    """A file as it was when all of its documents were stored, and the reader that read it."""

    path: str
    size: int
    modified: float
    reader: str  # if a link led to the file, its real path follows on a second line

    @property
    def real_path(self) -> str:
        return self.reader.partition("\n")[2] or self.path


class Deleted(NamedTuple):
    """A document that the user deleted, which reading its file again must not bring back."""

    source: str
    id: str
    is_file: bool  # whether it was the whole file
    content_hash: bytes | None  # of a record whose id is only its position in the file


def damaged_document(id: str) -> str:
    return f"The document {id!r} is damaged. Delete it, then index its file by name."


def checksum(encoded: Encoded) -> int:
    """The CRC-32 of a document's vector, and of its passages' offsets, vectors and codes."""
    value = zlib.crc32(encoded.vector.tobytes())
    for part in (encoded.offsets.astype("<i8").tobytes(), encoded.vectors.tobytes()):
        value = zlib.crc32(part, value)
    for codes in encoded.codes:
        value = zlib.crc32(codes, value)
    return value


def content_hash(document: Document) -> bytes:
    """Hash all that the encoder reads of a document, so that equal ones can share an encoding."""
    return _hash(document, outlines.sections_json(document.sections) if document.sections else "")


def flat_hash(document: Document) -> bytes:
    """The content hash that a document has without its sections, which is format 1's."""
    return _hash(document, "")


def _hash(document: Document, sections: str) -> bytes:
    content = f"{sections}{len(document.title)}:{document.title}{document.text}"
    return hashlib.sha256(content.encode()).digest()


def _listed(numbers: Iterable[int]) -> tuple[str]:
    return (json.dumps(list(map(int, numbers))),)


class Snapshot:
    """A read transaction. It sees the store as it was at its first read."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def renew(self) -> None:
        """Move on to the store's newest state."""
        self._db.execute("ROLLBACK")
        self._db.execute("BEGIN")

    def format_version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def setting(self, name: Setting) -> Any:
        """Return a setting's value, or None if it was never set."""
        row = self._db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return row and json.loads(row[0])

    def language(self) -> str:
        return str(self.setting(Setting.LANGUAGE))

    def integrity_errors(self) -> list[str]:
        """Return what SQLite's own check of the file finds wrong."""
        rows = self._db.execute("PRAGMA integrity_check")
        return [" ".join(text.split()) for (text,) in rows if text != "ok"]

    def folder(self) -> Path:
        query = "SELECT CAST(file AS BLOB) FROM pragma_database_list"  # a name need not be UTF-8
        return Path(os.fsdecode(self._db.execute(query).fetchone()[0])).parent

    def damage_error(self, what_is: str) -> StorageError:
        return StorageError(f"{what_is} damaged. Run: {check_command(self.folder())}")

    def watermark(self) -> Watermark:
        return Watermark(self._last_number("documents"), self._last_number("deletions"))

    def encoded_up_to(self) -> int:
        """The number up to which documents have vectors and codes. Later ones are pending."""
        number = self.setting(Setting.ENCODED)
        return self._last_number("documents") if number is None else int(number)

    def vector_watermark(self) -> Watermark:
        """The watermark without the pending documents, which is the most that vectors can reach."""
        return Watermark(self.encoded_up_to(), self._last_number("deletions"))

    def pending(self) -> int:
        """Count the documents that are searchable by words, but not yet encoded."""
        query = "SELECT count(*) FROM documents WHERE number > ?"
        return int(self._db.execute(query, (self.encoded_up_to(),)).fetchone()[0])

    def pending_tokens(self) -> int:
        query = "SELECT total(tokens) FROM documents WHERE number > ?"
        return int(self._db.execute(query, (self.encoded_up_to(),)).fetchone()[0])

    def _last_number(self, table: str) -> int:
        row = self._db.execute(
            "SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)
        ).fetchone()
        return row[0] if row else 0

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM documents").fetchone()[0])

    def ids(self) -> set[str]:
        return {name for (name,) in self._db.execute("SELECT id FROM documents")}

    def totals(self) -> dict[str, int]:
        row = self._db.execute("SELECT count(*), total(passages), total(tokens) FROM documents")
        return dict(zip(("documents", "passages", "tokens"), map(int, row.fetchone()), strict=True))

    def _entries(
        self, condition: str, values: tuple[Any, ...], table: str = "documents"
    ) -> Iterator[Entry]:
        rows = self._db.execute(f"{_ENTRY} FROM {table} WHERE {condition}", values)
        return map(Entry._make, rows)

    def entry(self, document_id: str) -> Entry | None:
        return next(self._entries("id = ?", (document_id,)), None)

    def entry_in_either_spelling(self, document_id: str) -> Entry | None:
        """Find a document by its id as given, or else with its accents composed or decomposed."""
        return next(filter(None, map(self.entry, spellings(document_id))), None)

    def encoding_of(self, content_hash: bytes) -> Encoded | None:
        """Return an undamaged encoding of this content, from a current or a replaced document."""
        values = (content_hash, self.encoded_up_to())
        for table in ("documents", "retired"):
            for entry in list(self._entries(f"{_WITH_CONTENT} LIMIT 4", values, table)):
                if encoded := self.verified(entry, table):
                    return encoded
        return None

    def earlier_version(self, document_id: str) -> tuple[Document, Encoded] | None:
        """Return the encoded version that a pending document replaced, unless it is damaged."""
        query = "id = ? ORDER BY number DESC LIMIT 1"
        for entry in list(self._entries(query, (document_id,), "retired")):
            with suppress(TypeError, ValueError, StorageError, sqlite3.OperationalError):
                document, encoded = self.document(entry), self.verified(entry, "retired")
                if encoded and content_hash(document) == entry.content_hash:
                    return document, encoded
        return None

    def entries_from(self, sources: Iterable[str]) -> Iterator[Entry]:
        return self._entries(f"source {_LISTED} ORDER BY number", (json.dumps(list(sources)),))

    def entries_with_ids(self, ids: Iterable[str]) -> list[Entry]:
        return list(filter(None, map(self.entry, ids)))

    def first_entries_from(self, sources: Iterable[str], count: int) -> list[Entry]:
        """Return up to `count` documents of each file."""
        query = "source = ? ORDER BY number LIMIT ?"
        return [entry for source in sources for entry in self._entries(query, (source, count))]

    def sources_named(self, names: Iterable[str]) -> dict[str, str]:
        """Map each name to the source of the document `name`, or of the records `name#...`."""
        query = "SELECT source FROM documents WHERE id = ?1 OR id > ?1 || '#' AND id < ?1 || '$'"
        rows = ((name, self._db.execute(f"{query} LIMIT 1", (name,)).fetchone()) for name in names)
        return {name: row[0] for name, row in rows if row}

    def documents_after(self, id: str, count: int, characters: int) -> list[Document]:
        """Return the next documents in the order of their ids, until either limit is reached."""
        documents: list[Document] = []
        for entry in self._entries("id > ? ORDER BY id LIMIT ?", (id, count)):
            documents.append(self.sound_document(entry))
            if (characters := characters - len(documents[-1].text)) <= 0:
                break
        return documents

    def copies(self, content_hashes: Iterable[bytes]) -> dict[bytes, int]:
        """Count the documents that have each content."""
        query = "SELECT count(*) FROM documents WHERE content_hash = ?"
        return {each: self._db.execute(query, (each,)).fetchone()[0] for each in content_hashes}

    def sources(self) -> dict[str, int]:
        """Count the documents that came from each file."""
        query = "SELECT source, count(*) FROM documents WHERE source != '' GROUP BY source"
        return dict(self._db.execute(query).fetchall())

    def source_stamps(self) -> dict[str, SourceStamp]:
        """Return the stamp of each file whose documents are all stored."""
        rows = self._db.execute("SELECT path, size, modified, reader FROM sources")
        return {row[0]: SourceStamp(*row) for row in rows}

    def unconfirmed(self) -> set[str]:
        """Return the ids that have not been seen in a file since the upgrade to format 3."""
        query = "SELECT id FROM unconfirmed JOIN documents ON number = document"
        return {id for (id,) in self._db.execute(query)}

    def deleted(self) -> list[Deleted]:
        return list(map(Deleted._make, self._db.execute("SELECT * FROM deleted")))

    def source_stamp(self, path: str) -> SourceStamp | None:
        query = "SELECT path, size, modified, reader FROM sources WHERE path = ?"
        row = self._db.execute(query, (path,)).fetchone()
        return SourceStamp(*row) if row else None

    def roots(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the remembered roots with their options, in the order of their first use."""
        rows = self._db.execute("SELECT path, options FROM roots ORDER BY number")
        return [(path, json.loads(options)) for path, options in rows]

    def fields(self) -> list[Field]:
        """List the metadata fields by name."""
        return fields.listed(fields.stored_counts(self._db))

    def field_values(self, name: str, k: int) -> list[FieldValue]:
        """List a field's `k` commonest values."""
        return fields.stored_values(self._db, name, k)

    def fields_are_in_sync(self) -> bool:
        return fields.is_in_sync(self._db)

    def entries(self, numbers: Iterable[int]) -> list[Entry]:
        """Return the documents with these numbers that exist, in ascending order."""
        return list(self._entries(f"number {_LISTED} ORDER BY number", _listed(numbers)))

    def first_ids(self, numbers: Iterable[int], count: int) -> list[str]:
        """Return the `count` least ids of the documents with these numbers."""
        query = f"SELECT id FROM documents WHERE number {_LISTED} ORDER BY id LIMIT ?"
        return [id for (id,) in self._db.execute(query, (*_listed(numbers), count))]

    def entries_after(self, mark: Watermark) -> Iterator[Entry]:
        return self._entries("number > ? ORDER BY number", (mark.document,))

    def deletions_after(self, mark: Watermark) -> list[int]:
        rows = self._db.execute("SELECT document FROM deletions WHERE number > ?", (mark.deletion,))
        return [number for (number,) in rows]

    def passages_deleted_after(self, deletion: int) -> int:
        query = "SELECT total(passages) FROM deletions WHERE number > ?"
        return int(self._db.execute(query, (deletion,)).fetchone()[0])

    def matching(self, where: Node | None) -> list[int]:
        """Return the numbers of the documents that pass a filter, in ascending order."""
        if where is None:
            return [n for (n,) in self._db.execute("SELECT number FROM documents ORDER BY number")]
        mark = self.watermark()  # each deletion took one document, so nothing need be counted
        return sorted(lookup.looked_up(self._db, where, mark.document - mark.deletion))

    def tokens(self, entry: Entry) -> int:
        row = self._db.execute("SELECT tokens FROM documents WHERE number = ?", (entry.number,))
        return int(row.fetchone()[0])

    def page_starts(self, entry: Entry) -> tuple[int, ...]:
        row = self._db.execute("SELECT page_starts FROM texts WHERE document = ?", (entry.number,))
        return tuple(json.loads(row.fetchone()[0] or "[]"))

    def sections(self, entry: Entry) -> tuple[Section, ...]:
        return self._outline(entry, "sections", _unpack_sections)

    def line_starts(self, entry: Entry) -> tuple[int, ...]:
        return self._outline(entry, "line_starts", outlines.unpack_line_starts)

    def _outline(self, entry: Entry, column: str, unpack: Callable[[bytes | None], T]) -> T:
        query = f"SELECT {column} FROM outlines WHERE document = ?"
        row = self._db.execute(query, (entry.number,)).fetchone()
        try:
            return unpack(row[0] if row else None)
        except zlib.error:
            raise self.damage_error(f"the document {entry.id!r} is") from None

    def text(self, entry: Entry) -> str:
        row = self._db.execute("SELECT text FROM texts WHERE document = ?", (entry.number,))
        return str(row.fetchone()[0])

    def document_with_id(self, document_id: str) -> Document | None:
        entry = self.entry_in_either_spelling(document_id)
        return entry and self.document(entry)

    def sound_document(self, entry: Entry) -> Document:
        """Return a document. A missing or bad row raises a `StorageError` with the remedy."""
        try:
            return self.document(entry)
        except (TypeError, ValueError, sqlite3.OperationalError):
            raise StorageError(damaged_document(entry.id)) from None

    def document(self, entry: Entry) -> Document:
        return Document(
            id=entry.id,
            text=self.text(entry),
            title=entry.title,
            metadata=json.loads(entry.metadata),
            source=entry.source,
            page_starts=self.page_starts(entry),
            sections=self.sections(entry),
            line_starts=self.line_starts(entry),
        )

    def offsets(self, passages: Iterable[int]) -> list[tuple[int, int]]:
        """Return each passage's (start, end) in its text, in ascending order of passage."""
        query = f"SELECT start, stop FROM passages WHERE number {_LISTED} ORDER BY number"
        return self._db.execute(query, _listed(passages)).fetchall()

    def spans(self, entry: Entry) -> np.ndarray:
        """Return the (passages, 2) offsets of a whole document, with no Python object for each."""
        rows = "SELECT start, stop FROM passages WHERE number >= ? AND number < ? ORDER BY number"
        query = f"SELECT group_concat(start), group_concat(stop) FROM ({rows})"
        numbers = entry.passage_numbers
        columns = self._db.execute(query, (numbers.start, numbers.stop)).fetchone()
        return np.array([np.fromstring(listed or "", np.int64, sep=",") for listed in columns]).T

    def _blobs(self, column: str, table: str, key: str, numbers: Iterable[int]) -> list[bytes]:
        query = f"SELECT {column} FROM {table} WHERE {key} {_LISTED} ORDER BY {key}"
        return [blob for (blob,) in self._db.execute(query, _listed(numbers))]

    def codes(self, passages: Iterable[int]) -> list[bytes]:
        """Return each passage's token codes, in ascending order of passage."""
        return self._blobs("codes", "token_codes", "passage", passages)

    def document_vectors(self, numbers: Iterable[int]) -> list[bytes]:
        """Return each document's int8 vector, in ascending order of document."""
        return self._blobs("vector", "document_vectors", "document", numbers)

    def passage_vectors(self, passages: Iterable[int]) -> list[bytes]:
        """Return each passage's int8 vector, in ascending order of passage."""
        return self._blobs("vector", "passage_vectors", "passage", passages)

    def passages_after(self, document: int) -> int:
        """Count the passages of the encoded documents numbered above `document`."""
        query = "SELECT total(passages) FROM documents WHERE number > ? AND number <= ?"
        return int(self._db.execute(query, (document, self.encoded_up_to())).fetchone()[0])

    def vectors_after(self, document: int, size: int = 16384) -> Iterator[VectorBatch]:
        """Yield the vectors of the encoded documents numbered above `document`, in order.

        A batch holds whole documents, and about `size` passages.
        """
        query = "SELECT number, first_passage, passages FROM documents WHERE number > ?"
        spans, passages = [], 0
        bounds = (document, self.encoded_up_to())
        for span in self._db.execute(f"{query} AND number <= ? ORDER BY number", bounds):
            spans.append(span)
            if (passages := passages + span[2]) >= size:
                yield self._vector_batch(spans)
                spans, passages = [], 0
        if spans:
            yield self._vector_batch(spans)

    def _vector_batch(self, spans: list[tuple[int, int, int]]) -> VectorBatch:
        documents, firsts, counts = np.array(spans, np.int64).T
        query = "SELECT vector FROM passage_vectors WHERE passage BETWEEN ? AND ? ORDER BY passage"
        # Run by run, since the rows of retired documents may lie between.
        lasts = firsts + counts - 1
        gaps = np.flatnonzero(firsts[1:] != lasts[:-1] + 1)
        runs = zip(firsts[[0, *(gaps + 1)]].tolist(), lasts[[*gaps, -1]].tolist(), strict=True)
        blobs = [blob for run in runs for (blob,) in self._db.execute(query, run)]
        if len(blobs) != counts.sum() or len(set(map(len, blobs))) != 1:
            raise self.damage_error("a document's vectors are")
        rows = np.frombuffer(b"".join(blobs), np.int8).reshape(len(blobs), -1)
        return VectorBatch(documents, firsts, counts, rows)

    def encoded(self, entry: Entry) -> Encoded:
        """Return a document's stored vectors, passage offsets and token codes."""
        return self.encoding(entry.number, entry.passage_numbers)

    def encoding(self, document: int, numbers: range) -> Encoded:
        """Return a stored encoding, given the numbers of a document and of its passages."""
        vectors = b"".join(self.passage_vectors(numbers))
        return Encoded(
            vector=np.frombuffer(self.document_vectors([document])[0], np.int8),
            offsets=np.array(self.offsets(numbers)),
            vectors=np.frombuffer(vectors, np.int8).reshape(len(numbers), -1),
            codes=self.codes(numbers),
        )

    def verified(self, entry: Entry, table: str = "documents") -> Encoded | None:
        """Return a document's encoding, or None if it is damaged."""
        try:
            encoded = self.encoded(entry)
            query = f"SELECT checksum FROM {table} WHERE number = ?"
            if (checksum(encoded),) != self._db.execute(query, (entry.number,)).fetchone():
                return None
        except (TypeError, ValueError, IndexError):  # a row is missing or junk
            return None
        return encoded if len(encoded.codes) == len(encoded.offsets) == entry.passages else None
