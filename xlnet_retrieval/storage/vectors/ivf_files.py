"""The vector store in files: which parts an index has on disk, and when they are written anew.

A large index has compressed (IVF) parts. Exact parts follow them, and are all that a small one has.
Each part is more than twice the size of the next of its kind, so there are few, and a passage is
written again only as often as its part grows by half. Files are never changed, only replaced.
"""

import json
import logging
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from xlnet_retrieval.errors import StorageError, check_command
from xlnet_retrieval.files import remove_stale_drafts, replace_text, writing
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Snapshot, Watermark
from xlnet_retrieval.storage.vectors.exact import OWNER_FILES, MappedPart, write_rows
from xlnet_retrieval.storage.vectors.protocol import Gpu, Saved, VectorPart, VectorStore
from xlnet_retrieval.storage.verification import first_damaged

logger = logging.getLogger(__name__)

VERSION = 2  # version 1 had compressed parts only
EXACT_PASSAGES = 100_000  # an index with fewer has no compressed parts
UNSAVED_PASSAGES = 25_000  # a write leaves fewer than this to exact search
MEMORY_PASSAGES = 1_000  # a write leaves fewer than this for each reader to load from the store
PART_PASSAGES = 16_000_000  # bounds the writer's memory
# A long write leaves more unsaved until it ends, or it would train on the same rows many times.
_UNSAVED_SHARE_MIDWAY, _MOST_UNSAVED_MIDWAY = 0.25, 1_000_000
_STATE_FILE, _LISTS = "state.json", "lists.faiss"
_NAME = re.compile("[0-9a-f]{32}")
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError, RuntimeError)


@dataclass(frozen=True)
class _SavedPart:
    name: str
    passages: int
    mark: Watermark  # its last document, and the last deletion that it has seen
    files: dict[str, list[int]]  # each one's size and CRC-32

    @property
    def is_compressed(self) -> bool:
        return _LISTS in self.files


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _verify(folder: Path, record: _SavedPart, *, whole: bool) -> None:
    """Verify every file of a part, or only what opening it must."""

    def is_intact(path: Path) -> bool:
        return _checksum(path) == record.files[path.name][1]

    part = folder / record.name
    if whole:
        damaged = next((part / name for name in record.files if not is_intact(part / name)), None)
    else:
        damaged = first_damaged(part, (part / name for name in OWNER_FILES), is_intact)
    if damaged:
        raise ValueError(f"{record.name}/{damaged.name} fails its checksum")


