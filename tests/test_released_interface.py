"""What commit 6656a86 offered still works, and what it stored still opens.

That commit wrote the files in `released/`. Never write them again. Samples of the other formats lie
beside their own tests: the index, vector files, a trained ranker and a pretraining checkpoint.
"""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from interface import SAMPLE_INDEX, breaks, describe, describe_command, parameters
from milvus_server import MilvusServer

from xlnet_retrieval import Encoder, Index, finetune
from xlnet_retrieval.cli import main

SAMPLES = Path(__file__).parent / "released"
RELEASED = json.loads((SAMPLES / "interface.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def today():
    return json.loads(json.dumps(describe()))


@pytest.mark.parametrize("part", ["python", "commands", "routes"])
def test_the_released_interface_is_still_there(today, part):
    assert list(breaks(RELEASED[part], today[part])) == []


def test_a_removed_flag_is_noticed(monkeypatch):
    command = main.commands["search"]
    monkeypatch.setattr(command, "params", [p for p in command.params if "--mode" not in p.opts])

    found = breaks(RELEASED["commands"]["search"], describe_command(command))

    assert list(found) == ["flags: lost --mode"]


def test_a_flag_may_become_repeatable_if_it_keeps_its_default():
    once, many = {"default": "a", "multiple": False}, {"default": "('a',)", "multiple": True}

    assert not list(breaks(once, many))
    assert list(breaks(once, many | {"default": "('b',)"}))
    assert list(breaks(many, once))


def test_a_removed_parameter_is_noticed(monkeypatch):
    monkeypatch.setattr(Index, "search", lambda self, query: [])

    found = list(breaks(RELEASED["python"], describe()["python"]))

    assert any("Index > members > search" in line and " k=10" in line for line in found)


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b=1, new=0, *, c=2: None, True),
        (lambda a, b=1, *, new=0, c=2: None, True),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
    ],
)
def test_a_new_parameter_must_go_last_and_have_a_default(changed, compatible):
    old, new = ({"parameters": parameters(f)} for f in (lambda a, b=1, *, c=2: None, changed))

    assert (not list(breaks(old, new))) == compatible


def test_a_field_that_leaves_a_response_or_becomes_required_is_noticed(today):
    route = json.loads(json.dumps(today["routes"]["POST /search"]))
    route["request"]["application/json"]["required"].append("k")
    route["responses"]["200"]["application/json"]["properties"].pop("hits")

    found = breaks(RELEASED["routes"]["POST /search"], route)

    assert [line.partition(": ")[2] for line in found] == ["now needs k", "lost hits"]


@pytest.fixture
def stored(tmp_path):
    """The sample index, and a fine-tuning run of its model that stopped at step 2 of 4."""
    for archive, folder in ((SAMPLE_INDEX, tmp_path / "index"), (SAMPLES / "stored.zip", tmp_path)):
        with zipfile.ZipFile(archive) as sample:
            sample.extractall(folder)
    return json.loads((tmp_path / "expected.json").read_text())


def test_a_model_folder_gives_the_same_vectors_and_fingerprint(stored, tmp_path):
    encoder = Encoder.load(tmp_path / "tuned", device="cpu", precision="fp32")

    assert encoder.fingerprint == stored["fingerprint"]
    np.testing.assert_allclose(encoder.embed(stored["text"]), stored["vector"], atol=1e-4)


def test_a_lora_checkpoint_resumes_to_the_losses_that_it_had_unbroken(stored, tmp_path):
    losses = []

    finetune(
        tmp_path / "corpus.txt",
        tmp_path / "tuned",
        model=tmp_path / "index" / "model",
        config=tmp_path / "tuned" / "training" / "settings.toml",
        device="cpu",
        precision="fp32",
        progress=lambda metrics: losses.append(metrics["loss"]),
    )

    assert losses == pytest.approx(stored["losses"][2:], abs=1e-3)


def test_a_milvus_collection_is_searched_as_it_is(stored, tmp_path, caplog):
    """Milvus's own files are not our format, so the sample holds the schema and the rows."""
    pymilvus = pytest.importorskip("pymilvus")
    sample, folder = stored["milvus"], tmp_path / "index"
    name = sample["setting"]["collection"]
    shutil.copy(tmp_path / "milvus-index.sqlite", folder / "index.sqlite")
    with (
        MilvusServer(tmp_path / "server") as server,
        closing(pymilvus.MilvusClient(server.uri, dedicated=True)) as client,
    ):
        schema, indexes = client.create_schema(auto_id=False), client.prepare_index_params()
        for field, kind, options in sample["fields"]:
            schema.add_field(field, pymilvus.DataType(kind), **options)
        indexes.add_index("vector", index_type="AUTOINDEX", metric_type="IP")
        client.create_collection(name, schema=schema, index_params=indexes)
        client.insert(name, sample["rows"])
        moved = sample["setting"] | {"uri": server.uri, "folder": str(folder.resolve())}
        with closing(sqlite3.connect(folder / "index.sqlite")) as store, store:
            store.execute("REPLACE INTO settings VALUES ('vectors', ?)", [json.dumps(moved)])

        with Index.open(folder, device="cpu", precision="fp32") as index:
            hits = index.search("Red kites", mode="dense")
            assert index.check() == []

        assert {hit.id: hit.score for hit in hits} == pytest.approx(sample["scores"], abs=2e-3)
        assert client.list_collections() == [name]
        assert "Searching in memory" not in caplog.text
