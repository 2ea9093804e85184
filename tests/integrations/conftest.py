import socket

import pytest
from tiny_models import DEMO

from xlnet_retrieval import Index, read_corpus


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
def demo_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "index"


@pytest.fixture(scope="session")
def demo_index(demo_folder, ranking_encoder):
    with Index.create(demo_folder, ranking_encoder) as index:
        index.add(read_corpus(DEMO / "corpus"))
        yield index
