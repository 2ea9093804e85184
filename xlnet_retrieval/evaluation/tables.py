"""What runs and judgments share: both are {query: {document: number}}."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.decoding import StrPath, read_lines
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import Value

TableSource = StrPath | Mapping[str, Mapping[str, float]]


def data_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments."""
    return (row for row in read_lines(Path(path)) if not row[1].lstrip().startswith("#"))


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else number


def checked_table(
    table: object, what: str, convert: Callable[[Any], Value | None], expected: str
) -> dict[str, dict[str, Value]]:
    """Copy a caller's mapping, with its ids as text and its numbers checked."""
    if not isinstance(table, Mapping) or not all(isinstance(x, Mapping) for x in table.values()):
        raise InputError(f"{what}: give a path, or a mapping of {{query: {{document: number}}}}")
    copy: dict[str, dict[str, Value]] = {}
    for query, row in table.items():
        for document, value in row.items():
            number = convert(value)
            if number is None:
                raise InputError(
                    f"{what}: query {query!r}, document {document!r} has {value!r}; use {expected}"
                )
            copy.setdefault(str(query), {})[str(document)] = number
    return copy
