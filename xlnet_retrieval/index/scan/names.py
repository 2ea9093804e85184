"""The name under which a file is indexed, from which its ids are made."""

import filecmp
import json
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import PurePath

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.discovery import Skipped, as_id
from xlnet_retrieval.corpus.roots import is_missing, path_of
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.storage.snapshot import Deleted, Entry, Snapshot

_ROW = re.compile(r"#\d+\Z")
_MOST_SAMPLED = 20  # of one file's documents in one shard


class Names:
    """Names the files of one pass. A file keeps its name, and a new one takes no other's.

    `renamed` holds, by source, the names that needed a folder's name in front to be unique.
    """

    def __init__(
        self,
        index: IndexShards,
        corpus: Corpus,
        files: Sequence[Source | Skipped],
        held: Container[str],
        restored: Iterable[Deleted],
    ) -> None:
        self._index, self._corpus = index, corpus
        self._taken: set[str] = set()
        self.renamed: dict[str, str] = {}
        sources = [file for file in files if isinstance(file, Source)]
        known = [file.resolved for file in sources if file.resolved in held]
        self._stored: dict[str, list[str | None]] = defaultdict(list)  # the names of each source
        for entry in chain(*index.read(Snapshot.first_entries_from, known, _MOST_SAMPLED)):
            self._stored[entry.source].append(whole_file_name(entry) or _file_name_in_id(entry))
        for row in restored:
            self._stored[row.source].append(row.id if row.is_file else _file_name_in_id(row))
        self._owners: dict[str, str] = {}
        self._find_owners([f.settings.prefix + f.id for f in sources if f.resolved not in held])

    def named(self, file: Source | Skipped) -> Source | Skipped:
        if isinstance(file, Skipped) or file.modified is None:
            return file
        prefix = file.settings.prefix
        if (name := self._stored_name(file)) is None:
            name = next((n for n in _choices(file) if self._is_free(prefix + n, file)), file.id)
            if name != file.id:
                self.renamed[file.resolved] = prefix + name
        self._taken.add(prefix + name)
        return file if name == file.id else replace(file, id=name)

    def _stored_name(self, file: Source) -> str | None:
        """The name that the file has in the index, unless it is now to have another prefix."""
        prefix, names = file.settings.prefix, self._stored.get(file.resolved, ())
        if prefix + file.id in names:
            return file.id
        kept = (name for name in names if name and name.startswith(prefix) and name != file.id)
        return next((name.removeprefix(prefix) for name in kept), None)

    def _find_owners(self, names: list[str]) -> None:
        self._owners |= dict.fromkeys(names, "")
        for owners in self._index.read(Snapshot.sources_named, names):
            self._owners |= owners

    def _is_free(self, name: str, file: Source) -> bool:
        """Whether no other existing file has the name. `Intake` settles a missing file's ids."""
        if name in self._taken:
            return False
        if name not in self._owners:
            self._find_owners([name])
        if (owner := self._owners[name]) in ("", file.resolved) or is_missing(owner):
            return True
        # A copy of a folder takes over the ids of the files that it has unchanged.
        with suppress(OSError):
            return not self._corpus.covers(owner) and filecmp.cmp(path_of(owner), file.path, False)
        return False


def _choices(file: Source) -> Iterator[str]:
    """Yield `a.txt`, then `notes/a.txt`, then `home/notes/a.txt`, and so on."""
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


def _file_name_in_id(document: Entry | Deleted) -> str | None:
    """Find the file's name in an id such as `notes.csv#3`, of a record with no id of its own."""
    name = _ROW.sub("", document.id)
    return name if name.endswith(as_id(PurePath(path_of(document.source)).name)) else None


def as_deleted(entry: Entry) -> Deleted:
    """Make the row that keeps a deleted document out. A record may move, so its text is hashed."""
    is_file = whole_file_name(entry) == entry.id
    is_positional = not is_file and _ROW.search(entry.id) and _file_name_in_id(entry)
    return Deleted(entry.source, entry.id, is_file, entry.content_hash if is_positional else None)
