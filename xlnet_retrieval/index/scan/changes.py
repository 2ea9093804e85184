"""Before reading: which files of a corpus need it, and what the index remembers of the pass."""

import json
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from xlnet_retrieval.corpus.corpus import Corpus, replanned
from xlnet_retrieval.corpus.discovery import Listing, Skipped
from xlnet_retrieval.corpus.formats.registry import reader_version
from xlnet_retrieval.corpus.roots import path_of
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.scan.names import Names
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import Incoming, Writer
from xlnet_retrieval.records import Document
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Deleted, Snapshot, SourceStamp
from xlnet_retrieval.storage.transaction import Transaction

logger = logging.getLogger(__name__)

# The steps of file times, in seconds: the system's tick, or FAT's where they are whole seconds.
_FINE_TICK, _COARSE_TICK = 0.02, 2.0


@dataclass
class WatchState:
    """What a watcher knows beyond the stamps, and carries from one pass to the next."""

    touched: Collection[str] = ()  # paths that have changed, whatever their size and time say
    tried: dict[str, object] = field(default_factory=dict)  # bad files, as they were when reported
    clashing: set[str] = field(default_factory=set)  # files that want an id which another has
    # Documents that it has just removed below each root, since a mass delete comes bit by bit.
    lost: Counter[str] = field(default_factory=Counter)
    is_refusing: bool = False  # whether the last pass kept documents, because over half would go


