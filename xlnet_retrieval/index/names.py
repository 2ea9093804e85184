"""The name under which a file is indexed, from which its ids are made."""

import filecmp
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import PurePath

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.discovery import as_id
from xlnet_retrieval.corpus.roots import is_missing, path_of
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

_ROW = re.compile(r"#\d+\Z")
_MOST_SAMPLED = 20  # of one file's stored documents


class Names:
    """Names the files of one pass. A file keeps its name, and a new one takes no other's.

    `lengthened` holds, by source, the names that had to gain their root's.
    """

    def __init__(self, snapshot: Snapshot, corpus: Corpus) -> None:
        self._snapshot, self._corpus = snapshot, corpus
        self._taken: set[str] = set()
        self.lengthened: dict[str, str] = {}

    def named(self, file: Source) -> Source:
        prefix = file.settings.prefix
        if (name := self._stored(file)) is None:
            name = next((n for n in _choices(file) if self._is_free(prefix + n, file)), file.id)
            if name != file.id:
                self.lengthened[file.resolved] = prefix + name
        self._taken.add(prefix + name)
        return file if name == file.id else replace(file, id=name)

    def _stored(self, file: Source) -> str | None:
        """The name that the file has in the index, unless it is now to have another prefix."""
        prefix, entries = file.settings.prefix, self._snapshot.entries_from([file.resolved])
        names = [_name_of(entry, file) for entry in islice(entries, _MOST_SAMPLED)]
        if prefix + file.id in names:
            return file.id
        kept = (name for name in names if name and name.startswith(prefix) and name != file.id)
        return next((name.removeprefix(prefix) for name in kept), None)

    def _is_free(self, name: str, file: Source) -> bool:
        """Whether no other file that is still there has the name. `Intake` decides the rest."""
        if name in self._taken:
            return False
        owner = self._snapshot.source_named(name)
        if owner in ("", file.resolved) or is_missing(owner):
            return True
        # A copy of a folder takes over the ids of the files that it has unchanged.
        with suppress(OSError):
            return not self._corpus.covers(owner) and filecmp.cmp(path_of(owner), file.path, False)
        return False


def _choices(file: Source) -> Iterator[str]:
    """Yield the file's own name, then that with ever more of the folders above it."""
    yield (name := file.id)
    folders = PurePath(file.root).parts[1:]
    for folder in reversed(folders[:-1] if file.root == file.resolved else folders):
        yield (name := f"{as_id(folder)}/{name}")


def whole_file_name(entry: Entry) -> str | None:
    """The name of the file or mailbox that a document was read from. Records have none."""
    with suppress(ValueError, TypeError, KeyError):
        metadata = json.loads(entry.metadata)
        path = metadata["path"]
        if "type" in metadata and (entry.id == path or entry.id.startswith(f"{path}#")):
            return str(path)
    return None


def _name_of(entry: Entry, file: Source) -> str | None:
    name = _ROW.sub("", entry.id)  # of a record with no id of its own
    return whole_file_name(entry) or (name if name.endswith(as_id(file.path.name)) else None)
