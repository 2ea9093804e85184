"""Following a folder through the system's own events."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import watchfiles

from xlnet_retrieval import Document, Index, InputError, read_corpus
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.index import watch


def soon(condition):
    deadline = time.monotonic() + 30  # before the next rescan, so that only an event can meet it
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_met


def held(index):
    documents = (index.get(hit.id) for hit in index.search(k=None, passages=0))
    return {document.id: document.text for document in documents if document}


@contextmanager
def watching(index):
    stop, begun = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(index.watch, stop, on_change=lambda _: begun.set())
        try:
            assert soon(lambda: begun.is_set() or watcher.done())
            yield
        finally:
            stop.set()
            watcher.result()


@pytest.fixture
def notes(index, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    for name in "abcdef":
        (notes / f"{name}.txt").write_text(f"note {name}")
    index.add(read_corpus(notes))
    return notes


def test_edits_renames_and_deletes_are_followed(index, notes, encoded, caplog):
    (notes / "bad.txt").write_bytes(bytes(range(256)))
    (notes / "f.txt").unlink()  # before the watch
    with watching(index):
        status = (notes / "a.txt").stat()
        (notes / "a.txt").write_text("osprey")  # of the same size and time
        os.utime(notes / "a.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
        assert soon(lambda: index.search("osprey", mode="bm25"))

        (notes / "sub").mkdir()
        (notes / "b.txt").rename(notes / "sub" / "b.txt")
        (notes / "c.txt").unlink()
        (notes / ".draft").write_text("saved aside")
        (notes / ".draft").replace(notes / "d.txt")

        expected = {"a.txt": "osprey", "sub/b.txt": "note b", "d.txt": "saved aside"}
        assert soon(lambda: held(index) == expected | {"e.txt": "note e"})
        assert soon(lambda: not index.info()["pending"])
    assert (sorted(encoded), index.check()) == (["a.txt", "d.txt"], [])
    assert caplog.text.count("bad.txt") == 1


def test_its_own_log_below_a_root_is_reported_once(index, notes):
    log, skipped, stop = notes / "nohup.out", [], threading.Event()
    log.touch()

    def on_skip(error):
        skipped.append(error)
        with log.open("a") as file:
            print(error, file=file)

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch.watch, index.shards.only, stop, on_skip=on_skip)
        try:
            assert soon(lambda: skipped)
            for text in ("osprey", "curlew"):
                (notes / "a.txt").write_text(text)
                assert soon(lambda text=text: held(index).get("a.txt") == text)
        finally:
            stop.set()
            watcher.result()
    assert len(skipped) == 1


def test_a_record_that_clashed_gets_its_id_once_the_owner_has_gone(index, notes):
    (notes / "first.csv").write_text("id,text\nr,kittiwake\n")
    index.sync()
    (notes / "second.csv").write_text("id,text\nr,little tern\n")
    with watching(index):
        assert held(index)["r"] == "kittiwake"
        (notes / "first.csv").unlink()
        assert soon(lambda: held(index).get("r") == "little tern")


def test_a_mass_delete_is_refused_though_it_comes_bit_by_bit(index, notes, caplog, monkeypatch):
    with watching(index):
        for left, name in zip((5, 4, 3), "abc", strict=True):
            (notes / f"{name}.txt").unlink()
            assert soon(lambda left=left: len(index) == left)
        (notes / "d.txt").unlink()
        assert soon(lambda: "4 of 6 documents" in caplog.text)

        monkeypatch.setattr(watch, "BURST_SECONDS", 0)  # a refusal does not lapse
        (notes / "e.txt").write_text("still followed")
        assert soon(lambda: held(index)["e.txt"] == "still followed")
    assert (len(index), caplog.text.count("--force")) == (3, 1)


def test_a_root_that_goes_keeps_its_documents_and_is_followed_when_it_is_back(index, notes, caplog):
    with watching(index):
        away = notes.rename(notes.with_name("away"))
        assert soon(lambda: "notes is missing" in caplog.text)
        assert len(index) == 6

        shutil.copytree(away, notes)
        for text in ("back", "and edited"):
            (notes / "a.txt").write_text(text)
            assert soon(lambda text=text: held(index).get("a.txt") == text)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_it_outlasts_a_root_that_is_made_anew_and_a_name_that_is_not_text(index, notes):
    with watching(index):
        shutil.rmtree(notes)
        notes.mkdir()
        for number, name in enumerate([b"new.txt", b"caf\xe9.txt", b"later.txt"]):
            (notes / os.fsdecode(name)).write_text(f"text {number}")
            assert soon(lambda number=number: f"text {number}" in held(index).values())


def test_it_outlasts_a_name_that_is_not_text_in_its_very_first_event(index, notes, monkeypatch):
    errors, listen = [RuntimeError('Unable to decode path "caf\\xE9" to string')], watchfiles.watch

    def failing_once(*paths, **options):
        if errors:
            raise errors.pop()
        return listen(*paths, **options)

    monkeypatch.setattr(watchfiles, "watch", failing_once)
    with watching(index):
        for text in ("osprey", "curlew"):  # the pass that follows the start may see the first
            (notes / "a.txt").write_text(text)
            assert soon(lambda text=text: held(index)["a.txt"] == text)


def test_a_named_file_is_followed_when_an_editor_replaces_it(index, tmp_path):
    (path := tmp_path / "a.txt").write_text("first")
    index.add(read_corpus(path))
    with watching(index):
        for text in ("second", "third"):
            (tmp_path / "draft").write_text(text)
            (tmp_path / "draft").replace(path)
            assert soon(lambda text=text: held(index) == {"a.txt": text})


def test_edits_and_other_writers_get_through_while_it_encodes(index, folder, notes, monkeypatch):
    busy, freed, encode = threading.Event(), threading.Event(), Engine.encode_documents

    def slowly(engine, *arguments):
        busy.set()
        freed.wait(60)
        return encode(engine, *arguments)

    monkeypatch.setattr(Engine, "encode_documents", slowly)
    with watching(index), Index.open(folder, index.encoder) as other:
        try:
            (notes / "a.txt").write_text("osprey")
            assert soon(busy.is_set)
            (notes / "a.txt").write_text("curlew")  # what is being encoded is now out of date
            assert soon(lambda: other.search("curlew", mode="bm25"))
            assert other.add([Document("mine", "tern")], words_only=True).added == 1
        finally:
            freed.set()
        assert soon(lambda: not index.info()["pending"])
    assert (held(index)["a.txt"], len(index), index.check()) == ("curlew", 7, [])


def test_a_brief_writer_is_waited_for_and_the_watcher_waits_for_a_long_one(index, folder, notes):
    with Index.open(folder) as other, ThreadPoolExecutor(1) as pool:
        with index.shards.head.locked(brief=True):
            deleting = pool.submit(other.delete, "f.txt")
            time.sleep(0.1)
        assert deleting.result() == 1

        with watching(index):
            with other.shards.head.locked():
                (notes / "a.txt").write_text("osprey")
                time.sleep(0.4)
                assert held(index)["a.txt"] == "note a"
            assert soon(lambda: held(index)["a.txt"] == "osprey")


def test_where_there_are_no_events_it_reads_the_roots_now_and_then(
    index, notes, monkeypatch, caplog
):
    def refusing(*_, **__):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr("watchfiles.watch", refusing)
    monkeypatch.setattr(watch, "RESCAN_SECONDS", 0.2)
    with watching(index):
        (notes / "a.txt").write_text("curlews")
        assert soon(lambda: held(index)["a.txt"] == "curlews")
    assert "cannot be watched (OS file watch limit reached)" in caplog.text


def test_a_sharded_index_follows_its_files_and_erases_what_has_gone(
    tmp_path, tiny_encoder, notes, monkeypatch
):
    def is_erased():
        with suppress(FileNotFoundError):  # a file that is being rewritten
            files = (path for path in (tmp_path / "sharded").rglob("*") if path.is_file())
            return not any(b"note b" in path.read_bytes() for path in files)

    monkeypatch.setattr(watch, "BURST_SECONDS", 0)
    with Index.create(tmp_path / "sharded", tiny_encoder, shards=2) as sharded:
        sharded.add(read_corpus(notes))
        with watching(sharded):
            (notes / "a.txt").write_text("osprey")
            (notes / "b.txt").unlink()
            (notes / ".gitignore").write_text("c.txt")
            rest = {f"{name}.txt": f"note {name}" for name in "def"}
            assert soon(lambda: held(sharded) == rest | {"a.txt": "osprey"})
            assert soon(lambda: not sharded.info()["pending"] and is_erased())
        assert sharded.check() == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems watch whole trees")
def test_only_the_folders_that_are_read_are_watched(index, notes, monkeypatch):
    """So neither .git is polled, nor does an unreadable folder stop the others' events."""
    asked, listen, scandir = [], watchfiles.watch, os.scandir
    for name in (".git/objects", "built", "locked", "sub/deep"):
        (notes / name).mkdir(parents=True)
    (notes / ".gitignore").write_text("built")

    def recording(*paths, **options):
        asked.append((set(paths), options["recursive"], options["ignore_permission_denied"]))
        return listen(*paths, **options)

    def refusing(path):  # permissions do not bind root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(watchfiles, "watch", recording)
    monkeypatch.setattr(os, "scandir", refusing)
    with watching(index):
        read = [notes.parent, notes, notes / "sub", notes / "sub" / "deep"]
        assert asked == [({str(path.resolve()) for path in read}, False, False)]
        (notes / "sub" / "new").mkdir()
        for text in ("osprey", "curlews"):
            (notes / "sub" / "new" / "x.txt").write_text(text)
            assert soon(lambda text=text: held(index).get("sub/new/x.txt") == text)


def test_an_index_with_no_roots_is_refused(index):
    with pytest.raises(InputError, match="remembers no files"):
        index.watch()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_the_command_starts_from_an_empty_folder_and_ends_on_a_signal(index, folder, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    command = [sys.executable, "-m", "xlnet_retrieval", "index", notes, "--index", folder]
    with subprocess.Popen([*command, "--watch"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("0 added" in line for line in process.stderr)
            (notes / "a.txt").write_text("osprey")
            assert soon(lambda: len(index) and not index.info()["pending"])
        finally:
            process.send_signal(signal.SIGINT)
        said = process.stderr.read()

    assert (process.returncode, "1 added" in said, "Traceback" in said) == (0, True, False)
    assert index.info()["roots"] == [str(notes.resolve())]