class Scan:
    """A corpus beside the index. Documents that are not a corpus give a scan with no files.

    `changed` is the part of the corpus that must be read, under the names and settings that are
    due. `unchanged` counts the documents of each file that is passed over, and `held` those of
    every file before the pass.
    """

    def __init__(self, writer: Writer, documents: Iterable[Document], state: WatchState) -> None:
        index, options = writer.index, writer.options
        self._writer, self._index, self.state = writer, index, state
        self.corpus = documents if isinstance(documents, Corpus) else options.origin
        self.changed: Corpus | None = None
        self.due: dict[str, Source] = {}  # the files of `changed`, by source
        self.held: Counter[str] = Counter()
        self.unchanged: dict[str, int] = {}
        self.lengthened: dict[str, str] = {}  # by source, the names that gained their root's
        self.deleted: dict[str, list[Deleted]] = defaultdict(list)  # by source
        self._deleted_keys: set[tuple[str, str | bytes]] = set()
        self._stamps: dict[str, SourceStamp] = {}
        self._tried: dict[str, object] = {}
        # Only a corpus that is stored whole and unaltered is remembered and stamped.
        self._is_whole = isinstance(documents, Corpus) and documents.plan.narrowing is None
        self._has_new_roots = self._is_whole
        if self.corpus is None:
            if options.prune:
                raise ConfigError(
                    "prune needs to know the roots: give it the result of read_corpus"
                )
            return
        if options.prune and not (options.force or writer.is_watching):
            _require_sound_roots(self.corpus)
        self.roots = roots.RootTree(self._merged(index.head.read(roots.remembered)))
        self.held = index.total(Snapshot.sources)
        if isinstance(documents, Corpus):
            self._remember(new_roots=False)
            self.corpus = self.roots.listed(documents)
            restored = self._read_deleted(self.corpus)
            self.changed = self._changed_part(self.corpus, restored)

    def is_deleted(self, item: Incoming) -> bool:
        """Whether the user deleted this record. A deleted file is not even read."""
        keys = ((item.source, item.id), (item.source, item.content_hash))
        return not self._deleted_keys.isdisjoint(keys)

    def before_commit(self, batch: Sequence[Incoming]) -> None:
        """Record in the head what must be there before these documents are stored."""
        if self._has_new_roots:  # not earlier, or a mistyped option would be remembered
            self._has_new_roots = False
            self._remember(new_roots=True)
        if self.changed is None and any(item.source for item in batch):
            # A program that gives a deleted document again wants it back.
            with self._writer.in_head() as transaction:
                for item in batch:
                    transaction.forget_deleted(item.source, item.id)

    def stamps_of(self, sources: Iterable[str]) -> list[SourceStamp]:
        """The stamps, taken before reading, of those files that were read with no error."""
        whole = self.corpus.whole_sources if self.corpus else ()
        return [self._stamps[each] for each in sources if each in self._stamps and each in whole]

    def finish(self, giving: Collection[str], lost_mounts: set[str], *, has_removed: bool) -> None:
        """Remember the roots' options and mounts. `giving` has the files that gave documents."""
        self.state.tried, self.state.touched = self._tried, ()
        if not self._is_whole:
            return
        assert self.corpus
        failed = self._stamps.keys() - self.corpus.whole_sources
        unreadable = min((s for s in failed if s in self.held and s not in giving), default=None)
        if giving or self.unchanged or has_removed:
            self._remember(new_roots=True, settings=True, unreadable=unreadable)
        with self._writer.in_head() as transaction:
            old = transaction.setting(Setting.MOUNTS) or []
            mounts = {m for m in old if not self.corpus.covers(m) or os.path.ismount(path_of(m))}
            if (new := sorted(mounts | lost_mounts | self.corpus.plan.listing.mounts)) != old:
                transaction.set(Setting.MOUNTS, new)
            if not self._writer.is_watching:  # a watcher waits for a root to come back
                roots.forget_lost(transaction, self._index)

    def _merged(self, known: Sequence[roots.Remembered]) -> list[roots.Remembered]:
        assert self.corpus
        options = self._writer.options
        prunes = False if options.no_prune else options.prune or None
        return roots.merged(known, self.corpus.roots, prunes, self._index.folder)

    def _remember(
        self, *, new_roots: bool, settings: bool = False, unreadable: str | None = None
    ) -> None:
        """Store the roots' scopes, and their new `settings` unless a file is now `unreadable`."""
        if not self._is_whole:
            return
        with self._writer.in_head() as transaction:
            known = {root.key: root for root in roots.remembered(transaction)}
            wanted = [r for r in self._merged(list(known.values())) if new_roots or r.key in known]
            as_before = [r._replace(settings=known.get(r.key, r).settings) for r in wanted]
            if unreadable and wanted != as_before:
                logger.warning(
                    "These options are not remembered, since %s was not read", unreadable
                )
            roots.remember(transaction, wanted if settings and not unreadable else as_before)

    def _read_deleted(self, corpus: Corpus) -> list[Deleted]:
        """Load what the user deleted. Return the rows of the files that are now named again."""
        named = {root.resolved for root in corpus.roots if root.is_named}
        restored: list[Deleted] = []
        for row in self._index.head.read(Snapshot.deleted):
            (restored if row.source in named else self.deleted[row.source]).append(row)
        rows = (row for rows in self.deleted.values() for row in rows)
        self._deleted_keys = {(row.source, row.content_hash or row.id) for row in rows}
        if sources := {row.source for row in restored}:
            self._writer.everywhere(Shard.write, _forget_files, sources)
        return restored

    def _changed_part(self, corpus: Corpus, restored: list[Deleted]) -> Corpus:
        stored = _valid_stamps(self._index) if self._is_whole else {}
        # A skipped file is not reported again for a change alone: it may be our own log.
        for path in (touched := self.state.touched):
            stored.pop(path, None)
        due: list[Source | Skipped] = []
        for file in self.roots.with_settings(corpus.plan.files):
            if isinstance(file, Skipped):
                due += [file] * self._is_untried(str(file.path), str(file.error))
            elif any(row.is_file for row in self.deleted.get(file.resolved, ())):
                continue
            elif file.modified is None:  # standard input, or a data set
                due.append(file)
            elif stored.get(file.resolved) == (stamp := _stamp(file := _as_now(file))):
                self.unchanged[file.resolved] = self.held[file.resolved]
            elif self._is_untried(file.resolved, stamp) or file.resolved in touched:
                due.append(file)
        names = Names(self._index, corpus, due, self.held, restored)
        due, self.lengthened = list(map(names.named, due)), names.lengthened
        self.due = {file.resolved: file for file in due if isinstance(file, Source)}
        _say_inherited(self.due.values(), corpus)
        self._stamps = _settled(self.due.values()) if self._is_whole else {}
        for source in self.due.keys() - self._stamps.keys():
            self._tried.pop(source, None)
        return replanned(corpus, files=due, listing=Listing())

    def _is_untried(self, path: str, state: object) -> bool:
        """Whether a watcher has yet to try this file as it is now."""
        self._tried[path] = state
        return self.state.tried.get(path) != state


