"""The inverted index's files, which are derived from the store and kept in sync with it.

BM25's statistics are those of one tantivy index, so each size of unit has its own: whole documents,
windows of several passages, and single passages.
"""

import json
import logging
import re
import shutil
import time
import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import tantivy

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import remove_stale_drafts, replace_text, writing
from xlnet_retrieval.storage.lexical import checksums
from xlnet_retrieval.storage.lexical.analysis import forms_of, normalise
from xlnet_retrieval.storage.lexical.bm25 import (
    SCHEMA,
    TOKENIZER,
    Bm25,
    InvertedIndex,
    damage_error,
    reporting,
)
from xlnet_retrieval.storage.lexical.names import file_name
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, Snapshot, Watermark
from xlnet_retrieval.storage.verification import first_damaged

logger = logging.getLogger(__name__)

# Raise it when units or analysis change: older files are then rebuilt.
VERSION = 4
WINDOW_PASSAGES, WINDOW_STRIDE = 8, 4
STATE_FILE = "state.json"
UNREADABLE = (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError)
_GENERATION = re.compile("(-[0-9a-f]{8})?")
_DOCUMENTS, _PASSAGES = 0, 2  # their positions in `InvertedIndex`
# It is given terms, so that a text is analysed once and not for each size of unit.
_AT_SPACES = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace()).build()
_WRITER_HEAP = 32_000_000
_FILE_IN_USE = re.compile(r"\(os error (?:5|32)\)")  # Windows: access denied, sharing violation
_RETRY_PAUSES = (0.02, 0.1, 0.3)  # seconds


@dataclass(frozen=True)
class State:
    """The record in state.json: the files' watermark, how they were made, and their generation.

    A generation is the ending of their folders' names. Each rebuild starts a new one.
    """

    mark: Watermark
    version: int
    index: str
    language: str = "english"  # version 1 recorded neither of these
    generation: str = ""

    @classmethod
    def of(cls, snapshot: Snapshot, generation: str = "") -> "State":
        index_id = snapshot.setting(Setting.INDEX_ID)
        return cls(snapshot.watermark(), VERSION, index_id, snapshot.language(), generation)

    @classmethod
    def read(cls, folder: Path) -> "State":
        """Read the record, or raise one of UNREADABLE."""
        state = cls(**json.loads((folder / STATE_FILE).read_bytes()))
        if not _GENERATION.fullmatch(state.generation):
            raise ValueError("it names a folder that is not ours")
        return replace(state, mark=Watermark(*map(int, state.mark)))

    def write(self, folder: Path) -> None:
        replace_text(folder / STATE_FILE, json.dumps(asdict(self)))

    def folders(self, folder: Path) -> list[Path]:
        return [folder / f"{unit}{self.generation}" for unit in InvertedIndex._fields]

    def precedes(self, other: "State") -> bool:
        """Whether `other` is the same store, now or later."""
        return self.mark.precedes(other.mark) and self.index == other.index

    def is_made_like(self, other: "State") -> bool:
        return (self.version, self.language) == (other.version, other.language)


def stamp(folder: Path, snapshot: Snapshot) -> object:
    """Return a value that changes whenever `sync` would give another inverted index."""
    written = None
    with suppress(OSError):
        written = (folder / STATE_FILE).read_bytes()
    return snapshot.watermark(), snapshot.language(), written


def open_if_synced(folder: Path, snapshot: Snapshot) -> InvertedIndex | None:
    """Open the files with no lock, if they are sound and in sync. It renews `snapshot`.

    Nobody changes such files until the store or their record has changed.
    """

    def standing() -> tuple[State, int]:
        return State.read(folder), (folder / STATE_FILE).stat().st_mtime_ns

    with suppress(OSError, StorageError, *UNREADABLE), reporting(snapshot.folder(), folder):
        state, _ = before = standing()
        if state == State.of(snapshot, state.generation):
            inverted = _synced(_open(folder, state, snapshot), snapshot, state.mark)
            snapshot.renew()
            if standing() == before and state == State.of(snapshot, state.generation):
                return inverted
    return None