def _sealed(path: Path) -> list[int]:
    """Flush a file to disk, and return its size and checksum."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    return [path.stat().st_size, _checksum(path)]


class IvfStore(VectorStore):
    """Vectors in mapped files. FAISS is imported only once an index is large enough to need it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened: tuple[bytes | None, Gpu | None, Saved] = (None, None, Saved())
        self._parts: dict[str, VectorPart] = {}

    def saved(self, snapshot: Snapshot, gpu: Gpu | None) -> Saved:
        while (written := self._written(), gpu) != self._opened[:2]:
            try:
                saved = self._open(self._records(written, snapshot), gpu)
            except _UNREADABLE as error:
                saved = Saved()
                if written == self._written():  # or else the writer has just replaced them
                    logger.warning(
                        "%s Searching all vectors exactly. Run: %s",
                        self._error(error),
                        check_command(snapshot.folder(), repair=True),
                    )
            self._opened = (written, gpu, saved)
        return self._opened[2]

    def compressed_passages(self, snapshot: Snapshot) -> int:
        """Count the compressed passages. Deleted ones count until their part is rebuilt."""
        return sum(record.passages for record in self._usable(snapshot) if record.is_compressed)

    def sync(self, snapshot: Snapshot, gpu: int | None, *, more_to_come: bool) -> None:
        """Save the new passages as a part, once there are enough of them.

        A disk too full for this only gets a warning: search is then slower, but right.
        """
        records = self._usable(snapshot)
        compressed = [record for record in records if record.is_compressed]
        exact = snapshot.passages_after(_last_document(compressed))
        unsaved = snapshot.passages_after(_last_document(records))
        allowed: float = UNSAVED_PASSAGES if compressed else EXACT_PASSAGES
        if more_to_come:
            share = _UNSAVED_SHARE_MIDWAY * sum(record.passages for record in compressed)
            allowed = max(EXACT_PASSAGES, min(share, _MOST_UNSAVED_MIDWAY))
        try:
            with self._sweeping():
                if exact >= allowed:
                    self._extend(_unmerged(compressed, exact), snapshot, gpu, compress=True)
                elif unsaved >= MEMORY_PASSAGES and not more_to_come:
                    kept = compressed + _unmerged(records[len(compressed) :], unsaved)
                    self._extend(kept, snapshot, gpu, compress=False)
                elif not records:
                    self.clear()
        except StorageError as error:
            logger.warning("The newest vectors are not saved for search yet: %s", error)

    def rebuild(self, snapshot: Snapshot, gpu: int | None, *, damaged: bool) -> None:
        if (passages := snapshot.passages_after(0)) < min(MEMORY_PASSAGES, EXACT_PASSAGES):
            self.clear()
            return
        with self._sweeping():
            self._extend([], snapshot, gpu, compress=passages >= EXACT_PASSAGES)

    def clear(self) -> None:
        """Remove every saved part."""
        with self._sweeping():
            (self._folder / _STATE_FILE).unlink(missing_ok=True)

    def errors(self, snapshot: Snapshot) -> list[str]:
        written = self._written()
        snapshot.renew()
        try:
            for record in self._not_ahead(self._records(written, snapshot), snapshot):
                _verify(self._folder, record, whole=True)
        except _UNREADABLE as error:
            return [self._error(error)] if written == self._written() else []
        return []

    def close(self) -> None:
        self._opened, self._parts = (None, None, Saved()), {}

    def _error(self, error: Exception) -> str:
        cause = str(error).partition("\n")[0][:200]
        return f"{self._folder} is damaged ({cause})."

    def _written(self) -> bytes | None:
        try:
            return (self._folder / _STATE_FILE).read_bytes()
        except OSError:
            return None

    def _records(self, written: bytes | None, snapshot: Snapshot) -> list[_SavedPart]:
        """Parse and check the list of parts, or raise one of _UNREADABLE."""
        if written is None:
            return []
        state = json.loads(written)
        if state["version"] not in (1, VERSION):
            raise ValueError(f"its version is {state['version']}, and we read {VERSION}")
        if state["index"] != snapshot.setting(Setting.INDEX_ID):
            raise ValueError("it belongs to another index")
        records = [_SavedPart(**segment) for segment in state["segments"]]
        for record in records:
            if not _NAME.fullmatch(record.name) or not all(map(_is_plain_name, record.files)):
                raise ValueError("it names a file that is not ours")
            for name, (size, _) in record.files.items():
                if (self._folder / record.name / name).stat().st_size != size:
                    raise ValueError(f"{record.name}/{name} has the wrong size")
        return [replace(record, mark=Watermark(*map(int, record.mark))) for record in records]

    @staticmethod
    def _not_ahead(records: list[_SavedPart], snapshot: Snapshot) -> list[_SavedPart]:
        if records and not records[-1].mark.precedes(snapshot.vector_watermark()):
            raise ValueError("it belongs to a later state of this index")
        return records

    def _usable(self, snapshot: Snapshot) -> list[_SavedPart]:
        with suppress(*_UNREADABLE):
            return self._not_ahead(self._records(self._written(), snapshot), snapshot)
        return []

    def _open(self, records: list[_SavedPart], gpu: Gpu | None) -> Saved:
        known = self._parts if gpu is self._opened[1] else {}
        self._parts = {}

        def opened(record: _SavedPart) -> VectorPart:
            _verify(self._folder, record, whole=False)
            if not record.is_compressed:
                return MappedPart(self._folder / record.name, gpu)
            from xlnet_retrieval.storage.vectors.ivf import IvfPart

            return IvfPart(self._folder / record.name / _LISTS, gpu)

        self._parts = {r.name: known[r.name] if r.name in known else opened(r) for r in records}
        if not records:
            return Saved()
        return Saved(tuple(self._parts.values()), records[-1].mark, records[0].mark.deletion)

    def _extend(
        self, records: list[_SavedPart], snapshot: Snapshot, gpu: int | None, *, compress: bool
    ) -> None:
        """Save parts for the documents after those of `records`."""
        batches = snapshot.vectors_after(_last_document(records), min(16384, UNSAVED_PASSAGES))
        least = min(MEMORY_PASSAGES, UNSAVED_PASSAGES)
        while (left := snapshot.passages_after(_last_document(records))) >= least:
            path = self._folder / uuid.uuid4().hex
            passages, last = write_rows(path, batches, PART_PASSAGES)
            if compress and left >= UNSAVED_PASSAGES:
                from xlnet_retrieval.storage.vectors.ivf import write_lists

                logger.info("Compressing %s vectors", f"{passages:,}")
                write_lists(path / _LISTS, gpu)
            files = {file.name: _sealed(file) for file in sorted(path.iterdir())}
            mark = Watermark(last, snapshot.watermark().deletion)
            records = [*records, _SavedPart(path.name, passages, mark, files)]
            _verify(self._folder, records[-1], whole=False)  # so that no reader has to
        state = {
            "version": VERSION,
            "index": snapshot.setting(Setting.INDEX_ID),
            "segments": list(map(asdict, records)),
        }
        replace_text(self._folder / _STATE_FILE, json.dumps(state))

    @contextmanager
    def _sweeping(self) -> Iterator[None]:
        """After the block, remove the parts that were replaced or left unfinished."""
        try:
            with writing(self._folder):
                yield
        finally:
            remove_stale_drafts(self._folder)
            written = self._written() or b""
            for path in self._folder.glob("*"):
                if _NAME.fullmatch(path.name) and path.name.encode() not in written:
                    shutil.rmtree(path, ignore_errors=True)  # Windows keeps what a reader has open


def _unmerged(records: list[_SavedPart], new: int) -> list[_SavedPart]:
    """Return the parts that stay as they are when `new` passages are saved after them."""
    kept = list(records)
    while kept and kept[-1].passages <= min(2 * new, PART_PASSAGES - new):
        new += kept.pop().passages
    return kept


def _is_plain_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z]+(\.faiss)?", name))


def _last_document(records: list[_SavedPart]) -> int:
    return records[-1].mark.document if records else 0
