"""A cache on disk of arrays that are slow to make, such as a model's merged weights.

An entry is one file, which is mapped into memory and never changed: the arrays, a table of them in
JSON, the table's length, and a checksum of all that. Any entry may be deleted at any time.
"""

import json
import logging
import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import replacing
from xlnet_retrieval.model.files import digest

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

FOLDER_VARIABLE = "XLNET_RETRIEVAL_CACHE"
MOST_BYTES = 4 << 30  # beyond it, the entries that were used longest ago are deleted
_FORMAT_VERSION = 2
_ALIGNMENT = 64
_FIELD = 8  # bytes, of the table's length and of the checksum
_FIRST_CHECKSUM = 1  # so that a file of zeros fails
_READ_AT_ONCE = 1 << 18
_ENTRIES, _DRAFTS = "*.arrays", ".????????????????.tmp"
_DRAFT_SECONDS = 3600  # an older draft is that of a process that was killed


def cache_folder() -> Path:
    if folder := os.environ.get(FOLDER_VARIABLE):
        return Path(folder).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "xlnet-retrieval")


def cached(key: object, make: Callable[[], Arrays]) -> Arrays:
    """Return the cached arrays, or else make and cache them. They may be read-only.

    `key` is anything that JSON can hold, and must cover all that the arrays depend on. With None,
    the cache is not used.
    """
    if key is None:
        return make()
    try:
        path = cache_folder() / f"{digest(_FORMAT_VERSION, key)[:32]}.arrays"
    except RuntimeError:  # the user has no home folder
        return make()
    with suppress(OSError, ValueError):
        return _read(path)
    arrays = make()
    try:
        _write(path, arrays)
        return _read(path)
    except (OSError, ValueError, StorageError) as error:
        _warn_once(path.parent, getattr(error.__cause__ or error, "strerror", None) or str(error))
        return arrays


def as_array(content: bytes) -> np.ndarray:
    """Wrap bytes so that they can be cached. `tobytes` gives them back."""
    return np.frombuffer(content, np.uint8)


@cache
def _warn_once(folder: Path, cause: str) -> None:
    logger.warning(
        "Cannot write the model cache %s (%s), so each start is slow. Set %s to another folder.",
        folder,
        cause,
        FOLDER_VARIABLE,
    )


def _read(path: Path) -> Arrays:
    """Map an entry. A damaged one raises ValueError."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # Read, and not through the map, so that what is never used takes none of our memory.
        checksum, end = _FIRST_CHECKSUM, len(mapped) - _FIELD
        for start in range(0, end, _READ_AT_ONCE):
            checksum = _summed(file.read(min(_READ_AT_ONCE, end - start)), checksum)
    if checksum != int.from_bytes(mapped[end:]):
        mapped.close()
        raise ValueError("its checksum is wrong")
    with suppress(OSError):
        os.utime(path)
    end -= _FIELD
    table = json.loads(mapped[end - int.from_bytes(mapped[end : end + _FIELD]) : end])
    return {
        name: np.ndarray(shape, dtype, mapped, start)
        for name, (shape, dtype, start) in table.items()
    }


def _write(path: Path, arrays: Arrays) -> None:
    """Write an entry in one step. If two processes do so at once, the later one's stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _make_room(path.parent, sum(array.nbytes for array in arrays.values()))
    with replacing(path) as (file,):
        checksum = _FIRST_CHECKSUM
        for part in _parts(arrays):
            file.write(part)
            checksum = _summed(part, checksum)
        file.write(checksum.to_bytes(_FIELD))


def _parts(arrays: Arrays) -> Iterator[bytes]:
    table, start = {}, 0
    for name, array in arrays.items():
        table[name] = (array.shape, array.dtype.str, start)
        padding = -array.nbytes % _ALIGNMENT
        start += array.nbytes + padding
        yield array.tobytes() + bytes(padding)
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % _FIELD)
    yield text + len(text).to_bytes(_FIELD)


def _summed(content: bytes, before: int) -> int:
    """Add 64-bit words to a checksum. Each start checks whole models, and a CRC is slower."""
    return (before + int(np.frombuffer(content, "<u8").sum())) % 2**64


def _make_room(folder: Path, needed: int) -> None:
    """Delete stale drafts and old entries. Other processes may be doing the same."""
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                draft.unlink()
    entries = []
    for path in folder.glob(_ENTRIES):
        with suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        needed += size
        if needed > MOST_BYTES:
            with suppress(OSError):  # Windows keeps a file that is mapped
                path.unlink()
