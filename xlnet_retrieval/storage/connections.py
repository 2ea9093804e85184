"""SQLite connections to an index's file, with or without write access, and their errors.

Beside the file lie its write-ahead log (`-wal`) and the log's index (`-shm`). Readers and the
writer take their locks in those, and a reader without write access cannot create them.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from xlnet_retrieval.errors import ConfigError, StorageError

LEAST_SQLITE = (3, 32)  # filters need iif(), and more than 999 parameters
BUSY_MILLISECONDS = 30_000
_OPEN_TRIES, _OPEN_PAUSE_SECONDS = 50, 0.02
_READ_ONLY = "mode=ro&readonly_shm=1"  # which leaves the log's index alone too
_DAMAGED = " It is damaged: restore a copy, or index the corpus into a new folder."
_NO_ROOM = " What was committed is safe. If the disk is full, free some space and run this again."
_REMEDIES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_FULL: _NO_ROOM,
    sqlite3.SQLITE_IOERR: _NO_ROOM,
}


class ChangedError(StorageError):
    """Another program changed the file during a read. Reading again works."""


class Connection(sqlite3.Connection):
    """A connection that says whether it may be kept for later reads."""

    reusable = True
    unlocked_at: tuple[int, int] | None = None  # the file's size and time, if it takes no locks


def require_sqlite() -> None:
    """Refuse a Python whose SQLite is too old, or was built without JSON functions."""
    with closing(sqlite3.connect(":memory:")) as probe, suppress(sqlite3.OperationalError):
        probe.execute("SELECT * FROM json_each('[]')")
        if sqlite3.sqlite_version_info >= LEAST_SQLITE:
            return
    raise ConfigError(
        f"an index needs SQLite {'.'.join(map(str, LEAST_SQLITE))} or later with its JSON "
        f"functions, and this Python has {sqlite3.sqlite_version}. Install a newer Python."
    )


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into a `StorageError` with a remedy."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path}: {str(error)[:200]}.{_remedy(error)}", path=path) from error


def _remedy(error: sqlite3.Error) -> str:
    return _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "")


def file_uri(path: PurePath) -> str:
    """Spell an absolute path as a URI with no host, the only kind that SQLite opens.

    >>> from pathlib import PureWindowsPath
    >>> file_uri(PureWindowsPath("//server/share/my index"))
    'file:////server/share/my%20index'
    """
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file://{text}" if text.startswith("/") else f"file:///{text}"


def log_size(path: Path) -> int | None:
    """Return the size of the write-ahead log in bytes, or None if there is no log."""
    try:
        return Path(f"{path}-wal").stat().st_size
    except OSError:
        return None


def connect(path: Path, *, writing: bool) -> Connection:
    """Connect with write access. On a full disk, a connection that is not `writing` only reads."""
    try:
        return _open(path, "mode=rw")
    except sqlite3.OperationalError as error:
        if writing or _remedy(error) != _NO_ROOM:
            raise
    # Even reading wants 32 kB of disk for the log's index, unless that is kept in memory.
    connection = _open(path, _READ_ONLY)
    connection.reusable = False  # the disk may have room again for the next one
    return connection


def connect_read_only(path: Path) -> Connection:
    """Connect without write access: through the log if there is one, or else with no locks."""
    for _ in range(_OPEN_TRIES):
        stamp = file_stamp(path)
        if log_size(path) is not None:
            with suppress(sqlite3.OperationalError):  # a writer is making or removing the log
                return _open(path, _READ_ONLY)
        if not log_size(path):
            connection = _open(path, "immutable=1")
            connection.reusable, connection.unlocked_at = False, stamp  # it never sees a change
            return connection
        time.sleep(_OPEN_PAUSE_SECONDS)
    return _open(path, _READ_ONLY)


def require_unchanged(connection: Connection, path: Path) -> None:
    """Refuse what a connection without locks has read, if the file changed meanwhile."""
    if connection.unlocked_at and connection.unlocked_at != file_stamp(path):
        raise ChangedError(
            f"{path.parent} was changed by another program while it was read. Try again.",
            path=path.parent,
        )


def close_keeping_log(connections: list[Connection], path: Path) -> None:
    """Empty the log into the file and close the connections, but leave the log's two files.

    SQLite removes them with the last connection, unless that one is read-only.
    """
    last = None
    with suppress(sqlite3.Error):  # the next program to open the file finishes this
        connections[0].executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
        last = _open(path, "mode=ro")
    while connections:
        connections.pop().close()
    if last is not None:
        last.close()


def file_stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _open(path: Path, options: str) -> Connection:
    connection = sqlite3.connect(
        f"{file_uri(path)}?{options}",
        uri=True,
        timeout=BUSY_MILLISECONDS / 1000,
        isolation_level=None,
        check_same_thread=False,
        factory=Connection,
    )
    try:
        connection.execute("PRAGMA journal_size_limit = 16777216")
        connection.execute("PRAGMA cache_size = -16384")  # kB. One search reads over the usual 2 MB
        connection.execute("PRAGMA user_version").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection
