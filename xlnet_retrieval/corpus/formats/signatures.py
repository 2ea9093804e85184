"""Telling a format from the content, where there is no suffix to go by."""

import re
import zlib
from contextlib import suppress
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import GZIP_MARK, peek_bytes
from xlnet_retrieval.corpus.decoding import detect_encoding, with_line_feeds
from xlnet_retrieval.corpus.formats.records.delimited import find_dialect
from xlnet_retrieval.corpus.formats.records.fields import Roles
from xlnet_retrieval.corpus.formats.text.lines import without_terminal_codes
from xlnet_retrieval.corpus.source import Settings

_SAMPLE_BYTES = 1 << 16
_SIGNATURES = {"pdf": rb"%PDF-", "parquet": rb"PAR1[\x00-\x1f]", "warc": rb"WARC/\d\.\d+\r?\n"}
# Before the first record there may be a declaration, comments and a root element.
_TREC = re.compile(
    r"(?:\s*+<(?!doc[\s>])[^<>]*+>){0,9}\s*+<doc(?:\s[^<>]*\bid=|\b[^<>]*+>.{0,999}?<docno\b)",
    re.IGNORECASE | re.DOTALL,
)
# Roff that has a title or only includes another page, or the header NAME(1) ... NAME(1).
_MAN = re.compile(
    r"(?=\s*+(?:[.']|\\\"))(?:.*+\n)*?[.'][ \t]*+(?:(?:TH|Dt)[ \t]|so \S+\.\d)"
    r"|\s*+(\S+\(\d\w*\))\s[^\n]*\s\1[ \t\r]*\n"
    r"|\s*+(\S{20})[^\n]*\2\S*\(\d\w*\)[ \t\r]*\n"  # a long name is typed over
)
_OPENINGS = {
    "html": r"(?is)\s*(?:<[?!][^<>]*>\s*){0,9}<(?:!doctype html|html|head|body|title|p|div|h1)\b",
    "mbox": r"From \S+ [^\n]*\d:\d\d[^\n]*\n[\w-]+: ",
    # Prose may open with "From:" or "Date:" too, so one header must be a mail program's.
    "eml": r"(?i)(?=\w)(?:(?:[\w-]+:|[ \t]).*\n)*?(?:message-id|mime-version|received): ",
    "ipynb": r'\s*\{\s*"cells"\s*:\s*\[\s*\{\s*"(?:cell_type|attachments)"',
    "json": r'\s*(?:\[\s*)?\{\s*"',
}


def marked_format(stream: BinaryIO) -> str | None:
    """Recognize a format by the signature at the start of a stream, or return None."""
    sample = _sample(stream)
    for name, signature in _SIGNATURES.items():
        if re.match(signature, sample):
            return name
    # The tags are ASCII, with zero bytes between the letters in UTF-16 and UTF-32.
    opening = sample[:4096].replace(b"\0", b"").replace(b"\xc2\xa0", b" ").decode("ascii", "ignore")
    if _TREC.match(opening):
        return "trec"
    # A long licence may stand above a man page's title.
    opening = sample.decode("ascii", "ignore") if opening.startswith((".", "'")) else opening
    return "man" if _MAN.match(with_line_feeds(without_terminal_codes(opening))) else None


def guessed_format(stream: BinaryIO, settings: Settings) -> str:
    """Guess the format of standard input, or of a named file with no suffix."""
    if marked := marked_format(stream):
        return marked
    sample = _sample(stream)
    if sample.startswith(b"PK") and b"application/epub+zip" in sample[:200]:
        return "epub"
    if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _office_format(sample)
    text = _text(sample, settings.encoding)
    for name, opening in _OPENINGS.items():
        if re.match(opening, text):
            return name
    roles, lines = Roles.of_documents(settings), list(enumerate(text.split("\n"), 1))
    dialect = find_dialect(lines, roles)
    # Prose has commas too, and may open with the word "Abstract".
    if dialect and (dialect.separator == "\t" or dialect.header) and len(dialect.names) > 1:
        return "csv"
    return "csv" if settings.text_fields else _prose_format(text)


def text_format(stream: BinaryIO, settings: Settings) -> str | None:
    """Tell Markdown from plain text. None means binary data."""
    sample = _sample(stream)
    encoding = detect_encoding(sample, settings.encoding, is_whole=False)
    return encoding and _prose_format(_text(sample, encoding))


def _prose_format(text: str) -> str:
    return "md" if re.match(r"\s*(?:# |---\n)", text) else "txt"


def _office_format(sample: bytes) -> str:
    """Tell a zip archive's format from the names of its first entries."""
    if b"mimetypeapplication/vnd.oasis.opendocument.text" in sample[:200]:
        return "odt"
    folder = re.search(rb"(?s)PK\x03\x04.{26}(word|ppt|xl)/", sample)
    return {b"ppt": "pptx", b"xl": "xlsx"}.get(folder[1], "docx") if folder else "docx"


def _sample(stream: BinaryIO) -> bytes:
    sample = peek_bytes(stream, _SAMPLE_BYTES)
    if sample.startswith(GZIP_MARK):
        with suppress(zlib.error):
            return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(sample, _SAMPLE_BYTES)
    return sample


def _text(sample: bytes, encoding: str | None = None) -> str:
    encoding = detect_encoding(sample, encoding, is_whole=False) or "utf-8"
    return with_line_feeds(sample.decode(encoding, "replace"))