def sync(folder: Path, snapshot: Snapshot) -> InvertedIndex:
    """Update the files in `folder` to `snapshot`, and open them. The caller holds their lock."""
    wanted = State.of(snapshot)
    with _writing(folder, snapshot):
        try:
            state = State.read(folder)
            if not (state.precedes(wanted) and state.is_made_like(wanted)):
                raise ValueError("derived from another store, or in another way")
            indexes = _open(folder, state, snapshot)
        except UNREADABLE:
            if (folder / STATE_FILE).exists():
                logger.info("Rebuilding %s from the stored text", folder)
            (folder / STATE_FILE).unlink(missing_ok=True)
            state = replace(wanted, mark=Watermark())
            indexes = _create(state.folders(folder))
            state.write(folder)
        inverted = _synced(indexes, snapshot, state.mark)
        if state.mark != wanted.mark:
            _seal(folder, state, snapshot)
            replace(state, mark=wanted.mark).write(folder)
        return inverted


def in_memory(snapshot: Snapshot) -> InvertedIndex:
    """Build an inverted index in memory, for when nothing can be written."""
    with reporting(snapshot.folder()):
        return _synced(
            [tantivy.Index(SCHEMA) for _ in InvertedIndex._fields], snapshot, Watermark()
        )


def rebuild(
    folder: Path, snapshot: Snapshot, lock: Callable[[], AbstractContextManager[object]]
) -> None:
    """Build new files beside those in use, and take `lock` only to change over.

    The caller keeps the store from changing.
    """
    state = State.of(snapshot, f"-{uuid.uuid4().hex[:8]}")
    with _writing(folder, snapshot):
        try:
            _synced(_create(state.folders(folder)), snapshot, Watermark())
            _seal(folder, state, snapshot)
            with lock():
                state.write(folder)
        finally:
            with lock():
                sweep(folder)


def sweep(folder: Path) -> None:
    """Remove drafts and unused generations. For the writer only, who holds the lock."""
    remove_stale_drafts(folder)
    used = []
    with suppress(*UNREADABLE):
        used = State.read(folder).folders(folder)
    for unit in InvertedIndex._fields:
        for path in folder.glob(f"{unit}*"):
            if _GENERATION.fullmatch(path.name.removeprefix(unit)) and path not in used:
                shutil.rmtree(path, ignore_errors=True)  # Windows keeps what a reader has open


def errors(folder: Path, snapshot: Snapshot) -> Iterator[str]:
    """Verify every file, and yield a sentence for each error. Being behind the store is none.

    The caller keeps the files from changing.
    """
    try:
        state = State.read(folder)
    except UNREADABLE:
        if snapshot.watermark() != Watermark():
            yield f"{folder / STATE_FILE} is missing or damaged."
        return
    if not state.precedes(State.of(snapshot)):
        yield f"{folder} belongs to another index, or to a later state of this one."
        return
    for index in state.folders(folder):
        try:
            for path in checksums.files_in_use(index):
                if not checksums.is_intact(path):
                    raise ValueError(f"{path.name} fails its checksum")
            tantivy.Index.open(str(index))
        except UNREADABLE as error:
            cause = str(error).partition("\n")[0][:200]
            yield f"{index} is missing or damaged ({cause})."


def unit_starts(passages: int) -> list[tuple[int, Sequence[int]]]:
    """For each index, return the passages in a unit and the first passage of each unit."""
    sizes = ((passages, 1), (WINDOW_PASSAGES, WINDOW_STRIDE), (1, 1))
    return [
        (size, (*range(0, passages - size, stride), max(0, passages - size)))
        for size, stride in sizes
    ]


@contextmanager
def _writing(folder: Path, snapshot: Snapshot) -> Iterator[None]:
    with writing(folder), reporting(snapshot.folder(), folder):
        yield


def _open(folder: Path, state: State, snapshot: Snapshot) -> list[tantivy.Index]:
    """Open the indexes once their files are verified: on a damaged one, tantivy panics."""
    _verify(folder, state, snapshot)
    return [tantivy.Index.open(str(path)) for path in state.folders(folder)]


def _verify(folder: Path, state: State, snapshot: Snapshot) -> None:
    for index in state.folders(folder):
        if path := first_damaged(index, checksums.files_in_use(index), checksums.is_intact):
            raise damage_error(snapshot.folder(), path)


def _seal(folder: Path, state: State, snapshot: Snapshot) -> None:
    """Make new files quick to open, also for a reader that cannot write."""
    _verify(folder, state, snapshot)
    for index in state.folders(folder):
        # tantivy keeps its lists from other accounts, which would have to build all anew.
        for name in ("meta.json", ".managed.json"):
            with suppress(OSError):
                (index / name).chmod(index.stat().st_mode & 0o666)


