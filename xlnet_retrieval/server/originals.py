"""The file that a document was read from, for as long as it is the one that was indexed."""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple, Self

from xlnet_retrieval.corpus.formats.registry import WHOLE_FILE_FORMATS
from xlnet_retrieval.corpus.roots import is_missing, path_of
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

State = Literal["current", "changed", "gone"]


class Original(NamedTuple):
    source: str
    real_path: str  # the source with its links resolved, as they were when it was read
    size: int | None  # unknown if the index has no stamp for the file
    modified: float  # seconds since 1970. Whole ones if `size` is unknown

    @classmethod
    def of(cls, snapshot: Snapshot, entry: Entry) -> Self | None:
        """Return None unless the document is a whole file.

        A file of many records may hold some that were deleted from the index.
        """
        path = Path(entry.source)
        if not (path.is_absolute() and entry.id.endswith(tuple(spellings(path.name)))):
            return None
        try:
            metadata = json.loads(entry.metadata)
            if metadata["type"] not in WHOLE_FILE_FORMATS:  # a record may be named as its file is
                return None
            if stamp := snapshot.source_stamp(entry.source):
                return cls(entry.source, stamp.real_path, stamp.size, stamp.modified)
            modified = datetime.fromisoformat(metadata["modified"])
        except (KeyError, TypeError, ValueError):
            return None
        return cls(entry.source, entry.source, None, modified.timestamp())

    @property
    def path(self) -> Path:
        return Path(path_of(self.source))

    @property
    def name(self) -> str:
        return Path(self.source).name

    def state(self) -> State:
        try:
            # A link that was made or changed since then leads to another file.
            real_path = Path(path_of(self.real_path))
            is_in_place = self.path.resolve() == real_path and self.path.is_file()
            is_same = is_in_place and self.matches(self.path.stat())
        except (OSError, RuntimeError):  # the second is for a loop of links
            is_same = False
        return "current" if is_same else "gone" if is_missing(self.source) else "changed"

    def matches(self, status: os.stat_result) -> bool:
        if self.size is None:
            return status.st_mtime // 1 == self.modified
        return (status.st_size, status.st_mtime) == (self.size, self.modified)
