"""How an index stands to its files: which it holds whole, and which have gone."""

from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import PurePath

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.formats.registry import reader_version
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, SourceStamp
from xlnet_retrieval.storage.store import Store

_ADVICE = "If that is right, run it again with --force"


class Pruning:
    """What a pass over a corpus may remove. Made before the pass, and asked after it.

    An emptied file always takes its document with it. With `gone`, so does one that has gone.
    """

    def __init__(self, store: Store, corpus: Corpus, *, gone: bool, force: bool) -> None:
        self._store, self._corpus, self._gone, self._force = store, corpus, gone, force
        for root in corpus.roots if gone and not force else ():
            if root.problem:
                raise InputError(
                    f"{root.path} is {root.problem}, as a drive that is not mounted would be, so "
                    f"nothing was changed. Pruning would remove its documents. {_ADVICE}",
                    path=root.path,
                )
        with store.snapshot() as snapshot:
            sources = snapshot.sources()
        self._held_before = sum(n for source, n in sources.items() if corpus.covers(source))

    def covers(self, source: str) -> bool:
        """Whether the documents of this file go if the file has gone."""
        return self._gone and self._corpus.covers(source)

    def stale(self, given: Container[str]) -> list[Entry]:
        """Documents whose file has gone, and records that their file no longer holds."""
        if not self._gone:
            return []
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
        """Refuse to remove over half. A document whose text lives on has only moved."""
        if self._force or (not self._gone and len(stale) < 2):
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
                f"{roots}: the files of {len(going):,} of {self._held_before:,} documents are "
                f"{'gone or empty' if self._gone else 'empty'}, such as {going[0].id!r}. That is "
                f"over half, so none was removed; new and changed ones were indexed. {_ADVICE}"
            )


def source_stamps(
    snapshot: Snapshot, corpus: Corpus, whole: Iterable[str], given: Container[str]
) -> Iterator[SourceStamp]:
    """Stamp the files in `whole`, but for those with stored documents that they no longer gave.

    Size and time are from before the file was read, so an edit meanwhile shows as a change.
    """
    is_current: dict[str, bool] = {}
    for entry in snapshot.entries_from(whole):
        is_current[entry.source] = is_current.get(entry.source, True) and entry.id in given
    for file in corpus.plan.files:
        if isinstance(file, Source) and file.modified is not None and is_current.get(file.resolved):
            version = reader_version(file.format)
            yield SourceStamp(file.resolved, file.size, file.modified, f"{file.format} {version}")


def _is_a_file(entry: Entry) -> bool:
    """Whether it is a whole file, whose id depends on the root and so may have changed."""
    return PurePath(entry.source).name in spellings(entry.id.rpartition("/")[2])
