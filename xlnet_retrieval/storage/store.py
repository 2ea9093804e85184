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


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
        remedy = " It is damaged: restore a copy, or index the corpus anew." if damaged else ""
        raise StorageError(f"{path}: {error}.{remedy}") from error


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

    def _connect(self) -> sqlite3.Connection:
        mode = "mode=rw"
        if self.read_only:
            # With no log, nobody is writing, and SQLite could not make the files that it wants.
            mode = "mode=ro" if Path(f"{self._path}-wal").exists() else "immutable=1"
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?{mode}",
            uri=True,
            timeout=30,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA journal_size_limit = 16777216")
        return connection

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with _reporting(self._path):
            with self._lock:
                if self._closed:
                    raise StorageError(f"{self._path.parent} is closed; open it again")
                connection = self._idle.pop() if self._idle else self._connect()
            reusable = False
            try:
                yield connection
                connection.rollback()
                reusable = True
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
        with self._connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield Transaction(connection)
            connection.commit()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
