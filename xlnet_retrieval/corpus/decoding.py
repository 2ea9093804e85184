"""The one place where bytes become text, for documents, queries, judgments and runs alike."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from xlnet_retrieval.errors import InputError

StrPath = str | os.PathLike[str]

_SAMPLE_BYTES = 1 << 20
# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Leaves out what text files do hold: white space, backspace, Ctrl-Z and colour escapes.
_CONTROL = re.compile("[\x00-\x06\x0e-\x19]")
_STRAY_BYTES = "xlnet-retrieval-cp1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A stream can be ASCII for longer than the sample, or be joined from files in both encodings.
codecs.register_error(_STRAY_BYTES, _as_windows_1252)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file, and turn every fault met while it is read into an InputError."""
    try:
        with path.open("rb") as stream:
            # Telling the encoding needs a rewind, which a pipe lacks.
            yield stream if stream.seekable() else io.BytesIO(stream.read())
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(
            f"{path}: the gzip data is damaged or cut short. Copy or compress the file again"
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{path}: the text cannot be decoded ({error}). Save it as UTF-8"
        ) from None
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: StrPath, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return InputError(f"{os.fspath(path) or repr('')}: no such file or folder. Check the path")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{path}: this is a folder. Name a file in it")
    return InputError(
        f"{path}: cannot be read ({error.strerror or error}). Check the path and its permissions"
    )


@contextmanager
def open_text(stream: BinaryIO, path: Path) -> Iterator[TextIO]:
    """Unzip and decode a stream from `open_bytes`. Every line ending becomes a line feed."""
    # The content decides, because browsers unzip downloads and keep the name.
    zipped = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    if zipped:
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream, mode="rb"))
    encoding = _encoding(stream.read(_SAMPLE_BYTES))
    if encoding is None:
        raise InputError(
            f"{path}: this is binary data, or text in an encoding that cannot be told. "
            "Save it as UTF-8 text"
        )
    stream.seek(0)
    lenient = encoding in ("utf-8", "utf-8-sig", "cp1252")
    text = io.TextIOWrapper(stream, encoding, _STRAY_BYTES if lenient else "strict")
    try:
        yield text
    finally:
        text.detach()  # the stream is the caller's to close


def numbered_lines(stream: BinaryIO, path: Path) -> Iterator[tuple[int, str]]:
    """Stream the lines that are not blank. U+2028 and its like do not end a line."""
    with open_text(stream, path) as text:
        for number, line in enumerate(text, 1):
            # Joined files have byte order marks in the middle, and DOS ends a file with Ctrl-Z.
            line = line.lstrip("\ufeff").rstrip("\n\x1a")
            if line and not line.isspace():
                yield number, line


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_bytes(path) as stream:
        yield from numbered_lines(stream, path)


def _encoding(sample: bytes) -> str | None:
    """Name the encoding of a file from its first bytes, or None if it is not text."""
    marked = next((name for mark, name in _MARKS if sample.startswith(mark)), None)
    encoding = marked or _wide_encoding(sample) or "utf-8"
    text = sample.decode(encoding, "replace")
    controls = len(_CONTROL.findall(text))
    if controls > max(1, len(text) // 50):  # random bytes have 7 in 100
        return None
    if encoding != "utf-8":
        return encoding
    invalid = text.count("\ufffd") - sample.count("\ufffd".encode())
    if len(sample) == _SAMPLE_BYTES and text.endswith("\ufffd"):
        invalid -= 1  # the sample may end inside a character
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return "utf-8" if valid >= invalid else _legacy_encoding(sample)


def _wide_encoding(sample: bytes) -> str | None:
    """Know UTF-16 and UTF-32 without a mark by where their zero bytes fall."""
    head = sample[:4096]
    if b"\0" not in head or len(sample) % 2:
        return None
    zeros = [head[n::4].count(0) / max(1, len(head[n::4])) for n in range(4)]
    if zeros[3] == 1 and zeros[2] > 0.5 > zeros[0]:
        return "utf-32-le"
    if zeros[0] == 1 and zeros[1] > 0.5 > zeros[3]:
        return "utf-32-be"
    even, odd = (zeros[0] + zeros[2]) / 2, (zeros[1] + zeros[3]) / 2
    # In other alphabets than Latin, only the spaces and punctuation have a zero byte.
    if head.count(0) > 1 and max(even, odd) > 0.1 and min(even, odd) < 0.02:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _legacy_encoding(sample: bytes) -> str | None:
    # Western text has accents among plain letters; other scripts have whole words of high bytes.
    # Detectors often take the first kind for Central European, so they get only the second.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", sample.replace(b"\xa0", b" "))]
    in_words = sum(length for length in runs if length > 3)
    if in_words * 3 <= sum(runs) or in_words * 20 <= len(sample):
        return "cp1252"
    from charset_normalizer import from_bytes  # here, because it is slow to import

    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rpartition(b"\n")[0] or sample
    best = from_bytes(sample).best()
    # A guess that resembles no language is often wrong, and garbled text would go unnoticed.
    return best.encoding if best and best.coherence > 0.2 else None
