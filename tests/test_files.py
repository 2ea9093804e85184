"""Writing files whole. What Windows does is played by stand-ins."""

from pathlib import Path

import pytest
from stored_vectors import WIDTH, Stored, compress_early

from xlnet_retrieval import StorageError, files
from xlnet_retrieval.storage import maintenance


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(files, "_WINDOWS", True)
    monkeypatch.setattr(files, "_RENAME_PAUSE_SECONDS", 0)


def refuse_renames(monkeypatch, times):
    refusals, replace = iter(range(times)), Path.replace

    def while_it_is_read(path, target):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", while_it_is_read)


def test_on_windows_replacing_waits_for_a_reader(tmp_path, windows, monkeypatch):
    (path := tmp_path / "state.json").write_text("old")
    refuse_renames(monkeypatch, 5)

    files.replace_text(path, "new")

    assert (path.read_text(), list(tmp_path.iterdir())) == ("new", [path])


def test_a_file_that_stays_open_is_reported_and_kept(tmp_path, windows, monkeypatch):
    (path := tmp_path / "state.json").write_text("old")
    refuse_renames(monkeypatch, 10**6)

    with pytest.raises(StorageError, match="Access is denied"):
        files.replace_text(path, "new")

    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize(("number", "writable"), [(13, False), (30, False), (28, True)])
def test_on_windows_a_folder_is_writable_if_a_file_can_be_made(
    tmp_path, windows, monkeypatch, number, writable
):
    """Denied, write-protected, and merely full."""

    def refuse(*_, **__):
        raise OSError(number, "refused")

    assert files.is_writable(tmp_path)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(Path, "touch", refuse)
    assert files.is_writable(tmp_path) == writable


def test_drafts_that_a_kill_leaves_in_an_index_are_harmless_and_swept(folder, monkeypatch):
    compress_early(monkeypatch)
    with Stored(folder) as stored:
        stored.add(200)
        with monkeypatch.context() as patch:  # a kill before the rename, with no cleaning up
            patch.setattr(files, "_rename", lambda *_: None)
            patch.setattr(files, "_discard", lambda *_: None)
            for part in ("lexical", "vectors"):
                files.replace_text(folder / part / "state.json", "{")
        assert len(list(folder.glob("*/.*.tmp"))) == 2
        assert maintenance.find_errors(stored.store, stored.views, WIDTH) == []

        stored.add(1)
        maintenance.reclaim(stored.store, stored.views)

        assert not list(folder.glob("*/.*.tmp"))
