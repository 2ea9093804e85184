"""The typed table of metadata fields, which is derived from the documents' metadata.

Fields are seen as filters see them: a list stands for its elements, an object's fields are nested
in it, and a null is no value.
"""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# A value of this length may have been cut, and only the metadata itself has the rest.
LONGEST_VALUE = 256
_DEEPEST = 8  # a filter cannot name a deeper field
_DATE = re.compile(r"\d{4}-[01]\d-[0-3]\d(\Z|[T ][0-2]\d:)", re.ASCII)

Row = tuple[str, str, str | float]  # a field's path, a type and a value
Counts = Counter[tuple[str, str]]  # of documents, by a field's path and its types in them


class Field(NamedTuple):
    """A metadata field, and the number of documents that have a value for it."""

    name: str  # dotted where it is nested
    type: str  # text, date, number, boolean, object or list; several are joined by " or "
    count: int  # type: ignore[assignment]  # hides tuple.count


def rows_of(metadata: str) -> set[Row]:
    """Return the table's rows for one document's metadata. Damaged JSON has none."""
    try:
        values = _DECODER.decode(metadata)
    except (TypeError, ValueError):
        return set()
    return set(_rows(values, ())) if isinstance(values, dict) else set()


def _integer(digits: str) -> float:
    """Read an integer as SQLite does: one that needs over 64 bits becomes a float."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**63 else float(digits)


_DECODER = json.JSONDecoder(parse_int=_integer)
_as_path = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _rows(values: dict[str, Any], above: tuple[str, ...]) -> Iterator[Row]:
    for key, value in values.items():
        keys = (*above, key)
        path = _as_path(keys)
        for element in value if isinstance(value, list) else [value]:
            if element is not None:
                yield path, *_typed(element)
            if isinstance(element, dict) and len(keys) < _DEEPEST:
                yield from _rows(element, keys)


def _typed(element: object) -> tuple[str, str | float]:
    if isinstance(element, str):
        return "date" if _DATE.match(element) else "text", element[:LONGEST_VALUE]
    if isinstance(element, int | float):
        return "boolean" if isinstance(element, bool) else "number", element
    return "object" if isinstance(element, dict) else "list", ""


def _kinds(rows: Iterable[Row]) -> list[tuple[str, str]]:
    """Each field of one document, with its types there."""
    types = defaultdict(set)
    for path, kind, _ in rows:
        types[path].add(kind)
    return [(path, " ".join(sorted(kinds))) for path, kinds in types.items()]


def _metadata(db: sqlite3.Connection) -> Iterator[tuple[int, set[Row]]]:
    # As bytes, so that one document's bad UTF-8 does not end the scan.
    for number, metadata in db.execute("SELECT number, CAST(metadata AS BLOB) FROM documents"):
        yield number, rows_of(metadata.decode(errors="replace"))


def scanned_counts(db: sqlite3.Connection) -> Counts:
    return Counter(kind for _, rows in _metadata(db) for kind in _kinds(rows))


def stored_counts(db: sqlite3.Connection) -> Counts:
    rows = db.execute("SELECT path, types, documents FROM field_counts")
    return Counter({(path, types): documents for path, types, documents in rows})


def listed(counts: Counts) -> list[Field]:
    """Return the fields in order of name. Each one's commonest type comes first."""
    documents: Counter[str] = Counter()
    types: dict[str, Counter[str]] = defaultdict(Counter)
    for (path, kinds), count in sorted(counts.items()):
        name = ".".join(json.loads(path))
        documents[name] += count
        types[name].update(dict.fromkeys(kinds.split(), count))
    return [
        Field(name, " or ".join(kind for kind, _ in types[name].most_common()), count)
        for name, count in sorted(documents.items())
    ]


def insert(db: sqlite3.Connection, document: int, rows: set[Row]) -> None:
    db.executemany("INSERT INTO field_values VALUES (?, ?, ?, ?)", ((*r, document) for r in rows))
    db.executemany(
        "INSERT INTO field_counts VALUES (?, ?, 1) "
        "ON CONFLICT (path, types) DO UPDATE SET documents = documents + 1",
        _kinds(rows),
    )


def delete(db: sqlite3.Connection, document: int, metadata: str) -> bool:
    """Delete a document's rows, and return whether they were those that its metadata calls for.

    They are found through the metadata, which saves an SQL index as large as the table.
    """
    if not (rows := rows_of(metadata)):
        return _is_json(metadata)
    deleted = db.executemany(
        "DELETE FROM field_values WHERE path = ? AND type = ? AND value = ? AND document = ?",
        ((*row, document) for row in rows),
    ).rowcount
    kinds, which = _kinds(rows), "path = ? AND types = ?"
    db.executemany(f"UPDATE field_counts SET documents = documents - 1 WHERE {which}", kinds)
    db.executemany(f"DELETE FROM field_counts WHERE {which} AND documents = 0", kinds)
    return deleted == len(rows)


def _is_json(text: str) -> bool:
    try:
        return isinstance(_DECODER.decode(text), dict)
    except (TypeError, ValueError):
        return False


def rebuild(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM field_values")
    db.execute("DELETE FROM field_counts")
    for number, rows in _metadata(db):
        insert(db, number, rows)


def is_in_sync(db: sqlite3.Connection) -> bool:
    """Whether the tables hold just what the documents' metadata calls for."""
    # Sums of hashes compare two sets without holding either.
    expected = sum(hash((*row, number)) for number, rows in _metadata(db) for row in rows)
    try:
        stored = sum(map(hash, db.execute("SELECT path, type, value, document FROM field_values")))
        return stored == expected and stored_counts(db) == scanned_counts(db)
    except sqlite3.OperationalError:  # text that is not UTF-8
        return False
