"""What a search makes of wrong bytes in the inverted index's files."""

import os

import pytest
from stored_vectors import Stored

from xlnet_retrieval import StorageError
from xlnet_retrieval.storage import maintenance
from xlnet_retrieval.storage.lexical import checksums


def found(stored):
    with stored.views.current() as view:
        return view.inverted.documents.holding_all(["x"])


@pytest.fixture
def written(folder):
    with Stored(folder) as stored:
        stored.add(300)
        stored.delete([7])
    return set(stored.rows)


def zero_a_quarter(folder, suffix, quarter):
    path = next(folder.glob(f"lexical/documents/*.{suffix}"))
    content = path.read_bytes()
    size = len(content) // 4
    with path.open("rb+") as file:
        file.seek(quarter * size)
        file.write(bytes(size))
    later = (folder / "lexical" / "state.json").stat().st_mtime + 5  # clocks are coarse
    os.utime(path, (later, later))
    return path.read_bytes() != content


@pytest.mark.parametrize("quarter", range(4))
@pytest.mark.parametrize("suffix", ["fast", "idx", "term", "fieldnorm", "store", "pos", "del"])
def test_zeroed_bytes_give_the_right_hits_or_one_message(folder, written, capfd, suffix, quarter):
    changed = zero_a_quarter(folder, suffix, quarter)

    with Stored(folder) as stored:
        assert bool(stored.views.file_errors()) == changed
        try:
            assert found(stored) == written  # a file with no footer is rebuilt at once
        except StorageError as error:
            assert str(error).endswith(
                f"{suffix} is damaged. The documents are safe. Run: xlnet-retrieve check --repair"
            )
            assert maintenance.find_errors(stored.store, stored.views, 16, repair=True) == []
            assert found(stored) == written
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["fast", "idx"])
def test_a_large_file_is_verified_if_it_changed_after_its_commit(
    folder, written, monkeypatch, suffix
):
    monkeypatch.setattr(checksums, "_ALWAYS_VERIFIED_BYTES", 0)
    with monkeypatch.context() as patch, Stored(folder) as stored:
        patch.delattr(checksums, "_was_intact")
        assert found(stored) == written
    zero_a_quarter(folder, suffix, 0)

    with Stored(folder) as stored, pytest.raises(StorageError, match="check --repair"):
        found(stored)


def test_damage_to_a_file_that_is_open_already_names_the_repair(folder, written):
    with Stored(folder) as stored:
        assert found(stored) == written
        zero_a_quarter(folder, "fast", 0)

        with pytest.raises(StorageError, match="check --repair"):
            found(stored)
