import errno
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet
from sample_files import pdf
from tiny_models import PROSE

from xlnet_retrieval import Document, InputError, StorageError
from xlnet_retrieval.encoder import export, export_files
from xlnet_retrieval.encoder.export import write_embeddings

TEXTS = {"007": PROSE[:1500], 'a "b"\nc': "İzmir… ﬁne 🙂 東京\u2028lighthouse", "7": "red kite"}
SUFFIXES = [".npy", ".parquet"]


def load(path):
    """The rows and the vectors, by the libraries that a user would take."""
    path = Path(path)
    if path.suffix == ".npy":
        lines = path.with_suffix(".ids.jsonl").read_text().splitlines()
        return list(map(json.loads, lines)), np.load(path, mmap_mode="r")
    rows = parquet.read_table(path).drop_columns("vector").to_pylist()
    return rows, np.stack(pd.read_parquet(path)["vector"])


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def embed(cli, ranking_folder):
    records = [{"id": name, "text": text} for name, text in [("blank", " "), *TEXTS.items()]]
    Path("in").mkdir()
    Path("in/texts.jsonl").write_text("\n".join(map(json.dumps, records)))
    return lambda *arguments, **more: cli("embed", *arguments, "--model", ranking_folder, **more)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_documents_get_the_vectors_of_embed(embed, suffix, ranking_encoder):
    embed("in", "--output", f"in/v{suffix}")
    report = embed("in", "--output", f"in/v{suffix}").stderr  # its own output is not read

    rows, vectors = load(f"in/v{suffix}")
    assert rows == [{"id": name} for name in TEXTS]
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, ranking_encoder.embed(TEXTS.values()), atol=1e-5)
    assert report.count("Warning") == 1
    assert "skipped 'blank': it is empty" in report


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_passages_get_those_of_embed_passages(embed, suffix, ranking_encoder, monkeypatch):
    monkeypatch.setattr(export_files, "ROW_GROUP_BYTES", 200)
    Path("z.pdf").write_bytes(pdf(*["The tide turns at noon. " * 3] * 6))

    embed("in", "z.pdf", "--passages", "--output", f"v{suffix}")

    rows, vectors = load(f"v{suffix}")
    for name, text in TEXTS.items():
        expected = ranking_encoder.embed_passages(text)
        own = [row["id"] == name for row in rows]
        np.testing.assert_allclose(vectors[own], expected.vectors, atol=1e-5)
        assert [row for row in rows if row["id"] == name] == [
            {"id": name, "start": start, "end": end, "page": None, "text": text[start:end]}
            for start, end in expected.offsets.tolist()
        ]
    pages = [row["page"] for row in rows if row["id"] == "z.pdf"]
    assert pages == sorted(pages) and pages[0] == 1 < pages[-1]


def test_a_title_is_read_and_parquet_names_the_model(tiny_encoder, tmp_path):
    path = tmp_path / "v.parquet"

    assert write_embeddings(path, [Document("a", "red kite", "Birds")], tiny_encoder) == 1

    np.testing.assert_allclose(load(path)[1], tiny_encoder.embed(["Birds\nred kite"]), atol=1e-5)
    facts = json.loads(parquet.read_schema(path).metadata[b"xlnet_retrieval"])
    assert (facts["format_version"], facts["fingerprint"]) == (1, tiny_encoder.fingerprint)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_vectors_reach_the_disk_while_documents_come(suffix, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "BATCH_DOCUMENTS", 50)
    monkeypatch.setattr(export_files, "ROW_GROUP_BYTES", 5000)
    written = []

    def documents():
        yield from (Document(str(n), f"kite {n}") for n in range(1001))
        written.append(sum(map(len, contents(tmp_path).values())))

    write_embeddings(tmp_path / f"v{suffix}", documents(), tiny_encoder)

    assert load(tmp_path / f"v{suffix}")[1].shape == (1001, 32)
    assert written[0] > 0.7 * sum(map(len, contents(tmp_path).values()))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fault", [KeyboardInterrupt, InputError, StorageError])
def test_a_failure_leaves_the_old_files(suffix, fault, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "BATCH_DOCUMENTS", 1)
    write_embeddings(tmp_path / f"v{suffix}", [Document("old", "tide")], tiny_encoder)
    before = contents(tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def documents():
        yield Document("new", "kite")
        if fault is not StorageError:
            raise fault
        monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(fault):
        write_embeddings(tmp_path / f"v{suffix}", documents(), tiny_encoder)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("in", "--output", "v.csv"), 2, "must end in .npy or .parquet"),
        (("in", "--output", "absent/v.npy"), 1, "absent/v.npy: the folder absent does not exist"),
        (("in", "--output", "folder.npy"), 1, "folder.npy is a folder"),
        (("in/own.parquet", "--output", "in/own.parquet"), 1, "is an input"),
        (("in", "--output", "in/own.parquet"), 1, "is an input"),
        (("in", "--output", "in/v.npy", "--strict"), 1, "'blank': it is empty"),
        (("folder.npy", "--output", "in/v.npy"), 1, "no documents"),
        (("-", "--output", "in/v.npy", "--format", "txt"), 1, "no documents with text"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(embed, arguments, status, message):
    pd.DataFrame({"id": ["a"], "text": ["tide"]}).to_parquet("in/own.parquet")
    Path("folder.npy").mkdir()
    before = contents("in")

    assert message in embed(*arguments, status=status, stdin=" \n").stderr
    assert contents("in") == before
