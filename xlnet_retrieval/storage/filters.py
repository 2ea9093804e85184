"""Turn a filter into SQL over the table `documents`. docs/filters.md gives the rules.

A comparison asks whether any element of a field, seen as a row (type, value), passes a test. So
it is never NULL, and `not` is a plain opposite.

This SQL reads each document's metadata. `lookup.py` finds the few documents that it must read.
"""

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from xlnet_retrieval.storage.filter_syntax import (
    NUMBER,
    Comparison,
    Node,
    Not,
    Value,
    to_number,
)

Sql = tuple[str, list[Any]]
# Before 3.46 SQLite's parser stack holds 100 entries. Higher trees are combined as sets.
_HIGHEST_IN_SQL = 12

_ISO_DATE = re.compile(
    r"\d{4}(-\d\d(-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?)?(?(time)(Z|[+-]\d\d:\d\d)?)",
    re.ASCII,
)
_YEAR_FIRST = re.compile(r"(\d{4})[/-](\d\d?)[/-](\d\d?)", re.ASCII)
_YEAR = "[0-9][0-9][0-9][0-9]"
_DAY = f"{_YEAR}-[01][0-9]-[0-3][0-9]"
_IS_DATE = f"(value GLOB '{_DAY}' OR value GLOB '{_DAY}[T ][0-2][0-9]:*')"

# Views of an element, each NULL where it does not apply, so that types are never ordered.
_TEXT = "CASE WHEN type = 'text' THEN value END"
_UNDATED_TEXT = f"CASE WHEN type = 'text' AND NOT {_IS_DATE} THEN value END"
# Such as "2023-05", which still sorts among dates. "unknown" is not later than every date.
_PARTIAL_DATE = f"CASE WHEN value GLOB '{_YEAR}*' THEN {_UNDATED_TEXT} END"
_BOOLEAN = "CASE WHEN type IN ('true', 'false') THEN value END"
_NUMBER = "CASE WHEN type IN ('integer', 'real') THEN value END"
# The comparison converts its bare side only if all of that text is a number.
_NUMERIC_TEXT = (
    "CASE WHEN type = 'text' AND CAST(value AS NUMERIC) = value THEN CAST(value AS NUMERIC) END"
)
_AS_WRITTEN = f"CASE WHEN {_IS_DATE} THEN value END"
_IN_UTC = f"CASE WHEN {_IS_DATE} THEN strftime('%Y-%m-%dT%H:%M:%f', value) END"

# Values travel as JSON: a list of any length is one parameter, and a float is rounded by the
# same reader as the metadata.
_VALUES = "(SELECT value FROM json_each(?))"
_TITLE = (
    "SELECT 'text', documents.title FROM json_each('[0]') LEFT JOIN json_each(documents.metadata) "
    "own ON own.key = 'title' COLLATE NOCASE WHERE own.key IS NULL AND documents.title != ''"
)


class Coercion(NamedTuple):
    """One way to compare a filter's value with an element."""

    view: str  # SQL for what is compared
    operand: Value
    types: tuple[str, ...]  # of the rows of `fields.py` that hold this view
    is_prefix: bool = False  # whether the view is cut to the operand's length
    is_whole: bool = True  # whether the view has every row of those types


def passing(node: Node, select: Callable[[str, list[Any]], set[Any]]) -> set[Any]:
    """Return the rows that pass a filter.

    `select(sql, parameters)` runs `SELECT ... FROM documents WHERE <sql>`. The SQL names the table
    `documents`, so give that no alias.
    """
    if isinstance(node, Comparison) or _height(node) <= _HIGHEST_IN_SQL:
        return select(*_compile(node))
    if isinstance(node, Not):
        return select("1", []) - passing(node.operand, select)
    parts = [passing(operand, select) for operand in node.operands]
    return set.intersection(*parts) if node.operator == "and" else set.union(*parts)


def is_title(field: tuple[str, ...]) -> bool:
    """Whether a field means a document's title, where its metadata has no field of that name."""
    return len(field) == 1 and field[0].lower() == "title"


def _height(node: Node) -> int:
    if isinstance(node, Comparison):
        return 0
    return 1 + max(map(_height, [node.operand] if isinstance(node, Not) else node.operands))


