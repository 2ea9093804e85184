"""Indexing on a real Ray cluster, which these tests start on loopback."""

import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec

import psutil
import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient
from ray_cluster import ENVIRONMENT
from tiny_models import PROSE, ROOT

from xlnet_retrieval import (
    ConfigError,
    Document,
    Encoder,
    Index,
    ModelError,
    StorageError,
    read_corpus,
)
from xlnet_retrieval.cli import main
from xlnet_retrieval.index.placement import FOLDER_VARIABLE
from xlnet_retrieval.index.ray import encoding, reading
from xlnet_retrieval.index.ray.cluster import Cluster, RayTask
from xlnet_retrieval.index.ray.connection import connected
from xlnet_retrieval.index.ray.encoding import SharedModel
from xlnet_retrieval.records import Section
from xlnet_retrieval.server import create_app

pytestmark = pytest.mark.skipif(
    os.name != "posix" or not find_spec("ray"), reason="needs Ray, on Linux or macOS"
)


class Node:
    def __init__(self, process, folder):
        self._process, self.folder = psutil.Process(process.pid), folder
        self.address = next(line for line in process.stdout if "Ready at" in line).split()[-1]
        assert self.address.startswith("127.0.0.1:")

    def actors(self, kind):
        found = []
        for child in self._process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] * " ".join(child.cmdline()).startswith(f"ray::{kind}")
        return found

    def kill_a_worker(self):
        """Kill one in the middle of a task, as its title shows. Return whether there was one."""
        return any(worker.kill() is None for worker in self.actors("encode_documents")[:1])

    def kill(self):
        """As a power cut would, with no farewell to the head."""
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def node(folder, disk, *head_address):
    """Each node keeps its shards on a `disk` of its own, so that no other sees them."""
    command = [sys.executable, ROOT / "tests" / "ray_cluster.py", folder, *head_address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=os.environ | {FOLDER_VARIABLE: str(disk)}, **pipes
    ) as process:
        yield Node(process, folder)


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name, value in {**ENVIRONMENT, "RAY_TMPDIR": folder}.items():  # short, for its sockets
            patch.setenv(name, value)
        # Ray reads this one when it is imported, which may have happened already.
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        with node(folder, tmp_path_factory.mktemp("disk")) as started:
            yield started


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Many small jobs, an id that comes twice, a copy, an empty file and a bad record."""
    monkeypatch.setitem(encoding.JOB_TOKENS, "cpu", 500)
    monkeypatch.setattr(reading, "JOB_FILES", 7)
    monkeypatch.setattr(reading, "LARGEST_FILE", 5000)
    monkeypatch.chdir(tmp_path)
    (files := tmp_path / "files").mkdir()
    texts = [PROSE[200 * n :][:800] for n in range(60)]
    for number, text in enumerate([*texts, texts[58], "", PROSE[:6000]]):
        (files / f"{number:02}.txt").write_text(text, encoding="utf-8")
    records = [{"id": "x", "text": PROSE[start:][:1600]} for start in (1, 2)]
    (files / "30.jsonl").write_text("\n".join([*map(json.dumps, records), "{"]))
    return "files"


def contents(index):
    """Every document, in the order stored, and all that a search says of each."""
    with index.shards.head.store.snapshot() as snapshot:
        names = [entry.id for entry in snapshot.entries(snapshot.matching(None))]
    hits = index.search("the harbour pump", None, mode="dense")
    scores = {(hit.id, p.start, p.end): p.score for hit in hits for p in hit.passages}
    words = {hit.id for hit in index.search("harbour pump", 99, mode="bm25")}
    return [index.get(name) for name in names], words, scores


def assert_alike(index, corpus, folder):
    with Index.create(folder, index.encoder) as local:
        local.add(read_corpus(corpus, on_skip=repr))
        documents, words, scores = contents(local)
    assert contents(index) == (documents, words, pytest.approx(scores, abs=2e-3))
    assert index.check() == []


def test_workers_cut_passages_at_headings(head, index):
    sections = [Section(0, 1, "Tides"), Section(12, 1, "Dues")]

    index.add([Document("a", "Tides\nLow.\n\nDues\nNone.", sections=sections)], ray=head.address)

    assert index.info()["passages"] == 2


def test_an_open_index_can_use_a_cluster_again_after_leaving_it(head, index):
    for name in ("tides", "dues"):
        index.add([Document(name, f"The {name} are low.")], ray=head.address)

    assert (len(index), index.info()["pending"], index.check()) == (2, 0, [])


def test_reencode_gives_the_workers_the_precision_that_is_asked_for(
    head, index, folder, tiny_folder, monkeypatch
):
    asked, run = set(), Cluster.map

    def recording(cluster, function, tasks, device):
        tasks = list(tasks)
        asked.update(task.arguments[1:3] for task in tasks)
        return run(cluster, function, tasks, device)

    index.add([Document("a", "Low tide.")])
    monkeypatch.setattr(Cluster, "map", recording)
    options = ["--index", folder, "--model", tiny_folder, "--ray", head.address]

    result = CliRunner().invoke(main, ["reencode", *map(str, options), "--precision", "int8"])

    assert (result.exit_code, asked) == (0, {("cpu", "int8")})


def test_a_build_outlives_a_killed_worker_and_equals_a_local_one(
    head, corpus, index, tmp_path, encoded, caplog
):
    jobs, skipped, killed = [], [], []

    def progress(tokens, _):
        jobs.extend([tokens] if tokens else [])
        if tokens and len(jobs) >= 5 and not any(killed):
            killed.append(head.kill_a_worker())

    documents = read_corpus(corpus, on_skip=skipped.append)
    summary = index.add(documents, ray=head.address, progress=progress)

    assert any(killed)
    assert encoded == []  # not in this process
    assert (summary.added, summary.repeated, summary.empty) == (63, ["x"], ["61.txt"])
    assert [str(error).split()[0] for error in skipped] == ["files/30.jsonl:3:"]
    assert_alike(index, corpus, tmp_path / "local")


def test_a_stopped_build_goes_on_and_each_fault_is_one_message(
    head, corpus, index, tmp_path, caplog, monkeypatch
):
    jobs = []

    def stopping(tokens, _):
        jobs.extend([tokens] if tokens else [])
        if len(jobs) == 20:
            raise KeyboardInterrupt

    def add(documents, progress=None):
        return index.add(documents, progress=progress, ray=head.address)

    def run(function, *arguments):
        with ours.map(function, [RayTask(None, arguments, 0)]) as results:
            return list(results)

    with connected(head.address) as ours:
        model = SharedModel(ours.ray.put({}), "fingerprint")
        with pytest.raises(ModelError):
            run(encoding.encode_documents, model, "cpu", "fp32", [], [])
        with pytest.raises(StorageError, match="worker failed with AttributeError"):
            run(reading.read_files, [None], ".")
        with pytest.raises(StorageError, match="lost a job 4 times"):
            run(lambda: os._exit(1))

        documents = read_corpus(corpus, on_skip=repr)
        documents.plan.files[0] = replace(documents.plan.files[0], size=1)  # as if elsewhere
        monkeypatch.setattr("xlnet_retrieval.index.scan.changes.as_now", lambda file: file)
        with caplog.at_level("INFO", "xlnet_retrieval"), pytest.raises(KeyboardInterrupt):
            add(documents, stopping)
        assert "files that workers lack, such as files/00.txt" in caplog.text
        assert 0 < index.info()["pending"] < len(index) == 63

        assert add([]).added == index.info()["pending"] == 0
        assert_alike(index, corpus, tmp_path / "local")


def test_the_command_and_the_recipe_use_the_cluster(head, corpus, index, folder, tmp_path):
    index.add(read_corpus(corpus, on_skip=repr))
    (tmp_path / corpus / "07.txt").unlink()
    (tmp_path / corpus / "08.txt").write_text("Edited.")
    options = [corpus, "--index", str(folder), "--ray", head.address]
    recipe = runpy.run_path(str(ROOT / "indexing" / "cluster.py"))["main"]

    said = CliRunner().invoke(main, ["index", *options, "--prune"]).stderr
    assert "Encoding on the Ray cluster's CPUs: 2" in said
    assert "0 added, 1 changed, 61 unchanged, 2 skipped, 1 removed" in said
    assert CliRunner().invoke(recipe, options).stdout == "0 added, 62 unchanged, 62 in all\n"
    assert "has no GPU" in CliRunner().invoke(main, ["index", *options, "--device", "cuda"]).stderr


def test_an_address_with_no_cluster_is_refused_at_once(head, index):
    with socket.socket() as ours:  # bound, so that nothing else has the port, but not listening
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="no Ray cluster answers"):
            index.add([], ray=f"127.0.0.1:{ours.getsockname()[1]}")
    for address in ("local", "", "127.0.0.1:port"):
        with pytest.raises(ConfigError, match="use auto or HOST:PORT"):
            index.add([], ray=address)


def test_shards_on_two_nodes_are_searched_as_on_one_and_a_lost_one_is_named(
    head, corpus, tmp_path, ranking_folder, encoded
):
    """The last test, since the head takes a while to count a killed node out."""

    def command(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def search():
        return client.post("/search", json={"query": "the harbour pump", "marks": True})

    with node(head.folder, tmp_path / "disk", head.address) as second, connected(head.address):
        on_ray = ["--index", "on-ray", "--ray", head.address]
        building = ["index", corpus, "--shards", 2, "--model", ranking_folder]
        assert "63 added" in command(*building, *on_ray).stderr
        assert encoded == []  # not in this process
        (far,) = [f"shard-{path.name.split('-')[1]}" for path in (tmp_path / "disk").iterdir()]
        assert "give --ray ADDRESS" in command("search", "pump", "--index", "on-ray").stderr
        command(*building, "--index", "here")

        with Index.open("on-ray", ray=head.address) as index, Index.open("here") as local:
            for options in ({}, {"mode": "bm25"}, {"unit": "passage", "where": "type = 'txt'"}):
                found, expected = (i.search("the harbour pump", **options) for i in (index, local))
                assert [(h.id, h.index) for h in found] == [(h.id, h.index) for h in expected]
                assert [h.score for h in found] == pytest.approx([h.score for h in expected], 1e-3)
                assert len({index.shards.shard_for(hit.id, None) for hit in found}) == 2
            before = index.info()["fingerprint"]
            assert index.get("x") == local.get("x") and index.check() == []
            assert index.explain("pump", "05.txt").score == pytest.approx(
                local.explain("pump", "05.txt").score, 1e-3
            )
            assert index.sync(on_skip=repr).added == 0
            assert index.similar("05.txt")[0].id == local.similar("05.txt")[0].id
            for each in (index, local):
                assert each.delete("06.txt") == 1
                each.reencode(Encoder.load(ranking_folder, device="cpu", memory_length=0))
            assert list(index) == list(local) and index.check() == []
            assert index.info()["fingerprint"] == local.info()["fingerprint"] != before
            assert (
                index.search("pump", mode="dense")[0].id == local.search("pump", mode="dense")[0].id
            )
            client = TestClient(create_app(index), base_url="http://localhost")
            hits = search().json()["hits"]
            part = client.get("/documents/outline", params={"id": "x"})
            assert part.json()["length"] == 1600 and client.get("/fields").is_success

            (actor,) = second.actors("ShardActor")
            actor.kill()
            assert f"has lost {far} " in search().json()["error"]["message"]
            assert search().json()["hits"] == hits  # its machine still has it

            second.kill()
            for _ in range(2):  # as it is asked, and as it is looked for
                assert (lost := search()).status_code == 503
                assert f"has lost {far} " in lost.json()["error"]["message"]
        result = command("search", "pump", *on_ray)
        assert (result.exit_code, result.stdout) == (1, "") and f"has lost {far} " in result.stderr
