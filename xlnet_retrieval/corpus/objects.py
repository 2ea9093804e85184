"""Documents from the Python objects that other libraries hand out."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from xlnet_retrieval.corpus.formats.records.fields import Record, documents
from xlnet_retrieval.corpus.json_values import as_json
from xlnet_retrieval.corpus.places import Place
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

# A longer field is the text over again, as markup or in parts, and every hit would carry it.
LONGEST_METADATA = 1000  # characters


def documents_of(
    source: Source, items: Iterable[Mapping[str, Any]]
) -> Iterator[Document | InputError]:
    """Turn mappings into documents, finding their fields as in a file of records."""
    records = (
        Record(fields_of(item), Place.of_record(source.path, number))
        for number, item in enumerate(items, 1)
    )
    for made in documents(source, records):
        yield made if isinstance(made, InputError) else replace(made, metadata=_brief(made))


def fields_of(item: Any) -> dict[str, Any]:
    """Convert a mapping or a named tuple to JSON's values. Fields of bytes are left out."""
    fields = item._asdict() if hasattr(item, "_asdict") else item
    kept = {str(name): value for name, value in fields.items() if not isinstance(value, bytes)}
    return dict(as_json(kept, _set_or_none, by_name=True))


def _set_or_none(value: object) -> list[Any] | None:
    """Keep a set's members. No other odd field is a reason to lose its document."""
    return as_json(list(value), _set_or_none, by_name=True) if isinstance(value, set) else None


def _brief(document: Document) -> dict[str, Any]:
    return {
        name: value
        for name, value in document.metadata.items()
        if value != document.text and len(json.dumps(value, ensure_ascii=False)) <= LONGEST_METADATA
    }
