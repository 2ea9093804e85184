"""Finding the documents that pass a filter by lookup, without reading all the metadata.

A comparison becomes range scans of a field's sorted values. An `and` scans its operands in turn,
and takes the candidates of the first to end. `filters.py` checks those that are not sure to pass.
"""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, cycle, product
from typing import Any, NamedTuple

from xlnet_retrieval.storage import ranges
from xlnet_retrieval.storage.fields import LONGEST_VALUE, SECOND_TYPES, SEVERAL, as_path
from xlnet_retrieval.storage.filter_syntax import Comparison, Node, Not
from xlnet_retrieval.storage.filters import is_title, passing, spellings
from xlnet_retrieval.storage.ranges import AFTER, BEFORE, Range

_BATCH = 64  # rows that an operand of `and` reads in its turn
_MAY_BE_NUMBER = re.compile(r"[-\d]|inf?\Z|i\Z", re.IGNORECASE).match  # as SQLite prints one

Batch = tuple[list[int], bool]  # documents, and whether they are known to pass
Candidates = Iterator[Batch] | None  # None where every document is one


class _SortedColumn(NamedTuple):
    """Sorted values: those of one metadata path, or a column of the table `documents`."""

    name: str
    path: str | None = None
    types: frozenset[str] = frozenset({"text", "date"})
    several: bool = False  # whether some document has more than one value
    documents: int = 0  # that have a value, if that is known

    def holds(self, kind: str) -> bool:
        return SECOND_TYPES.get(kind, kind) in self.types


def scanned(db: sqlite3.Connection, where: Node, among: Iterable[int] | None = None) -> set[int]:
    """Return the documents that pass, by reading the metadata of all, or of those in `among`."""
    scope, listed = "1", []
    if among is not None:
        scope, listed = "number IN (SELECT value FROM json_each(?))", [json.dumps(list(among))]

    def select(condition: str, values: list[Any]) -> set[int]:
        query = f"SELECT number FROM documents WHERE {scope} AND {condition}"
        return {number for (number,) in db.execute(query, listed + values)}

    return passing(where, select)


def looked_up(db: sqlite3.Connection, where: Node, documents: int) -> set[int]:
    """Return the documents that pass, reading as few as it can. `documents` counts them all."""
    if (candidates := _CandidateLister(db, documents).candidates(where)) is None:
        return scanned(db, where)
    certain: set[int] = set()
    possible: set[int] = set()
    for numbers, exact in candidates:
        (certain if exact else possible).update(numbers)
    return certain | scanned(db, where, possible) if (possible := possible - certain) else certain


