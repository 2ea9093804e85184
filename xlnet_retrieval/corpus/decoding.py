"""The one place where bytes become text, for documents, queries, judgments and runs alike."""

import codecs
import io
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from xlnet_retrieval.corpus.compression import head_of
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Place, Where, input_error
from xlnet_retrieval.corpus.streams import StrPath, open_bytes
from xlnet_retrieval.errors import ConfigError, InputError

Line = tuple[int, str]  # its number and its text

UNICODE = (
    *("utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# What people save files in. With every encoding allowed, short texts are mistaken more often.
COMMON = (
    "ascii",
    *UNICODE,
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "cp949", "gb18030", "big5hkscs", "euc_jis_2004", "iso2022_jp_2"),
    *("koi8-r", "cp866", "iso8859-2"),
)
# For files of ids and numbers. They have no prose to tell similar alphabets apart by.
DISTINCT = (
    *("ascii", *UNICODE, "cp1252"),
    *("cp932", "cp949", "gb18030", "big5hkscs", "euc_jis_2004"),
)
SAMPLE_BYTES = 1 << 20  # of a file that is streamed
_CHUNK = 1 << 16
_REMEDY = "Save it as UTF-8 text, or name its encoding where the command has --encoding"


def codec_name(encoding: str | None) -> str | None:
    """Check the name of an encoding that a user gave, and return Python's name for it."""
    if encoding is None:
        return None
    try:
        "a".encode(encoding)  # also refuses codecs that are not for text, such as zlib
    except (LookupError, ValueError, TypeError):
        raise ConfigError(
            f"encoding is {encoding!r}; use a name such as utf-8, cp1252 or shift_jis",
            param="encoding",
        ) from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name  # with or without a byte order mark


def detect_encoding(
    data: bytes, most: int | None = None, among: Collection[str] = COMMON, otherwise: str = "cp1252"
) -> str | None:
    """Name the encoding of `data` from its first `most` bytes, or all. None means binary data."""
    import chardet  # here, so that --help stays fast

    return chardet.detect(
        data,
        max_bytes=most or len(data) + 1,
        include_encodings=among,
        no_match_encoding=otherwise,
        prefer_superset=False,
        compat_names=False,
    )["encoding"]


@contextmanager
def open_text(
    stream: BinaryIO,
    place: Where,
    encoding: str | None = None,
    errors: str = "strict",
    among: Collection[str] = COMMON,
) -> Iterator[TextIO]:
    """Decode a stream from its start. Every line ending becomes a line feed."""
    stream.seek(0)
    encoding = encoding or detect_encoding(head_of(stream, SAMPLE_BYTES + 1), SAMPLE_BYTES, among)
    if encoding is None:
        raise _binary(place)
    # UTF-8 may be ASCII for longer than the sample.
    text = io.TextIOWrapper(stream, "utf-8" if encoding == "ascii" else encoding, errors)
    try:
        yield text
    except UnicodeError:
        name = text.encoding.removesuffix("-sig")
        raise input_error(place, f"the text cannot be decoded as {name}. {_REMEDY}") from None
    finally:
        if not stream.closed:
            text.detach()  # the stream is the caller's to close


def decoded(data: bytes, place: Where, encoding: str | None = None, errors: str = "strict") -> str:
    """Decode a whole document. Unless `encoding` is given, all its bytes help to detect it."""
    encoding = encoding or detect_encoding(data)
    if encoding is None:
        raise _binary(place)
    with open_text(io.BytesIO(data), place, encoding, errors) as text:
        return text.read()


def _binary(place: Where) -> InputError:
    cause = "this is binary data, or text in an encoding that cannot be told"
    return input_error(place, f"{cause}. {_REMEDY}")


def read_whole(stream: BinaryIO, place: Where, limits: Limits) -> bytes:
    """The bytes of a file that is one document."""
    data = io.BytesIO()
    while chunk := stream.read(1 << 20):
        data.write(chunk)
        limits.check_document(data.tell(), place)
    return data.getvalue()


def all_lines(text: TextIO, path: StrPath, limits: Limits) -> Iterator[Line | InputError]:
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
            yield limits.too_large(Place(path, number))
            while last and not last.endswith("\n"):
                last = text.readline(_CHUNK)
        number += 1


def _without_marks(line: str) -> str:
    """Strip the byte order mark of a joined file, and the Ctrl-Z that ends a DOS file."""
    return line.lstrip("\ufeff").rstrip("\n\x1a")


def _unless_unicode(stream: BinaryIO, encoding: str | None) -> str | None:
    if (encoding := codec_name(encoding)) is None:
        return None
    found = detect_encoding(head_of(stream, SAMPLE_BYTES + 1), SAMPLE_BYTES, DISTINCT)
    return found if found in UNICODE or (found == "ascii" and encoding in UNICODE) else encoding


def read_lines(path: StrPath, encoding: str | None = None) -> Iterator[Line]:
    """Stream the lines of a run, judgments or spans that are not blank.

    `encoding` leaves Unicode alone, since our own runs are read beside a user's judgments.
    """
    with (
        open_bytes(Path(path)) as stream,
        open_text(stream, path, _unless_unicode(stream, encoding), among=DISTINCT) as text,
    ):
        for line in all_lines(text, path, Limits()):
            if isinstance(line, InputError):
                raise input_error(path, "a line is too long to be a row. Check the file")
            if line[1].strip():
                yield line
