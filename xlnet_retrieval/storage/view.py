"""Giving each search one consistent state of the store and of the files derived from it."""

import logging
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import writing
from xlnet_retrieval.storage.integrity import inverted_file_errors
from xlnet_retrieval.storage.lexical import files
from xlnet_retrieval.storage.lexical.bm25 import InvertedIndex
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.protocol import Vectors
from xlnet_retrieval.storage.vectors.stores import VectorStores, cuda_number

if TYPE_CHECKING:
    import torch

    from xlnet_retrieval.encoder.engine import Engine

logger = logging.getLogger(__name__)

LEXICAL_FOLDER = "lexical"
LEXICAL_LOCK = "lexical.lock"
_LINKED_BYTES = 1 << 20


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    inverted: InvertedIndex
    vectors: Vectors | None


class Views:
    """Whoever first finds the word index behind the store brings it level, reader or not."""

    def __init__(self, folder: Path, store: Store, width: int) -> None:
        self._folder, self._store = folder, store
        self._lock = threading.Lock()
        self._inverted: tuple[object, InvertedIndex] | None = None
        self._on_disk = True  # whether that inverted is
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self.vectors = VectorStores(folder, store, width)
        self.device: torch.device | None = None  # the encoder's, once there is one

    @contextmanager
    def current(self, engine: "Engine | None" = None, *, dense: bool = False) -> Iterator[View]:
        """With an engine or `dense`, the view has vectors too."""
        with self._store.snapshot() as snapshot:
            # A snapshot is fixed by its first read. That happens under the lock, so each view is
            # at least as new as the one before.
            with self._lock:
                inverted, vectors = self._searchable_inverted(snapshot), None
                if engine or dense:
                    saved = self.vectors.saved(snapshot, self.device)
                    if not saved.mark.precedes(
                        snapshot.watermark()
                    ):  # the writer has just moved on
                        snapshot.renew()
                        inverted = self._searchable_inverted(snapshot)
                    vectors = self.vectors.at(snapshot, saved, self.device)
            yield View(snapshot, inverted, vectors)

    def sync(self) -> None:
        """Level the files themselves, or raise."""
        with self._store.snapshot() as snapshot, self._lock:
            if not self._on_disk:
                self._inverted = None
            self._synced_inverted(snapshot)

    def save(self, *, more_to_come: bool = False) -> None:
        """Level the saved vectors too. For the writer only."""
        self.sync()
        self.save_vectors(more_to_come=more_to_come)

    def save_vectors(self, *, more_to_come: bool) -> None:
        with self._store.snapshot() as snapshot:
            vector_store = self.vectors.vector_store(snapshot)
            vector_store.sync(snapshot, cuda_number(self.device), more_to_come=more_to_come)

    def rebuild(self, *, damaged: bool = False) -> None:
        """Make the derived files anew while readers use the old ones. For the writer only."""
        with self._store.snapshot() as snapshot:
            files.rebuild(self._folder / LEXICAL_FOLDER, snapshot, self._file_lock())
            with self._lock:
                self._inverted = None
            vector_store = self.vectors.vector_store(snapshot)
            vector_store.rebuild(snapshot, cuda_number(self.device), damaged=damaged)

    def sweep(self) -> None:
        """Remove what an interrupted `rebuild` left. For the writer only."""
        with writing(self._folder), self._file_lock():
            files.sweep(self._folder / LEXICAL_FOLDER)

    def file_errors(self) -> list[str]:
        with self._store.snapshot() as snapshot:
            with nullcontext() if self._store.read_only else self._file_lock():
                faults = list(inverted_file_errors(self._folder / LEXICAL_FOLDER, snapshot))
            return faults + self.vectors.vector_store(snapshot).errors(snapshot)

    def _file_lock(self) -> FileLock:
        return FileLock(self._writable_folder() / LEXICAL_LOCK)

    def _searchable_inverted(self, snapshot: Snapshot) -> InvertedIndex:
        try:
            return self._synced_inverted(snapshot)
        except StorageError as error:  # a full disk must not stop searches
            logger.warning("Building the word index in memory, because of this: %s", error)
            return self._keep(snapshot, files.in_memory(snapshot), on_disk=False)

    def _synced_inverted(self, snapshot: Snapshot) -> InvertedIndex:
        folder = self._writable_folder() / LEXICAL_FOLDER
        if self._inverted and self._inverted[0] == files.stamp(folder, snapshot):
            return self._inverted[1]
        with writing(folder), self._file_lock():
            snapshot.renew()  # the files may have moved on while we waited
            return self._keep(snapshot, files.sync(folder, snapshot))

    def _keep(
        self, snapshot: Snapshot, inverted: InvertedIndex, on_disk: bool = True
    ) -> InvertedIndex:
        stamp = files.stamp(self._writable_folder() / LEXICAL_FOLDER, snapshot)
        self._inverted, self._on_disk = (stamp, inverted), on_disk
        return inverted

    def _writable_folder(self) -> Path:
        """tantivy writes a lock file even to read, so a read-only index is searched in a copy."""
        if not self._store.read_only:
            return self._folder
        if self._scratch is None:
            self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            source, copy = self._folder / LEXICAL_FOLDER, Path(self._scratch.name, LEXICAL_FOLDER)
            with suppress(OSError):  # what is missing is rebuilt
                for file in filter(Path.is_file, source.rglob("*")):
                    target = copy / file.relative_to(source)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    _mirror(file, target, link=not self._store.is_in_use())
        return Path(self._scratch.name)

    def close(self) -> None:
        with self._lock:
            self._inverted = None
            self.vectors.close()
            if self._scratch is not None:
                self._scratch.cleanup()


def _mirror(file: Path, target: Path, *, link: bool) -> None:
    """Large files never change, so a link will do, unless a writer may remove them."""
    if link and file.stat().st_size >= _LINKED_BYTES:
        with suppress(OSError):  # Windows lets few users make links
            target.symlink_to(file)
            return
    shutil.copyfile(file, target)
