"""What a format's reader is given."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed

log = logging.getLogger("xlnet_retrieval.corpus")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Settings:
    """How to read. Where a field or the format is not named, it is found."""

    id_field: str | None = None
    text_fields: tuple[str, ...] = ()
    title_field: str | None = None
    format: str | None = None
    limits: Limits = field(default_factory=Limits)
    encoding: str | None = None
    ocr_language: str | None = None  # None leaves scanned pages unread


@dataclass(frozen=True, slots=True)
class Source:
    """A file of a corpus."""

    path: Path  # as the user would write it, for messages
    resolved: str
    id: str
    size: int
    modified: float | None
    format: str
    settings: Settings
    spool: BinaryIO | None = None  # the copy of standard input, which has no path to open

    @property
    def limits(self) -> Limits:
        return self.settings.limits

    @property
    def encoding(self) -> str | None:
        return self.settings.encoding

    def document_of(self, content: Content) -> Document:
        """The document of a file that holds just one."""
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


# A reader yields the error of a bad record and goes on. It raises when the file is of no more use.
Reader = Callable[[Source, BinaryIO], Iterator[Document | InputError]]
