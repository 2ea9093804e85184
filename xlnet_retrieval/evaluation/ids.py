"""The two spellings of an id: its own, and the percent-encoded one that fits a TREC column."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import islice
from typing import TypeVar
from urllib.parse import quote, unquote

Value = TypeVar("Value")
Spelling = Callable[[str], str]

_UNSAFE = re.compile(r"[\s%]")


def encode_id(name: str) -> str:
    return _UNSAFE.sub(lambda match: quote(match[0]), name)


def encode_query_id(name: str) -> str:
    """Encode a query id, and also a leading `#`, which would begin a comment."""
    encoded = encode_id(name)
    return "%23" + encoded[1:] if encoded.startswith("#") else encoded


def listed(names: Collection[str], most: int = 10) -> str:
    """Quote the first few ids for a message, and count the others."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, islice(names, most))) + more


def document_ids(table: dict[str, dict[str, Value]]) -> set[str]:
    return {name for row in table.values() for name in row}


def decode_ids(table: dict[str, dict[str, Value]]) -> dict[str, dict[str, Value]]:
    """Undo the encoding in a table that was read from a TREC file."""
    queries = _decoded(table, encode_query_id)
    documents = _decoded(document_ids(table), encode_id)
    if documents:
        table = {q: {documents.get(d, d): x for d, x in row.items()} for q, row in table.items()}
    return {queries.get(query, query): row for query, row in table.items()}


def _decoded(names: Collection[str], encode: Spelling) -> dict[str, str]:
    decoded = {name: unquote(name) for name in names if "%" in name}
    # One id such as `100%` or `caf%C3%A9` shows that the file's writer did not encode.
    if any(encode(plain) != name for name, plain in decoded.items()):
        return {}
    # So does a file that has both `a b` (between tabs) and `a%20b`.
    if any(plain in names and plain not in decoded for plain in decoded.values()):
        return {}
    return decoded


def with_query_ids(table: Mapping[str, Value], queries: Collection[str]) -> dict[str, Value]:
    """Respell a table's query ids as they are in `queries`."""
    matches = match_ids(table, queries, encode_query_id)
    return {matches.get(name, name): row for name, row in table.items()}


def with_document_ids(
    table: dict[str, dict[str, Value]], documents: Collection[str]
) -> dict[str, dict[str, Value]]:
    """Respell a table's document ids as they are in `documents`."""
    matches = match_ids(document_ids(table), documents, encode_id)
    return {q: {matches.get(d, d): x for d, x in row.items()} for q, row in table.items()}


def match_ids(names: Collection[str], judged: Collection[str], encode: Spelling) -> dict[str, str]:
    """Map the names that are judged only under their other spelling to that spelling.

    Where one side has both spellings, they are two ids and each matches only itself.
    """
    matches: dict[str, str] = {}
    taken: set[str] = set()
    for name in sorted(name for name in names if name not in judged and encode(name) != name):
        plain = unquote(name)
        for other in (encode(name), plain) if encode(plain) == name else (encode(name),):
            if other in judged and other not in names and other not in taken:
                matches[name] = other
                taken.add(other)
                break
    return matches
