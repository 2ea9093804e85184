"""Views: one consistent state of the store and of the files derived from it."""

import glob
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import writing
from xlnet_retrieval.storage.connections import ChangedError
from xlnet_retrieval.storage.lexical import files
from xlnet_retrieval.storage.lexical.bm25 import DamageError, InvertedIndex
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.store import STORE_FILE, Store
from xlnet_retrieval.storage.vectors.protocol import Vectors
from xlnet_retrieval.storage.vectors.stores import VECTORS_FOLDER, VectorStores, cuda_number

if TYPE_CHECKING:
    import tempfile

    import torch

    Device = Callable[[], torch.device | None]  # gives the encoder's device, if that is a GPU

logger = logging.getLogger(__name__)

LEXICAL_FOLDER = "lexical"
LEXICAL_LOCK = "lexical.lock"
_LINKED_BYTES = 1 << 20
_LOCK_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class View:
    """All that one search reads, at one watermark."""

    snapshot: Snapshot
    inverted: InvertedIndex
    vectors: Vectors | None


class Views:
    """Makes the views of an index, and keeps its derived files in sync with the store.

    Any process that finds the inverted index behind the store updates it, even a reader.
    """

    def __init__(
        self, folder: Path, store: Store, width: int, device: "Device" = lambda: None
    ) -> None:
        self._folder, self._store = folder, store
        self._lock = threading.Lock()
        self._inverted: tuple[object, InvertedIndex] | None = None
        self._on_disk = True  # false while the inverted index is one built in memory
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self.vectors = VectorStores(folder, store, width)
        self.device = device

    @contextmanager
    def current(self, *, dense: bool = False) -> Iterator[View]:
        """Yield the newest view. With `dense`, it has vectors too."""
        with self._snapshot() as snapshot:
            # A snapshot is fixed by its first read. That happens under the lock, so each view is
            # at least as new as the one before.
            with self._lock:
                inverted, vectors = self._searchable_inverted(snapshot), None
                if dense:
                    saved = self.vectors.saved(snapshot, self.device())
                    if not saved.mark.precedes(snapshot.watermark()):
                        # The writer has just moved on.
                        snapshot.renew()
                        inverted = self._searchable_inverted(snapshot)
                    vectors = self.vectors.at(snapshot, saved, self.device())
            yield View(snapshot, inverted, vectors)

    def sync(self) -> None:
        """Sync the inverted index's files with the store. Unlike a search, fail on a full disk."""
        with self._snapshot() as snapshot, self._lock:
            if not self._on_disk:
                self._inverted = None
            self._synced_inverted(snapshot)

    def save(self) -> None:
        """Sync the inverted index and the vector store. For the writer only."""
        self.sync()
        self.save_vectors(more_to_come=False)

    def save_vectors(self, *, more_to_come: bool) -> None:
        """Sync the vector store. For the writer only."""
        with self._store.snapshot() as snapshot:
            vector_store = self.vectors.vector_store(snapshot)
            vector_store.sync(snapshot, cuda_number(self.device()), more_to_come=more_to_come)

    def rebuild(self, *, damaged: bool = False) -> None:
        """Make the derived files anew while readers use the old ones. For the writer only."""
        with self._store.snapshot() as snapshot:
            files.rebuild(self._folder / LEXICAL_FOLDER, snapshot, self._file_lock)
            with self._lock:
                self._inverted = None
            vector_store = self.vectors.vector_store(snapshot)
            vector_store.rebuild(snapshot, cuda_number(self.device()), damaged=damaged)

    def take_over(self, folder: Path, is_due: Callable[[], bool], also: Callable[[], None]) -> None:
        """Replace the store and the derived files with those in `folder`, then call `also`.

        The new files must come from `rebuild`, so that their names differ from the old ones.
        Several programs may call this at once, so `is_due` is asked under a lock. A second call
        finishes one that was killed.
        """
        with writing(self._folder), self._file_lock():
            if not is_due():
                return
            self._store.require_current()
            with closing(Store(folder)) as store:
                if store.index_id != self._store.index_id:
                    self.vectors.files.clear()
                    self._store.overwrite_with(store)
            for name in (LEXICAL_FOLDER, VECTORS_FOLDER):
                # Folders first, so that no state file names one that has yet to move.
                for path in sorted(folder.glob(f"{name}/*"), key=Path.is_file):
                    (self._folder / name).mkdir(exist_ok=True)
                    path.replace(self._folder / name / path.name)
            files.sweep(self._folder / LEXICAL_FOLDER)
            also()

    def sweep(self) -> None:
        """Remove what an interrupted `rebuild` left. For the writer only."""
        with writing(self._folder), self._file_lock():
            files.sweep(self._folder / LEXICAL_FOLDER)

    def file_errors(self) -> list[str]:
        """Verify the derived files, and return a sentence for each error."""
        with self._store.snapshot() as snapshot:
            with nullcontext() if self._store.read_only else self._file_lock():
                errors = list(files.errors(self._folder / LEXICAL_FOLDER, snapshot))
            return errors + self.vectors.vector_store(snapshot).errors(snapshot)

    @contextmanager
    def _file_lock(self) -> Iterator[None]:
        """Wait for the lock on the inverted index's files.

        Taking the lock would create a removed folder again, so each try first checks the store.
        """
        from filelock import FileLock, Timeout  # most searches take no lock

        lock = FileLock(self._writable_folder() / LEXICAL_LOCK)
        while not lock.is_locked:
            self._store.require_current()
            try:
                lock.acquire(timeout=0)
            except Timeout:
                time.sleep(_LOCK_PAUSE_SECONDS)
        if not (self._folder / STORE_FILE).exists():  # it went after that check
            lock.release()
            with suppress(OSError):
                (self._folder / LEXICAL_LOCK).unlink(missing_ok=True)
                self._folder.rmdir()
            raise self._store.replaced_error()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _snapshot(self) -> Iterator[Snapshot]:
        """Take a snapshot. If the file changes under it, drop all that was cached from it."""
        try:
            with self._store.snapshot() as snapshot:
                yield snapshot
        except ChangedError:
            self.close()
            raise

    def _searchable_inverted(self, snapshot: Snapshot) -> InvertedIndex:
        try:
            inverted = self._synced_inverted(snapshot)
        except DamageError:
            raise
        except StorageError as error:  # a full disk must not stop searches
            self._store.require_current()
            logger.warning("Building the inverted index in memory, because of this: %s", error)
            inverted = self._keep(snapshot, files.in_memory(snapshot), on_disk=False)
        self._store.require_own(snapshot)  # `reencode` changes the model within the same file
        return inverted

    def _synced_inverted(self, snapshot: Snapshot) -> InvertedIndex:
        folder = self._writable_folder() / LEXICAL_FOLDER
        if self._inverted and self._inverted[0] == files.stamp(folder, snapshot):
            return self._inverted[1]
        if inverted := files.open_if_synced(folder, snapshot):
            return self._keep(snapshot, inverted)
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
        """Return the index's folder, or a scratch copy if it is read-only.

        tantivy writes a lock file even to read.
        """
        if not self._store.read_only:
            return self._folder
        if self._scratch is None:
            import tempfile

            self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            copy = Path(self._scratch.name, LEXICAL_FOLDER)
            _mirror(self._folder / LEXICAL_FOLDER, copy, link=not self._store.is_in_use())
        return Path(self._scratch.name)

    def close(self) -> None:
        with self._lock:
            self._inverted = None
            self.vectors.close()
            if self._scratch is not None:
                self._scratch.cleanup()
                self._scratch = None


def _mirror(source: Path, copy: Path, *, link: bool) -> None:
    """Copy the inverted index's files, or with `link` make links to the large ones.

    A writer may be at work. The state files are copied before the segments that they name, so
    the copy never claims more than it holds, and whatever it lacks is rebuilt.
    """
    for pattern in (files.STATE_FILE, "*/meta.json", "*/*"):
        # `Path.glob` raises if the writer removes a folder.
        for name in glob.iglob(pattern, root_dir=source, include_hidden=True):  # noqa: PTH207
            file, target = source / name, copy / name
            with suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                if link and file.stat().st_size >= _LINKED_BYTES:
                    with suppress(OSError):  # Windows lets few users make links
                        target.symlink_to(file)
                if not target.exists():
                    status = file.stat()  # with its time, a verified file is not read again
                    shutil.copyfile(file, target)
                    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
