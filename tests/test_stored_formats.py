"""What earlier releases stored still opens.

An earlier release wrote `released/stored.zip`. Never write it again. Samples of the other formats
lie beside their own tests: the index, vector files, a trained ranker and a pretraining checkpoint.
"""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from milvus_server import MilvusServer

from xlnet_retrieval import Encoder, Index, finetune

SAMPLES = Path(__file__).parent / "released"
SAMPLE_INDEX = Path(__file__).parent / "index" / "samples" / "version-1.zip"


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
