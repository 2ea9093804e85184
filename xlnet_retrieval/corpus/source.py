"""What a format's reader is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document, well_formed

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Source:
    """A file of a corpus."""

    path: Path  # as the user would write it, for messages
    resolved: str
    id: str
    size: int
    modified: float

    def document(self, kind: str, text: str, title: str = "") -> Document:
        """The document of a file that holds just one."""
        # fromtimestamp refuses times before 1970 on Windows.
        modified = _EPOCH + timedelta(seconds=self.modified)
        metadata = {
            "path": well_formed(self.id),
            "type": kind,
            "modified": modified.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        return Document(self.id, text, title, metadata, source=self.resolved)


# A reader yields the error of a bad record and goes on. It raises when the file is of no more use.
Reader = Callable[[Source, BinaryIO], Iterator[Document | InputError]]
