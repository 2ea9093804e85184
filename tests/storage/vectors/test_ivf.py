"""The files of a large index: when they are made and retrained, and what damage does."""

import json
import shutil
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from stored_vectors import WIDTH, Stored, compress_early

from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.vectors import ivf, ivf_files
from xlnet_retrieval.storage.vectors.int8 import as_unit


@pytest.fixture
def stored(tmp_path, monkeypatch, caplog):
    caplog.set_level("WARNING", "xlnet_retrieval")
    compress_early(monkeypatch)
    with Stored(tmp_path / "índex") as made:
        yield made


def folders(stored):
    return sorted((stored.folder / "vectors").glob("*/"))


def test_the_switch_and_each_retraining_happen_by_themselves(stored):
    stored.add(199)
    assert (stored.part_sizes(), folders(stored)) == ([995], [])
    stored.add(1)
    assert stored.part_sizes() == [1000, 0]

    largest = set()
    for _ in range(12):
        stored.add(40)
        *saved, unsaved = stored.part_sizes()
        assert unsaved < 300
        assert all(older > 2 * newer for older, newer in pairwise(saved))
        assert len(folders(stored)) == len(saved)
        largest.add(saved[0])

    assert len(largest) > 1
    assert all(later >= 1.5 * earlier for earlier, later in pairwise(sorted(largest)))


def test_no_segment_outgrows_the_writer_s_memory(stored, monkeypatch):
    monkeypatch.setattr(ivf_files, "PART_PASSAGES", 600)
    stored.add(290)
    stored.add(80)

    assert stored.part_sizes() == [600, 600, 600, 50]
    assert stored.recall() >= 0.95


def test_a_search_scores_few_vectors_and_loads_none_from_the_store(stored, monkeypatch):
    stored.add(1000)
    scored, cosines = [], ivf.IvfPart.cosines

    def counting(self, query, rows):
        scored.append(len(rows))
        return cosines(self, query, rows)

    monkeypatch.setattr(ivf.IvfPart, "cosines", counting)
    monkeypatch.delattr(Snapshot, "_vector_batch")
    with Stored(stored.folder) as reader:
        assert stored.recall(reader=reader) >= 0.95
        assert 0 < max(scored) <= 160
        assert stored.recall(among=list(range(1, 1001, 3)), reader=reader) >= 0.95
    assert max(scored) <= 320


def test_a_filter_that_leaves_out_all_that_is_near_still_finds_the_nearest(stored):
    stored.rng = np.random.default_rng(1)
    stored.topics = stored.rng.normal(size=(8, WIDTH))
    stored.add(20_000, passages=1)
    numbers, rows = np.array(list(stored.rows)), np.concatenate(list(stored.rows.values()))
    shares = []

    for topic in stored.topics.astype(np.float32):
        query = topic / np.linalg.norm(topic)
        far = numbers[np.argsort(-rows @ query)[5000:]]
        shares.append(np.isin(far[:10], stored.nearest(query, 10, sorted(far))).mean())

    assert np.mean(shares) >= 0.95


def test_a_view_keeps_its_state_while_the_writer_replaces_the_files(stored):
    stored.add(200)
    (query,) = stored.vectors(1)
    before, old = stored.nearest(query, 5), folders(stored)

    with Stored(stored.folder) as reader, reader.views.current(dense=True) as view:
        stored.delete(before)
        stored.add(200)
        assert set(old).isdisjoint(folders(stored))
        assert view.vectors.nearest_documents(query[None], 5) == [before]


def test_a_reader_follows_a_writer_that_saves_between_its_two_looks(stored, monkeypatch, caplog):
    stored.add(200)
    with Stored(stored.folder) as reader:
        saved = reader.views.vectors.saved

        def late(*arguments):
            stored.add(200)
            return saved(*arguments)

        monkeypatch.setattr(reader.views.vectors, "saved", late)
        assert reader.part_sizes() == [2000, 0]
    assert not caplog.messages


def test_rebuilding_drops_deleted_rows_and_a_shrunken_index_is_exact_again(stored):
    stored.add(300)
    stored.delete(range(1, 51))
    stored.views.rebuild()
    assert stored.part_sizes() == [1250, 0]

    stored.delete(range(51, 200))
    stored.views.rebuild()
    assert (stored.part_sizes(), folders(stored)) == ([505], [])


def rewrite(vectors, **changes):
    state = json.loads((vectors / "state.json").read_text())
    (vectors / "state.json").write_text(json.dumps(state | changes))


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-2] + bytes(2))


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


DAMAGE = {
    "state": lambda vectors: (vectors / "state.json").write_text("[]"),
    "newer": lambda vectors: rewrite(vectors, version=ivf_files.VERSION + 1),
    "foreign": lambda vectors: rewrite(vectors, index="another"),
    "gone": lambda vectors: shutil.rmtree(next(vectors.glob("*/"))),
    "cut": lambda vectors: next(vectors.glob("*/lists.faiss")).write_bytes(b"IwPQ"),
    "misplaced": lambda vectors: zero(next(vectors.glob("*/documents"))),
    "changed": lambda vectors: zero_the_end(next(vectors.glob("*/rows"))),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found_stops_no_search_and_is_repaired(stored, damage, caplog):
    stored.add(200)
    DAMAGE[damage](stored.folder / "vectors")

    (fault,) = stored.views.file_errors()
    assert "vectors is damaged" in fault
    assert stored.recall() >= 0.95
    assert caplog.text.count("check --repair") == (damage != "changed")

    stored.views.rebuild(damaged=True)
    assert (stored.views.file_errors(), stored.part_sizes()) == ([], [1000, 0])


def test_files_of_a_later_state_than_a_restored_store_are_not_used(stored, tmp_path, caplog):
    stored.add(200)
    rows, restored = dict(stored.rows), tmp_path / "restored"
    shutil.copytree(stored.folder, restored, ignore=shutil.ignore_patterns("vectors"))
    stored.delete(range(1, 100))
    stored.add(200)
    shutil.copytree(stored.folder / "vectors", restored / "vectors")

    with Stored(restored) as older:
        older.rows = rows
        assert older.recall() == 1
        assert "later state" in caplog.text
        assert "later state" in older.views.file_errors()[0]
        older.views.save()
        assert (older.views.file_errors(), older.part_sizes()) == ([], [1000, 0])


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_a_stop_keeps_the_old_files(stored, monkeypatch, caplog, fault):
    stored.add(200)
    stored.add(200, save=False)

    def fail(*_):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(ivf_files, "replace_text", fail)
        if isinstance(fault, OSError):
            stored.views.save()
            assert "No space left" in caplog.text
        else:
            with pytest.raises(KeyboardInterrupt):
                stored.views.save()
    assert (stored.part_sizes(), len(folders(stored))) == ([1000, 1000], 1)

    (stored.folder / "vectors" / ("0" * 32)).mkdir()  # as a kill leaves it
    stored.views.save()
    assert (stored.part_sizes(), len(folders(stored))) == ([2000, 0], 1)


def test_vector_files_of_version_1_open(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("samples") / "vectors-1.zip") as sample:
        sample.extractall(tmp_path)

    with Stored(tmp_path) as stored:
        with stored.store.snapshot() as snapshot:
            (batch,) = snapshot.vectors_after(0)
        stored.rows = dict(enumerate(np.split(as_unit(batch.rows), 100), 1))
        assert stored.part_sizes() == [300, 0]
        assert stored.recall(3) >= 0.9
        assert stored.views.file_errors() == []
