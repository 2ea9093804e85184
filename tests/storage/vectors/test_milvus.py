"""An index whose vectors are in a real Milvus Lite, which these tests start on loopback."""

import json
import re
import shutil
from contextlib import suppress

import pytest
from click.testing import CliRunner
from milvus_server import MilvusServer
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Document, Encoder, Index, RetrievalError, StorageError, errors
from xlnet_retrieval.cli import main
from xlnet_retrieval.storage.vectors import milvus_client

DOCUMENTS = [Document(f"d'\"{n}", PROSE[300 * n :][:400], metadata={"n": n}) for n in range(12)]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(milvus_client, "CONNECT_SECONDS", 1.0)
    with MilvusServer(tmp_path / "milvus") as running:
        yield running


@pytest.fixture
def client(server):
    from pymilvus import MilvusClient

    connected = MilvusClient(server.uri, dedicated=True)
    yield connected
    connected.close()


@pytest.fixture
def in_milvus(folder, tiny_encoder, server):
    with Index.create(folder, tiny_encoder, vectors=f"milvus:{server.uri}") as index:
        index.add(DOCUMENTS[:8])
        yield index


def scores(index, **options):
    hits = index.search("the harbour pump", None, mode="hybrid", **options)
    return {hit.id: round(hit.score, 3) for hit in hits}


def rows(client):
    """The passages in each collection."""
    names = client.list_collections()
    for name in names:
        client.load_collection(name)
    return sorted(len(client.query(name, "document > 0", ["passage"])) for name in names)


def test_a_batch_of_queries_takes_one_call_and_finds_what_each_does_alone(in_milvus, monkeypatch):
    from pymilvus import MilvusClient

    vectors = in_milvus.encoder.embed_queries(["the harbour pump", "tide", "a ferry's crew"])
    calls, search = [], MilvusClient.search
    monkeypatch.setattr(MilvusClient, "search", lambda *a, **k: calls.append(a) or search(*a, **k))

    with in_milvus.shards.head.views.current(dense=True) as view:
        together = view.vectors.nearest_documents(vectors, 2)
        assert len(calls) == 1
        assert together == [view.vectors.nearest_documents(v[None], 2)[0] for v in vectors]


