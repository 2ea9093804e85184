"""Searches in worker processes, behind a real server."""

import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import psutil
import pytest
from tiny_models import DEMO

from xlnet_retrieval import ConfigError, Document, Index, read_corpus, read_queries
from xlnet_retrieval.index import search_workers as workers

QUERIES = list(read_queries(DEMO / "queries.tsv").values())
HELD = "a query that is held in the server's own process"


def processes(parent=None):
    children = psutil.Process(parent).children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if f"{workers.__name__}:answer" in child.cmdline()]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def overlapped(client, index, monkeypatch):
    """Hold one search, and yield a function that gives a response that a worker answered."""
    here, begun, released, real = [], threading.Event(), threading.Event(), index.search_many

    def search_many(queries, **options):
        here.extend(queries)
        if queries == [HELD]:
            begun.set()
            released.wait(300)
            return [[]]
        return real(queries, **options)

    def by_a_worker(**body):
        responses = []

        def tried():
            here.clear()
            responses.append(client.post("/search", json=body))
            return not here

        until(tried)
        return responses[-1]

    monkeypatch.setattr(index, "search_many", search_many)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(client.post, "/search", json={"query": HELD}, timeout=300)
        try:
            assert begun.wait(60)
            yield by_a_worker
        finally:
            released.set()


def ids(response):
    return [hit["id"] for hit in response.json()["hits"]]


def test_a_worker_answers_as_the_server_does_and_ends_with_it(serving, empty, monkeypatch):
    empty.add(read_corpus(DEMO / "corpus"))
    bodies = [{"query": query, "k": 3} for query in QUERIES[:4]]
    bodies += [{"query": "pump", "unit": "passage"}, {"query": "pump", "where": "year >>"}]
    with serving(empty, workers=1) as client:
        alone = [client.post("/search", json=body) for body in bodies]
        assert [response.status_code for response in alone] == [200] * 5 + [400]
        assert processes() == []

        with overlapped(client, empty, monkeypatch) as by_a_worker:
            assert [by_a_worker(**body).text for body in bodies] == [each.text for each in alone]

            empty.add([Document("new", "A wombat nests on the harbour light.")])
            assert ids(by_a_worker(query="wombat", mode="bm25")) == ["new"]

            if os.name == "posix":
                folder, encoder = empty.shards.head.folder, empty.encoder
                shutil.rmtree(folder)
                with Index.create(folder, encoder) as anew:
                    anew.add([Document("anew", "A kittiwake again.")])
                assert ids(by_a_worker(query="kittiwake")) == ["anew"]
        assert len(processes()) == 1
    assert processes() == []


def test_a_worker_names_each_hit_s_index(start, demo, empty, monkeypatch):
    empty.add([Document("new", "The ferry has a new engine.")])
    names = [str(each.shards.head.folder) for each in (demo, empty)]
    with Index.open(names) as both:
        client = start(both, workers=1)
        alone = client.post("/search", json={"query": "ferry"})
        with overlapped(client, both, monkeypatch) as by_a_worker:
            assert by_a_worker(query="ferry").text == alone.text

        assert {hit["index"] for hit in alone.json()["hits"]} == set(names)
        with pytest.raises(ConfigError, match="can only be searched"):
            start(both, writable=True)


@pytest.mark.skipif(os.name != "posix", reason="stops a process")
def test_a_lost_worker_fails_one_search_and_is_replaced(start, demo, monkeypatch):
    client = start(demo, workers=1)
    with overlapped(client, demo, monkeypatch) as by_a_worker:
        expected = by_a_worker(query="ferry").text
        (worker,) = processes()
        worker.suspend()
        with monkeypatch.context() as patch:
            send = workers.Subprocess.send
            patch.setattr(workers.Subprocess, "send", lambda *job: (send(*job), worker.kill()))
            lost = by_a_worker(query="ferry")

        assert lost.status_code == 503 and "ended (SIGKILL); try again" in lost.text
        assert by_a_worker(query="ferry").text == expected


def test_a_worker_that_cannot_start_leaves_the_searches_here(start, demo, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    client = start(demo, workers=1)
    with overlapped(client, demo, monkeypatch):
        assert len(ids(client.post("/search", json={"query": "ferry"}))) == 8
        until(lambda: "could not start" in caplog.text)
        assert len(ids(client.post("/search", json={"query": "ferry"}))) == 8
    assert caplog.text.count("could not start") == 1


def test_workers_end_when_their_server_is_killed(demo):
    options = ["--index", demo.shards.head.folder, "--port", "0", "--workers", "1", "--no-token"]
    command = [sys.executable, "-m", "xlnet_retrieval", "serve", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[2]
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:

                def crowd():
                    with ThreadPoolExecutor(4) as pool:
                        list(pool.map(lambda q: client.post("/search", json={"query": q}), "abcd"))
                    return processes(server.pid)

                until(crowd)
            (worker,) = processes(server.pid)
        finally:
            server.kill()

    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
