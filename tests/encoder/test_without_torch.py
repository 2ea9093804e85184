"""Once a model is in the cache, a CPU indexes and searches with no torch."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from tiny_models import DEMO, PROSE, write_wordpiece, write_xlnet

from xlnet_retrieval import Encoder, Index, read_corpus
from xlnet_retrieval.encoder.backends import cpu

UNUSED = {"torch", "transformers", "huggingface_hub", "scipy", "sklearn", "onnx", "google"}
COMMANDS = """
import sys
from xlnet_retrieval.cli import main
main(["index", "ferry.txt", "--device", "cpu", *sys.argv[1:]], standalone_mode=False)
main(["search", "why did the ferry drift"], standalone_mode=False)
print(*sys.modules)
"""


@pytest.fixture(params=["built in", "sentencepiece", "wordpiece"])
def model(request, tmp_path):
    if request.param == "built in":
        return request.getfixturevalue("encoder").name
    if request.param == "sentencepiece":
        return str(request.getfixturevalue("ranking_folder"))
    return str(write_xlnet(tmp_path / "model", write_wordpiece))


def test_indexing_and_searching_import_nothing_unused(model, tmp_path):
    Encoder.load(model, device="cpu")
    shutil.copy(DEMO / "corpus" / "ferry-inquiry.txt", tmp_path / "ferry.txt")

    command = [sys.executable, "-c", COMMANDS, "--model", model]
    *hits, modules = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    assert hits[0].startswith("1. ferry.txt")
    assert "onnxruntime" in modules.split()
    assert UNUSED.intersection(modules.split()) == set()


@pytest.mark.parametrize("mode", ["knrm", "bm25"])
def test_a_search_into_a_pipe_waits_for_no_library_of_writers_or_terminals(
    mode, ranking_folder, tmp_path
):
    with Index.create(tmp_path / "xlnet-index", Encoder.load(ranking_folder)) as index:
        index.add(read_corpus(DEMO / "corpus" / "ferry-inquiry.txt"))
    Encoder.load(tmp_path / "xlnet-index" / "model", device="cpu")  # the copy, into the cache
    program = "\n".join(line for line in COMMANDS.splitlines() if '"index"' not in line)

    command = [sys.executable, "-c", program.replace('drift"', f'drift", "--mode", "{mode}"')]
    *hits, modules = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    unused = {*UNUSED, "rich", "filelock", "faiss", "ray", "xlnet_retrieval.corpus.source"}
    unused |= {"onnxruntime", "sentencepiece", "tokenizers"} if mode == "bm25" else set()
    assert hits[0].startswith("1. ferry-inquiry.txt")
    assert unused.intersection(modules.split()) == set()


def test_queries_are_encoded_as_torch_encodes_them(model, monkeypatch):
    queries = ["tide", "", PROSE[:1500], "who mended the sea wall?", "kite"]
    ours = Encoder.load(model, device="cpu", precision="fp32").engine
    monkeypatch.setattr(cpu, "PRECISIONS", ())
    in_torch = Encoder.load(model, device="cpu", precision="fp32").engine

    for query, found in zip(queries, ours.encode_queries(queries), strict=True):
        expected = in_torch.encode_query(query)
        np.testing.assert_allclose(found.vector, expected.vector, atol=1e-4)
        np.testing.assert_allclose(found.tokens, expected.tokens, atol=1e-4)


def test_an_encoder_outlives_its_folder_and_the_cache(ranking_folder, tmp_path, empty_cache):
    encoder = Encoder.load(shutil.copytree(ranking_folder, tmp_path / "model"), device="cpu")
    expected = encoder.embed("high tide")
    shutil.rmtree(tmp_path / "model")
    shutil.rmtree(empty_cache, ignore_errors=True)

    Index.create(tmp_path / "index", encoder).close()

    with Index.open(tmp_path / "index", device="cpu") as index:
        np.testing.assert_array_equal(index.encoder.embed("high tide"), expected)