def _require_sound_roots(corpus: Corpus) -> None:
    for root in corpus.roots:
        if root.problem:
            raise InputError(
                f"{root.path} is {root.problem}, as a drive that is not mounted would be, so "
                "nothing was changed. Pruning would remove its documents. If that is right, run it "
                "again with --force",
                path=root.path,
            )


def _forget_files(transaction: Transaction, sources: Iterable[str]) -> None:
    for source in sources:
        transaction.forget_stamp(source)
        transaction.forget_deleted(source)


def _stamps_and_counts(snapshot: Snapshot) -> list[tuple[str, int, SourceStamp | None]]:
    stamps = snapshot.source_stamps()
    return [(source, count, stamps.get(source)) for source, count in snapshot.sources().items()]


def _valid_stamps(index: IndexShards) -> dict[str, SourceStamp]:
    """Return the stamps of the files that are stored whole.

    A file's records may lie in many shards, so its stamp starts with their total. It is valid
    while each of those shards has it, and the total is right.
    """
    stamps: dict[str, SourceStamp | None] = {}
    totals = Counter[str]()
    for source, count, stamp in (row for rows in index.read(_stamps_and_counts) for row in rows):
        stamps[source] = stamp if stamps.get(source, stamp) == stamp else None
        totals[source] += count
    return {
        source: stamp._replace(reader=stamp.reader.partition(" ")[2])
        for source, stamp in stamps.items()
        if stamp and stamp.reader.startswith(f"{totals[source]} ")
    }


def _as_now(file: Source) -> Source:
    """Look at a file again, since a program may keep a corpus long after it was listed."""
    try:
        status = file.path.stat()
    except OSError:  # it matches no stamp, and its reader will say why
        return replace(file, modified=0.0, size=0)
    if (status.st_size, status.st_mtime) == (file.size, file.modified):
        return file
    return replace(file, size=status.st_size, modified=status.st_mtime)


def _say_inherited(files: Iterable[Source], corpus: Corpus) -> None:
    given = {root.resolved: root.settings for root in corpus.roots}
    for file in files:
        if file.settings != given.get(file.root, file.settings):
            options = file.settings.to_json().items()
            spelled = ", ".join(f"{name.replace('_', ' ')} {value!r}" for name, value in options)
            logger.info("Reading files such as %s as before, with %s", file.path, spelled)
            return


def _stamp(file: Source) -> SourceStamp:
    assert file.modified is not None
    reader = _reader(file.format, reader_version(file.format), file.settings)
    link = f"\n{file.target}" if file.target else ""
    return SourceStamp(file.resolved, file.size, file.modified, reader + link)


@lru_cache(maxsize=256)
def _reader(format: str, version: int, settings: Settings) -> str:
    options = settings.to_json()
    return f"{format} {version} {json.dumps(options) if options else ''}".strip()


def _settled(files: Iterable[Source]) -> dict[str, SourceStamp]:
    """Stamp the files in which an edit from now on would show.

    An edit within the tick of a file's time leaves that time as it is. A fine tick is waited out.
    """
    stamps = [_stamp(file) for file in files if file.modified is not None]
    now = time.time()
    if any(abs(now - stamp.modified) < _FINE_TICK for stamp in stamps):
        time.sleep(2 * _FINE_TICK)
    return {s.path: s for s in stamps if s.modified % 1 or abs(now - s.modified) > _COARSE_TICK}
