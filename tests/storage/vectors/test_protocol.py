"""What search may rely on, wherever the vectors are. The reference is plain NumPy."""

from contextlib import ExitStack

import numpy as np
import pytest
from milvus_server import MilvusServer
from stored_vectors import Stored, compress_early

from xlnet_retrieval.storage.vectors import ivf_files, milvus


@pytest.fixture(params=["exact", "mapped", "compressed", "milvus"])
def stored(request, tmp_path, monkeypatch):
    with ExitStack() as stack:
        made = Stored(tmp_path / "index")
        if request.param != "milvus":
            saved_from = 10**9 if request.param == "exact" else 100
            monkeypatch.setattr(ivf_files, "MEMORY_PASSAGES", saved_from)
        if request.param == "compressed":
            compress_early(monkeypatch)
        if request.param == "milvus":
            monkeypatch.setattr(milvus, "_NUMBERS_AT_ONCE", 100)
            server = stack.enter_context(MilvusServer(tmp_path / "milvus"))
            made.views.vectors.move_to(f"milvus:{server.uri}")
        yield stack.enter_context(made)


def test_the_nearest_documents_follow_every_change(stored):
    with Stored(stored.folder) as reader:  # stays open throughout
        assert stored.nearest(stored.vectors(1)[0], 5) == []
        for step in range(6):
            save = step % 3 != 1  # or else the writer was killed after its commit
            stored.add(stored.rng.integers(60, 200), stored.rng.integers(3, 7), save)
            (query,) = stored.vectors(1)
            stored.delete(gone := stored.exactly(query, 15), save)

            assert set(reader.nearest(query, 10)) <= stored.rows.keys()
            assert reader.nearest(query, 10, sorted(gone)) == []
            assert stored.recall(reader=reader) >= 0.95
            assert stored.views.file_errors() == []
        stored.delete(list(stored.rows))
        assert reader.nearest(query, 10) == []


def test_filters_apply_before_the_cut(stored):
    stored.add(400)
    (query,) = stored.vectors(1)
    furthest = stored.exactly(query, 400)[200:]

    assert stored.nearest(query, 5, []) == []
    assert stored.nearest(query, 5, sorted(furthest[-3:])) == furthest[-3:]
    assert len(set(stored.nearest(query, 5, sorted(furthest))) & set(furthest)) == 5
    assert stored.recall(5, among=list(range(1, 401, 2))) >= 0.95


def test_long_documents_crowd_out_none_and_every_cosine_is_exact(stored):
    stored.add(3, passages=500)
    stored.add(40)
    stored.add(2, save=False)
    (query,) = stored.vectors(1)

    assert stored.recall(5) >= 0.95
    assert stored.nearest(query, 20_000) == stored.exactly(query, 45)
    with stored.views.current(dense=True) as view:
        entries = view.snapshot.entries([45, 2, 9])[::-1]
        for entry, cosines in zip(entries, view.vectors.similarities(query, entries), strict=True):
            np.testing.assert_allclose(cosines, stored.rows[entry.number] @ query, atol=1e-5)
