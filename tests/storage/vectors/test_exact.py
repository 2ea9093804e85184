"""Exact parts: when they are saved and merged, and what a reader loads."""

import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import stored_vectors
from stored_vectors import Stored, compress_early

from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.vectors import ivf_files
from xlnet_retrieval.storage.vectors.int8 import products

SEARCH = """
import sys
sys.path.insert(0, sys.argv[1])
from stored_vectors import Stored
with Stored(sys.argv[2]) as stored:
    print(len(stored.nearest(stored.vectors(1)[0], 3)), "faiss" in sys.modules)
"""


@pytest.fixture
def stored(tmp_path):
    with Stored(tmp_path) as made:
        yield made


def test_a_reader_loads_no_saved_vector_from_the_store(stored, monkeypatch):
    stored.add(199)
    assert stored.part_sizes() == [995]
    stored.add(1)
    monkeypatch.delattr(Snapshot, "_vector_batch")

    with Stored(stored.folder) as reader:
        assert reader.part_sizes() == [1000, 0]
        assert stored.recall(reader=reader) == 1


def test_a_small_index_is_searched_without_faiss(stored):
    stored.add(200)
    stored.add(5)
    command = [sys.executable, "-c", SEARCH, Path(stored_vectors.__file__).parent, stored.folder]

    assert subprocess.check_output(command, text=True).split() == ["3", "False"]


def test_exact_parts_are_merged_and_then_compressed(stored, monkeypatch):
    compress_early(monkeypatch)
    monkeypatch.setattr(ivf_files, "MEMORY_PASSAGES", 50)
    for step in range(1, 20):
        stored.add(10)
        *saved, unsaved = stored.part_sizes()
        assert (sum(saved), unsaved) == (50 * step, 0)
        assert all(older > 2 * newer for older, newer in pairwise(saved))
    assert not list(stored.folder.glob("vectors/*/*.faiss"))

    stored.add(10)
    stored.add(10)

    assert stored.part_sizes() == [1000, 50, 0]
    assert len(list(stored.folder.glob("vectors/*/"))) == 2
    with stored.store.snapshot() as snapshot:
        assert stored.views.vectors.files.compressed_passages(snapshot) == 1000


def test_damage_to_an_exact_part_is_found_and_repaired(stored):
    stored.add(200)
    next(stored.folder.glob("vectors/*/rows")).write_bytes(b"cut")

    assert stored.recall() == 1
    assert "vectors is damaged" in stored.views.file_errors()[0]
    stored.views.save()
    assert (stored.views.file_errors(), stored.part_sizes()) == ([], [1000, 0])


@pytest.mark.parametrize("width", [38, 384])
def test_a_row_has_one_product_wherever_it_stands(width):
    rng = np.random.default_rng(0)
    rows = rng.integers(-127, 128, (700, width), np.int8)
    query, chosen = rng.normal(size=width).astype(np.float32), rng.permutation(700)[:333]

    np.testing.assert_allclose(products(rows, query), rows @ query.astype(float), atol=2e-3)
    np.testing.assert_array_equal(products(rows, query, chosen), products(rows, query)[chosen])
