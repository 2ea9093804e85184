"""Documents from the Python objects that other libraries hand out."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from xlnet_retrieval.corpus.fields import Record, documents
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

# A longer field is the text over again, as markup or in parts, and every hit would carry it.
LONGEST_METADATA = 1000  # characters


def documents_of(
    source: Source, items: Iterable[Mapping[str, Any]]
) -> Iterator[Document | InputError]:
    """Fields are found as in a file of records."""
    records = (
        Record(as_json(item), f"{source.path} (record {number})")
        for number, item in enumerate(items, 1)
    )
    for made in documents(source, records):
        yield made if isinstance(made, InputError) else replace(made, metadata=_brief(made))


def as_json(value: Any) -> Any:
    """Fields of bytes are left out, and whatever else JSON cannot hold becomes null."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):  # numpy's arrays and numbers
        value = value.tolist()
    match value:
        case Enum():
            return value.name
        case str() | int() | float():
            return value
        case Mapping():
            return {str(k): as_json(v) for k, v in value.items() if not isinstance(v, bytes)}
        case list() | tuple() | set():
            return list(map(as_json, value))
        case date() if value == value:  # pandas's NaT is a date that equals nothing
            return value.isoformat()
        case Decimal():
            return float(value) if value.is_finite() else None
        case UUID() | PurePath():
            return str(value)
    return None


def _brief(document: Document) -> dict[str, Any]:
    return {
        name: value
        for name, value in document.metadata.items()
        if value != document.text and len(json.dumps(value, ensure_ascii=False)) <= LONGEST_METADATA
    }
