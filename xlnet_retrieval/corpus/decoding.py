"""The one place where bytes become text, for documents, queries, judgments and runs alike."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from xlnet_retrieval.corpus.compression import head_of
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.streams import StrPath, open_bytes
from xlnet_retrieval.errors import InputError

Line = tuple[int, str]  # its number and its text

_CHUNK = 1 << 16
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
# No-break spaces, and the rows of dashes, dots or bullets with which people draw lines.
_SPACES_AND_RULES = re.compile(rb"\xa0|([\x80-\xff])\1{2,}")
_STRAY_BYTES = "xlnet-retrieval-cp1252"
# What browsers take these names to mean: pages that use them hold characters of the wider set.
_WIDER = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
_CHARSETS = re.compile(r"cp\d+|iso8859|iso2022|gb|big5|euc|koi8|mac-|tis|shift")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# A stream can be ASCII for longer than the sample, or be joined from files in both encodings.
codecs.register_error(_STRAY_BYTES, _as_windows_1252)


@contextmanager
def open_text(stream: BinaryIO, place: object, declared: str = "") -> Iterator[TextIO]:
    """Decode a stream from its start. Every line ending becomes a line feed.

    `declared` is the encoding that the content claims. A mark or sound UTF-8 overrules it.
    """
    stream.seek(0)
    encoding = stream_encoding(stream, declared)
    if encoding is None:
        raise InputError(
            f"{place}: this is binary data, or text in an encoding that cannot be told. "
            "Save it as UTF-8 text"
        )
    lenient = encoding in ("utf-8", "utf-8-sig", "cp1252")
    errors = _STRAY_BYTES if lenient else "replace" if declared else "strict"
    text = io.TextIOWrapper(stream, encoding, errors)
    try:
        yield text
    except UnicodeError as error:
        raise InputError(
            f"{place}: the text cannot be decoded ({error}). Save it as UTF-8"
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # the stream is the caller's to close


def decoded(data: bytes, place: object, declared: str = "") -> str:
    with open_text(io.BytesIO(data), place, declared) as text:
        return text.read()


def read_whole(stream: BinaryIO, place: object, limits: Limits) -> bytes:
    """The bytes of a file that is one document."""
    data = io.BytesIO()
    while chunk := stream.read(1 << 20):
        data.write(chunk)
        limits.check_document(data.tell(), place)
    return data.getvalue()


def all_lines(text: TextIO, path: object, limits: Limits) -> Iterator[Line | InputError]:
    """Stream every line, with an error for one past the limit. U+2028 does not end a line."""
    number, limit = 1, limits.document_size
    # Lines that lie within one chunk need no measuring, and are split in bulk.
    while chunk := text.read(min(_CHUNK, limit)):
        *lines, last = chunk.split("\n")
        if "\ufeff" in chunk or "\x1a" in chunk:
            lines = list(map(_without_marks, lines))
        yield from enumerate(lines, number)
        number += len(lines)
        if not last:
            continue
        last += text.readline(min(limit + 1 - len(last), sys.maxsize))
        if len(last) <= limit or last.endswith("\n"):
            yield number, _without_marks(last)
        else:
            yield limits.too_large(f"{path}:{number}")
            while last and not last.endswith("\n"):
                last = text.readline(_CHUNK)
        number += 1


def _without_marks(line: str) -> str:
    """Joined files have byte order marks in the middle, and DOS ends a file with Ctrl-Z."""
    return line.lstrip("\ufeff").rstrip("\n\x1a")


def read_lines(path: StrPath) -> Iterator[Line]:
    """Stream the lines of a file that are not blank."""
    with open_bytes(Path(path)) as stream, open_text(stream, path) as text:
        for line in all_lines(text, path, Limits()):
            if isinstance(line, InputError):
                raise InputError(f"{path}: a line is too long to be a row. Check the file")
            if line[1].strip():
                yield line


def stream_encoding(stream: BinaryIO, declared: str = "") -> str | None:
    """Name the encoding of a stream from its first bytes, or None if it is not text."""
    sample = head_of(stream, _SAMPLE_BYTES)
    marked = next((name for mark, name in _MARKS if sample.startswith(mark)), None)
    claim = _legacy_codec(declared)
    if claim.startswith("iso2022") and not marked and sample.isascii():
        return claim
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
    # Double-byte encodings pass for UTF-8 here and there.
    if claim not in ("", "cp1252") and invalid * 5 > valid:
        return claim
    return "utf-8" if valid >= invalid else claim or _legacy_encoding(sample)


def _legacy_codec(declared: str) -> str:
    try:
        name = codecs.lookup(declared.lower().removeprefix("x-")).name if declared else ""
    except (LookupError, ValueError):
        return ""
    name = _WIDER.get(name, name)
    return name if _CHARSETS.match(name) else ""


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
    words = _SPACES_AND_RULES.sub(b" ", sample)
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", words)]
    in_words = sum(length for length in runs if length > 3)
    if in_words * 3 <= sum(runs) or in_words * 20 <= len(sample):
        return "cp1252"
    from charset_normalizer import from_bytes  # here, because it is slow to import

    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rpartition(b"\n")[0] or sample
    best = from_bytes(sample).best()
    # A guess that resembles no language is often wrong, and garbled text would go unnoticed.
    return best.encoding if best and best.coherence > 0.2 else None
