"""Stored indexes of each format, and the migration from one to the next."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from xlnet_retrieval import Document, Index, StorageError
from xlnet_retrieval.index import roots
from xlnet_retrieval.records import Section
from xlnet_retrieval.storage import store

SAMPLES = Path(__file__).with_name("samples")
KITES = Document("kites", "Red kites nest in the old quarry.", "Birds", {"year": 2021})
RULES = Document(
    "rules",
    "Safety\n\nWear a lifejacket.\n\nDues\n\nPay in May.",
    metadata={"place": {"town": "Looe"}},
    sections=[Section(0, 1, "Safety"), Section(28, 2, "Dues")],
    line_starts=(0, 7, 8, 27, 28, 33, 34),
)
# Migrates an index, and kills itself just before the SQL statement with the given number. Its
# cache is too small for the work, so that uncommitted pages reach the log.
MIGRATION = """
import itertools, os, signal, sys
from pathlib import Path
from xlnet_retrieval.storage import connections, store

def connect(*arguments, connect=connections.connect, **options):
    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")
    connection.set_trace_callback(count)
    return connection

def count(_):
    if next(statements) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)

connections.connect = connect
for line in sys.stdin:
    statements, fatal = itertools.count(), int(line)
    if not (child := os.fork()):
        with store.Store(Path(sys.argv[1])).transaction():
            pass
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
FIRST_WRITE = """
import dataclasses, sys
from xlnet_retrieval import Index

with Index.open(sys.argv[1]) as index:
    index.add([dataclasses.replace(index.get("ferry"), line_starts=(0,))], words_only=True)
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def unpack(version, folder):
    with zipfile.ZipFile(SAMPLES / f"version-{version}.zip") as sample:
        sample.extractall(folder)
    return folder


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
        return database.execute(statement).fetchall()


def contents(folder):
    names = [name for (name,) in sql(folder, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    return {name: sql(folder, f"SELECT * FROM {name}") for name in names}


def migrating(folder):
    command = [sys.executable, "-c", MIGRATION, folder]
    return subprocess.Popen(command, stdin=-1, stdout=-1, text=True)


def migrate(folder):
    with closing(store.Store(folder)) as opened, opened.transaction():
        pass


def answers(index):
    modes = ("bm25", "dense", "hybrid")
    hits = [hit for mode in modes for hit in index.search("Red kites on granite", mode=mode)]
    found = [(hit.id, hit.score, [(p.text, p.score) for p in hit.passages]) for hit in hits]
    listed = index.search(k=None, where="year = 2021")
    return found, listed, index.get("kites"), index.info()["fields"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_index_opens_whole(folder, version):
    with Index.open(unpack(version, folder)) as index:
        assert (index.check(), index.info()["format_version"]) == ([], 2 if version == 2 else 3)
        assert index.get("kites") == KITES
        assert index.info()["fields"]["year"] == {"type": "number", "count": 1}
        assert [hit.id for hit in index.search("灯台 granite", mode="bm25")] == ["ferry"]
        hits = index.search("Red kites", mode="dense", passages=0, among=["kites", "ferry"])
        assert [hit.score for hit in hits] == pytest.approx([0.022, -0.150], abs=0.02)
        if version > 1:
            assert (index.get("rules"), index.get("rules").line_starts) == (
                RULES,
                RULES.line_starts,
            )
        assert index.add([KITES, RULES, Document("owls", "Owls hunt.")]).unchanged == min(
            version, 2
        )
        assert (index.delete("ferry"), len(index), index.check()) == (
            1,
            {1: 3, 2: 4, 3: 4}[version],
            [],
        )


def test_a_stored_index_keeps_its_roots_and_what_was_pending(folder):
    with Index.open(unpack(2, folder)) as index:
        with index.shards.head.store.snapshot() as snapshot:
            (root,) = roots.remembered(snapshot)
            assert snapshot.earlier_version("n/tides.txt")[0].text == "Low tide is at noon."
        assert (root.path, root.scope.exclude) == ("/notes", ("drafts",))
        assert root.settings.to_json() == {"ocr_language": "deu", "prefix": "n/"}
        assert (index.search("six", mode="bm25")[0].id, index.info()["pending"]) == (
            "n/tides.txt",
            1,
        )

        index.add([])

        assert (index.info()["pending"], index.check()) == (0, [])


def test_searching_changes_nothing_and_the_first_write_migrates_with_no_model(folder):
    stored = (unpack(2, folder) / "index.sqlite").read_bytes()
    with Index.open(folder) as index:
        before = answers(index)
    assert (folder / "index.sqlite").read_bytes() == stored

    (folder / "model").rename(folder / "away")
    with Index.open(folder) as index:
        assert index.add([KITES], words_only=True).unchanged == 1
        (folder / "away").rename(folder / "model")

        assert (index.info()["format_version"], index.check()) == (3, [])
        assert answers(index) == before


def test_a_migrated_index_and_the_sample_have_the_tables_of_a_new_one(index, folder, tmp_path):
    def layout(folder):
        indexes = sql(folder, "SELECT name FROM sqlite_master WHERE type = 'index' ORDER BY name")
        return indexes, {n: sql(folder, f"PRAGMA table_info({n})") for n in contents(folder)}

    for version in (1, 2):
        migrate(old := unpack(version, tmp_path / str(version)))

        assert layout(old) == layout(folder)
    assert layout(unpack(3, tmp_path / "sample")) == layout(folder)


@pytest.mark.parametrize("read_only", [False, True])
def test_an_open_index_goes_on_while_another_process_migrates_it(folder, monkeypatch, read_only):
    with monkeypatch.context() as patch:
        patch.setattr(store, "is_writable", lambda _: not read_only)
        reader = Index.open(unpack(2, folder))
    with reader:
        before = answers(reader)
        assert reader.info()["format_version"] == 2

        subprocess.run([sys.executable, "-c", FIRST_WRITE, folder], check=True)

        assert (answers(reader), reader.info()["format_version"]) == (before, 3)
        assert reader.get("ferry").line_starts == (0,)


def test_a_read_only_index_of_format_1_is_migrated_in_a_copy(folder, tmp_path, monkeypatch):
    with Index.open(unpack(1, tmp_path / "writable")) as index:
        expected = answers(index)
    stored = (unpack(1, folder) / "index.sqlite").read_bytes()
    monkeypatch.setattr(store, "is_writable", lambda _: False)

    with Index.open(folder) as reader:
        assert answers(reader) == expected
        assert (folder / "index.sqlite").read_bytes() == stored

        subprocess.run([sys.executable, "-c", FIRST_WRITE, folder], check=True)

        assert reader.get("ferry").line_starts == (0,)


@posix_only
def test_a_kill_at_any_statement_of_the_migration_loses_nothing(folder, tmp_path):
    original = contents(unpack(1, folder))
    migrate(clean := unpack(1, tmp_path / "clean"))
    uncommitted_pages = 0

    with migrating(folder) as process:
        for statement in range(200):
            print(statement, file=process.stdin, flush=True)
            assert int(process.stdout.readline()) == -signal.SIGKILL
            log = folder / "index.sqlite-wal"
            logged = log.exists() and log.stat().st_size > 0
            if sql(folder, "PRAGMA user_version") == [(3,)]:
                break
            assert contents(folder) == original
            uncommitted_pages += logged

    assert statement > 20 and uncommitted_pages
    assert contents(folder) == contents(clean)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM document_vectors",
        "DELETE FROM passage_vectors",
        "UPDATE documents SET metadata = '{'",
    ],
)
def test_damage_does_not_stop_the_migration_and_is_still_named(folder, damage):
    sql(unpack(1, folder), damage)

    migrate(folder)

    with Index.open(folder) as index:
        assert (
            "The document 'kites' is damaged. Delete it, then index its file by name."
            in index.check()
        )
        index.delete(["kites", "ferry"])
        index.add([KITES])
        assert index.check() == []


def test_a_writer_of_format_1_that_is_still_running_cannot_add_to_format_2(folder):
    migrate(unpack(1, folder))

    with pytest.raises(sqlite3.OperationalError, match="10 columns"):
        sql(folder, "INSERT INTO documents VALUES (NULL, 'x', '', '{}', '', x'00', 9, 1, 1)")


@pytest.fixture(params=["plain", "sharded"])
def upgraded(request, tmp_path, monkeypatch):
    """An index that release 0.1.0 built from `notes`, and the files as they then were.

    gone.txt and the record r2 had gone, git ignores ignored.txt, and key.txt links out of `notes`.
    """
    monkeypatch.chdir(tmp_path)
    unpack("2-notes", tmp_path)
    Path(request.param).rename("xlnet-index")
    for path in Path("xlnet-index").rglob("index.sqlite"):
        shutil.copytree(unpack(2, tmp_path / "sample") / "model", path.with_name("model"))
        for table, column in (("documents", "source"), ("sources", "path"), ("roots", "path")):
            place = f"'{tmp_path.resolve()}' || substr({column}, length('/sample') + 1)"
            sql(path.parent, f"UPDATE {table} SET {column} = {place}")
    Path("notes/key.txt").symlink_to("../key.txt")


def held():
    with Index.open("xlnet-index") as index:
        return {document.id: document.text for document in index}


@posix_only
def test_an_upgrade_keeps_what_had_gone_until_it_is_pruned(upgraded, cli):
    before = held()
    assert {"gone.txt", "r2", "ignored.txt", "key.txt", "a.txt"} < before.keys()

    for arguments in ([], ["notes"], ["--force"]):
        said = cli("index", *arguments).stderr
        assert "Kept 4 documents" in said and "add --prune" in said
        assert held() == before
    Path("notes/a.txt").unlink()
    assert "Removed 'a.txt'" in cli("index").stderr
    cli("index", "--prune")

    assert before.keys() - held().keys() == {"gone.txt", "r2", "ignored.txt", "key.txt", "a.txt"}
    assert "Kept" not in cli("index").stderr and "is sound" in cli("check").stdout


@posix_only
def test_the_upgrade_step_for_links_and_ignored_files_keeps_their_ids(upgraded, cli):
    before = held()
    Path("key.txt").write_text("A new key.")

    cli("index", "--follow-links", "--no-ignore")
    cli("index", "--prune")

    assert before.keys() - held().keys() == {"gone.txt", "r2"}
    assert (held()["key.txt"], held().keys() - before.keys()) == ("A new key.", set())


def test_a_newer_format_is_refused_on_opening_and_on_writing(index, folder):
    index.add([KITES])
    sql(folder, "PRAGMA user_version = 4")

    for attempt in (lambda: index.delete("kites"), lambda: Index.open(folder)):
        with pytest.raises(StorageError, match="newer xlnet-retrieval"):
            attempt()
