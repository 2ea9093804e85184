"""The input of a format's reader: a file, and the settings for reading it."""

import logging
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO, Self

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed

log = logging.getLogger("xlnet_retrieval.corpus")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Settings:
    """Options for reading files. A field, format or encoding that is None is detected."""

    id_field: str | None = None
    text_fields: tuple[str, ...] = ()
    title_field: str | None = None
    format: str | None = None
    limits: Limits = field(default_factory=Limits)
    encoding: str | None = None
    ocr_language: str | None = None  # None leaves scanned pages unread
    prefix: str = ""  # of every id
    hidden_text: bool = False  # also read what a file hides from its reader

    def to_json(self) -> dict[str, Any]:
        """Return the settings and limits that differ from their defaults, in one flat dict."""
        own, defaults = _flat(self), _flat(Settings())
        return {name: value for name, value in own.items() if value != defaults[name]}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        rest = {**values, "text_fields": tuple(values.get("text_fields", ()))}
        limits = {each.name: rest.pop(each.name) for each in fields(Limits) if each.name in rest}
        return cls(limits=Limits(**limits), **rest)

    def over(self, other: "Settings") -> Self:
        """Merge with `other`, which supplies every setting that is at its default here."""
        return self.from_json(other.to_json() | self.to_json())


def _flat(settings: Settings) -> dict[str, Any]:
    values = asdict(settings)
    limits = values.pop("limits")
    return {**values, **limits}


@dataclass(frozen=True, slots=True)
class Source:
    """A file of a corpus."""

    path: Path  # as the user would write it, for messages
    resolved: str
    id: str  # without the prefix
    size: int
    modified: float | None
    format: str
    settings: Settings
    spool: BinaryIO | None = None  # the copy of standard input, which has no path to open
    root: str = ""  # the resolved root below which a file was found
    hidden: HiddenText = field(default_factory=HiddenText, compare=False)  # new for each read
    target: str = ""  # the real path, if a link below the root leads to the file

    @property
    def limits(self) -> Limits:
        return self.settings.limits

    @property
    def encoding(self) -> str | None:
        return self.settings.encoding

    def document_of(self, content: Content) -> Document:
        """Make the document of a file that holds only one."""
        metadata = {**content.metadata, "path": self.id, "type": self.format}
        if self.modified is not None:
            # fromtimestamp refuses times before 1970 on Windows.
            modified = _EPOCH + timedelta(seconds=self.modified)
            metadata["modified"] = modified.strftime("%Y-%m-%dT%H:%M:%SZ")
        return Document(
            self.id,
            content.text,
            composed(content.title),
            metadata,
            source=self.resolved,
            page_starts=content.page_starts,
            sections=content.sections,
            line_starts=content.line_starts,
        )
