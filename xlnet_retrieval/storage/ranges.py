"""The ranges of a field's sorted values in which a comparison can hold."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xlnet_retrieval.storage.fields import LONGEST_VALUE, UNKNOWN_TIME
from xlnet_retrieval.storage.filter_syntax import Comparison
from xlnet_retrieval.storage.filters import Coercion, coercions, spellings

TYPES = ("text", "date", "number", "boolean", "object", "list")
ORDERS = ("<", "<=", ">", ">=")
BEFORE, AFTER = 0, 1
_LAST_TEXT = "\U0010ffff" * 4

Bound = tuple[Any, int]  # a place just BEFORE or AFTER a value


class Range(NamedTuple):
    """The values of one type between two bounds."""

    type: str
    low: Bound
    high: Bound
    exact: bool  # whether all of them pass, rather than may


def whole(kind: str, *, exact: bool) -> Range:
    is_number = kind in ("number", "numeric", "boolean")
    low, high = (-math.inf, math.inf) if is_number else ("", _LAST_TEXT)
    return Range(kind, (low, BEFORE), (high, AFTER), exact)


def beginning_with(kind: str, prefix: str, *, exact: bool) -> Range:
    return Range(kind, (prefix, BEFORE), (prefix + _LAST_TEXT, AFTER), exact)


def of_comparison(node: Comparison, *, cut: bool) -> list[Range]:
    """Return the ranges of any comparison but `like`. With `cut`, long texts are stored cut."""
    if node.operator == "present":
        return [whole(kind, exact=True) for kind in TYPES]
    if node.operator == "!=":
        return outside(of_comparison(Comparison(node.field, "=", node.values), cut=cut))
    values = node.values
    if node.operator not in ORDERS:
        values = tuple(s for v in values for s in (spellings(v) if isinstance(v, str) else [v]))
    found = [
        _range(kind, node.operator, coercion, cut)
        for value in values
        for coercion in coercions(node.field, value)
        for kind in coercion.types
    ]
    if any(each.type == "utc" for each in found):
        found.append(Range("utc", (UNKNOWN_TIME, BEFORE), (UNKNOWN_TIME, AFTER), False))
    return found


def _range(kind: str, operator: str, coercion: Coercion, cut: bool) -> Range:
    operand, everything = coercion.operand, whole(kind, exact=coercion.is_whole)
    first: Bound = (operand, BEFORE)
    last: Bound = (f"{operand}{_LAST_TEXT}" if coercion.is_prefix else operand, AFTER)
    if cut and isinstance(operand, str) and len(operand) >= LONGEST_VALUE:
        first, last = (operand[:LONGEST_VALUE], BEFORE), (operand[:LONGEST_VALUE], AFTER)
        operator, everything = operator[0] + "=", whole(kind, exact=False)
    low, high = {
        "<": (everything.low, first),
        "<=": (everything.low, last),
        ">": (last, everything.high),
        ">=": (first, everything.high),
    }.get(operator, (first, last))
    return everything._replace(low=low, high=high)


def outside(ranges: Iterable[Range]) -> list[Range]:
    """Return the ranges of all values that are in none of the exact ones."""
    by_type = defaultdict(list)
    for each in ranges:
        if each.exact:
            by_type[each.type].append(each)
    return [gap for kind in TYPES for gap in _gaps(whole(kind, exact=False), by_type[kind])]


def _gaps(everything: Range, ranges: list[Range]) -> Iterator[Range]:
    reached = everything.low
    for each in sorted(ranges):
        yield everything._replace(low=reached, high=each.low)
        reached = max(reached, each.high)
    yield everything._replace(low=reached)


def overlap(ranges: Sequence[Range]) -> Range:
    """Return the part that ranges of one type share."""
    low, high = max(each.low for each in ranges), min(each.high for each in ranges)
    return Range(ranges[0].type, low, high, exact=False)
