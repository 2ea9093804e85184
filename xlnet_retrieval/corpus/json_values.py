"""The one converter from Python values to those that JSON holds."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from xlnet_retrieval.text import composed


def _refuse(value: object) -> Any:
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def as_json(
    value: Any,
    default: Callable[[Any], Any] = _refuse,
    *,
    by_name: bool = False,
    normalize: bool = False,
    max_depth: int = sys.maxsize,
) -> Any:
    """Convert a value and all that it holds. Dates become ISO text, and NaN becomes None.

    `default` converts any type that JSON has no form for, such as bytes; without it, these raise
    TypeError. `by_name` turns named tuples into objects and enums into their names. `normalize`
    composes accents and trims keys. Nesting past `max_depth` raises RecursionError.

    >>> as_json({"day": date(2024, 1, 31), "prices": (Decimal("2.50"), math.nan)})
    {'day': '2024-01-31', 'prices': [2.5, None]}
    """

    def key_of(key: Any) -> Any:
        return composed(str(key)).strip() if normalize else key

    def convert(value: Any, depth: int) -> Any:
        if by_name and isinstance(value, Enum):
            return value.name
        if isinstance(value, str):
            return composed(value) if normalize else value
        if by_name and hasattr(value, "_asdict"):
            value = value._asdict()
        elif hasattr(value, "tolist"):
            value = _from_numpy(value)
        if not isinstance(value, Mapping | list | tuple):
            return _scalar(value, default)
        if depth == 0:
            raise RecursionError(f"it is nested more than {max_depth} deep")
        # A loop, because a comprehension would use up the stack twice as fast.
        items = []
        for item in value.values() if isinstance(value, Mapping) else value:
            items.append(convert(item, depth - 1))
        if isinstance(value, Mapping):
            return dict(zip(map(key_of, value), items, strict=True))
        return items

    return convert(value, max_depth)


def _from_numpy(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":
        value = value.astype("datetime64[us]")  # a finer time would become an integer
    return value.tolist()


def _scalar(value: Any, default: Callable[[Any], Any]) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return float(value) if math.isfinite(value) else None
        case Decimal() if not value.is_finite():
            return None
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case date() | time():
            return value.isoformat() if value == value else None  # pandas's NaT equals nothing
        case UUID():
            return str(value)
        case os.PathLike():
            return os.fspath(value)
    return default(value)