def _create(folders: list[Path]) -> list[tantivy.Index]:
    for path in folders:
        with suppress(FileNotFoundError):
            shutil.rmtree(path)
        path.parent.mkdir(exist_ok=True)  # but never the index's own folder
        path.mkdir()
    return [tantivy.Index(SCHEMA, str(path)) for path in folders]


def _synced(indexes: list[tantivy.Index], snapshot: Snapshot, seen: Watermark) -> InvertedIndex:
    for index in indexes:
        index.register_tokenizer(TOKENIZER, _AT_SPACES)
        index.config_reader("manual")
    if seen != snapshot.watermark():
        _replay_with_retries(indexes, snapshot, seen)
    home = snapshot.folder()
    return InvertedIndex(*(Bm25(index.searcher(), home) for index in indexes))


def _replay_with_retries(indexes: list[tantivy.Index], snapshot: Snapshot, seen: Watermark) -> None:
    """Retry when Windows refuses to replace a file because another thread has it open."""
    for pause in _RETRY_PAUSES:
        try:
            return _replay(indexes, snapshot, seen)
        except ValueError as error:
            if not _FILE_IN_USE.search(str(error)):
                raise
        time.sleep(pause)
    return _replay(indexes, snapshot, seen)


def _replay(indexes: list[tantivy.Index], snapshot: Snapshot, seen: Watermark) -> None:
    """Apply the additions and deletions after `seen`.

    It is safe to repeat, since whatever an interrupted replay added is deleted first.
    """
    language = snapshot.language()
    unseen = tantivy.Query.range_query(
        SCHEMA, "document", tantivy.FieldType.Integer, lower_bound=seen.document + 1
    )
    deleted = tantivy.Query.term_set_query(SCHEMA, "document", snapshot.deletions_after(seen))
    with ExitStack() as stack:
        writers = []
        for index in indexes:
            writers.append(writer := index.writer(_WRITER_HEAP, num_threads=1))
            stack.callback(writer.wait_merging_threads)  # also what frees tantivy's lock
            # An interrupted commit leaves files under the very names that this one will want.
            writer.garbage_collect_files()
            writer.delete_documents_by_query(unseen)
            writer.delete_documents_by_query(deleted)
        for entry in snapshot.entries_after(seen):
            name = file_name(entry)
            for which, passage, text in _units(snapshot, entry, name.stem, language):
                unit = tantivy.Document()
                unit.add_integer("document", entry.number)
                unit.add_integer("passage", passage)
                unit.add_text("text", text)
                if which == _DOCUMENTS and name.full:
                    # With and without its extension, since codes end at different places.
                    unit.add_text("name", normalise(f"{name.full} {name.stem}", language))
                writers[which].add_document(unit)
        for writer in writers:
            writer.commit()
    for index in indexes:
        index.reload()


def _units(
    snapshot: Snapshot, entry: Entry, name: str, language: str
) -> Iterator[tuple[int, int, str]]:
    """Yield a document's units as (position in `InvertedIndex`, first passage, normalised text).

    The title opens the first unit of each size. So does the file's name, but for passages: it says
    nothing of which one to show.
    """
    text, offsets = snapshot.text(entry), snapshot.offsets(entry.passage_numbers)
    starts = [0, *(start for start, _ in offsets[1:])]
    # A tokenizer may leave a last combining accent out of its offsets.
    ends = [*(end for _, end in offsets[:-1]), len(text)]
    forms = sorted(forms_of(text, language))  # once, and also those that a passage's end cuts
    places = [form.start for form in forms]
    # No word crosses white space, so a unit's terms are those of its spans between such cuts.
    cuts = [at for at in range(1, len(starts)) if text[ends[at - 1] : starts[at]].isspace()]

    @cache
    def terms(first: int, stop: int) -> str:
        start, end = starts[first], ends[stop - 1]
        within = forms[bisect_left(places, start) : bisect_left(places, end)]
        return normalise(text[start:end], language, within)

    for which, (size, firsts) in enumerate(unit_starts(len(offsets))):
        opening = entry.title if which == _PASSAGES else f"{name}\n{entry.title}"
        for first in firsts:
            stop = min(first + size, len(ends))
            bounds = [first, *cuts[bisect_left(cuts, first + 1) : bisect_left(cuts, stop)], stop]
            unit = " ".join(map(terms, bounds, bounds[1:]))
            unit = unit if first else f"{normalise(opening, language)} {unit}"
            yield which, entry.first_passage + first, unit
