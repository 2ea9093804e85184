"""The typed tables of metadata fields, which are derived from the documents' metadata.

Fields are seen as filters see them: a list stands for its elements, an object's fields are nested
in it, and a null is no value. An element that filters compare in two ways has a second row: text
that spells a number has one of type `numeric`, and a date has one of type `utc`.
"""

import json
import math
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from xlnet_retrieval.records import FieldValue
from xlnet_retrieval.storage.filter_syntax import (
    MAX_FIELD_PARTS,
    NUMBER,
    spelled_field,
    spelled_value,
    to_number,
)

# A value of this length may have been cut, and only the metadata itself has the rest.
LONGEST_VALUE = 256
SECOND_TYPES = {"numeric": "text", "utc": "date"}  # each with the type of its element
SEVERAL = "several"  # among a field's types in a document, where it has more than one value
UNKNOWN_TIME = ""  # in a `utc` row, for a date such as 31 February that only SQLite can judge
_DATE = re.compile(r"\d{4}-[01]\d-[0-3]\d(\Z|[T ][0-2]\d:)", re.ASCII)
_SAME_VALUE = "path = ? AND type = ? AND value = ?"

Row = tuple[str, str, str | float]  # a field's path, a type and a value
Counts = Counter[tuple[str, str]]  # of documents, by a field's path and its types in them


class Field(NamedTuple):
    """A metadata field, and the number of documents that have a value for it."""

    name: str  # dotted where it is nested
    type: str  # text, date, number, boolean, object or list; several are joined by " or "
    count: int  # type: ignore[assignment]  # hides tuple.count


def rows_of(metadata: str) -> set[Row]:
    """Return the table's rows for one document's metadata. Damaged JSON has none."""
    return set(_rows(_decoded(metadata) or {}, ()))


def _decoded(metadata: str) -> dict[str, Any] | None:
    try:
        values = _DECODER.decode(metadata)
    except (TypeError, ValueError):
        return None
    return values if isinstance(values, dict) else None


def _integer(digits: str) -> float:
    """Read an integer as SQLite does: one that needs over 64 bits becomes a float."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**63 else float(digits)


_DECODER = json.JSONDecoder(parse_int=_integer)
as_path = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _rows(values: dict[str, Any], above: tuple[str, ...]) -> Iterator[Row]:
    for key, value in values.items():
        keys = (*above, key)
        path = as_path(keys)
        for element in value if isinstance(value, list) else [value]:
            if element is not None:
                yield from ((path, *row) for row in _typed(element))
            if isinstance(element, dict) and len(keys) < MAX_FIELD_PARTS:
                yield from _rows(element, keys)


def _typed(element: object) -> Iterator[tuple[str, str | float]]:
    if isinstance(element, int | float):
        yield "boolean" if isinstance(element, bool) else "number", element
    elif not isinstance(element, str):
        yield "object" if isinstance(element, dict) else "list", ""
    elif _DATE.match(element):
        yield "date", element[:LONGEST_VALUE]
        yield "utc", _in_utc(element)
    else:
        yield "text", element[:LONGEST_VALUE]
        if NUMBER.fullmatch(digits := element.strip(" \t\n\v\f\r")):
            yield "numeric", to_number(digits)


def _in_utc(date: str) -> str:
    try:
        moment = datetime.fromisoformat(date) + timedelta(microseconds=500)  # SQLite rounds
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return UNKNOWN_TIME
    return moment.isoformat(timespec="milliseconds")


def _kinds(rows: Iterable[Row]) -> list[tuple[str, str]]:
    """Each field of one document, with its types there."""
    types = defaultdict(list)
    for path, kind, value in rows:
        if kind not in SECOND_TYPES:
            types[path].append(kind)
            if isinstance(value, str) and len(value) == LONGEST_VALUE:  # it may stand for several
                types[path].append(kind)
    return [
        (path, " ".join(sorted(set(kinds)) + [SEVERAL] * (len(kinds) > 1)))
        for path, kinds in types.items()
    ]


def _spellable(rows: Iterable[Row]) -> list[Row]:
    """The rows whose values a filter can spell."""
    return [
        (path, kind, value)
        for path, kind, value in rows
        if kind in ("text", "date", "number", "boolean")
        if (
            len(value) < LONGEST_VALUE and "\0" not in value
            if isinstance(value, str)
            else math.isfinite(value)
        )
    ]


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
        types[name].update({kind: count for kind in kinds.split() if kind != SEVERAL})
    return [
        Field(name, " or ".join(kind for kind, _ in types[name].most_common()), count)
        for name, count in sorted(documents.items())
    ]


def stored_values(db: sqlite3.Connection, name: str, k: int) -> list[FieldValue]:
    """Return a field's `k` commonest values, reading about `k` rows."""
    counts: dict[Row, int] = {}
    for path in _paths_named(name, stored_counts(db)):
        repeated = db.execute(
            "SELECT type, value, documents FROM repeated_values WHERE path = ? "
            "ORDER BY documents DESC, type, value LIMIT ?",
            (path, k),
        ).fetchall()
        counts |= {(path, kind, value): documents for kind, value, documents in repeated}
        if len(repeated) < k:
            for kind in ("boolean", "date", "number", "text"):
                counts = dict.fromkeys(_spellable(_first_values(db, path, kind, k)), 1) | counts
    return _commonest(counts, k)


