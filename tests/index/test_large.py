"""An index past the size at which its vectors are compressed, and the work beside the encoder."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from stored_vectors import compress_early
from tiny_models import DEMO, PROSE, ROOT

from xlnet_retrieval import Document, Index, InputError, read_corpus, threads
from xlnet_retrieval.index import writer
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.search import candidates, matches
from xlnet_retrieval.search.query import Query, Request
from xlnet_retrieval.storage import view
from xlnet_retrieval.storage.lexical import files

DOCUMENTS = [Document(f"d{n}", PROSE[90 * n :][:900], metadata={"n": n}) for n in range(200)]


def results(index):
    hits = [
        *index.search("the harbour wall", 3, mode="dense"),
        *index.search("the harbour wall", 3, mode="dense", where="n >= 150"),
        *index.similar("d100", 2),
    ]
    return [(hit.id, hit.passages[0].text, pytest.approx(hit.score, abs=1e-5)) for hit in hits]


def test_compression_changes_no_result_through_deletes_and_repair(index, folder, monkeypatch):
    monkeypatch.setattr(candidates, "LIST_DEPTH", 10)
    index.add(DOCUMENTS)
    shutil.copytree(folder, twin := folder.with_name("exact"))
    gone = [f"d{n}" for n in range(0, 99, 2)]
    with Index.open(twin, index.encoder) as exact:
        before = results(exact)
        exact.delete(gone)
        after = results(exact)
    compress_early(monkeypatch)

    index.add([])
    assert (index.info()["compressed"], results(index)) == (index.info()["passages"], before)
    index.delete(gone)
    assert (index.info()["compressed"], results(index)) == (index.info()["passages"], after)
    next(folder.glob("vectors/*/rows")).unlink()
    assert "check --repair" in index.check()[0]
    assert (index.check(repair=True), results(index)) == ([], after)

    index.close()
    monkeypatch.setattr(os, "access", lambda *_, **__: False)  # permissions do not bind root
    monkeypatch.setattr(view, "_LINKED_BYTES", 2000)
    monkeypatch.delattr(files, "_replay")  # the word index is used as it is
    with Index.open(folder, index.encoder) as read_only:
        assert results(read_only) == after
        assert read_only.search("harbour", mode="bm25")


def test_one_query_scores_the_passages_of_many_documents_as_many_do(index, monkeypatch):
    index.add([*DOCUMENTS[:40], Document("long", PROSE * 2)])

    request = Request(Query("the harbour water was cold", "english"), SearchOptions(mode="bm25"))
    with index.shards.head.views.current() as seen:
        entries = seen.snapshot.entries(seen.snapshot.matching(None))
        together = matches.Matcher(seen, request).matches(entries)
        monkeypatch.setattr(matches, "_SHORT_DOCUMENT", 0)
        apart = matches.Matcher(seen, request).matches(entries)
    for one, other in zip(together, apart, strict=True):
        assert one.bm25 == pytest.approx(other.bm25)
    assert max((match.bm25 > 0).sum() for match in together) == 32


def test_reading_ahead_keeps_order_and_faults_and_is_bounded(monkeypatch):
    read, taken = [], []

    def documents():
        for document in DOCUMENTS[:20]:
            read.append(threading.current_thread())
            yield document
        raise InputError("a bad record")

    with (
        threads.prefetch(documents(), 3) as coming,
        pytest.raises(InputError, match="bad record"),
    ):
        for document in coming:
            taken.append(document)
            assert len(read) <= len(taken) + 4
    assert taken == DOCUMENTS[:20]

    with threads.prefetch(documents(), 3) as coming:
        next(coming)
    count = len(read)
    read[-1].join(20)
    assert len(read) == count < 40


def test_ctrl_c_does_not_wait_for_a_slow_file(monkeypatch):
    monkeypatch.setattr(threads, "_INTERRUPTED_SECONDS", 0)
    released, finished = threading.Event(), threading.Event()

    def documents():
        yield DOCUMENTS[0]
        released.wait(20)
        finished.set()

    with pytest.raises(KeyboardInterrupt), threads.prefetch(documents(), 3) as coming:
        next(coming)
        raise KeyboardInterrupt
    assert not finished.is_set()
    released.set()


def test_on_skip_is_called_on_the_caller_s_thread_and_can_stop_it(index, tmp_path):
    lines = ['{"id": "a", "text": "tide"}', "{", '{"id": "b", "text": "pump"}', "{"]
    (file := tmp_path / "notes.jsonl").write_text("\n".join([*lines, '{"id": "c", "text": "x"}']))
    with closing(sqlite3.connect(":memory:")) as log:  # which only this thread may use
        log.execute("CREATE TABLE skipped (message)")

        def on_skip(error):
            if log.execute("INSERT INTO skipped VALUES (?)", [str(error)]).lastrowid == 2:
                raise error

        with pytest.raises(InputError, match=r"notes\.jsonl:4"):
            index.add(corpus := read_corpus(file, on_skip=on_skip))
        assert [name in index for name in "abc"] == [True, True, False]
        assert len(list(corpus)) == 3
        assert log.execute("SELECT count(*) FROM skipped").fetchone() == (4,)


def test_encoding_goes_on_while_the_word_index_catches_up(index, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_DOCUMENTS", 1)
    all_committed, waited, sync = threading.Event(), [], view.Views.sync

    def slowly(views):
        if threading.current_thread() is not threading.main_thread():
            waited.append(all_committed.wait(20))
        sync(views)

    def documents():
        yield from DOCUMENTS[:3]
        all_committed.set()

    monkeypatch.setattr(view.Views, "sync", slowly)
    index.add(documents())

    assert (waited, index.check()) == ([True], [])


@pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux reports it")
def test_the_scale_benchmark_reports_recall_and_ratios(index, folder, tmp_path):
    index.add(read_corpus(DEMO / "corpus"))
    script = [sys.executable, ROOT / "benchmarks" / "scale.py", folder, "--work", tmp_path / "work"]
    sizes = ["--passages", "2000", "--sample", "2", "--rounds", "1"]

    result = subprocess.run(
        [*script, "--queries", DEMO / "queries.tsv", *sizes], capture_output=True, text=True
    )

    assert "Recall@100 of documents: 1.000" in result.stdout, result.stderr
    assert "A default search against the smaller index" in result.stdout
    with Index.open(tmp_path / "work" / "2000") as large:
        assert (large.info()["compressed"], large.check()) == (2000, [])
