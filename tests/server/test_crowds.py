"""Many clients at once. Nothing here is timed: benchmarks/serving.py does that."""

import asyncio
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Document, Index, read_queries
from xlnet_retrieval.index import search_workers as workers
from xlnet_retrieval.search import selection
from xlnet_retrieval.server import guard
from xlnet_retrieval.server.batcher import LARGEST_BATCH, Batcher

QUERIES = list(read_queries(DEMO / "queries.tsv").values())


def test_waiting_items_go_together_and_a_bad_one_fails_alone():
    batches, begun, released = [], threading.Event(), threading.Event()

    def work(key, items):
        batches.append((key, items))
        if key == "first":
            begun.set()
            released.wait(60)
        return [1 / item for item in items]

    async def crowd():
        batcher = Batcher(work)
        tasks = [asyncio.create_task(batcher.submit("first", 1))]
        await asyncio.to_thread(begun.wait, 60)
        items = [("a", 2), ("b", 0), ("a", 4), ("b", 5), *[("c", 1)] * (LARGEST_BATCH + 1)]
        tasks += [asyncio.create_task(batcher.submit(*item)) for item in items]
        assert await batcher.submit("a", 8, slow=True) == 0.125  # while the other thread is held
        await asyncio.sleep(0)
        released.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    answers = asyncio.run(crowd())

    assert isinstance(answers.pop(2), ZeroDivisionError)
    assert answers[:4] == [1, 0.5, 0.25, 0.2]
    assert batches[2:6] == [("a", [2, 4]), ("b", [0, 5]), ("b", [0]), ("b", [5])]
    assert [len(items) for _, items in batches[6:]] == [LARGEST_BATCH, 1]


def test_two_threads_answer_at_once():
    both = threading.Barrier(2, timeout=60)

    def work(key, items):
        both.wait()
        return [key * item for item in items]

    async def crowd():
        batcher = Batcher(work, threads=2)
        return await asyncio.gather(batcher.submit("a", 2), batcher.submit("b", 3))

    assert asyncio.run(crowd()) == ["aa", "bbb"]


@pytest.fixture
def held(demo, monkeypatch):
    """Holds the first call of a method until the server has queued all of a crowd."""

    def hold(owner, name, crowd):
        in_turn = threading.Lock()
        sizes, queued, real, submit = (
            [],
            threading.Semaphore(0),
            getattr(owner, name),
            Batcher.submit,
        )

        async def counting(*arguments, **options):
            asyncio.get_running_loop().call_soon(queued.release)
            return await submit(*arguments, **options)

        def waiting(texts, *arguments, **options):
            texts = list(texts)
            with in_turn:
                assert sizes or all(queued.acquire(timeout=60) for _ in range(crowd))
                sizes.append(len(texts))
            return real(texts, *arguments, **options)

        monkeypatch.setattr(Batcher, "submit", counting)
        monkeypatch.setattr(owner, name, waiting)
        return sizes

    return hold


def test_searches_are_batched_and_each_gets_its_own_hits(client, demo, held):
    bodies = [{"query": query, "k": 2 + n % 2} for n, query in enumerate(QUERIES)]
    expected = [{hit.id: hit.score for hit in demo.search(**body)} for body in bodies]
    client.get("/health")  # answers once the server has made its own first search
    sizes = held(demo, "search_many", len(bodies))

    with ThreadPoolExecutor(len(bodies)) as pool:
        answers = list(pool.map(lambda body: client.post("/search", json=body).json(), bodies))

    assert sum(sizes) == 16 and max(sizes) > 3
    for answer, scores in zip(answers, expected, strict=True):
        assert {hit["id"]: hit["score"] for hit in answer["hits"]} == pytest.approx(
            scores, abs=1e-3
        )


def test_embeddings_are_batched_and_each_gets_its_own_vectors(client, demo, held):
    requests = [QUERIES[n : n + 1 + n % 3] for n in range(12)]
    expected = list(map(demo.encoder.embed, requests))
    sizes = held(demo.encoder, "embed", len(requests))

    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(
            pool.map(lambda t: client.post("/embed", json={"texts": t}).json(), requests)
        )

    assert len(sizes) <= 2
    for answer, vectors in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer["vectors"], vectors, atol=1e-5)


