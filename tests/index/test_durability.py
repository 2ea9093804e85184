"""Kills, full disks, damage, and the check that finds it."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from tiny_models import DEMO, PROSE, ROOT

from xlnet_retrieval import Document, Index, StorageError
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.index import encode, writer
from xlnet_retrieval.records import Encoded
from xlnet_retrieval.storage.lexical import files

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")
DOCUMENTS = [Document(f"d{n}", f"tag{n} {PROSE[500 * n :][:500]}") for n in range(12)]


def scores(index, mode="bm25"):
    return {hit.id: hit.score for hit in index.search("harbour water tag3", None, mode=mode)}


@posix_only
def test_a_killed_command_goes_on_to_what_a_clean_build_gives(tiny_folder):
    script = [sys.executable, ROOT / "benchmarks" / "durability.py", DEMO / "corpus"]

    result = subprocess.run(
        [*script, "--model", tiny_folder, "--kills", "3"], capture_output=True, text=True
    )

    assert result.stdout.startswith("3 kills"), result.stderr


def test_a_stop_while_the_index_is_laid_out_is_made_good(folder, tiny_encoder, monkeypatch):
    move = Path.replace

    def all_but_the_store(path, target):
        if path.name == "index.sqlite":
            raise KeyboardInterrupt
        return move(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", all_but_the_store)
        Index.create(folder, tiny_encoder)

    with Index.create(folder, tiny_encoder) as index:
        index.add(DOCUMENTS[:1])
        assert index.check() == []


def test_a_stop_inside_the_word_index_s_commit_is_made_good(index, folder):
    """The commit's files are written, but the list that names them is still the old one."""
    index.add(DOCUMENTS)
    lists = [*folder.glob("lexical/*/meta.json"), folder / "lexical" / "state.json"]
    before = {path: path.read_bytes() for path in lists}
    index.add([Document("d3", "")])  # `delete` would build the files anew
    for path, content in before.items():
        path.write_bytes(content)
    for path in folder.glob("lexical/*/*.del"):
        path.write_bytes(b"cut")

    with Index.open(folder) as reopened:
        assert reopened.check() == []
        assert reopened.search("tag3", mode="bm25") == []


def encoded_blankly(plan, width):
    rows = np.ones((len(plan.offsets), width), np.int8)
    return Encoded(rows[0], plan.offsets, rows, [bytes(16)] * len(rows))


@pytest.mark.parametrize("speed", [40, 400, 4000])
@pytest.mark.parametrize("seconds_to_read", [0, 3])
def test_little_work_is_ever_uncommitted_however_slow_the_machine(
    index, monkeypatch, speed, seconds_to_read
):
    """The clock is ours: encoding moves it by `speed` characters a second."""
    clock, at_risk = [0.0], []
    documents = [Document(str(n), f"{n} {PROSE[: speed // 4 * (n % 5)]}") for n in range(40)]
    documents.insert(20, Document("long", PROSE[: speed * 40]))
    spent_reading, spent_encoding = {}, {}

    def spend(seconds, document, spent):
        clock[0] += seconds
        spent[document.id] = seconds
        with index.shards.head.store.snapshot() as snapshot:
            safe = len(snapshot) if spent is spent_reading else snapshot.encoded_up_to()
        at_risk.append(sum(list(spent.values())[safe:-1]))

    def slowly(engine, group, progress, earlier):
        for document in group:
            spend(len(document.text) / speed, document, spent_encoding)
            progress(len(engine.plan(document).ids), len(document.text))
        return [encoded_blankly(engine.plan(document), engine.width) for document in group]

    def read():
        for document in documents:
            spend(seconds_to_read, document, spent_reading)
            yield document

    for module in (writer, encode):
        monkeypatch.setattr(module, "monotonic", lambda: clock[0])
    monkeypatch.setattr(Engine, "encode_documents", slowly)
    assert index.add(read()).added == 41

    assert clock[0] > 20
    assert max(at_risk) < min(30, clock[0] / 2)


@contextmanager
def no_file_beyond(size):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix_only
@pytest.mark.parametrize("size", [0, 40_000, 250_000])
def test_a_full_disk_loses_nothing_and_still_allows_searching(index, folder, tiny_encoder, size):
    index.add(DOCUMENTS[:4])
    index.close()
    more = [*DOCUMENTS, Document("long", PROSE)]

    with no_file_beyond(size), Index.open(folder, tiny_encoder) as cramped:
        with pytest.raises(StorageError, match="disk is full"):
            cramped.add(more)
        assert cramped.get("d3") == DOCUMENTS[3]
        assert cramped.search("tag3", mode="hybrid")[0].id == "d3"

    with Index.open(folder, tiny_encoder) as roomy:
        assert roomy.check() == []
        roomy.add(more)
        assert [roomy.get(document.id) for document in more] == more


