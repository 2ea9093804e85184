"""FAISS, loaded so that it can run beside torch. Import `faiss` from here.

On macOS each of the two brings its own OpenMP runtime. The process crashes if FAISS is loaded
first, or if it starts threads of its own.
"""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["faiss", "thread_guard"]

_MACOS = sys.platform == "darwin"

if _MACOS:
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")  # or the second runtime aborts
    importlib.import_module("torch")

import faiss  # noqa: E402


@contextmanager
def thread_guard() -> Iterator[None]:
    """On macOS, keep FAISS to the calling thread. OpenMP has this setting for each thread."""
    if not _MACOS:
        yield
        return
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)  # torch may share this runtime, as it does under conda