def spellings(text: str) -> list[str]:
    """Return the text as given, then with its accents composed and decomposed."""
    forms = (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    return list(dict.fromkeys(forms))


def _compile(node: Node) -> Sql:
    if isinstance(node, Comparison):
        return _comparison(node)
    if isinstance(node, Not):
        sql, parameters = _compile(node.operand)
        return f"NOT {sql}", parameters
    # Largest first: whatever stands to the left of a nested part stays on the parser's stack.
    parts = sorted(map(_compile, node.operands), key=lambda part: -len(part[0]))
    sql = f" {node.operator.upper()} ".join(sql for sql, _ in parts)
    return f"({sql})", [parameter for _, parameters in parts for parameter in parameters]


def _comparison(node: Comparison) -> Sql:
    if node.operator in ("=", "!=", "in", "like"):
        forms = (spellings(value) if isinstance(value, str) else [value] for value in node.values)
        node = Comparison(node.field, node.operator, tuple(v for form in forms for v in form))
    if node.field != ("id",):
        elements = _elements(len(node.field))
        names = [name for part in node.field for name in (spellings(part) * 3)[:3]]
        if is_title(node.field):
            elements += f" UNION ALL {_TITLE}"
    elif node.operator in ("=", "in") and all(isinstance(value, str) for value in node.values):
        return f"(documents.id IN {_VALUES})", [json.dumps(node.values)]  # can use an SQL index
    else:
        elements, names = "SELECT 'text' AS type, documents.id AS value", []
    test, parameters = _test(node)
    return f"EXISTS (SELECT 1 FROM ({elements}) WHERE {test})", names + parameters


def _elements(parts: int) -> str:
    """Select a field's elements, opening a list at each step. Takes three spellings a part.

    Keys are compared as values, because a JSON path cannot spell every key.
    """
    tables, source = [], "documents.metadata"
    for n in range(parts):
        is_list = f"f{n}.type = 'array'"
        tables.append(f"json_each({source}) f{n}")
        tables.append(f"json_each(iif({is_list}, f{n}.value, '[0]')) e{n}")
        kind = f"iif({is_list}, e{n}.type, f{n}.type)"
        value = f"iif({is_list}, e{n}.value, f{n}.value)"
        source = f"iif({kind} = 'object', {value}, NULL)"
    keys = " AND ".join(f"f{n}.key COLLATE NOCASE IN (?, ?, ?)" for n in range(parts))
    return (
        f"SELECT {kind} AS type, {value} AS value FROM {' CROSS JOIN '.join(tables)} WHERE {keys}"
    )


def _test(node: Comparison) -> Sql:
    if node.operator == "present":
        return "type != 'null'", []
    if node.operator == "like":
        patterns = " OR ".join(["value LIKE ?"] * len(node.values))
        return f"type IN ('text', 'integer', 'real') AND ({patterns})", list(node.values)
    groups = defaultdict(list)
    for value in node.values:
        for coercion in coercions(node.field, value):
            groups[coercion.view].append(coercion.operand)
    operator = "IN" if node.operator in ("=", "!=", "in") else node.operator
    test = " OR ".join(f"{view} {operator} {_VALUES}" for view in groups) or "0"
    if node.operator == "!=":
        test = f"({test}) IS NOT 1 AND type != 'null'"
    return test, [json.dumps(operands) for operands in groups.values()]


def coercions(field: tuple[str, ...], value: Value) -> Iterator[Coercion]:
    """Yield each view of an element that `value` can be compared with, and its form there."""
    if isinstance(value, bool):
        yield Coercion(_BOOLEAN, value, ("boolean",))
        return
    date = _date(str(value)) if field != ("id",) else None
    if date:
        yield date
    if isinstance(value, str):
        if not date:
            yield Coercion(_TEXT, value, ("text", "date"))
        elif value.isdigit():
            yield Coercion(_UNDATED_TEXT, value, ("text",))
        else:
            yield Coercion(_PARTIAL_DATE, value, ("text",), is_whole=False)
        if NUMBER.fullmatch(value) and math.isfinite(number := to_number(value)):
            yield Coercion(_NUMBER, number, ("number",))
    else:
        yield Coercion(_NUMBER, value, ("number",))
        yield Coercion(_NUMERIC_TEXT, value, ("numeric",))


def _date(text: str) -> Coercion | None:
    """Cut stored dates to the precision of `text`, so that a day covers all of its times."""
    if loose := _YEAR_FIRST.fullmatch(text):
        text = "{}-{:0>2}-{:0>2}".format(*loose.groups())
    match = _ISO_DATE.fullmatch(text)
    if match is None:
        return None
    if match["time"] is None:
        return Coercion(f"substr({_AS_WRITTEN}, 1, {len(text)})", text, ("date",), is_prefix=True)
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None
    length = min(match.end("time"), len("2024-01-31T12:00:00.000"))
    operand = moment.isoformat(timespec="milliseconds")[:length]
    view = f"substr({_IN_UTC}, 1, {length})"
    return Coercion(view, operand, ("utc",), is_prefix=True, is_whole=False)