@posix_only
def test_committed_documents_are_found_though_the_word_index_has_no_room(
    index, folder, monkeypatch
):
    index.add(DOCUMENTS[:2])
    replay = files._replay

    def cramped(*arguments):
        with no_file_beyond(200):
            replay(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(files, "_replay", cramped)
        with pytest.raises(StorageError, match="documents are safe"):
            index.add(DOCUMENTS)
        assert index.search("tag3", mode="bm25")[0].id == "d3"

    assert index.check() == []


def test_a_commit_that_windows_refuses_for_a_moment_is_repeated(index, monkeypatch):
    replay, refusals = files._replay, ["An IO error occurred: 'Access denied. (os error 5)'"] * 2

    def refused_after_writing(*arguments):
        replay(*arguments)
        if refusals:
            raise ValueError(refusals.pop())

    monkeypatch.setattr(files, "_replay", refused_after_writing)
    index.add(DOCUMENTS)

    assert not refusals
    assert [hit.id for hit in index.search("tag3", mode="bm25")].count("d3") == 1
    assert index.check() == []


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "gone": lambda lexical: shutil.rmtree(lexical),
    "state": lambda lexical: (lexical / "state.json").write_text("[]"),
    "one bit": lambda lexical: flip(next(lexical.glob("windows/*.idx"))),
    "cut": lambda lexical: next(lexical.glob("passages/*.term")).write_bytes(b"x"),
    "file gone": lambda lexical: next(lexical.glob("documents/*.fast")).unlink(),
    "swapped": lambda lexical: shutil.copytree(
        lexical / "documents", lexical / "passages", dirs_exist_ok=True
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_check_finds_damage_and_repair_mends_it_without_encoding(index, folder, encoded, damage):
    index.add(DOCUMENTS)
    before = scores(index)
    index.close()
    DAMAGE[damage](folder / "lexical")
    encoded.clear()

    with Index.open(folder) as reopened:
        (fault,) = reopened.check()
        assert "check --repair" in fault
        assert reopened.check(repair=True) == reopened.check() == encoded == []
        assert scores(reopened) == before
    assert len(list(folder.glob("lexical/*/"))) == 3


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE texts SET text = 'x' || substr(text, 2) WHERE document = 1",
        "UPDATE texts SET text = CAST(x'ff' AS TEXT) WHERE document = 1",
        "UPDATE documents SET metadata = '{' WHERE number = 1",
        "UPDATE passages SET stop = stop - 1 WHERE number = 1",
        "INSERT INTO outlines VALUES (1, x'00', NULL)",
        "INSERT INTO outlines VALUES (1, NULL, x'00')",
        "DELETE FROM texts WHERE document = 1",
        "DELETE FROM passages WHERE number = 1",
        "DELETE FROM passage_vectors WHERE passage = 1",
        "DELETE FROM token_codes WHERE passage = 1",
        "DELETE FROM document_vectors WHERE document = 1",
    ],
)
def test_check_names_a_damaged_document_and_its_advice_works(index, folder, statement):
    index.add(DOCUMENTS[:2])
    with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
        database.execute(statement)

    assert index.check(repair=True) == [
        "The document 'd0' is damaged. Delete it, then index its file by name."
    ]
    index.delete("d0")
    index.add(DOCUMENTS[:2])
    assert index.check() == []


@pytest.mark.parametrize(
    ("table", "column"),
    [("document_vectors", "vector"), ("passage_vectors", "vector"), ("token_codes", "codes")],
)
def test_check_finds_one_changed_bit_and_it_never_spreads_to_a_copy(index, folder, table, column):
    original = DOCUMENTS[0]
    twin, later = (Document(name, original.text) for name in ("twin", "later"))
    index.add([original, twin, DOCUMENTS[1]])
    before = scores(index, "dense")["d0"]
    with closing(sqlite3.connect(folder / "index.sqlite")) as database, database:
        (blob,) = database.execute(f"SELECT {column} FROM {table} WHERE rowid = 1").fetchone()
        changed = bytes([blob[0] ^ 64]) + blob[1:]
        database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = 1", (changed,))

    index.add([later])
    assert index.check() == [
        "The document 'd0' is damaged. Delete it, then index its file by name."
    ]
    index.delete("d0")
    index.add([original])

    assert index.check() == []
    with closing(sqlite3.connect(folder / "index.sqlite")) as database:
        assert (changed,) not in database.execute(f"SELECT {column} FROM {table}").fetchall()
    assert scores(index, "dense")["d0"] == pytest.approx(before, abs=0.01)


def test_check_notices_a_damaged_model(index, folder):
    flip(folder / "model" / "model.safetensors")

    (fault,) = index.check()

    assert "model is damaged" in fault


def test_repair_gives_every_reader_the_scores_of_a_clean_build(index, folder, tmp_path):
    index.add(DOCUMENTS)
    index.add([Document("d0", "")])  # `delete` would build the files anew
    with Index.create(tmp_path / "clean", index.encoder) as clean, Index.open(folder) as reader:
        clean.add(DOCUMENTS[1:])
        assert scores(reader) != pytest.approx(scores(clean))

        index.check(repair=True)

        assert scores(reader) == pytest.approx(scores(clean))


def test_readers_go_on_while_the_word_index_is_rebuilt(index, folder, monkeypatch):
    index.add(DOCUMENTS)
    replay, seen = files._replay, []

    def search():
        with Index.open(folder) as reader:
            seen.append(scores(reader))

    def with_a_reader(*arguments):
        (reader := threading.Thread(target=search, daemon=True)).start()
        reader.join(20)
        assert seen == [scores(index)]
        replay(*arguments)

    monkeypatch.setattr(files, "_replay", with_a_reader)

    assert index.check(repair=True) == []
    assert seen


@pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux reports it")
def test_the_growth_benchmark_reports_ratios(tiny_folder):
    script = [sys.executable, ROOT / "benchmarks" / "scaling.py", "growth", DEMO / "corpus"]
    sizes = ["--words", "100", "--documents", "1"]

    result = subprocess.run([*script, *sizes, "--model", tiny_folder], capture_output=True)

    assert result.stdout.count(b"peak RAM") == 2, result.stderr
