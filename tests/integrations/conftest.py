import json
import socket

import pytest
from click.testing import CliRunner
from tiny_models import DEMO

from xlnet_retrieval import Index, read_corpus
from xlnet_retrieval.cli import main


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    """These libraries can download data and report traces. No test may."""

    def refuse(*arguments, **_):
        pytest.fail(f"a test reached for the network: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket, "create_connection", refuse)
    for name in ("IR_DATASETS_HOME", "PYTERRIER_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / name))
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")


@pytest.fixture(scope="session")
def ranking_folder(tiny_encoder, tmp_path_factory):
    """The tiny model with the default model's ranker, so that mode knrm is not hybrid."""
    from xlnet_retrieval.model import builtin

    folder = tmp_path_factory.mktemp("ranking") / "model"
    tiny_encoder.save(folder)
    profile = json.loads((folder / "retrieval.json").read_text())
    default = json.loads((builtin.folder_of(builtin.DEFAULT_MODEL) / "retrieval.json").read_text())
    (folder / "retrieval.json").write_text(json.dumps(profile | {"ranker": default["ranker"]}))
    return folder


@pytest.fixture(scope="session")
def ranking_encoder(ranking_folder):
    from xlnet_retrieval import Encoder

    return Encoder.load(ranking_folder, device="cpu")


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "index"


@pytest.fixture(scope="session")
def demo_index(demo_folder, ranking_encoder):
    with Index.create(demo_folder, ranking_encoder) as index:
        index.add(read_corpus(DEMO / "corpus"))
        yield index


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
