"""Who may ask what. Every request here goes to the test's own server on loopback."""

import re
import select
import socket
import time
from contextlib import ExitStack

import pytest

from xlnet_retrieval import ConfigError, Document
from xlnet_retrieval.server import ServerSettings, guard, serve

TOKEN = "a-token-for-the-tests"
JSON = {"Content-Type": "application/json"}
SLOW_HEAD = b"POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n"
ADDITION = {"documents": [{"id": "new", "text": "new words"}]}


def test_a_server_is_read_only_unless_asked(client, demo):
    for response in (
        client.post("/documents", json=ADDITION),
        client.delete("/documents", params={"id": "pump-manual.md"}),
    ):
        assert response.status_code == 403 and "--writable" in response.text
    assert len(demo) == 8


def test_only_known_host_names_are_answered(start, refused):
    client = start(allowed_hosts=["Search.Example"])

    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8000", "search.example.:443"):
        assert client.get("/info", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.example", "127.0.0.1.example", "a@localhost", ""):
        for path in ("/info", "/"):
            assert refused(client.get(path, headers={"Host": host})) == (403, "Host")


def test_another_site_cannot_write(start, empty, refused):
    empty.add([Document("old", "old words")])
    client = start(writable=True)

    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for method in ("POST", "DELETE", "OPTIONS"):
            response = client.request(method, "/documents?id=old", json=ADDITION, headers=headers)
            assert refused(response) == (403, "Origin")
            assert "Access-Control-Allow-Origin" not in response.headers
    for headers in ({}, {"Content-Type": "text/plain"}):  # as a form or a beacon sends
        response = client.post("/documents", content='{"documents": []}', headers=headers)
        assert refused(response) == (415, "Content-Type")
    assert "old" in empty and "new" not in empty
    assert client.post("/documents", json=ADDITION, headers={"Origin": client.url}).is_success
    assert client.get("/", headers={"Sec-Fetch-Site": "cross-site"}).is_success  # a link to us


def test_every_route_but_health_needs_the_token(start, refused):
    client = start(token=TOKEN, writable=True)
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path != "/health" for method in paths[path]]

    assert len(routes) == 18
    for method, path in routes:
        assert paths[path][method]["security"]
        assert refused(client.request(method, path)) == (401, "Authorization")
    for given in (TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer é"):
        assert client.get("/info", headers={"Authorization": given.encode()}).status_code == 401
    info = client.get("/info", headers={"Authorization": f"bearer {TOKEN}"})
    assert info.is_success and TOKEN not in info.text + client.get("/").text
    assert client.get("/health").is_success


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "search.example", ""])
def test_another_address_is_refused_without_a_token(demo, monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would listen"))

    with pytest.raises(ConfigError, match="needs a token" if host else "host is empty"):
        serve(demo, host=host, no_token=True)


def test_a_port_that_is_taken_is_named(client, demo):
    port = client.base_url.port

    with pytest.raises(ConfigError, match=f"port {port}.*--port"):
        serve(demo, port=port)


@pytest.mark.parametrize(
    "settings",
    [
        {"token": ""},
        {"token": "short"},
        {"token": TOKEN + "\n"},
        {"allowed_hosts": ["*"]},
        {"allowed_hosts": ["https://search.example"]},
        {"max_k": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ConfigError, match=r"token must|not a host name|max_k"):
        ServerSettings(**settings)


def test_limits_on_the_body_and_on_k(start, demo, refused):
    client = start(demo, max_body_megabytes=1, max_k=2)
    largest = b'{"query": "ferry"}'.ljust(2**20)

    assert len(client.post("/search", content=largest, headers=JSON).json()["hits"]) == 2
    for content in (largest + b" ", iter([largest, b" "])):  # with its length stated, and without
        assert refused(client.post("/search", content=content, headers=JSON)) == (413, "body")
    assert refused(client.post("/search", json={"query": "ferry", "k": 3})) == (400, "k")


def test_a_stalled_client_loses_its_place(start, monkeypatch):
    monkeypatch.setattr(guard, "PATIENCE_SECONDS", 0.05)
    client = start(max_queue=1)

    with socket.create_connection(("127.0.0.1", client.base_url.port)) as stalled:
        stalled.sendall(b"POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")

        assert stalled.recv(12) == b"HTTP/1.1 408"
    monkeypatch.undo()  # or the next request, too, would have only 50 ms to arrive
    assert client.get("/info").is_success


def test_clients_that_are_still_sending_shut_nobody_out(start, monkeypatch):
    monkeypatch.setattr(guard, "PATIENCE_SECONDS", 300)
    client = start(max_queue=2)

    with ExitStack() as stack:
        for _ in range(4):
            slow = stack.enter_context(socket.create_connection(address_of(client), 60))
            slow.sendall(SLOW_HEAD[:-2] + b"Expect: 100-continue\r\n\r\n")
            assert slow.recv(12) == b"HTTP/1.1 100"  # so the server is waiting for its body

        assert client.post("/search", json={"query": "ferry"}).is_success


def test_the_deadline_is_for_the_whole_body(start, monkeypatch):
    monkeypatch.setattr(guard, "PATIENCE_SECONDS", 1)

    with socket.create_connection(address_of(start()), 60) as slow:
        slow.sendall(SLOW_HEAD)
        for _ in range(300):  # a byte at a time, never with a pause as long as the deadline
            if select.select([slow], [], [], 0.1)[0]:
                break
            slow.sendall(b" ")
        else:
            pytest.fail("the server kept waiting")

        assert slow.recv(12) == b"HTTP/1.1 408"


def test_a_client_that_never_reads_its_answers_loses_its_place(start, empty, monkeypatch):
    monkeypatch.setattr(guard, "seconds_for", lambda size: 0.5)
    monkeypatch.setattr(empty, "get", lambda *_, **__: Document("long", "x" * 20_000_000))
    client = start(max_queue=1)

    with socket.create_connection(address_of(client), 60) as deaf:
        deaf.sendall(b"GET /documents?id=long HTTP/1.1\r\nHost: localhost\r\n\r\n" * 2)
        assert deaf.recv(12) == b"HTTP/1.1 200"

        with pytest.raises(ConnectionError):
            for _ in range(600):
                deaf.sendall(b" ")  # which fails once the server has hung up
                time.sleep(0.1)

    assert any(client.get("/info").is_success for _ in range(2000))


def address_of(client):
    return client.base_url.host, client.base_url.port


def test_nothing_is_loaded_from_elsewhere(client):
    page = client.get("/")
    policy = page.headers["Content-Security-Policy"]

    assert "default-src 'none'" in policy and not re.search(r"unsafe|http|\*|data:", policy)
    assert all(
        client.get(f"/{to}").is_success for to in re.findall(r'(?:src|href)="(.*?)"', page.text)
    )
    for path in ("/docs", "/redoc", "/page/%2e%2e/app.py"):
        assert client.get(path).status_code == 404
