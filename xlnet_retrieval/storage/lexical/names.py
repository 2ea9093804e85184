"""File names, by which documents are found as well as by their text."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from xlnet_retrieval.storage.lexical.analysis import words
from xlnet_retrieval.storage.lexical.scripts import fold
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.text import composed

_EXTENSION = re.compile(r"(?<=.)(?:\.[a-z][a-z0-9]{0,7})?(?:\.(?:gz|bz2|xz|zst))?$", re.IGNORECASE)


class FileName(NamedTuple):
    """A file's name, without its folders. Both fields are empty for a record within a file."""

    full: str
    stem: str  # without its extension

    def is_spelled_by(self, query: str, language: str) -> bool:
        """Whether the query is this name, apart from letter case, punctuation and extension."""
        return _bare(query, language) in (_bare(self.full, language), _bare(self.stem, language))

    def terms(self, language: str) -> set[str]:
        """Return the terms of the name, without those of its extension."""
        return {word.term for word in words(self.stem, language)}


def file_name(entry: Entry) -> FileName:
    """Return the name of the file that a document is the whole of."""
    name = composed(re.split(r"[/\\]", entry.source)[-1])
    if name and not composed(entry.id).endswith(name):
        name = entry.id.rpartition("/")[2] if _is_a_link(entry) else ""
    return FileName(name, _EXTENSION.sub("", name, count=1))


def _is_a_link(entry: Entry) -> bool:
    """Whether a document is a whole file, though its source has another name."""
    with suppress(ValueError, TypeError, KeyError):
        metadata = json.loads(entry.metadata)
        return metadata["path"] == entry.id and "type" in metadata and "modified" in metadata
    return False


def _bare(text: str, language: str) -> list[str]:
    return re.findall(r"[^\W_]+[+#]*", fold(text, language).casefold())