class _CandidateLister:
    """Lists the candidates of a filter's parts. Rows are read only as they are asked for."""

    def __init__(self, db: sqlite3.Connection, documents: int) -> None:
        self._db, self._documents = db, documents

    def candidates(self, node: Node) -> Candidates:
        if isinstance(node, Comparison):
            return self._comparison(node)
        if isinstance(node, Not):
            return self._opposite(node.operand)
        parts = [self.candidates(operand) for operand in node.operands]
        narrowed = [part for part in parts if part is not None]
        if node.operator == "or":
            return chain(*narrowed) if len(narrowed) == len(parts) else None
        return _fewest([*self._intervals(node.operands), *narrowed]) if narrowed else None

    def _comparison(self, node: Comparison) -> Candidates:
        if node.operator == "like" and str(node.values[0]).startswith(("%", "_")):
            return None
        columns = self._columns(node.field)
        return chain(*(self._read(column, self._ranges(column, node)) for column in columns))

    def _opposite(self, node: Node) -> Candidates:
        """List the candidates of `not`. That needs a row for the field in every document."""
        if isinstance(node, Comparison):
            for column in self._columns(node.field):
                if column.documents == self._documents:
                    return self._read(column, ranges.outside(self._ranges(column, node)))
        return None

    def _intervals(self, operands: Sequence[Node]) -> Iterator[Iterator[Batch]]:
        """Join the bounds on one field: each may keep half of the documents, and both very few."""
        by_field = defaultdict(list)
        for node in operands:
            if isinstance(node, Comparison) and node.operator in ranges.ORDERS:
                by_field[node.field].append(node)
        for field, nodes in by_field.items():
            # In a list, one element may pass the lower bound and another the upper.
            if len(nodes) == 1 or len(columns := self._columns(field)) != 1 or columns[0].several:
                continue
            alike = defaultdict(list)
            for node in nodes:
                own = [
                    each for each in self._ranges(columns[0], node) if columns[0].holds(each.type)
                ]
                alike[tuple(each.type for each in own)].append(own)
            for lists in alike.values():
                if len(lists) > 1:
                    yield self._read(columns[0], map(ranges.overlap, zip(*lists, strict=True)))

    def _columns(self, field: tuple[str, ...]) -> list[_SortedColumn]:
        if field == ("id",):
            return [_SortedColumn("id", types=frozenset({"text"}))]
        counts = defaultdict(list)
        for path, types, documents in self._db.execute(
            "SELECT path, types, documents FROM field_counts "
            "WHERE path COLLATE NOCASE IN (SELECT value FROM json_each(?))",
            (json.dumps([as_path(keys) for keys in product(*map(spellings, field))]),),
        ):
            counts[path].append((types.split(), documents))
        columns = [_SortedColumn("title")] if is_title(field) else []
        for path, rows in counts.items():
            kinds = frozenset(kind for types, _ in rows for kind in types)
            columns.append(
                _SortedColumn("value", path, kinds, SEVERAL in kinds, sum(n for _, n in rows))
            )
        return columns

    def _ranges(self, column: _SortedColumn, node: Comparison) -> list[Range]:
        if node.operator != "like":
            return ranges.of_comparison(node, cut=column.path is not None)
        found = []
        for pattern in spellings(str(node.values[0])):
            prefix = re.split("[%_]", pattern)[0][: LONGEST_VALUE - 1]
            exact = pattern == f"{prefix}%"
            for kind in ("text", "date"):
                cases = self._cases(column, kind, prefix)
                found += [ranges.beginning_with(kind, text, exact=exact) for text in cases]
            if _MAY_BE_NUMBER(prefix):
                found.append(ranges.whole("number", exact=False))
        return found

    def _cases(self, column: _SortedColumn, kind: str, prefix: str) -> list[str]:
        """Return each way in which stored values spell a prefix, with A to Z in either case."""

        def is_stored(text: str) -> bool:
            with closing(
                self._rows(column, ranges.beginning_with(kind, text, exact=False))
            ) as rows:
                return rows.fetchone() is not None

        found = [""] if column.holds(kind) else []
        for part in re.findall("[A-Za-z]|[^A-Za-z]+", prefix):
            forms = {part, part.swapcase()} if part.isascii() else {part}
            found = [text + form for text in found for form in forms if is_stored(text + form)]
        return found

    def _read(self, column: _SortedColumn, wanted: Iterable[Range]) -> Iterator[Batch]:
        for each in wanted:
            if column.holds(each.type) and each.low < each.high:
                with closing(self._rows(column, each)) as rows:
                    while batch := rows.fetchmany(_BATCH):
                        yield [number for (number,) in batch], each.exact and bool(column.path)

    def _rows(self, column: _SortedColumn, wanted: Range) -> sqlite3.Cursor:
        query, keys = "SELECT number FROM documents WHERE", []
        if column.path is not None:
            query = "SELECT document FROM field_values WHERE path = ? AND type = ? AND"
            keys = [column.path, wanted.type]
        elif wanted.type in SECOND_TYPES:  # any text that begins with a space, a sign or a digit
            wanted = wanted._replace(low=("\t", BEFORE), high=(":", BEFORE))
        (low, low_side), (high, high_side) = wanted.low, wanted.high
        above, below = ">=" if low_side == BEFORE else ">", "<=" if high_side == AFTER else "<"
        query += f" {column.name} {above} ? AND {column.name} {below} ?"
        return self._db.execute(query, (*keys, low, high))


def _fewest(rivals: Sequence[Iterator[Batch]]) -> Iterator[Batch]:
    """Read from each in turn, and yield the candidates of the first to run out."""
    read: list[list[int]] = [[] for _ in rivals]
    for rival, numbers in cycle(zip(rivals, read, strict=True)):
        if (batch := next(rival, None)) is None:
            yield numbers, False
            return
        numbers += batch[0]
        yield [], False  # so that an outer `and` may end the race sooner
