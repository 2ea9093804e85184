"""TREC topics: the classic <top> records, and the Web track's XML."""

import re
from collections.abc import Iterator

from xlnet_retrieval.corpus.formats.records.fields import Record
from xlnet_retrieval.corpus.formats.records.tags import attribute, pieces
from xlnet_retrieval.corpus.places import Place
from xlnet_retrieval.corpus.streams import StrPath

_NAMES = {"num": "id", "number": "id", "desc": "description", "narr": "narrative"}
_LABEL = re.compile(r"(?:number|topic|description|narrative|summary) ?: ?", re.IGNORECASE)
_OPENING = re.compile(r"^[^\S\n]*+<(?:\?xml|!doctype|top\b|topics?\b|webtrack)", re.I | re.M)


def are_topics(text: str) -> bool:
    opening = _OPENING.search(text, 0, 4096)
    return bool(opening and (not text[: opening.start()].strip() or "</top" in text.lower()))


def topic_records(markup: str, path: StrPath) -> Iterator[Record]:
    """Parse topics. Classic ones leave tags open, so a field ends at the next tag of any kind."""
    record, line, counted = None, 1, 0
    for tag, attributes, text, offset in pieces(markup):
        if tag in ("top", "topic", "/top", "/topic"):
            if record is not None:
                yield record
            line, counted = line + markup.count("\n", counted, offset), offset
            record = None if tag.startswith("/") else Record({}, Place(path, line))
            tag, text = "id", attribute(attributes, "number", "num", "id")
        value = " ".join(text.split())
        if record is None or tag.startswith("/") or not value:
            continue
        name = _NAMES.get(tag, tag.removeprefix("en-"))
        if label := _LABEL.match(value):
            value = value[label.end() :]
        if name == "id" and value.isdigit():  # topic 051 is judged as 51
            value = value.lstrip("0") or "0"
        record.fields.setdefault(name, value)
    if record is not None:
        yield record
