"""What a search makes of wrong bytes in the inverted index's files."""

import os
import shlex
import shutil
import stat

import pytest
from filelock import FileLock
from stored_vectors import Stored

from xlnet_retrieval import StorageError
from xlnet_retrieval.storage import maintenance, verification
from xlnet_retrieval.storage.lexical import checksums, files


def found(stored):
    with stored.views.current() as view:
        return view.inverted.documents.holding_all(["x"])


@pytest.fixture
def written(folder):
    with Stored(folder) as stored:
        stored.add(300)
        stored.delete([7])
    return set(stored.rows)


def zero_a_quarter(folder, suffix, quarter, seconds=5):
    path = next(folder.glob(f"lexical/documents/*.{suffix}"))
    content = path.read_bytes()
    size = len(content) // 4
    with path.open("rb+") as file:
        file.seek(quarter * size)
        file.write(bytes(size))
    later = (folder / "lexical" / "state.json").stat().st_mtime + seconds  # clocks are coarse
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
                f"{suffix} is damaged. The documents are safe. "
                f"Run: xlnet-retrieve check --repair --index {shlex.quote(str(folder.resolve()))}"
            )
            assert maintenance.find_errors(stored.store, stored.views, 16, repair=True) == []
            assert found(stored) == written
    assert capfd.readouterr().err == ""


@pytest.fixture
def verified(monkeypatch):
    """The files that are read for their checksums, with every file counted as large."""
    paths, is_intact = [], checksums.is_intact
    monkeypatch.setattr(verification, "ALWAYS_VERIFIED_BYTES", 0)
    monkeypatch.setattr(checksums, "is_intact", lambda path: paths.append(path) or is_intact(path))
    return paths


def verified_by_a_search(folder, verified, written):
    verified.clear()
    with Stored(folder) as stored:
        assert found(stored) == written
    return len(verified)


@pytest.mark.parametrize("suffix", ["fast", "idx"])
@pytest.mark.parametrize("seconds", [-500, 5])
def test_a_large_file_is_verified_again_only_once_it_has_changed(
    folder, verified, written, suffix, seconds
):
    assert verified_by_a_search(folder, verified, written) == 0
    zero_a_quarter(folder, suffix, 0, seconds)

    with Stored(folder) as stored, pytest.raises(StorageError, match="check --repair"):
        found(stored)


def test_a_copy_is_verified_once(folder, verified, written, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)

    assert verified_by_a_search(copy, verified, written) > 0
    assert verified_by_a_search(copy, verified, written) == 0


@pytest.mark.parametrize("junk", ["", "[1]", "7", '{"a": 1'])
def test_a_torn_record_is_made_again(folder, verified, written, junk):
    (folder / "lexical" / "documents" / verification.RECORD_FILE).write_text(junk)

    assert verified_by_a_search(folder, verified, written) > 0
    assert verified_by_a_search(folder, verified, written) == 0


def test_a_reader_without_write_access_verifies_no_large_file(
    folder, verified, written, monkeypatch
):
    monkeypatch.setattr("xlnet_retrieval.storage.store.is_writable", lambda _: False)

    assert verified_by_a_search(folder, verified, written) == 0


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_whoever_can_read_the_store_can_read_every_file(folder, written):
    modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.glob("lexical/*/*")}

    assert modes == {stat.S_IMODE((folder / "lexical" / "state.json").stat().st_mode)}


def test_files_that_are_in_sync_open_while_another_holds_their_lock(folder, written):
    with FileLock(folder / "lexical.lock"), Stored(folder) as stored:
        assert found(stored) == written


def test_files_that_move_on_while_they_are_opened_are_opened_again(folder, written, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        writer.add(5)
        return files._open(*arguments)

    with Stored(folder) as reader, Stored(folder, seed=1) as writer:
        monkeypatch.setattr(files, "_open", overtaken)
        with reader.views.current() as view:
            assert len(view.inverted.documents) == len(view.snapshot) == len(written) + 5


def test_damage_to_a_file_that_is_open_already_names_the_repair(folder, written):
    with Stored(folder) as stored:
        assert found(stored) == written
        zero_a_quarter(folder, "fast", 0)

        with pytest.raises(StorageError, match="check --repair"):
            found(stored)
