"""Which documents have lost their source, and whether it is safe to believe so."""

from collections.abc import Container, Sequence
from pathlib import PurePath

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.store import Store

_ADVICE = "If that is right, run it again with --force"


class Pruning:
    """Made before a corpus is read, and asked once all of it has been."""

    def __init__(self, store: Store, corpus: Corpus, force: bool) -> None:
        self._store, self._corpus, self._force = store, corpus, force
        for root in corpus.roots:
            if root.problem and not force:
                raise InputError(
                    f"{root.path} is {root.problem}, as a drive that is not mounted would be, so "
                    f"nothing was changed. Pruning would remove its documents. {_ADVICE}"
                )
        with store.snapshot() as snapshot:
            sources = snapshot.sources()
        self._held_before = sum(count for source, count in sources.items() if self.covers(source))

    def covers(self, source: str) -> bool:
        return self._corpus.covers(source)

    def stale(self, given: Container[str]) -> list[Entry]:
        """Documents whose file has gone, and records that their file no longer holds."""
        with self._store.snapshot() as snapshot:
            sources = list(filter(self.covers, snapshot.sources()))
            read = self._corpus.whole_sources.intersection(sources)
            gone = {s for s in sources if s not in read and self._corpus.has_gone(s)}
            return [
                entry
                for entry in snapshot.entries_from(gone | read)
                if entry.id not in given and (entry.source in gone or not _is_a_file(entry))
            ]

    def require_few(self, stale: Sequence[Entry]) -> None:
        """A document whose text lives on under another id has only moved, and does not count."""
        if self._force:
            return
        numbers = {entry.number for entry in stale}
        with self._store.snapshot() as snapshot:
            lost = {
                content
                for content in {entry.content_hash for entry in stale}
                if numbers.issuperset(snapshot.numbers_with_content(content))
            }
        going = [entry for entry in stale if entry.content_hash in lost]
        if 2 * len(going) > self._held_before:
            roots = ", ".join(str(root.path) for root in self._corpus.roots[:3])
            raise InputError(
                f"{roots}: pruning would remove {len(going):,} of {self._held_before:,} documents, "
                f"such as {going[0].id!r}. That is over half, so none was removed; new and "
                f"changed ones were indexed. {_ADVICE}"
            )


def _is_a_file(entry: Entry) -> bool:
    """A file's id depends on the root that was named. Under another root it has not gone."""
    return PurePath(entry.source).name in spellings(entry.id.rpartition("/")[2])
