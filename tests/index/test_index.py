"""Keeping documents. A random model will do: the same text always gives the same vector."""

import datetime
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from tiny_models import PROSE, write_xlnet

from xlnet_retrieval import Document, Encoder, Index, InputError, ModelError, StorageError
from xlnet_retrieval.index import writer
from xlnet_retrieval.storage.lexical import files

A, B, C, D = (
    Document("a", "Red kites nest in the old quarry."),
    Document("b", "The ferry leaves at nine."),
    Document("c", "Bread needs salt and time."),
    Document("d", "Granite weathers slowly."),
)


def found(index, query, **options):
    return [hit.id for hit in index.search(query, **options)]


def tokens_encoded(index, documents):
    counts = []
    index.add(documents, progress=lambda tokens, _: counts.append(tokens))
    return sum(counts)


def test_a_document_comes_back_as_it_went_in(index):
    document = Document("a#1 é'\"", "nul \x00 and\r\n🙂\u2028 ", "T", {"n": [1, {"é": None}]})
    index.add([document])

    assert index.get(document.id) == document
    assert index.get("other") is None
    assert document.id in index
    assert len(index) == 1


def test_metadata_from_data_frames_is_stored_as_json(index):
    metadata = {"year": np.int64(2021), "gap": float("nan"), "day": datetime.date(2024, 1, 31)}
    index.add([Document("a", "text", metadata=metadata)])

    assert index.get("a").metadata == {"year": 2021, "gap": None, "day": "2024-01-31"}


@pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid"])
def test_hits_do_not_shift_after_a_delete(index, folder, mode):
    index.add([A, B, C])
    assert found(index, A.text, mode=mode)[0] == "a"
    assert index.delete(["a", "unknown"]) == 1
    index.add([D])

    with Index.open(folder) as reopened:
        for each in (index, reopened):
            assert [found(each, d.text, mode=mode)[0] for d in (B, C, D)] == ["b", "c", "d"]
            assert "a" not in found(each, A.text, mode=mode)
        reopened.delete(["b", "c", "d"])
        assert found(index, B.text, mode=mode) == found(reopened, B.text, mode=mode) == []


def test_an_id_given_twice_keeps_the_later_text(index):
    index.add([Document("x", "second thoughts")])

    summary = index.add([Document("x", "first draft"), Document("x", "second thoughts")])

    assert summary.repeated == ["x"]
    assert index.get("x").text == "second thoughts"
    assert found(index, "first draft", mode="bm25") == []


def test_empty_documents_are_reported_and_the_others_kept(index):
    blanks = [Document("none", ""), Document("spaces", " \n"), Document("control", "\x01")]

    summary = index.add([A, *blanks, Document("title", "", "Only a heading"), B])

    assert (summary.added, summary.empty) == (3, ["none", "spaces", "control"])
    assert [index.get("a"), index.get("b")] == [A, B]
    assert [(hit.id, hit.passages) for hit in index.search("heading", mode="bm25")] == [
        ("title", [])
    ]


def test_an_id_from_another_file_is_a_clash(index):
    index.add([Document("notes.txt", "kites", source="/a/notes.txt")])

    summary = index.add([Document("notes.txt", "ferries", source="/b/notes.txt")])

    assert "/b/notes.txt" in summary.clashes[0]
    assert "/a/notes.txt" in summary.clashes[0]
    assert index.get("notes.txt").text == "kites"


def test_known_text_is_not_encoded_again(index):
    assert tokens_encoded(index, [Document("old", PROSE[:900], source="/a/old")]) > 0
    moved = Document("old", PROSE[:900], metadata={"year": 2024}, source="/b/old")

    assert tokens_encoded(index, [moved, Document("renamed", PROSE[:900])]) == 0

    first, second = index.search("harbour", mode="dense")
    assert first.score == second.score
    assert {passage.copies for passage in first.passages} == {(second.id,)}
    assert [replace(passage, copies=(first.id,)) for passage in first.passages] == second.passages
    assert (index.get("old").source, index.get("old").metadata) == ("/b/old", {"year": 2024})


@pytest.mark.parametrize("bad", ["text", Document("z", "text", metadata={"set": {1}})])
def test_what_came_before_a_bad_document_is_kept(index, bad):
    with pytest.raises(InputError, match=r"item 2|'z'"):
        index.add([A, B, bad, C])

    assert found(index, B.text, mode="bm25") == ["b"]
    assert len(index) == 2


