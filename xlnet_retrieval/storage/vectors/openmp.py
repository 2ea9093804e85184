"""FAISS, loaded so that it can run beside torch. Import `faiss` from here.

On macOS each of the two brings its own OpenMP runtime. The process crashes if FAISS's is loaded
first, or if it starts threads of its own.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

__all__ = ["faiss", "thread_guard"]

_MACOS = sys.platform == "darwin"


def _load_runtime_of_torch() -> None:
    """Load torch's OpenMP runtime alone. torch takes seconds, and the program may never use it."""
    if "torch" not in sys.modules and (spec := find_spec("torch")) and spec.origin:
        # Under conda it has none of its own, and shares FAISS's.
        for library in Path(spec.origin).with_name("lib").glob("lib*omp*.dylib"):
            ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


if _MACOS:
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")  # or the second runtime aborts
    _load_runtime_of_torch()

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
