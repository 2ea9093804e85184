"""The guard that macOS needs, run here with the platform's name changed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import faiss
import pytest
from stored_vectors import Stored, compress_early

from xlnet_retrieval.storage.vectors import openmp

# The libraries are stand-ins that print their names when they are loaded.
LOAD = """
import ctypes, os, runpy, sys
ctypes.CDLL = lambda path, mode: print(os.path.basename(path))
sys.path.insert(0, sys.argv[1])
sys.platform = sys.argv[2]
runpy.run_path(sys.argv[3])
"""


@pytest.mark.parametrize(
    ("platform", "order"), [("darwin", ["libomp.dylib", "faiss"]), ("linux", ["faiss"])]
)
def test_on_macos_the_runtime_of_torch_is_loaded_first_but_not_torch(tmp_path, platform, order):
    (tmp_path / "torch" / "lib").mkdir(parents=True)
    for name in (
        "torch/__init__.py",
        "faiss.py",
        "torch/lib/libomp.dylib",
        "torch/lib/libc10.dylib",
    ):
        (tmp_path / name).write_text("print(__name__)")

    command = [sys.executable, "-c", LOAD, tmp_path, platform, openmp.__file__]

    assert subprocess.check_output(command, text=True).split() == order


def test_on_macos_faiss_has_one_thread_whichever_thread_calls_it(tmp_path, monkeypatch):
    compress_early(monkeypatch)
    monkeypatch.setattr(openmp, "_MACOS", True)
    seen = {}

    def watch(kind, name):
        method = getattr(kind, name)

        def watched(*arguments, **options):
            seen.setdefault((kind, name), set()).add(faiss.omp_get_max_threads())
            return method(*arguments, **options)

        monkeypatch.setattr(kind, name, watched)

    for name in ("train", "add", "search"):
        watch(faiss.IndexIVFPQ, name)

    def work():
        faiss.omp_set_num_threads(4)
        with Stored(tmp_path) as stored:
            stored.add(300)
            stored.add(10)
            assert stored.recall() >= 0.95
        return faiss.omp_get_max_threads()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == 4
    assert list(seen.values()) == [{1}] * 3
