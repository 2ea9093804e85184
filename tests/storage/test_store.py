"""The store's file: read without write access, removed while open, and on other platforms."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from filelock import FileLock
from stored_vectors import Stored

from xlnet_retrieval import ConfigError, StorageError
from xlnet_retrieval.storage import connections, store
from xlnet_retrieval.storage.store import STORE_FILE, Store

posix_only = pytest.mark.skipif(os.name != "posix", reason="removes files that are open")
needs_root = pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="needs root, to read as another user"
)

# Becomes a user who may not write, then reads without pause. It answers each line of its input
# with the numbers of the documents that a later read found, and ends at the first error.
READER = """
import os, select, sys
import filelock, tempfile  # now, since the other user may be unable to read Python's own folder
from pathlib import Path
import numpy as np
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors import exact, ivf
from xlnet_retrieval.storage.view import Views

os.setgid(65534)
os.setuid(65534)
store = Store(Path(sys.argv[1]))
views = Views(Path(sys.argv[1]), store, 16)
assert store.read_only
while True:
    asked = select.select([sys.stdin], [], [], 0 if sys.argv[2] == "busy" else None)[0]
    with views.current(dense=True) as view:
        numbers = sorted(map(int, view.snapshot.ids()))
        assert sorted(view.inverted.documents.holding_all(["x"])) == numbers
        assert sorted(view.vectors.nearest_documents(np.ones((1, 16), "f4"), 10**4)[0]) == numbers
    if asked:
        if not sys.stdin.readline():
            break
        print(numbers, flush=True)
views.close()
"""


@contextmanager
def reading_as_another_user(folder, pace):
    command = [sys.executable, "-c", READER, folder, pace]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as reader:

        def found():
            print(file=reader.stdin, flush=True)
            return reader.stdout.readline().strip()

        yield found
    assert reader.returncode == 0


@pytest.fixture
def public_folder():
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory() as name:  # pytest's own is closed to other users
        Path(name).chmod(0o755)
        yield Path(name, "index")
    os.umask(before)


def remove_log(folder):
    """As a program that does not keep it leaves the index."""
    with closing(sqlite3.connect(folder / STORE_FILE)) as connection:
        connection.execute("PRAGMA user_version").fetchall()
    assert not list(folder.glob(f"{STORE_FILE}-*"))


@needs_root
@pytest.mark.parametrize("pace", ["busy", "idle"])
def test_a_reader_without_write_access_follows_another_process_s_writes(public_folder, pace):
    with Stored(public_folder) as writer:
        writer.add(60)
        rows = writer.rows
    if pace == "idle":
        remove_log(public_folder)

    with reading_as_another_user(public_folder, pace) as found:
        for _ in range(5):
            assert found() == str(sorted(rows))
            with Stored(public_folder) as writer:
                writer.rows = rows
                writer.add(40)
                writer.delete(sorted(rows)[:45:2])
                writer.store.shrink(repack=True)
        assert found() == str(sorted(rows))


def test_a_read_with_no_log_is_refused_if_the_file_changes_under_it(folder, monkeypatch):
    with Stored(folder) as writer:
        writer.add(3)
    remove_log(folder)
    with monkeypatch.context() as patch:
        patch.setattr(store, "is_writable", lambda _: False)
        reader = Stored(folder)

    with reader:
        with (
            pytest.raises(StorageError, match="Try again"),
            reader.views.current(dense=True),
            Stored(folder) as writer,
        ):
            writer.add(200)
        assert len(reader.nearest(reader.vectors(1)[0], 1000)) == 203


def test_closing_leaves_every_document_in_the_file_itself(folder, tmp_path):
    with Stored(folder) as writer:
        writer.add(3)
    shutil.copy(folder / STORE_FILE, tmp_path)

    with closing(Store(tmp_path)) as copy, copy.snapshot() as snapshot:
        assert len(snapshot) == 3
    assert not list(tmp_path.glob(f"{STORE_FILE}-*"))


@posix_only
def test_a_reader_of_a_removed_index_is_told_and_makes_no_folder(folder):
    with Stored(folder) as reader:
        reader.add(3)
        assert not reader.store.is_replaced()
        shutil.rmtree(folder)

        assert reader.store.is_replaced()
        for attempt in (reader.part_sizes, reader.views.sweep, reader.views.file_errors):
            with pytest.raises(StorageError, match="removed or replaced"):
                attempt()
    assert not folder.exists()


@posix_only
def test_a_reader_that_waits_for_the_lock_makes_no_folder_either(folder, tmp_path):
    with Stored(folder) as reader, FileLock(folder / "lexical.lock"):
        (removal := threading.Timer(0.12, folder.rename, [tmp_path / "gone"])).start()
        with pytest.raises(StorageError, match="removed or replaced"):
            reader.part_sizes()
        removal.join()
    assert not folder.exists()


@posix_only
def test_a_folder_that_goes_just_as_the_lock_is_taken_stays_gone(folder, monkeypatch):
    acquire = FileLock.acquire

    def late(*arguments, **options):
        shutil.rmtree(folder)
        return acquire(*arguments, **options)

    with Stored(folder) as reader:
        monkeypatch.setattr(FileLock, "acquire", late)
        with pytest.raises(StorageError, match="removed or replaced"):
            reader.part_sizes()
    assert not folder.exists()


@posix_only
@pytest.mark.parametrize("same_inode", [False, True])
def test_an_index_built_in_the_same_folder_is_left_alone(folder, monkeypatch, same_inode):
    def listing():
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}

    if same_inode:  # which a file system may give out again once no connection holds it
        monkeypatch.setattr(store, "_inode", lambda _: (1, 1))
    with Stored(folder) as writer:
        writer.add(3)
    old = Stored(folder)
    if same_inode:
        with pytest.raises(ZeroDivisionError), old.store.snapshot():
            _ = 1 / 0  # an error closes the only connection
    shutil.rmtree(folder)

    with Stored(folder, seed=1) as new:
        new.add(5)
        before = listing()
        with old:
            assert old.store.is_replaced()
            with pytest.raises(StorageError, match="removed or replaced"):
                old.part_sizes()
        assert listing() == before
        assert (new.part_sizes(), new.store.is_replaced()) == ([25], False)


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\nas\share\a b"), "file:////nas/share/a%20b"),
        (PureWindowsPath(r"C:\é#1"), "file:///C:/%C3%A9%231"),
        (PurePosixPath("/a/50%?"), "file:///a/50%25%3F"),
    ],
)
def test_paths_become_uris_with_no_host(path, uri):
    assert connections.file_uri(path) == uri


@posix_only
def test_sqlite_opens_a_path_that_begins_like_a_unc_path(tmp_path):
    with Stored(Path(f"/{tmp_path}", "50% #1?")) as stored:
        assert str(stored.folder).startswith("//")
        stored.add(2)
        assert stored.part_sizes() == [10]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file name that is not UTF-8")
def test_a_snapshot_knows_a_folder_whose_name_is_not_utf8(tmp_path):
    (folder := tmp_path.resolve() / os.fsdecode(b"caf\xe9")).mkdir()
    store.create_store(folder, {})

    with closing(Store(folder)) as opened, opened.snapshot() as snapshot:
        assert snapshot.folder() == folder


def test_an_old_sqlite_is_named_before_anything_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")

    for attempt in (lambda: store.create_store(tmp_path, {}), lambda: Store(tmp_path)):
        with pytest.raises(ConfigError, match=r"SQLite 3\.32 or later.* has 3\.31\.1"):
            attempt()
    assert not list(tmp_path.iterdir())