def _first_values(db: sqlite3.Connection, path: str, kind: str, count: int) -> Iterator[Row]:
    """Yield a field's lowest values of one type, stepping over the documents that share each."""
    query = "SELECT min(value) FROM field_values WHERE path = ? AND type = ? AND value > ?"
    value = -math.inf
    for _ in range(count):
        if (value := db.execute(query, (path, kind, value)).fetchone()[0]) is None:
            return
        yield path, kind, value


def _paths_named(name: str, counts: Counts) -> list[str]:
    return sorted({path for path, _ in counts if ".".join(json.loads(path)) == name})


def _commonest(counts: dict[Row, int], k: int) -> list[FieldValue]:
    found = []
    for (path, kind, value), count in sorted(counts.items(), key=lambda c: (-c[1], c[0]))[:k]:
        value = bool(value) if kind == "boolean" else value
        where = f"{spelled_field(json.loads(path))} = {spelled_value(value)}"
        found.append(FieldValue(value, count, where))
    return found


def insert(db: sqlite3.Connection, document: int, rows: set[Row]) -> None:
    if not rows:
        return
    db.executemany(
        "INSERT INTO repeated_values SELECT path, type, value, 2 FROM field_values "
        f"WHERE {_SAME_VALUE} LIMIT 1 "
        "ON CONFLICT (path, type, value) DO UPDATE SET documents = documents + 1",
        _spellable(rows),
    )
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
        return _decoded(metadata) is not None
    deleted = db.executemany(
        f"DELETE FROM field_values WHERE {_SAME_VALUE} AND document = ?",
        ((*row, document) for row in rows),
    ).rowcount
    for table, which, keys, least in (
        ("field_counts", "path = ? AND types = ?", _kinds(rows), 1),
        ("repeated_values", _SAME_VALUE, _spellable(rows), 2),
    ):
        db.executemany(f"UPDATE {table} SET documents = documents - 1 WHERE {which}", keys)
        db.executemany(f"DELETE FROM {table} WHERE {which} AND documents < {least}", keys)
    return deleted == len(rows)


def rebuild(db: sqlite3.Connection) -> None:
    for table in ("field_values", "field_counts", "repeated_values"):
        db.execute(f"DELETE FROM {table}")
    for number, rows in _metadata(db):
        insert(db, number, rows)


def is_in_sync(db: sqlite3.Connection) -> bool:
    """Whether the tables hold just what the documents' metadata calls for."""
    # Sums of hashes compare two sets without holding either.
    expected = sum(hash((*row, number)) for number, rows in _metadata(db) for row in rows)
    try:
        stored = sum(map(hash, db.execute("SELECT path, type, value, document FROM field_values")))
        return stored == expected and stored_counts(db) == scanned_counts(db) and _repeats_agree(db)
    except sqlite3.OperationalError:  # text that is not UTF-8
        return False


def _repeats_agree(db: sqlite3.Connection) -> bool:
    groups = db.execute(
        "SELECT path, type, value, count(*) FROM field_values GROUP BY 1, 2, 3 HAVING count(*) > 1"
    )
    expected = sum(hash(group) for group in groups if _spellable([group[:3]]))
    return expected == sum(map(hash, db.execute("SELECT * FROM repeated_values")))
