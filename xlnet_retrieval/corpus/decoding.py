"""The one place where bytes become text, for documents, queries, judgments and runs alike."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import chunks
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Place, Where, input_error
from xlnet_retrieval.corpus.streams import StrPath, open_bytes
from xlnet_retrieval.errors import ConfigError, InputError

Line = tuple[int, str]  # its number and its text

_USUAL = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
    *("cp932", "cp949", "gb18030", "big5hkscs", "euc_jis_2004", "iso2022_jp_2"),
)
# Single-byte encodings. One or two accents fit any of them, so they need more evidence.
_SINGLE_BYTE = (
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("koi8-r", "cp866", "iso8859-2"),
)
_FEWEST_LETTERS = 4  # different bytes outside ASCII, before `_SINGLE_BYTE` are considered
_NOT_ASCII = re.compile(rb"[\0\x1b\x80-\xff]")
_UNDECODED = re.compile("[\udc80-\udcff]")  # what the "surrogateescape" handler makes of a byte
_SAMPLE_CHUNKS = 16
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


def detect_encoding(data: bytes, named: str | None = None, *, is_whole: bool = True) -> str | None:
    """Name the encoding of some bytes, or return None for binary data.

    `named` is the encoding of bytes that are not Unicode. Pass `is_whole=False` for a file's
    first bytes, which may end inside a character.
    """
    if _is_utf8(data, named):
        return "utf-8-sig"
    import chardet  # here, so that --help stays fast

    # chardet weighs only the start of its input, so that must not be plain ASCII.
    first = _NOT_ASCII.search(data)
    sample = data[max(0, first.start() - 64) & ~3 :] if first else data
    letters = sum(byte > 127 for byte in set(sample[: 1 << 14]))
    found = chardet.detect(
        sample,
        max_bytes=max(1, len(sample) + 1 if is_whole else len(sample) - 1),
        include_encodings=_USUAL + (_SINGLE_BYTE if letters >= _FEWEST_LETTERS else ()),
        prefer_superset=False,
        compat_names=False,
    )["encoding"]
    if named is None or found in ("utf-8-sig", "utf-16", "utf-32"):  # by its byte order mark
        return found
    return found if (found or "").startswith("utf") and not named.startswith("utf") else named


def _is_utf8(data: bytes, named: str | None) -> bool:
    """Whether bytes are mostly UTF-8. chardet would answer a code page after one invalid byte."""
    if b"\0" in data or b"\x1b$" in data:  # UTF-16, binary data or ISO-2022
        return False
    if data.isascii():
        return True
    sound = data.decode("utf-8", "ignore")
    strays = len(data) - len(sound.encode())
    accents = len(sound) - len(sound.encode("ascii", "ignore"))
    return accents >= strays * (3 if named else 1)


def decoded(data: bytes, place: Where, encoding: str | None = None, errors: str = "strict") -> str:
    """Decode a whole document. Every line ending becomes a line feed."""
    encoding = detect_encoding(data, encoding)
    if encoding is None:
        raise _binary(place)
    try:
        return with_line_feeds(data.decode(encoding, errors))
    except UnicodeDecodeError as error:
        above = with_line_feeds(error.object[: error.start].decode(encoding, "ignore"))
        line = place if isinstance(place, Place) else Place(place, above.count("\n") + 1)
        raise _undecodable(line, encoding.removesuffix("-sig")) from None


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def text_chunks(stream: BinaryIO, path: StrPath, named: str | None = None) -> Iterator[str]:
    """Decode a stream from its start, in chunks. Pass the text to `stray_byte_error`.

    The encoding is chosen where the first byte outside ASCII comes, however late that is.
    """
    stream.seek(0)
    blocks, decoder, is_settled = chunks(stream), None, False
    waiting: Iterator[bytes] = iter(())
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        while block := next(waiting, b"") or next(blocks, b""):
            if decoder is None or not (is_settled or block.isascii()):
                ahead = [] if block.isascii() else list(islice(blocks, _SAMPLE_CHUNKS))
                is_whole = len(block) + sum(map(len, ahead)) < 1 << 16
                encoding = detect_encoding(b"".join([block, *ahead]), named, is_whole=is_whole)
                if encoding is None:
                    raise _binary(path)
                decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
                is_settled = not block.isascii() or encoding not in ("ascii", "utf-8-sig")
                waiting = iter(ahead)
            yield newlines.decode(decoder.decode(block))
        yield newlines.decode(decoder.decode(b"", True) if decoder else "", True)
    except UnicodeError:  # UTF-16 or UTF-32 that is damaged
        raise _undecodable(path) from None


def stray_byte_error(text: str, place: Place) -> InputError | None:
    """Return an error if some text from `text_chunks` holds a byte that could not be decoded."""
    return None if text.isascii() or not _UNDECODED.search(text) else _undecodable(place)


def _undecodable(place: Where, encoding: str = "the rest is") -> InputError:
    cause = f"a character cannot be decoded as {encoding}"
    return input_error(place, f"{cause}. Type it again. {_REMEDY}")


def _binary(place: Where) -> InputError:
    cause = "this is binary data, or text in an encoding that cannot be told"
    return input_error(place, f"{cause}. {_REMEDY}")


def all_lines(text: Iterable[str], path: StrPath, limits: Limits) -> Iterator[Line | InputError]:
    """Split chunks of text into numbered lines. One too long or undecodable gives an error.

    Only a line feed ends a line, so U+2028 does not.
    """
    number, size, limit = 1, 0, limits.document_size
    unfinished: list[str] = []

    def checked(line: str, length: int) -> Line | InputError:
        if length > limit:
            return limits.too_large(Place(path, number))
        # Joined files leave a byte order mark in the middle, and DOS ends a file with Ctrl-Z.
        line = line.lstrip("\ufeff").rstrip("\x1a")
        error = None if line.isascii() else stray_byte_error(line, Place(path, number))
        return error or (number, line)

    for chunk in chain(text, [None]):
        *lines, rest = ("\n" * bool(size) if chunk is None else chunk).split("\n")
        for line in lines:
            yield checked("".join([*unfinished, line]) if size else line, size + len(line))
            number, size, unfinished = number + 1, 0, []
        size += len(rest)
        if size <= limit:
            unfinished.append(rest)


def read_lines(path: StrPath, encoding: str | None = None) -> Iterator[Line]:
    """Stream the lines of a run, judgments or spans that are not blank."""
    with open_bytes(Path(path)) as stream:
        for line in all_lines(text_chunks(stream, path, codec_name(encoding)), path, Limits()):
            if isinstance(line, InputError):
                raise line
            if line[1].strip():
                yield line
