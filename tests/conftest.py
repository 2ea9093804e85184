import json
import logging
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from xlnet_retrieval import Index
from xlnet_retrieval.cli import main


@pytest.fixture(scope="session", autouse=True)
def model_cache(tmp_path_factory):
    """Keep the tests' models out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLNET_RETRIEVAL_CACHE", str(tmp_path_factory.mktemp("model-cache")))
        yield


@pytest.fixture(autouse=True)
def quiet_log():
    """A command sends the package's log to stderr. That must not outlast its test."""
    yield
    logging.getLogger("xlnet_retrieval").handlers.clear()


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    """The folder of a model cache that holds nothing yet."""
    folder = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("XLNET_RETRIEVAL_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared_data():
    """Public collections and format samples, which are kept outside the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("XLNET_RETRIEVAL_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the public test data: set XLNET_RETRIEVAL_TEST_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A random XLNet with a SentencePiece tokenizer. Copy it before changing it."""
    from tiny_models import write_xlnet

    return write_xlnet(tmp_path_factory.mktemp("tiny"), mem_len=None)


@pytest.fixture(scope="session")
def tiny_encoder(tiny_folder):
    from xlnet_retrieval import Encoder

    return Encoder.load(tiny_folder, device="cpu", segment_length=16, memory_length=16, layer=3)


@pytest.fixture(scope="session")
def encoder():
    """The default model."""
    from xlnet_retrieval import Encoder, ModelError

    try:
        return Encoder.load(device="cpu", precision="fp32")
    except ModelError as error:
        if "cannot download" not in str(error) or os.environ.get("CI"):
            raise
        pytest.skip("needs the default model's donor, which cannot be downloaded here")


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


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def index(folder, tiny_encoder):
    with Index.create(folder, tiny_encoder) as created:
        yield created


@pytest.fixture
def encoded(monkeypatch):
    """The ids of the documents that are encoded, as they come."""
    from xlnet_retrieval.encoder.engine import Engine

    ids, encode = [], Engine.encode_documents

    def recording(engine, documents, progress=None, earlier=None):
        ids.extend(document.id for document in documents)
        return encode(engine, documents, progress, earlier)

    monkeypatch.setattr(Engine, "encode_documents", recording)
    return ids


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A logged file name may not be text, and xdist cannot send such a report."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