def test_a_full_queue_refuses_and_recovers(start, empty, monkeypatch):
    client, begun, released = start(max_queue=1), threading.Event(), threading.Event()
    monkeypatch.setattr(empty, "get", lambda *_, **__: (begun.set(), released.wait(60), None)[-1])

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.get, "/documents?id=a")
        begun.wait(60)
        busy, health = client.get("/info"), client.get("/health")
        released.set()

    assert (busy.status_code, busy.headers["Retry-After"], health.status_code) == (429, "1", 200)
    assert first.result().status_code == 404
    assert client.get("/info").is_success


def test_a_long_filter_holds_up_nobody(client, monkeypatch):
    begun, released, parse = threading.Event(), threading.Event(), selection.parse_filter

    def slowly(*arguments):
        begun.set()
        released.wait(60)
        return parse(*arguments)

    monkeypatch.setattr(selection, "parse_filter", slowly)
    listed = {"query": "pump", "where": f"id in ({'1, ' * 1000}'pump-manual.md')"}

    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(client.post, "/search", json=listed)
        try:
            assert begun.wait(60)
            assert client.get("/health", timeout=20).is_success
            assert client.post("/search", json={"query": "pump"}, timeout=20).is_success
        finally:
            released.set()

    assert [hit["id"] for hit in long.result().json()["hits"]] == ["pump-manual.md"]


def test_16_clients_search_while_documents_are_added(start, empty):
    empty.add([Document("first", PROSE[:2000])])
    client, done = start(writable=True), threading.Event()
    texts = {f"new/{n}": f"{PROSE[n * 500 : n * 500 + 500]} zq{n}x" for n in range(8)}

    def add(id):
        client.post("/documents", json={"documents": [{"id": id, "text": texts[id]}]})
        found = client.post("/search", json={"query": texts[id].split()[-1], "mode": "bm25"})
        return [hit["id"] for hit in found.json()["hits"]]

    def ask(query):
        while True:
            for hit in client.post("/search", json={"query": query}).json()["hits"]:
                text = texts.get(hit["id"], PROSE)
                assert all(text[p["start"] : p["end"]] == p["text"] for p in hit["passages"])
            if done.is_set():
                return

    with ThreadPoolExecutor(18) as pool:
        searches = [pool.submit(ask, query) for query in QUERIES]
        try:
            found = list(pool.map(add, texts))
        finally:
            done.set()

    assert [one.exception() for one in searches] == [None] * 16
    assert found == [[id] for id in texts]
    assert {id: empty.get(id).text for id in texts} == texts
    assert empty.check() == []


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=20)


@pytest.mark.parametrize("answered", [b"", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"])
@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHo"])
def test_a_connection_with_no_whole_request_is_closed(start, monkeypatch, answered, sent):
    monkeypatch.setattr(guard, "PATIENCE_SECONDS", 0.3)
    client = start()

    with connect(client) as stalled:
        stalled.sendall(answered + sent)
        assert stalled.makefile("rb").read().count(b"200 OK") == bool(answered)


@pytest.mark.parametrize("query", ["pump", "pump " * 1000])
def test_searches_whose_clients_have_left_are_dropped(start, empty, monkeypatch, query):
    begun, released, asked = threading.Event(), threading.Event(), []

    def search_many(queries, **_):
        asked.extend(queries)
        begun.set()
        released.wait(60)
        return [[] for _ in queries]

    monkeypatch.setattr(workers, "SEARCH_THREADS", 1)  # so that the others wait
    client = start(max_queue=11)
    monkeypatch.setattr(empty, "search_many", search_many)
    body = json.dumps({"query": query})
    head = "POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"

    def wait_for(status):
        assert any(client.get("/info").status_code == status for _ in range(2000))

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, "/search", json={"query": query})
        assert begun.wait(60)
        leavers = [connect(client) for _ in range(10)]
        for leaver in leavers:
            leaver.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        client.get("/health")
        wait_for(429)
        for leaver in leavers:
            leaver.close()
        wait_for(200)
        client.get("/health")
        released.set()

    assert first.result().is_success
    assert client.post("/search", json={"query": query}).is_success
    assert len(asked) == 2


def test_an_index_that_is_built_anew_is_served(start, empty):
    empty.add([Document("old", "the harbour wall")])
    client, folder, encoder = start(), empty.shards.head.folder, empty.encoder

    def search():
        return client.post("/search", json={"query": "harbour"})

    assert [hit["id"] for hit in search().json()["hits"]] == ["old"]
    shutil.rmtree(folder)
    assert (search().status_code, folder.exists()) == (503, False)
    with Index.create(folder, encoder) as anew:
        anew.add([Document("new", "the harbour light")])
        assert [hit["id"] for hit in search().json()["hits"]] == ["new"]
        assert anew.check() == []
