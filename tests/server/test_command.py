import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import time

import httpx
import pytest
from click.testing import CliRunner
from fastapi import FastAPI
from fastapi.testclient import TestClient
from tiny_models import DEMO, ROOT

from xlnet_retrieval import ConfigError, Index, InputError, read_corpus
from xlnet_retrieval.cli.serve import serve
from xlnet_retrieval.server import ServerSettings, create_app
from xlnet_retrieval.server.listener import Listener

TOKEN = "a-token-for-the-tests"
COMMAND = """
import sys
from xlnet_retrieval.cli import main
assert not {"fastapi", "uvicorn", "torch"} & set(sys.modules), "--help would be slow"
main()
"""


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_serve_takes_its_token_from_the_environment_and_stops_cleanly(demo):
    command = [
        sys.executable,
        "-c",
        COMMAND,
        "serve",
        "--index",
        demo.shards.head.folder,
        "--port",
        "0",
    ]
    environment = os.environ | {"XLNET_RETRIEVAL_TOKEN": TOKEN}

    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = next(line for line in process.stderr if line.startswith("Serving"))
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+", said)
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                assert client.get("/info").status_code == 401
                client.headers["Authorization"] = f"Bearer {TOKEN}"
                assert len(client.post("/search", json={"query": "ferry"}).json()["hits"]) == 8
            process.send_signal(signal.SIGINT)

            assert (process.wait(60), process.stderr.read()) == (0, "")
            assert "read-only" in said and TOKEN not in said
        finally:
            process.kill()


@pytest.mark.parametrize("module", ["fastapi", "uvicorn"])
def test_a_missing_extra_is_named_with_its_install_command(demo, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    message = rf'needs {module}\..*pip install "\.\[server\]"'

    with pytest.raises(ConfigError, match=message):
        serve.main(["--index", "nowhere"], standalone_mode=False)
    with pytest.raises(ConfigError, match=message):
        create_app(demo)


def test_the_application_can_be_mounted_in_another(demo):
    outer = FastAPI()
    outer.mount("/find", create_app(demo, ServerSettings(token=TOKEN)))
    client = TestClient(outer, base_url="http://localhost")

    statuses = [client.get(f"/find/{path}").status_code for path in ("", "page/main.js", "info")]
    assert statuses == [200, 200, 401]


def test_the_benchmark_runs(demo):
    main = runpy.run_path(str(ROOT / "benchmarks" / "serving.py"))["main"]
    arguments = [demo.shards.head.folder, DEMO / "queries.tsv", DEMO / "corpus", "--seconds", "0.2"]

    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    assert result.exit_code == 0, result.output
    assert re.search(r"0 errors; 0 of [1-9]\d* added documents lost", result.output)
    costs = re.findall(r"([\d,.]+) ms of the server's CPU", result.output)
    assert len(costs) == 3 and "0.0" not in costs
    assert len(demo) == 8


def test_a_watching_server_follows_the_files_of_each_index(new_index, tmp_path):
    folders = []
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "note.txt").write_text("The tide is low.")
        with new_index() as index:
            folders.append(str(index.shards.head.folder))
            with pytest.raises(InputError, match="remembers no files"):
                Listener(index, ServerSettings(), "127.0.0.1", 0, watch=True)
            index.add(read_corpus(tmp_path / name))
    before = set(threading.enumerate())

    with Index.open(folders) as both:
        listener = Listener(both, ServerSettings(workers=0), "127.0.0.1", 0, watch=True)
        (running := threading.Thread(target=listener.run, daemon=True)).start()
        with httpx.Client(base_url=listener.url, trust_env=False, timeout=120) as client:
            client.headers["Authorization"] = f"Bearer {listener.own_token}"
            for name, folder in zip("ab", folders, strict=True):
                (tmp_path / name / "note.txt").write_text(f"A wombat{name} came.")
                # As a phrase, or the one word would be corrected to the other until it is indexed.
                body = {"query": f"wombat{name}", "phrase": [f"wombat{name}"], "mode": "bm25"}
                deadline = time.monotonic() + 50
                while not (hits := client.post("/search", json=body).json()["hits"]):
                    assert time.monotonic() < deadline
                    time.sleep(0.1)
                assert [hit["index"] for hit in hits] == [folder]
        listener.stop()
        running.join()

    assert not [each for each in set(threading.enumerate()) - before if "follow" in each.name]
