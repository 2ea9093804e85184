"""From a record, which is a JSON object or a table's row, to a document."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xlnet_retrieval.corpus.formats.records.values import filterable_form
from xlnet_retrieval.corpus.json_values import as_json
from xlnet_retrieval.corpus.places import Place, Where, input_error
from xlnet_retrieval.corpus.source import Settings, Source, log
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed

_IDS = ("_id", "id", "doc_id", "document_id", "docno", "corpus_id", "pid", "passage_id")
_TEXTS = ("text", "contents", "content", "body", "full_text", "page_content", "passage")
_LESSER_TEXTS = (
    *("article", "transcript", "abstract", "document", "description", "summary"),
    *("question", "answer"),
)
# Test collections and libraries give a document's whole text under these names.
_WHOLE_TEXTS = ("text", "contents", "fulltext", "pagecontent", "passage")
_TITLES = ("title", "headline")


class FloatLiteral(float):
    """A number that remembers its spelling, since the id 1.10 is not 1.1."""

    __slots__ = ("spelling",)

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Normalize a field's name: `Doc ID` and `doc_id` are one, but `_id` is not `id`."""
    name = composed(name).strip().casefold()
    return name if name == "_id" else re.sub(r"[\W_]", "", name) or name


@dataclass(frozen=True, slots=True)
class Role:
    """The names under which a record may give its id, text or title, the likeliest first."""

    what: str
    names: tuple[str, ...]
    option: str = ""
    chosen: bool = False  # by the user

    def keys(self, fields: Iterable[str]) -> list[str]:
        found: dict[str, list[str]] = {}
        for key in fields:
            found.setdefault(plain_name(key), []).append(key)
        return [
            key
            for name in self.names
            for key in sorted(found.get(plain_name(name), ()), key=lambda key: key != name)
        ]

    def missing(self, place: Where, fields: Iterable[str]) -> InputError:
        has = ", ".join(repr(name[:40]) for name in list(fields)[:12]) or "no fields"
        if self.chosen:
            cause = f"there is no field {self.names[0]!r}, only {has}"
            return input_error(place, f"{cause}. Check {self.option}")
        remedy = f"Name it with {self.option}" if self.option else f"Call it {self.names[0]!r}"
        return input_error(place, f"there is no {self.what} field among {has}. {remedy}")


@dataclass(frozen=True, slots=True)
class Roles:
    id: Role
    texts: tuple[Role, ...]
    title: Role

    @classmethod
    def of_documents(cls, settings: Settings) -> "Roles":
        def role(what: str, name: str | None, usual: tuple[str, ...]) -> Role:
            return Role(what, (name,) if name else usual, f"--{what}-field", bool(name))

        texts = settings.text_fields or (None,)
        return cls(
            role("id", settings.id_field, _IDS),
            tuple(role("text", name, _TEXTS + _LESSER_TEXTS) for name in texts),
            role("title", settings.title_field, _TITLES),
        )

    def has_text(self, fields: object) -> bool:
        """Whether a JSON value is a record, as against a wrapper around records."""
        return isinstance(fields, dict) and any(
            _as_text(value) is not None
            for role in self.texts
            for _, value in _candidates(role, fields)
        )


@dataclass(slots=True)
class Record:
    fields: dict[str, Any]
    place: Place
    key: str = ""  # its id if it has no field for one

    def take(self, role: Role, used: set[str]) -> str | None:
        """Return the first value among a role's fields, or None if there is no such field."""
        found = [(key, _as_text(value)) for key, value in _candidates(role, self.fields)]
        if not found:
            return None
        # With no text anywhere, a value of the wrong type is the error to name.
        key, text = max(found, key=lambda pair: (bool(pair[1]), pair is found[0]))
        if text is None and role.what == "title" and not role.chosen:
            return None  # no reason to lose the document
        if text is None:
            kind = "true or false" if isinstance(self.fields.get(key), bool) else "not text"
            raise input_error(self.place, f"the field {key!r} is {kind}. Give it as a string")
        used.add(key)
        return composed(text)

    def take_text(self, roles: Sequence[Role], used: set[str]) -> str:
        texts = [self.take(role, used) for role in roles]
        if all(text is None for text in texts):
            raise roles[0].missing(self.place, self.fields)
        return "\n\n".join(filter(None, texts))


