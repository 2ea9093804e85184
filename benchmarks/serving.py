"""Many clients searching a server while documents are added, beside one client.

python benchmarks/serving.py INDEX QUERIES CORPUS

It serves a copy of INDEX on loopback, and adds texts from CORPUS under new ids at a steady rate.
It fails if a request fails or a document is lost.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice
from pathlib import Path
from subprocess import PIPE
from typing import Any

import click
import numpy as np
import psutil

from xlnet_retrieval import Index, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting

ADDED_CHARACTERS = 2000


@contextmanager
def served(folder: Path) -> Iterator[tuple[str, Callable[[], float]]]:
    """The server's address, and what reads its CPU seconds, with its workers'."""
    options = ["--index", str(folder), "--writable", "--no-token", "--port", "0"]
    command = [sys.executable, "-m", "xlnet_retrieval", "serve", *options]
    with subprocess.Popen(command, stderr=PIPE, text=True) as process:
        server = psutil.Process(process.pid)

        def cpu_seconds() -> float:
            return sum(sum(each.cpu_times()[:2]) for each in (server, *server.children()))

        try:
            said = []
            for line in process.stderr:
                if line.startswith("Serving at"):
                    break
                said.append(line)
            else:
                raise click.ClickException(f"the server did not start: {''.join(said)}")
            threading.Thread(
                target=sys.stderr.writelines, args=[process.stderr], daemon=True
            ).start()
            yield line.split()[2].removeprefix("http://"), cpu_seconds
        finally:
            process.terminate()
            process.wait()


@dataclass
class Load:
    address: str
    cpu_seconds: Callable[[], float]
    queries: list[str]
    texts: Iterator[str]
    added: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection(self.address, timeout=300))

    def post(self, connection: HTTPConnection, path: str, **body: Any) -> Any:
        try:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status == 200:
                return json.load(response)
            self.errors.append(f"{path}: {response.status} {response.read()[:200]!r}")
        except (OSError, HTTPException) as error:
            self.errors.append(f"{path}: {error!r}")
            connection.close()
        return None

    def search(self, first: int, until: float) -> list[float]:
        """Each answer's seconds."""
        waits = []
        with self.connect() as connection:
            for query in islice(cycle(self.queries), first, None):
                began = time.perf_counter()
                self.post(connection, "/search", query=query)
                waits.append(time.perf_counter() - began)
                if time.perf_counter() >= until:
                    break
        return waits

    def add(self, rate: float, until: float) -> None:
        """Each document has a word of its own, and must be found by it at once."""
        while True:
            began, word = time.perf_counter(), f"added{len(self.added)}x"
            self.added[word] = text = f"{word} {next(self.texts)}"
            with self.connect() as connection:
                self.post(connection, "/documents", documents=[{"id": word, "text": text}])
                found = self.post(connection, "/search", query=word, mode="bm25")
            if found and [hit["id"] for hit in found["hits"]] != [word]:
                self.errors.append(f"{word} was not found after it was added")
            if max(due := began + 1 / rate, time.perf_counter()) >= until:
                return
            time.sleep(max(due - time.perf_counter(), 0))

    def measure(self, clients: int, seconds: float, rate: float) -> float:
        """Print one row, and return its searches a second."""
        spent, began, before = self.cpu_seconds(), time.perf_counter(), len(self.added)
        with ThreadPoolExecutor(clients + 1) as pool:
            adding = pool.submit(self.add, rate, began + seconds) if rate else None
            firsts = [n * len(self.queries) // clients for n in range(clients)]
            waits = np.concatenate(list(pool.map(self.search, firsts, [began + seconds] * clients)))
            speed = len(waits) / (time.perf_counter() - began)
        if adding:
            adding.result()
        cost = 1000 * (self.cpu_seconds() - spent) / len(waits)
        middle, slowest = 1000 * np.percentile(waits, [50, 99])
        click.echo(
            f"{clients:2} searching, {len(self.added) - before:3} added: {speed:6.1f} searches a "
            f"second, median {middle:,.0f} ms, 99th percentile {slowest:,.0f} ms; "
            f"{cost:,.1f} ms of the server's CPU a search"
        )
        return speed


@click.command(cls=Reporting, help=__doc__)
@click.argument("index", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("queries", type=click.Path(exists=True, path_type=Path))
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.option("--clients", default=16, show_default=True)
@click.option("--seconds", default=60.0, show_default=True, help="For each of the three rounds.")
@click.option("--rate", default=1.0, show_default=True, help="Documents added a second.")
def main(
    index: Path, queries: Path, corpus: Path, clients: int, seconds: float, rate: float
) -> None:
    asked = [query for query in read_queries(queries).values() if query.strip()]
    texts = cycle([d.text[:ADDED_CHARACTERS] for d in islice(read_corpus(corpus), 1000)])
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(index, Path(scratch, "index"))
        with served(folder) as (address, cpu_seconds):
            load = Load(address, cpu_seconds, asked, texts)
            idle = load.measure(1, seconds, 0)
            one = load.measure(1, seconds, rate)
            many = load.measure(clients, seconds, rate)
        with Index.open(folder) as after:
            lost = [
                id for id, text in load.added.items() if not (d := after.get(id)) or d.text != text
            ]
            load.errors += after.check()
    click.echo(
        f"{clients} clients get {many / one:.2f}x the throughput of one, and {many / idle:.2f}x "
        f"that of one with nothing added. {len(load.errors)} errors; "
        f"{len(lost)} of {len(load.added)} added documents lost."
    )
    if faults := load.errors + lost:
        raise click.ClickException("\n".join(faults[:10]))


if __name__ == "__main__":
    main()
