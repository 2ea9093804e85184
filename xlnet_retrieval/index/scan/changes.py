"""Before reading: which files of a corpus have changed. A pass is one call of `ingest`."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from xlnet_retrieval.corpus.corpus import Corpus, replanned
from xlnet_retrieval.corpus.discovery import Listing, Skipped
from xlnet_retrieval.corpus.roots import path_of
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.index import roots
from xlnet_retrieval.index.scan import stamps
from xlnet_retrieval.index.scan.names import Names
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.writer import Incoming, Writer
from xlnet_retrieval.records import Document
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Deleted, Snapshot, SourceStamp
from xlnet_retrieval.storage.transaction import Transaction

logger = logging.getLogger(__name__)


@dataclass
class WatchState:
    """What a watcher knows beyond the stamps, and carries from one pass to the next."""

    touched: Collection[str] = ()  # paths that have changed, whatever their size and time say
    tried: dict[str, object] = field(default_factory=dict)  # each reported file's stamp or error
    clashing: set[str] = field(default_factory=set)  # files that want an id which another has
    # Counts of the documents lately removed below each root. A mass delete arrives bit by bit.
    lost: Counter[str] = field(default_factory=Counter)
    is_refusing: bool = False  # whether the last pass kept documents, because over half would go
    saving: dict[str, float] = field(default_factory=dict)  # since when each file has not rested


class Scan:
    """Compares a corpus with the index, and records its roots and stamps as the pass goes on.

    `changed` is the part of the corpus to read, with each file's name and settings in the index.
    It is None for documents that are not a corpus, which have no files to compare.
    """

    def __init__(self, writer: Writer, documents: Iterable[Document], state: WatchState) -> None:
        index, options = writer.index, writer.options
        self._writer, self._index, self.state = writer, index, state
        self.corpus = documents if isinstance(documents, Corpus) else options.origin
        self.changed: Corpus | None = None
        # These are by source.
        self.due: dict[str, Source] = {}  # the files of `changed`
        self.held: Counter[str] = Counter()  # each file's documents before the pass
        self.unchanged: dict[str, int] = {}  # the same, for the files that need no reading
        self.renamed: dict[str, str] = {}  # the names that were made longer, to be unique
        self._stamps: dict[str, SourceStamp] = {}
        self._tried: dict[str, object] = {}

        self.deleted: list[Deleted] = []  # by the user
        self.deleted_files: set[str] = set()
        self._deleted_keys: set[tuple[str, str | bytes]] = set()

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
        """Remember new roots, and forget that these documents were deleted."""
        if self._has_new_roots:  # not earlier, or a mistyped option would be remembered
            self._has_new_roots = False
            self._remember(new_roots=True)
        if self.changed is None and any(item.source for item in batch):
            # A program that gives a deleted document again wants it back.
            with self._writer.in_head() as transaction:
                for item in batch:
                    transaction.forget_deleted(item.source, item.id)

    def stamp(self, sources: set[str]) -> None:
        """Save the stamps of those of these files that were read with no error."""
        whole = sources & self.corpus.whole_sources if self.corpus else ()
        stamps.save(self._writer, (self._stamps[each] for each in whole if each in self._stamps))

    def finish(self, with_text: set[str], lost_mounts: set[str], *, has_removed: bool) -> None:
        """Remember the roots' options and mounts. `with_text` has the files that gave documents."""
        self.state.tried, self.state.touched = self._tried, ()
        if not self._is_whole:
            return
        assert self.corpus
        failed = self._stamps.keys() - self.corpus.whole_sources
        unreadable = min((failed & self.held.keys()) - with_text, default=None)
        if with_text or self.unchanged or has_removed:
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
        rows = self._index.head.read(Snapshot.deleted)
        restored = [row for row in rows if row.source in named]
        self.deleted = [row for row in rows if row.source not in named]
        self.deleted_files = {row.source for row in self.deleted if row.is_file}
        self._deleted_keys = {(row.source, row.content_hash or row.id) for row in self.deleted}
        if sources := {row.source for row in restored}:
            self._writer.everywhere(Shard.write, _forget_files, sources)
        return restored

    def _changed_part(self, corpus: Corpus, restored: list[Deleted]) -> Corpus:
        stored, touched = stamps.load(self._index) if self._is_whole else {}, self.state.touched
        for path in touched:
            stored.pop(path, None)
        due: list[Source | Skipped] = []
        for file in self.roots.with_settings(corpus.plan.files):
            if isinstance(file, Skipped):
                # A change alone does not report it again, since it may be our own log.
                if self._is_untried(str(file.path), str(file.error)):
                    due.append(file)
            elif file.resolved in self.deleted_files:
                continue
            elif file.modified is None:  # standard input, or a data set
                due.append(file)
            elif stored.get(file.resolved) == (stamp := stamps.of_file(file := as_now(file))):
                self.unchanged[file.resolved] = self.held[file.resolved]
            elif self._is_untried(file.resolved, stamp) or file.resolved in touched:
                due.append(file)
        names = Names(self._index, corpus, due, self.held, restored)
        due, self.renamed = list(map(names.named, due)), names.renamed
        self.due = {file.resolved: file for file in due if isinstance(file, Source)}
        _log_inherited_settings(self.due.values(), corpus)
        self._stamps = stamps.before_reading(self.due.values()) if self._is_whole else {}
        for source in self.due.keys() - self._stamps.keys():  # a later edit might not show
            self._tried.pop(source, None)
        return replanned(corpus, files=due, listing=Listing())

    def _is_untried(self, path: str, state: object) -> bool:
        """Note a file's state, and return whether it differs from the watcher's last pass."""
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


def as_now(file: Source) -> Source:
    """Refresh a file's size and time, since a program may keep a corpus long after listing it."""
    try:
        status = file.path.stat()
    except OSError:  # it matches no stamp, and its reader will say why
        return replace(file, modified=0.0, size=0)
    if (status.st_size, status.st_mtime) == (file.size, file.modified):
        return file
    return replace(file, size=status.st_size, modified=status.st_mtime)


def _log_inherited_settings(files: Iterable[Source], corpus: Corpus) -> None:
    given = {root.resolved: root.settings for root in corpus.roots}
    for file in files:
        if file.settings != given.get(file.root, file.settings):
            options = file.settings.to_json().items()
            spelled = ", ".join(f"{name.replace('_', ' ')} {value!r}" for name, value in options)
            logger.info("Reading files such as %s as before, with %s", file.path, spelled)
            return
