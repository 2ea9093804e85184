import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from xlnet_retrieval.model import cache
from xlnet_retrieval.model.cache import cached

ARRAYS = {
    "turned": np.arange(15, dtype=np.float32).reshape(3, 5).T,
    "empty": np.empty((0, 4), np.float32),
    "bytes": np.arange(7, dtype=np.int8),
}


def never():
    raise AssertionError("it should have been in the cache")


def assert_right(found):
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_arrays_are_made_once_for_each_key(empty_cache):
    assert_right(cached("one", ARRAYS.copy))

    assert_right(cached("one", never))
    assert cached("other", dict) == {}


def test_any_changed_byte_or_cut_end_is_made_again(empty_cache):
    cached("key", ARRAYS.copy)
    (path,) = empty_cache.iterdir()
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)

            assert_right(cached("key", ARRAYS.copy))
            assert path.read_bytes() == whole


def test_writers_that_race_leave_one_whole_entry(empty_cache):
    together = threading.Barrier(4)

    def make():
        together.wait(30)
        return ARRAYS.copy()

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: cached("key", make), range(4)):
            assert_right(found)
    assert len(list(empty_cache.iterdir())) == 1
    assert_right(cached("key", never))


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "file" / "cache"))

    for key in ("one", "other"):
        assert_right(cached(key, ARRAYS.copy))
    assert caplog.text.count("Cannot write the model cache") == 1


def test_what_was_used_longest_ago_makes_room(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    large = {"zeros": np.zeros(1000, np.uint8)}
    for key in ("used", "forgotten"):
        cached(key, large.copy)
    (empty_cache / ".0123456789abcdef.tmp").touch()
    (empty_cache / "notes.txt").touch()
    for path in empty_cache.iterdir():
        os.utime(path, (0, 0))
    cached("used", never)

    cached("new", large.copy)

    assert sorted(path.suffix for path in empty_cache.iterdir()) == [".arrays", ".arrays", ".txt"]
    assert cached("used", never).keys() == cached("new", never).keys() == {"zeros"}
