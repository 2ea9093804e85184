"""Measuring other processes: a command from the shell, and a server."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import click

_TOKEN = secrets.token_urlsafe()
_HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {_TOKEN}"}
# A child's peak starts at its parent's size, so a small process starts the one that is measured.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# Opening an index, as a search does before it reads its query. What it imports is imported first.
_OPENER = """
import sys, time
from xlnet_retrieval.index.index import Index
import xlnet_retrieval.storage.vectors.ivf
began = time.perf_counter()
with Index.open(sys.argv[1]).shards.head.views.current(dense=True):
    print(time.perf_counter() - began)
"""
_START_SECONDS = 300


def run_python(*arguments: object) -> None:
    command = [sys.executable, *map(str, arguments)]
    if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise click.ClickException(result.stderr)


def peak_bytes(*arguments: object) -> int:
    """The most RAM that Python takes with these arguments, mapped files included."""
    command = [sys.executable, "-c", _PEAK, sys.executable, *map(str, arguments)]
    return int(subprocess.check_output(command)) * (1 if sys.platform == "darwin" else 1024)


def opening_seconds(index: Path) -> float:
    """How long a new process takes to open an index's store, inverted index and vectors."""
    return float(subprocess.check_output([sys.executable, "-c", _OPENER, index]))


@contextmanager
def _started(*arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"XLNET_RETRIEVAL_TOKEN": _TOKEN}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def server(
    index: Path, device: str, queries: Sequence[str], clients: int, *options: str
) -> Iterator[Callable[[], None]]:
    """Yield a function that has `clients` at once send all `queries` to a server on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def client(own: Sequence[str]) -> None:
        with closing(HTTPConnection("127.0.0.1", port, timeout=_START_SECONDS)) as connection:
            for query in own:
                connection.request("POST", "/search", json.dumps({"query": query}), _HEADERS)
                response = connection.getresponse()
                answer = response.read()
                if response.status != 200:
                    raise click.ClickException(f"{response.status} {answer[:200]!r}")

    def crowd() -> None:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(client, (queries[n::clients] for n in range(clients))))

    place = ("--index", index.resolve(), "--device", device, "--port", port)
    arguments = ("-m", "xlnet_retrieval", "serve", *place, *options)
    with _started(*arguments) as process:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                client(queries[:1])
                break
            except ConnectionRefusedError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise click.ClickException("the server did not start") from None
                time.sleep(0.2)
        yield crowd