def _with_other_texts(text: str, record: Record, role: Role, used: set[str]) -> str:
    """Join all of a record's fields of text in their order, such as a question and its answer."""
    if any(plain_name(key) in _WHOLE_TEXTS for key in used):
        return text
    keys, parts = set(role.keys(record.fields)), []
    for key, value in record.fields.items():
        if key in used:
            parts.append(text)
        elif key in keys and isinstance(value, str) and composed(value) not in text:
            parts.append(composed(value))
    return "\n\n".join(filter(None, parts))


def _candidates(role: Role, fields: dict[str, Any]) -> list[tuple[str, Any]]:
    found = [(key, fields[key]) for key in role.keys(fields)]
    if found or not role.chosen or "." not in role.names[0]:
        return found
    value: Any = fields
    for part in role.names[0].split("."):
        keys = Role(role.what, (part,)).keys(value) if isinstance(value, dict) else []
        if not keys:
            return []
        value = value[keys[0]]
    return [(role.names[0], value)]


def _as_text(value: Any) -> str | None:
    match value:
        case str():
            return value
        case FloatLiteral():
            return value.spelling
        case bool():
            return None
        case float() if not math.isfinite(value):
            return ""
        case int() | float():
            return str(value).removesuffix(".0")  # pandas makes floats of a column with gaps
        case None:
            return ""
        case list() if all(isinstance(part, str) for part in value):
            return "\n\n".join(value)
        case {"$oid": str(name)}:  # MongoDB's export of an id
            return name
    return None


def documents(
    source: Source, records: Iterable[Record | InputError], roles: Roles | None = None
) -> Iterator[Document | InputError]:
    builder = _DocumentBuilder(source, roles or Roles.of_documents(source.settings))
    for number, record in enumerate(records, 1):
        try:
            yield record if isinstance(record, InputError) else builder.document(record, number)
        except InputError as error:
            yield error


class _DocumentBuilder:
    """Turns the records of one file into documents."""

    def __init__(self, source: Source, roles: Roles) -> None:
        self._source, self._roles = source, roles
        self._numbered = False
        self._first = True
        self._warned: set[str] = set()

    def document(self, record: Record, number: int) -> Document:
        roles, limits, used = self._roles, self._source.limits, set[str]()
        try:
            metadata = as_json(record.fields, normalize=True, max_depth=limits.json_depth)
        except RecursionError:
            raise limits.too_deep(record.place) from None
        text = record.take_text(roles.texts, used)
        if not roles.texts[0].chosen:
            text = _with_other_texts(text, record, roles.texts[0], used)
        title = (record.take(roles.title, used) or "").strip()
        name = self._id(record, number, used)
        limits.check_document(len(text) + len(title), record.place)
        if self._first:
            self._warn_of_absent(record, (*roles.texts, roles.title))
        self._first = False

        for key in used:
            metadata.pop(composed(key).strip(), None)
        for key, value in list(metadata.items()):
            if key.lower() == "metadata" and isinstance(value, dict | None):
                del metadata[key]
                metadata = (value or {}) | metadata
        self._warn_of_values(record.place, metadata)
        return Document(name, text, title, metadata, source=self._source.resolved)

    def _id(self, record: Record, number: int, used: set[str]) -> str:
        role = self._roles.id
        name = record.take(role, used)
        if name and name.strip():
            return name
        if name is None and role.chosen:
            raise role.missing(record.place, record.fields)
        if name is None and record.key:
            return composed(record.key)
        if name is None and self._first:
            self._numbered = True
            log.warning(
                f"{record.place}: there is no id field, so records get ids such as "
                f"'{self._source.id}#{number}'. Name a field with --id-field to choose them"
            )
        if not self._numbered:
            raise input_error(record.place, "the record has no id. Give it one, as the others")
        return f"{self._source.id}#{number}"

    def _warn_of_absent(self, record: Record, roles: Iterable[Role]) -> None:
        for role in roles:
            if role.chosen and not _candidates(role, record.fields):
                log.warning(str(role.missing(record.place, record.fields)))

    def _warn_of_values(self, place: Place, metadata: dict[str, Any]) -> None:
        for key, value in metadata.items():
            if key not in self._warned and (form := filterable_form(key, value)):
                self._warned.add(key)
                log.warning(
                    f"{place}: {value!r} in the field {key!r} is kept as written, so filters "
                    f"cannot compare it as a date or an amount. Write it as {form}"
                )