def test_an_index_can_move_and_outlive_its_model(tmp_path, monkeypatch):
    model = write_xlnet(tmp_path / "m")
    with Index.create(tmp_path / "first", Encoder.load(model)) as index:
        index.add([A, B, C])
        before = index.search("ferry")
    write_xlnet(model, seed=1)
    shutil.move(tmp_path / "first", tmp_path / "my índex #?%")
    monkeypatch.chdir(tmp_path)

    with Index.open("my índex #?%") as index:
        assert index.search("ferry") == before
        index.add([D])
        index.delete("b")
        assert found(index, D.text)[0] == "d"
    with pytest.raises(ModelError, match="cannot be mixed"):
        Index.open("my índex #?%", Encoder.load(model))


def test_other_weights_inside_the_index_are_refused(index, folder, tmp_path):
    index.add([A])
    shutil.copy(write_xlnet(tmp_path / "m", seed=1) / "model.safetensors", folder / "model")

    with Index.open(folder) as reopened, pytest.raises(ModelError, match="has changed"):
        reopened.search("kites")


def test_create_keeps_an_index_and_refuses_other_files(index, folder, tiny_encoder, tmp_path):
    index.add([A])
    with Index.create(folder, tiny_encoder) as again:
        assert again.get("a") == A

    with pytest.raises(StorageError, match="not empty"):
        Index.create(tmp_path, tiny_encoder)
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


@pytest.mark.parametrize("lost", ["", "state.json", "windows", "passages/meta.json"])
def test_derived_files_are_rebuilt_without_the_model(index, folder, lost):
    index.add([A, B, C])
    before = index.search("ferry bread", mode="bm25")
    shutil.rmtree(folder / "model")
    path = folder / "lexical" / lost
    shutil.rmtree(path) if path.is_dir() else path.write_text("{")

    with Index.open(folder) as reopened:
        assert reopened.search("ferry bread", mode="bm25") == before


def test_a_stop_before_the_derived_files_are_marked_is_made_good(index, folder, monkeypatch):
    index.add([A, B])

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "replace_text", stop)
        index.add([Document("a", "Ospreys fish."), C])

    with Index.open(folder) as reopened:
        assert sorted(found(reopened, "ospreys bread ferry", mode="bm25")) == ["a", "b", "c"]
        assert found(reopened, "kites", mode="bm25") == []


def test_a_read_only_index_can_be_searched(index, folder, monkeypatch):
    index.add([A, B])
    index.close()
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    monkeypatch.setattr("os.access", lambda *_, **__: False)  # permissions do not bind root

    with Index.open(folder) as reopened:
        assert found(reopened, "ferry", mode="bm25") == ["b"]
        with pytest.raises(StorageError, match="read-only"):
            reopened.delete("a")
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_reader_outlasts_a_folder_that_a_writer_sweeps_away(
    index, folder, monkeypatch, is_writable
):
    index.add([A, B])
    (old := folder / "lexical" / "passages-0123abcd").mkdir()
    scandir = os.scandir

    def late(path):
        if path and str(path).endswith(old.name) and old.exists():
            old.rmdir()
        return scandir(path)

    monkeypatch.setattr("os.scandir", late)
    monkeypatch.setattr("os.access", lambda *_, **__: is_writable)

    with Index.open(folder) as reader:
        assert found(reader, "ferry", mode="bm25") == ["b"]
        assert reader.info()["bytes"] > 0
    assert not old.exists()


def test_a_second_writer_is_refused_while_readers_see_each_commit(index, folder, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_DOCUMENTS", 1)

    def documents(other):
        yield A
        with pytest.raises(StorageError, match="another program"):
            other.delete("a")
        assert found(other, "kites ferry", mode="hybrid") == ["a"]
        yield B

    with Index.open(folder) as other:
        index.add(documents(other))
        assert other.delete("b") == 1


def test_a_document_stays_searchable_while_other_threads_replace_it(index):
    index.add([A, Document("x", "osprey 0")])
    done = threading.Event()

    def search_until_done(mode):
        answers = []
        while not done.is_set() or not answers:
            answers.append(found(index, "osprey", mode=mode).count("x"))
        return set(answers)

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(search_until_done, mode) for mode in ("bm25", "hybrid")]
        try:
            list(pool.map(lambda n: index.add([Document("x", f"osprey {n}")]), range(1, 9)))
        finally:
            done.set()

    assert [reader.result() for reader in readers] == [{1}, {1}]


def test_a_closed_index_says_so(index):
    index.close()

    with pytest.raises(StorageError, match="closed"):
        index.get("a")
