"""The stages of a large write overlap, and give the index that they give one after another."""

import sys
import threading
import time

import psutil
import pytest
import torch
from tiny_models import PROSE

from xlnet_retrieval import Document, Index
from xlnet_retrieval.encoder import planner
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.index import word_workers, writer
from xlnet_retrieval.index.model_record import EncoderCache
from xlnet_retrieval.storage.lexical import files

DOCUMENTS = [Document(str(n), f"tag{n} {PROSE[40 * n :][:500]}") for n in range(12)]


@pytest.fixture(autouse=True)
def small_commits(monkeypatch):
    monkeypatch.setattr(writer, "BATCH_DOCUMENTS", 3)


@pytest.fixture
def like_a_gpu(monkeypatch):
    monkeypatch.setattr(EncoderCache, "gpu", lambda _: torch.device("cpu"))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def found(index):
    assert index.check() == []
    hits = index.search_many(["tag7", "the sea wall", "who pays"], 20, mode="hybrid")
    return [pytest.approx({hit.id: hit.score for hit in each}, abs=1e-4) for each in hits]


def test_a_gpu_encodes_while_text_is_still_read(index, tmp_path, tiny_encoder, request):
    with Index.create(tmp_path / "plain", tiny_encoder) as plain:
        plain.add(DOCUMENTS)
        expected = found(plain)
    request.getfixturevalue("like_a_gpu")
    reports = []

    def read():
        yield from DOCUMENTS[:3]
        until(lambda: index.shards.pending() == 0)
        yield from DOCUMENTS[3:]

    index.add(read(), progress=lambda *each: reports.append((*each, threading.current_thread())))

    assert index.shards.pending() == 0
    assert [each.expected for each in found(index)] == expected
    _, characters, threads = zip(*reports, strict=True)
    assert sum(characters) == pytest.approx(sum(len(each.text) for each in DOCUMENTS), abs=12)
    assert set(threads) == {threading.current_thread()}


def test_a_cpu_encodes_nothing_until_every_word_is_in(index, encoded):
    def read():
        yield from DOCUMENTS
        assert not encoded

    index.add(read())

    assert len(encoded) == len(DOCUMENTS)


def test_an_error_of_the_gpu_reaches_the_caller_and_the_text_stays(index, like_a_gpu, monkeypatch):
    def failing(*_):
        raise RuntimeError("the card has fallen off the bus")

    with monkeypatch.context() as patched:
        patched.setattr(Engine, "encode_documents", failing)
        with pytest.raises(RuntimeError, match="fallen off"):
            index.add(DOCUMENTS)

    assert index.shards.pending() == len(index) >= 3
    index.add(DOCUMENTS)
    assert (len(index), index.shards.pending(), index.check()) == (len(DOCUMENTS), 0, [])


@pytest.mark.parametrize(("room", "times"), [(10**6, 1), (0, 2)])
def test_a_text_is_tokenised_once_where_there_is_room(index, monkeypatch, room, times):
    planned, real = [], planner.plan_document
    monkeypatch.setattr(planner, "KEPT_TOKENS", room)
    monkeypatch.setattr(planner, "plan_document", lambda *a: planned.append(a[1].id) or real(*a))

    index.add(DOCUMENTS)

    assert sorted(planned) == sorted([document.id for document in DOCUMENTS] * times)


@pytest.mark.parametrize("can_start", [True, False])
def test_a_worker_indexes_the_words_of_a_large_write(folder, tiny_encoder, monkeypatch, can_start):
    monkeypatch.setattr(word_workers, "LEAST_CHARACTERS", 1)
    monkeypatch.setattr(word_workers, "thread_count", lambda: 2)
    if not can_start:
        monkeypatch.setattr(sys, "executable", "no-such-python")
    here, real = [], files._units
    monkeypatch.setattr(files, "_units", lambda *given: here.append(given[1].id) or real(*given))

    with Index.create(folder, tiny_encoder, shards=2) as index:
        index.add(DOCUMENTS, words_only=True)

        assert len(here) == (0 if can_start else len(DOCUMENTS))
        assert [hit.id for hit in index.search("tag7", mode="bm25")][:1] == ["7"]
        assert index.check() == []
    assert not [c for c in psutil.Process().children() if "word_workers" in str(c.cmdline())]