def test_the_command_moves_vectors_to_milvus_and_back_without_encoding(
    index, folder, server, client, encoded, monkeypatch
):
    def cli(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--index", str(folder)])
        assert result.exit_code == 0, result.output
        assert "hunter2" not in result.output
        return result.stdout

    monkeypatch.setenv("MILVUS_TOKEN", "root:hunter2")
    manual = DEMO / "corpus" / "pump-manual.md"
    index.add(DOCUMENTS)
    cli("index", manual)
    expected, filtered = scores(index), scores(index, where="n < 3")
    encoded.clear()

    for place in (f"milvus:{server.uri}", "faiss"):
        cli("index", manual, "--vectors", place)
        facts = json.loads(cli("info", "--json"))
        assert (facts["vectors"], rows(client)) == (place, [facts["passages"]])
        assert scores(index) == pytest.approx(expected, abs=2e-3)
        assert scores(index, where="n < 3") == pytest.approx(filtered, abs=2e-3)
        assert "is sound" in cli("check")
        assert not any(b"hunter2" in p.read_bytes() for p in folder.rglob("*") if p.is_file())
    assert encoded == []


def test_updates_and_deletes_reach_milvus(in_milvus, client):
    in_milvus.add([Document(DOCUMENTS[0].id, "Ospreys fish.")])
    in_milvus.delete([document.id for document in DOCUMENTS[1:5]])

    assert rows(client) == [in_milvus.info()["passages"]]
    assert in_milvus.search("Ospreys fish.", mode="dense")[0].id == DOCUMENTS[0].id
    assert len(in_milvus.similar(DOCUMENTS[0].id)) == 3


def test_an_unreachable_milvus_is_named_and_the_next_run_catches_up(in_milvus, server, capfd):
    def stopping_midway():
        yield from DOCUMENTS[8:10]
        server.stop()

    for attempt in (
        lambda: in_milvus.add(stopping_midway()),
        lambda: in_milvus.delete(DOCUMENTS[0].id),
        lambda: scores(in_milvus),
    ):
        with pytest.raises(StorageError, match=f"Milvus at {server.uri} cannot be used"):
            attempt()
    assert in_milvus.search("harbour", mode="bm25")
    assert "Traceback" not in capfd.readouterr().err

    server.start()
    assert scores(in_milvus).keys() == {document.id for document in DOCUMENTS[1:10]}
    assert in_milvus.add(DOCUMENTS[1:]).added == 2
    assert (len(scores(in_milvus)), in_milvus.check()) == (11, [])


def test_a_wrong_address_leaves_the_index_as_it_was(index, folder, server):
    index.add(DOCUMENTS[:2])
    server.stop()

    with pytest.raises(StorageError, match="cannot be used"):
        Index.create(folder, vectors=f"milvus:{server.uri}")

    assert (index.info()["vectors"], len(scores(index))) == ("faiss", 2)


def test_lost_rows_and_a_lost_collection_are_found_and_refilled(in_milvus, folder, client, caplog):
    expected, (name,) = scores(in_milvus), client.list_collections()
    client.delete(name, filter="document == 1")
    assert "does not hold what the store does" in in_milvus.check()[0]
    assert in_milvus.check(repair=True) == []
    assert rows(client) == [in_milvus.info()["passages"]]

    client.drop_collection(client.list_collections()[0])
    with Index.open(folder, in_milvus.encoder) as reopened:
        assert scores(reopened) == pytest.approx(expected, abs=2e-3)
        assert "lacks the collection" in caplog.text
        reopened.add([])
        assert reopened.check() == []


def test_writing_to_a_copy_leaves_the_original_alone(in_milvus, folder, tmp_path, client):
    expected, passages = scores(in_milvus), in_milvus.info()["passages"]
    shutil.copytree(folder, tmp_path / "copy")

    with Index.open(tmp_path / "copy", in_milvus.encoder) as copy:
        copy.delete(DOCUMENTS[0].id)
        assert len(scores(copy)) == 7
        assert rows(client) == [copy.info()["passages"], passages]
    assert scores(in_milvus) == expected


@pytest.mark.parametrize(
    "place",
    [
        "milvus:http://root:hunter2@127.0.0.1:1",
        "milvus:http://127.0.0.1:1?token=hunter2",
        "milvus:http://root:hunter2",
        "milvus:root:hunter2@127.0.0.1/x.db",
        "http://root:hunter2@127.0.0.1:1",
        "milvus:",
    ],
)
def test_a_bad_address_is_refused_and_never_repeated(folder, place):
    arguments = ["index", str(DEMO / "corpus"), "--index", str(folder), "--vectors", place]

    result = CliRunner().invoke(main, arguments)

    assert (result.exit_code, folder.exists()) == (2, False)
    assert "hunter2" not in result.output


@pytest.mark.parametrize("cause", ["cannot be used", r"pip install .*\[milvus\]"])
def test_a_milvus_that_cannot_be_used_is_refused_before_a_model_or_a_folder(
    folder, server, monkeypatch, cause
):
    server.stop()
    place = f"milvus:{server.uri}"
    monkeypatch.setattr(Encoder, "load", None)
    if "pip" in cause:
        monkeypatch.setattr(errors, "find_spec", lambda _: None)

    result = CliRunner().invoke(
        main, ["index", str(DEMO / "corpus"), "--index", str(folder), "--vectors", place]
    )
    with pytest.raises(RetrievalError, match=cause):
        Index.create(folder, vectors=place)

    assert re.search(cause, result.stderr)
    assert (result.exit_code, folder.exists()) == (1, False)


def test_an_open_index_recovers_from_a_dropped_collection(in_milvus, client, caplog):
    expected = scores(in_milvus)

    client.drop_collection(client.list_collections()[0])
    with suppress(StorageError):  # this one may be the search that finds out
        scores(in_milvus)

    assert scores(in_milvus) == pytest.approx(expected, abs=2e-3)
    assert "lacks the collection" in caplog.text


def test_a_restored_index_keeps_the_document_that_was_deleted_by_mistake(
    in_milvus, folder, tmp_path
):
    shutil.copytree(folder, tmp_path / "backup")
    in_milvus.delete(DOCUMENTS[0].id)
    in_milvus.close()
    shutil.rmtree(folder)
    (tmp_path / "backup").rename(folder)

    with Index.open(folder, in_milvus.encoder) as restored:
        restored.delete(DOCUMENTS[1].id)  # which brings it to the mark that Milvus is at
        found = {hit.id for hit in restored.search("harbour", mode="dense")}
        assert found == {document.id for document in [DOCUMENTS[0], *DOCUMENTS[2:8]]}
        assert restored.check() == []


def test_an_account_that_may_not_load_searches_a_loaded_collection(in_milvus, folder, monkeypatch):
    from pymilvus import MilvusClient, MilvusException

    def denied(*_, **__):
        raise MilvusException(message="PrivilegeLoad: permission deny")

    expected = scores(in_milvus)
    monkeypatch.setattr(MilvusClient, "load_collection", denied)

    with Index.open(folder, in_milvus.encoder) as reader:
        assert scores(reader) == expected


def test_a_released_collection_is_loaded_again(in_milvus, folder, client):
    expected, (name,) = scores(in_milvus), client.list_collections()
    client.release_collection(name)

    with Index.open(folder, in_milvus.encoder) as reader:
        assert scores(reader) == expected
