"""The documents whose files have gone, and the guards against removing too many."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from pathlib import PurePath

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.store import Store

_ADVICE = "If that is right, run it again with --force"


def require_sound_roots(corpus: Corpus) -> None:
    for root in corpus.roots:
        if root.problem:
            raise InputError(
                f"{root.path} is {root.problem}, as a drive that is not mounted would be, so "
                f"nothing was changed. Pruning would remove its documents. {_ADVICE}",
                path=root.path,
            )


class Pruning:
    """What a pass over a corpus may remove. Made before the pass, and asked after it.

    An emptied file always takes its document with it. With `gone`, so does one that has gone.
    `held` counts each file's documents before the pass, and `lost` those that a watcher has just
    removed, since a mass delete reaches it bit by bit.
    """

    def __init__(
        self,
        store: Store,
        corpus: Corpus,
        held: Mapping[str, int],
        *,
        gone: bool,
        force: bool,
        lost: int = 0,
    ) -> None:
        self._store, self._corpus, self._held = store, corpus, held
        self.gone, self._force, self._lost_before = gone, force, lost
        self._doubtful = [root for root in corpus.roots if root.problem and not (gone and force)]
        self.lost = 0  # by this pass

    def covers(self, source: str) -> bool:
        """Whether the documents of this file go if the file has gone."""
        return self.gone and self._is_below(source)

    def _is_below(self, source: str) -> bool:
        return self._corpus.covers(source) and not any(r.covers(source) for r in self._doubtful)

    def stale(self, given: Container[str], unread: Container[str]) -> list[Entry]:
        """Documents whose file has gone, and records that their file no longer holds."""
        sources = [s for s in self._held if s not in unread and self._is_below(s)]
        read = self._corpus.whole_sources.intersection(sources)
        gone = {s for s in sources if s not in read and self._corpus.has_gone(s)}
        with self._store.snapshot() as snapshot:
            return [
                entry
                for entry in snapshot.entries_from(gone | read)
                if entry.id not in given and (entry.source in gone or not _is_a_file(entry))
            ]

    def require_few(self, stale: Sequence[Entry]) -> None:
        """Refuse to remove over half. A document whose text lives on has only moved."""
        if self._force or len(stale) < (1 if self.gone else 2):
            return
        leaving = Counter(entry.content_hash for entry in dict.fromkeys(stale))
        copies = self._copies(set(leaving))
        going = [e for e in stale if copies[e.content_hash] <= leaving[e.content_hash]]
        count = len(going) + self._lost_before
        held = sum(n for s, n in self._held.items() if self._corpus.covers(s)) + self._lost_before
        if going and 2 * count > held:
            roots = ", ".join(str(root.path) for root in self._corpus.roots[:3])
            raise MassRemovalError(
                f"{roots}: the files of {count:,} of {held:,} documents are "
                f"{'gone or empty' if self.gone else 'empty'}, such as {going[0].id!r}. That is "
                f"over half, so {'no more were' if self._lost_before else 'none was'} removed; "
                f"new and changed ones were indexed. {_ADVICE}"
            )
        self.lost = len(going)

    def _copies(self, contents: set[bytes]) -> Mapping[bytes, int]:
        """Count the stored documents that have each content."""
        with self._store.snapshot() as snapshot:
            return {each: len(snapshot.numbers_with_content(each)) for each in contents}


class MassRemovalError(InputError):
    """Over half of the documents would be removed."""


def _is_a_file(entry: Entry) -> bool:
    """Whether it is a whole file, whose id depends on the root and so may have changed."""
    return PurePath(entry.source).name in spellings(entry.id.rpartition("/")[2])
