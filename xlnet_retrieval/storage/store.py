"""The SQLite file that holds an index's truth. One writer, any number of readers."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.storage.schema import APPLICATION_ID, FORMAT_VERSION, SCHEMA
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction

STORE_FILE = "index.sqlite"
_BUSY_MILLISECONDS = 30_000
_DAMAGED = " It is damaged: restore a copy, or index the corpus into a new folder."
_NO_ROOM = " What was committed is safe. If the disk is full, free some space and run this again."
_REMEDIES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_FULL: _NO_ROOM,
    sqlite3.SQLITE_IOERR: _NO_ROOM,
}


def _remedy(error: sqlite3.Error) -> str:
    return _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")


class _ReadOnlyConnection(sqlite3.Connection):
    """Can only read, and is never kept: the disk may have room again for the next one."""


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path}: {str(error)[:200]}.{_remedy(error)}") from error


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def create_store(folder: Path, settings: dict[str, Any]) -> None:
    path = folder / STORE_FILE
    with _reporting(path), closing(sqlite3.connect(path)) as connection:
        connection.executescript(SCHEMA)
        for name, value in settings.items():
            Transaction(connection).set(name, value)
        connection.commit()


class Store:
    """Each snapshot and transaction borrows a connection, so threads may share a store."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STORE_FILE
        self._identity = _identity(self._path)
        self.read_only = not os.access(folder, os.W_OK)
        self._idle: list[sqlite3.Connection] = []
        self._lock = threading.Lock()
        self._closed = False
        try:
            self._check_format()
        except StorageError:
            self.close()
            raise

    def _check_format(self) -> None:
        with self._connection() as connection:
            (application,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION_ID:
            raise StorageError(f"{self._path} is not an xlnet-retrieval index")
        if version > FORMAT_VERSION:
            raise StorageError(
                f"{self._path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade xlnet-retrieval."
            )

    def is_replaced(self) -> bool:
        """Whether the file is gone, or is no longer the one that was opened. Costs one `stat`."""
        return _identity(self._path) != self._identity

    def is_in_use(self) -> bool:
        """Whether a program that can write has it open, or was killed while it had."""
        return Path(f"{self._path}-wal").exists()

    def _connect(self, writing: bool) -> sqlite3.Connection:
        if self.read_only:
            # With no log, nobody is writing, and SQLite could not make the files that it wants.
            return self._open("mode=ro" if self.is_in_use() else "immutable=1")
        try:
            return self._open("mode=rw")
        except sqlite3.OperationalError as error:
            if writing or _remedy(error) != _NO_ROOM:
                raise
            # Even reading wants 32 kB of disk for the log's index, unless that is kept in memory.
            return self._open("mode=ro&readonly_shm=1", _ReadOnlyConnection)

    def _open(
        self, mode: str, kind: type[sqlite3.Connection] = sqlite3.Connection
    ) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?{mode}",
            uri=True,
            timeout=_BUSY_MILLISECONDS / 1000,
            isolation_level=None,
            check_same_thread=False,
            factory=kind,
        )
        try:
            connection.execute("PRAGMA journal_size_limit = 16777216")
            connection.execute("PRAGMA user_version").fetchall()
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def _connection(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        with _reporting(self._path):
            with self._lock:
                if self._closed:
                    raise StorageError(f"{self._path.parent} is closed; open it again")
                connection = self._idle.pop() if self._idle else self._connect(writing)
            reusable = False
            try:
                yield connection
                connection.rollback()
                reusable = not isinstance(connection, _ReadOnlyConnection)
            finally:
                with self._lock:
                    if reusable and not self._closed:
                        self._idle.append(connection)
                    else:  # after a fault, a half-read cursor could pin an old snapshot
                        connection.close()

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self._connection() as connection:
            connection.execute("BEGIN")
            yield Snapshot(connection)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._connection(writing=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield Transaction(connection)
            connection.commit()

    def shrink(self, *, repack: bool) -> None:
        """Give free pages back to the disk. `repack` also fills half-empty ones, by rewriting all.

        Readers go on meanwhile. While one is reading, the file shrinks only at a later checkpoint.
        """
        with self._connection(writing=True) as connection:
            if repack or connection.execute("PRAGMA freelist_count").fetchone()[0]:
                connection.executescript(
                    f"{'VACUUM' if repack else 'PRAGMA incremental_vacuum'};"
                    "PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE);"
                    f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}"
                )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
