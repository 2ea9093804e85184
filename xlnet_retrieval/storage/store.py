"""The store: the SQLite file from which an index's other files are derived."""

import logging
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from xlnet_retrieval.errors import StorageError, require_known_version
from xlnet_retrieval.files import is_writable
from xlnet_retrieval.storage import connections
from xlnet_retrieval.storage.connections import (
    BUSY_MILLISECONDS,
    ChangedError,
    Connection,
    reporting,
)
from xlnet_retrieval.storage.migration import migrate
from xlnet_retrieval.storage.schema import (
    APPLICATION_ID,
    FORMAT_VERSION,
    OLDEST_SEARCHED,
    SCHEMA,
    Setting,
)
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction

logger = logging.getLogger(__name__)

STORE_FILE = "index.sqlite"
_CHECKPOINT_MILLISECONDS = 200


def create_store(folder: Path, settings: Mapping[Setting, object]) -> None:
    """Make a store in `folder` that holds these settings and no documents."""
    connections.require_sqlite()
    path = folder / STORE_FILE
    with reporting(path), closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCHEMA)
        Transaction(connection).set_all(settings)
        connection.commit()


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _checkpoint(connection: Connection, milliseconds: int) -> bool:
    connection.execute(f"PRAGMA busy_timeout = {milliseconds}")
    is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")
    return not is_busy


