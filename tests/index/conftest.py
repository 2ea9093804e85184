import pytest

from xlnet_retrieval import Index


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

    def recording(engine, documents, progress=None):
        ids.extend(document.id for document in documents)
        return encode(engine, documents, progress)

    monkeypatch.setattr(Engine, "encode_documents", recording)
    return ids
