"""After reading: which of the stored documents that did not come are removed, and which stay."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePath

from xlnet_retrieval.corpus.corpus import Corpus
from xlnet_retrieval.corpus.discovery import EXCLUDE, FOLLOW_LINKS
from xlnet_retrieval.corpus.roots import (
    Root,
    ancestors,
    is_missing,
    path_of,
    problem_of,
    source_name,
)
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.folder import index_command
from xlnet_retrieval.index.scan.changes import Scan
from xlnet_retrieval.index.scan.intake import Intake
from xlnet_retrieval.index.scan.names import whole_file_name
from xlnet_retrieval.index.scan.saving import being_saved
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import Writer
from xlnet_retrieval.storage.filters import spellings
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Deleted, Entry, Snapshot
from xlnet_retrieval.text import composed

ALWAYS_ERASED_PASSAGES = 10_000  # an index of up to this many is rewritten in a second or two
_ALL_ROOTS = ""
_NO_PRUNE = "their root has --no-prune. To undo that, name the root with --prune"
_BEFORE_UPGRADE = (
    "an earlier release stored them. Their files have gone, or are now left out. "
    "To remove them, add --prune"
)


class Cause(Enum):
    """Why a pass did not give a stored document again."""

    GONE = auto()  # its file has gone, or its record has left the file
    EMPTIED = auto()
    EXCLUDED = auto()  # the user excluded or deleted it
    LEFT_OUT = auto()  # by a default: git ignores it, or its link leads out of the roots
    SUPERSEDED = auto()  # its file is now stored under another id
    UNREAD = auto()  # its file has an error, and so may still hold it


_KEPT_BEFORE = (Cause.GONE, Cause.LEFT_OUT)  # earlier releases kept such documents


@dataclass
class Removal:
    leaving: list[Entry] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # the ids that pruning could remove
    must_erase: bool = False  # whether to rewrite the index, so that no trace of them stays
    lost_mounts: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    refusal: InputError | None = None  # to raise once all else is done


def plan_removal(writer: Writer, scan: Scan, intake: Intake) -> Removal:
    """Decide the fate of each stored document below the roots that this pass did not give."""
    if scan.corpus is None:
        return Removal()
    index, options = writer.index, writer.options
    files = _StoredFiles(index, scan, scan.corpus)
    removal = Removal(lost_mounts=files.lost_mounts, warnings=files.notes())
    absent = list(files.absent(intake))
    unconfirmed = set[str]().union(*index.read(Snapshot.unconfirmed)) if absent else set()
    staying: dict[str, list[Entry]] = defaultdict(list)  # by the reason that the user is given
    going: list[Entry] = []
    vanished: set[str] = set()  # the sources of those that go, where a save may be the reason
    for entry, cause in absent:
        outage = files.outage(entry.source) if cause in (Cause.GONE, Cause.UNREAD) else None
        if cause is Cause.SUPERSEDED:
            removal.leaving.append(entry)
        elif not scan.roots.prunes(entry.source):
            removal.kept.append(entry.id)
            if options.prune or cause is Cause.EXCLUDED:
                staying[_NO_PRUNE].append(entry)
        elif options.prune is False and cause is not Cause.EMPTIED:
            if not outage and cause is not Cause.UNREAD:
                removal.kept.append(entry.id)
        elif cause is Cause.UNREAD or (outage and not options.force):
            why = outage or f"{entry.source} has an error. Mend that file, or delete what it gave"
            staying[why].append(entry)
        elif entry.id in unconfirmed and cause in _KEPT_BEFORE and not (options.prune or outage):
            removal.kept.append(entry.id)
            staying[_BEFORE_UPGRADE].append(entry)
        else:
            going.append(entry)
            if cause is Cause.GONE or (cause is Cause.EMPTIED and entry.source in scan.due):
                vanished.add(entry.source)
    # With no later pass under these options, a file that never rests would never lose a record.
    if not writer.is_watching or options.force or options.prune:
        vanished -= intake.sources_with_text
    vanished = {source for source in vanished if not files.is_another_file_now(source)}
    saving = being_saved(scan, vanished, is_watching=writer.is_watching)
    going = [entry for entry in going if entry.source not in saving]
    removal.warnings += [f"Kept {_counted(kept)}, since {why}" for why, kept in staying.items()]
    if lost := _remove_unless_too_many(writer, scan, intake, going, removal):
        # Erasing costs as much as the whole index, and files come and go every day. Leaving one
        # out is rare, and may be meant to keep it secret.
        secret = {entry.id for entry, cause in absent if cause in (Cause.EXCLUDED, Cause.LEFT_OUT)}
        removal.must_erase = (
            any(entry.id in secret for entry in lost)
            or index.total(Snapshot.totals)["passages"] <= ALWAYS_ERASED_PASSAGES
        )
    return removal


class _StoredFiles:
    """What has become of the files from which the index holds documents."""

    def __init__(self, index: IndexShards, scan: Scan, corpus: Corpus) -> None:
        self.scan, self.corpus, self._listing = scan, corpus, corpus.plan.listing
        self._index = index
        self._listed = {f.resolved for f in corpus.plan.files if isinstance(f, Source)}
        # Format 2 stored the target of a link as the source.
        links = (each for each in self._listing.left_out.values() if each.option == FOLLOW_LINKS)
        self._targets = {each.target for each in links}
        mounts = index.head.setting(Setting.MOUNTS) or ()
        self.lost_mounts = {m for m in mounts if corpus.covers(m) and self._is_unmounted(m)}
        self._bad_roots = {
            root.resolved: _outage(root.path, problem, _force_advice(index, root))
            for root in corpus.roots
            if (problem := root.problem or self._problem_since_listing(root))
        }
        self._bad_folders = {
            link: _outage(link, "a link to nothing", "remove the link")
            for link in self._listing.dead_links
        } | {
            mount: _outage(mount, "not mounted", _force_advice(index, Root(Path(mount), mount)))
            for mount in self.lost_mounts
        }

    def notes(self) -> list[str]:
        """Say which files were left out by default, and which documents because of a delete."""
        if self.scan.changed is None:
            return []
        notes = list(self._listing.notes())
        if rows := [row for row in self.scan.deleted if row.source in self._listed]:
            notes.append(
                f"Left out {_counted(rows)} that you deleted. To undo that, name the file: "
                + index_command(self._index.folder, rows[0].source)
            )
        return notes

    def outage(self, source: str) -> str | None:
        """Say why a file may only seem to have gone: it may be on a drive that is not mounted."""
        for path in ancestors(source) if self._bad_roots or self._bad_folders else ():
            if path in self._bad_roots:
                return self._bad_roots[path]
            if path in self._bad_folders and path != source:
                return self._bad_folders[path]
        return None

    def absent(self, intake: Intake) -> Iterator[tuple[Entry, Cause]]:
        """Yield each stored document that the pass looked for and did not give, with the cause."""
        yield from ((entry, Cause.EMPTIED) for entry in intake.emptied.values())
        held = () if self.corpus.plan.narrowing else self.scan.held
        if not (causes := {source: cause for source in held if (cause := self._cause(source))}):
            return
        index = self._index
        is_derived = self.scan.changed is None  # a program made the documents from the corpus
        given = {number: list[str]() for number in range(len(index.shards))}
        given |= index.by_shard(intake.given)
        for entry in chain(*index.send(given, Shard.read, _entries_besides, list(causes))):
            was_read = entry.source in self.corpus.whole_sources
            if entry.id in intake.emptied or (was_read and is_derived and _is_a_file(entry)):
                continue
            has_new_id = (
                entry.source in intake.sources_with_text and whole_file_name(entry) == entry.id
            )
            yield entry, Cause.SUPERSEDED if has_new_id and not is_derived else causes[entry.source]

    def _cause(self, source: str) -> Cause | None:
        """Why documents of this file may be absent. None means that the pass did not look."""
        if source in self.scan.unchanged:
            return None
        if not self.corpus.covers(source):
            is_linked = self._targets and not self._targets.isdisjoint(ancestors(source))
            return Cause.LEFT_OUT if is_linked and not self.scan.roots.covers(source) else None
        if source in self.corpus.whole_sources:
            return Cause.GONE
        if self.scan.changed and self.scan.roots.excludes(source):
            is_lost = is_missing(source) and not self.outage(source)
            return Cause.GONE if is_lost else Cause.EXCLUDED
        if self.corpus.has_gone(source) or self.is_another_file_now(source):
            return Cause.GONE
        if source in self.scan.deleted_files:
            return Cause.EXCLUDED
        if source in self.scan.due or (source not in self._listed and self.outage(source)):
            return Cause.UNREAD
        return self._left_out(source) if self.scan.changed else None

    def _left_out(self, source: str) -> Cause | None:
        for path in ancestors(source) if source not in self._listed else ():
            if left_out := self._listing.left_out.get(path):
                if self.scan.roots.reads_anyway(source, path, left_out.option):
                    return None
                return Cause.EXCLUDED if left_out.option == EXCLUDE else Cause.LEFT_OUT
        return None

    def is_another_file_now(self, source: str) -> bool:
        """Whether a path now leads to a folder, or to a file that is listed under another name."""
        if source in self._listed:
            return False
        path = path_of(source)
        with suppress(OSError):
            # Where letter case does not count, the old name of a renamed file still opens it.
            other = self._by_folded_name.get(composed(source).casefold())
            if other and os.path.samefile(path, path_of(other)):  # noqa: PTH121
                return True
        return os.path.isdir(path) or source_name(os.path.realpath(path)) in self._listed  # noqa: PTH112

    @cached_property
    def _by_folded_name(self) -> dict[str, str]:
        return {composed(source).casefold(): source for source in self._listed}

    def _problem_since_listing(self, root: Root) -> str:
        """Survey a folder again, since its drive may have gone during the pass."""
        if root.resolved in self._listed or root.resolved in self.scan.held:  # it is a file
            return ""
        return "missing" if is_missing(root.path) else problem_of(root.path)

    def _is_unmounted(self, mount: str) -> bool:
        if os.path.ismount(path_of(mount)):
            return False
        below = [source for source in self.scan.held if source.startswith(mount + os.sep)]
        return bool(below) and all(map(is_missing, below))


def _entries_besides(snapshot: Snapshot, sources: list[str], ids: list[str]) -> list[Entry]:
    given = set(ids)
    return [entry for entry in snapshot.entries_from(sources) if entry.id not in given]


def _is_a_file(entry: Entry) -> bool:
    """Whether a document is a whole file, to which a program may now have given another id."""
    return PurePath(entry.source).name in spellings(entry.id.rpartition("/")[2])


def _remove_unless_too_many(
    writer: Writer, scan: Scan, intake: Intake, going: list[Entry], removal: Removal
) -> list[Entry]:
    """Add `going` to the removal, except where over half of a root's documents would be lost.

    The same limit holds for all roots together. Return the documents whose text leaves the index.
    """
    assert scan.corpus
    index, options, state, claimed = writer.index, writer.options, scan.state, intake.claimed()
    leaving = Counter(entry.content_hash for entry in going)
    copies = index.total(Snapshot.copies, list(leaving)) if going else leaving
    # A document whose text lives on has only moved, and one whose id is claimed is replaced.
    lost = [e for e in going if copies[e.content_hash] <= leaving[e.content_hash]]
    lost = [entry for entry in lost if entry.id not in claimed]
    # Without pruning these are emptied files, and one alone is no sign of a failed copy.
    is_allowed = options.force or len(lost) < (2 if options.prune is False else 1)
    refused = {} if is_allowed else _over_half(scan, scan.corpus, lost)
    kept = {entry.id for entries, _ in refused.values() for entry in entries}
    for root, (entries, message) in refused.items():
        are_empty = sum(entry.id in intake.emptied for entry in entries) * 2 > len(entries)
        if writer.is_watching or not (options.prune or are_empty):
            removal.warnings.append(f"{message} If that is right, {_force_advice(index, root)}")
        else:
            removal.refusal = InputError(f"{message} If that is right, run it again with --force")
    removal.leaving += [entry for entry in going if entry.id not in kept]
    removal.kept += [entry.id for entry in lost if entry.id in kept]
    lost = [entry for entry in lost if entry.id not in kept]
    state.is_refusing = bool(refused)
    roots = {root.resolved for root in scan.corpus.roots}
    state.lost.update(root for entry in lost for root in _roots_above(entry.source, roots))
    return lost


def _over_half(
    scan: Scan, corpus: Corpus, lost: Sequence[Entry]
) -> dict[Root | None, tuple[list[Entry], str]]:
    """Map each root that would lose over half to its documents and a message. None is all roots."""
    roots = {root.resolved: root for root in corpus.roots}
    held, losing = Counter[str](), defaultdict(list)
    for source, count in scan.held.items():
        held.update(dict.fromkeys(_roots_above(source, roots), count))
    for entry in lost:
        for path in _roots_above(entry.source, roots):
            # A file that was named by itself may go as any other file does.
            if path != entry.source or not is_missing(path):
                losing[path].append(entry)
    refused: dict[Root | None, tuple[list[Entry], str]] = {}
    reported: set[str] = set()
    for path in sorted(losing, reverse=True):  # all the roots together come last
        entries, before = [e for e in losing[path] if e.id not in reported], scan.state.lost[path]
        count, total = len(entries) + before, held[path] + before
        if entries and 2 * count > total:
            reported.update(entry.id for entry in entries)
            named = [roots[path]] if path else corpus.roots[:3]
            refused[roots.get(path)] = (
                entries,
                f"{', '.join(str(root.path) for root in named)}: the files of {count:,} of "
                f"{total:,} documents are gone, empty or left out, such as {entries[0].id!r}. That "
                f"is over half, so {'no more were' if before else 'none was'} removed; new and "
                "changed ones were indexed.",
            )
    return refused


def _roots_above(source: str, roots: Container[str]) -> list[str]:
    found = [path for path in ancestors(source) if path in roots]
    return [*found, _ALL_ROOTS] if found else []


def _force_advice(index: IndexShards, root: Root | None) -> str:
    """Advise a command that forces one root only, since another may just not be mounted."""
    if root is None:
        return "run index again with --force"
    globs = chain.from_iterable(("--include", glob) for glob in root.scope.include)
    return f"run: {index_command(index.folder, root.path, *globs, '--force')}"


def _counted(documents: Sequence[Entry] | Sequence[Deleted]) -> str:
    first, *others = (each.id for each in documents)
    return (
        f"{len(documents):,} documents (such as {first!r})" if others else f"1 document ({first!r})"
    )


def _outage(place: object, problem: str, advice: str) -> str:
    return f"{place} is {problem}. If it has gone for good, {advice}"