class Store:
    """An open store, for one writer and any number of readers.

    Each snapshot and transaction borrows a connection, so threads may share it.
    """

    def __init__(self, folder: Path) -> None:
        connections.require_sqlite()
        self._path = folder / STORE_FILE
        self.read_only = not (is_writable(folder) and os.access(self._path, os.W_OK))
        self._inode, self._replaced = _inode(self._path), False
        self.index_id: str | None = None
        # Readers without write access need the write-ahead log's files, so closing leaves them.
        # A search must not add them where there were none.
        self._keep_log = connections.log_size(self._path) is not None
        self._idle: list[Connection] = []
        self._borrowed = 0
        self._lock = threading.Lock()
        self._one_transaction = threading.RLock()  # SQLite would poll, and give up in the end
        self._closed = False
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._copied_at: object = None
        with self.snapshot() as snapshot:  # a file of another kind is refused here
            is_old = snapshot.format_version() < OLDEST_SEARCHED
        if is_old and self.read_only:
            self._migrate_a_copy()
        elif is_old:
            with self.transaction():
                pass

    def _migrate_a_copy(self) -> None:
        """Read a migrated copy from now on, since this program may not migrate the original."""
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        copy, stamp = Path(scratch.name, STORE_FILE), self._write_stamp()
        with self._connection() as original, closing(sqlite3.connect(copy)) as target:
            original.backup(target)
            target.execute("BEGIN")
            migrate(target, Snapshot(target).format_version())
            target.commit()
        while self._idle:
            self._idle.pop().close()
        self._scratch, self._copied_at = scratch, stamp

    def _write_stamp(self) -> object:
        """Return a value that changes when another program writes to the file."""
        return connections.file_stamp(self._path), connections.log_size(self._path) or 0

    def is_replaced(self) -> bool:
        """Whether the file is gone, or holds another index now. It stays true once it is."""
        with suppress(StorageError), self._connection() as connection:
            self.require_own(Snapshot(connection))
        return self._replaced

    def require_own(self, snapshot: Snapshot) -> None:
        """Refuse a snapshot of another index than the one that was opened."""
        index_id = snapshot.setting(Setting.INDEX_ID)
        if self.index_id not in (None, index_id):
            self._replaced = True
            raise self.replaced_error()
        self.index_id = index_id

    def require_current(self) -> None:
        """Refuse to go on if the file was removed or replaced."""
        if self.is_replaced():
            raise self.replaced_error()

    def is_in_use(self) -> bool:
        """Whether a writer has the store open, or was killed before it could close it."""
        return bool(connections.log_size(self._path))

    def _has_moved(self) -> bool:
        is_outdated_copy = self._scratch and self._write_stamp() != self._copied_at
        if is_outdated_copy or _inode(self._path) != self._inode:
            self._replaced = True
        return self._replaced

    def replaced_error(self) -> StorageError:
        """Make the error for a store that was removed or replaced."""
        folder = self._path.parent
        return ChangedError(
            f"{folder} was removed or replaced while it was open; open it again", path=folder
        )

    def _connect(self, writing: bool) -> Connection:
        if self._scratch:
            connection = connections.connect(Path(self._scratch.name, STORE_FILE), writing=False)
        elif self.read_only:
            connection = connections.connect_read_only(self._path)
        else:
            connection = connections.connect(self._path, writing=writing)
        try:
            self._identify(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _identify(self, connection: Connection) -> None:
        """Check that a new connection is to an index that we can read, and to the same one."""
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION_ID:
            raise StorageError(f"{self._path} is not an xlnet-retrieval index", path=self._path)
        require_known_version(self._path, version, FORMAT_VERSION)
        self.require_own(Snapshot(connection))

    @contextmanager
    def _connection(self, writing: bool = False) -> Iterator[Connection]:
        with reporting(self._path):
            with self._lock:
                if self._closed:
                    raise StorageError(f"{self._path.parent} is closed; open it again")
                if self._has_moved():
                    raise self.replaced_error()
                connection = self._idle.pop() if self._idle else self._connect(writing)
                self._borrowed += 1
                self._keep_log |= writing
            reusable = False
            try:
                yield connection
                connection.rollback()
                reusable = connection.reusable
            finally:
                with self._lock:
                    self._borrowed -= 1
                    if reusable and not self._closed:
                        self._idle.append(connection)
                    else:  # after an error, a half-read cursor could pin an old snapshot
                        connection.close()
                connections.require_unchanged(connection, self._path)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """Read the store in one consistent state, whatever is written meanwhile."""
        with self._connection() as connection:
            connection.execute("BEGIN")
            yield Snapshot(connection)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Change the store, and commit if the block succeeds. An older format is migrated first."""
        with self._one_transaction, self._connection(writing=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            transaction = Transaction(connection)
            # Asked each time: a newer release may have migrated it since this connection was made.
            version = transaction.format_version()
            require_known_version(self._path, version, FORMAT_VERSION)
            self.require_own(transaction)
            if version < FORMAT_VERSION:
                logger.info(
                    "Upgrading %s to format %d, which earlier releases cannot open",
                    *(self._path.parent, FORMAT_VERSION),
                )
                migrate(connection, version)
                connection.commit()
                connection.execute("BEGIN IMMEDIATE")
            yield transaction
            connection.commit()

    def shrink(self, *, repack: bool) -> None:
        """Give free pages back to the disk. `repack` also fills half-empty ones, by rewriting all.

        Readers go on meanwhile. While one is reading, the file shrinks only at a later checkpoint.
        """
        with self._connection(writing=True) as connection:
            if repack or connection.execute("PRAGMA freelist_count").fetchone()[0]:
                connection.executescript("VACUUM" if repack else "PRAGMA incremental_vacuum")
                _checkpoint(connection, _CHECKPOINT_MILLISECONDS)

    def empty_log(self, milliseconds: int) -> bool:
        """Move the write-ahead log into the file. Return false if a reader outlasted the wait."""
        with self._connection(writing=True) as connection:
            return _checkpoint(connection, milliseconds)

    def overwrite_with(self, other: "Store") -> None:
        """Replace the contents with another store's, in one commit. Open it again afterwards."""
        with other._connection() as source, self._connection(writing=True) as target:  # noqa: SLF001
            source.backup(target)
            _checkpoint(target, _CHECKPOINT_MILLISECONDS)

    def close(self) -> None:
        """Close the idle connections now, and each borrowed one when it comes back."""
        with self._lock:
            self._closed = True
            if self._idle and self._keep_log and not (self.read_only or self._has_moved()):
                connections.close_keeping_log(self._idle, self._path)
            while self._idle:
                self._idle.pop().close()
            if self._scratch:
                self._scratch.cleanup()
