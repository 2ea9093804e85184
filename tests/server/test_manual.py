"""The examples of docs/server.md, against real servers. Each listens on a free loopback port."""

import shutil
import subprocess
import threading
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner
from doc_examples import PROGRAM, blocks, calls
from tiny_models import ROOT

from xlnet_retrieval.cli import main
from xlnet_retrieval.cli.serve import serve
from xlnet_retrieval.server import listener as listening
from xlnet_retrieval.server.settings import TOKEN_VARIABLE
from xlnet_retrieval.server.tokens import token_for

MANUAL = (ROOT / "docs" / "server.md").read_text(encoding="utf-8")
ADDRESS = "http://127.0.0.1:8000"


def examples(language, holding):
    found = [b.text for b in blocks(MANUAL) if b.language == language and holding in b.text]
    assert found
    return found


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture
def served(demo, tmp_path, monkeypatch):
    """A server answers one request for /info, with the token that it keeps, and then stops."""
    answers, bound, run = [], listening._bound, listening.Listener.run

    def run_briefly(listener):
        thread = threading.Thread(target=run, args=[listener])
        port = listener.url.rpartition(":")[2]
        headers = {"Authorization": f"Bearer {Path('xlnet-index/token').read_text().strip()}"}
        thread.start()
        try:
            answers.append(httpx.get(f"http://127.0.0.1:{port}/info", headers=headers, timeout=120))
        finally:
            listener.stop()
            thread.join()

    shutil.copytree(demo.shards.head.folder, tmp_path / "xlnet-index")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(listening, "_bound", lambda *_: bound("127.0.0.1", 0))
    monkeypatch.setattr(listening.Listener, "run", run_briefly)
    return answers


@pytest.fixture
def guarded(start, demo, tmp_path, monkeypatch):
    """A running server, with its token where the examples look for it."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "xlnet-index").mkdir()
    return start(demo, token=token_for([folder]))


def test_it_names_every_option_and_route(client):
    flags = [flag for option in serve.params for flag in option.opts]
    paths = client.get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]

    assert [name for name in flags + routes if name not in MANUAL] == []


@pytest.mark.parametrize("script", examples("sh", f"{PROGRAM} serve"), ids=["local", "remote"])
def test_the_commands_serve(script, served):
    (words,) = [call.words[1:] for call in calls(script) if call.words[:2] == [PROGRAM, "serve"]]

    result = CliRunner().invoke(main, words, catch_exceptions=False)

    assert result.exit_code == 0, result.output
    assert [answer.json()["documents"] for answer in served] == [8]


def test_python_serves(served):
    for source in examples("python", "serve("):
        exec(source, {})

    assert [answer.json()["writable"] for answer in served] == [True]


def test_the_openai_client_embeds(guarded, demo):
    (source,), names = examples("python", ADDRESS), {}

    exec(source.replace(ADDRESS, guarded.url), names)

    names["client"].close()
    assert names["vector"] == demo.encoder.embed("A text of any length.").tolist()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_searches(guarded):
    for script in examples("sh", "curl"):
        assert ADDRESS in script
        shell = ["bash", "-c", script.replace(ADDRESS, guarded.url)]

        assert subprocess.check_output(shell, text=True).startswith('{"hits":[{"id":')


def test_no_python_example_is_left_out():
    run = {*examples("python", "serve("), *examples("python", ADDRESS)}

    assert run == set(examples("python", ""))
