"""Compressed data, unpacked within the limit."""

import gzip
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.text import composed

GZIP_MARK = b"\x1f\x8b"
GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)

_CHUNK = 1 << 16
_BEST_GZIP_RATIO = 1032
_ZIP_UTF8_FLAG = 0x800
_PROBE_BYTES = 4_000_000


def chunks(stream: BinaryIO, size: int = _CHUNK) -> Iterator[bytes]:
    return iter(lambda: stream.read(size), b"")


def peek_bytes(stream: BinaryIO, size: int) -> bytes:
    """Read the first bytes of a stream, and rewind it."""
    data = stream.read(size)
    stream.seek(0)
    return data


def unpacked(stream: BinaryIO, place: Where, limits: Limits) -> BinaryIO:
    """Gunzip if need be. The content decides, because browsers unzip and keep the name."""
    if peek_bytes(stream, 2) != GZIP_MARK:
        return stream
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    unzipped = io.BufferedReader(_Gunzipped(stream, place, limits), _CHUNK)
    if size * _BEST_GZIP_RATIO > limits.unpacked_limit(0):
        # Unpacking is far quicker than parsing, so a dry run of the start refuses a bomb at once.
        with suppress(*GZIP_ERRORS):
            while stream.tell() < _PROBE_BYTES and unzipped.read(1 << 20):
                pass
        unzipped.seek(0)
    return cast(BinaryIO, unzipped)


class _Gunzipped(io.RawIOBase):
    def __init__(self, packed: BinaryIO, place: Where, limits: Limits) -> None:
        self._packed, self._place, self._limits = packed, place, limits
        self._file = gzip.GzipFile(fileobj=packed, mode="rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto1(buffer)
        self._limits.check_unpacked(self._file.tell(), self._packed.tell(), self._place)
        return count


@contextmanager
def random_access(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Yield a stream that seeks cheaply. Gzip data is unpacked to a temporary file first."""
    if not isinstance(getattr(stream, "raw", None), _Gunzipped):
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield cast(BinaryIO, copy)


def inflated(packed: Iterable[bytes], window: int = zlib.MAX_WBITS) -> Iterator[bytes]:
    """Unpack one deflate stream, piece by piece, as far as it is sound."""
    inflater = zlib.decompressobj(window)
    with suppress(zlib.error):
        for chunk in packed:
            while piece := inflater.decompress(chunk, 1 << 20):
                yield piece
                chunk = inflater.unconsumed_tail
            if inflater.eof:
                return


def entry_name(entry: zipfile.ZipInfo) -> str:
    """Return a zip entry's name. Many programs write UTF-8 without setting the flag for it."""
    if not entry.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return composed(entry.filename.encode("cp437").decode())
    return composed(entry.filename)
