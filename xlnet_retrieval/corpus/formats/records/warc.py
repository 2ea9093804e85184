"""WARC and WET: each captured page is a document.

It is read here because ClueWeb09 breaks the standard: bare line feeds, lengths that are a little
off, line breaks inside URLs, and headers that promise an encoding which was already undone.
"""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import GZIP_MARK, chunks, inflated
from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.pdf import read_pdf
from xlnet_retrieval.corpus.formats.records.scanner import Scanner
from xlnet_retrieval.corpus.formats.web.html import charset_in, page_content, web_text
from xlnet_retrieval.corpus.limits import Limits, unpacked_cost
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed

Headers = dict[str, str]

_START = re.compile(rb"WARC/\d\.\d{1,3}\r?\n(?=[\w-]{1,99}:)")
_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,15})[ \t\r]*\n", re.IGNORECASE)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,12})[ \t]*(?:;[^\n]*)?\r?\n")
_LOOKS_LIKE_HTML = re.compile(rb"<(?:!doctype html|html|head|body|title)\b", re.IGNORECASE)
_HEADER_BYTES = 1 << 17
_KINDS = {
    "text/html": "html",
    "application/xhtml+xml": "html",
    "text/plain": "txt",
    "text/markdown": "txt",
    "application/pdf": "pdf",
}


def read_warc(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    scanner, number = Scanner(chunks(stream)), 0
    while scanner.skip_to(_START):
        number += 1
        try:
            if document := _next_document(source, scanner, Place.of_record(source.path, number)):
                yield document
        except _RecordError as error:
            yield error.args[0]


class _RecordError(Exception):
    """Wraps the InputError of one record. After any other, nothing more can be read."""


def _next_document(source: Source, scanner: Scanner, place: Place) -> Document | None:
    headers, length = _take_headers(scanner, place)
    name = headers.get("warc-trec-id") or headers.get("warc-target-uri", "").strip("<>")
    place = Place.of_record(place.path, place.line, name=name[:200])
    kind, http, start = _content(headers, scanner.peek(0, min(length, _HEADER_BYTES)))
    if length > source.limits.document_size:
        scanner.drop(length)
        if kind:
            raise _RecordError(source.limits.too_large(place))
        return None
    block = _take_block(scanner, length, place, source.limits)
    if not kind:
        return None
    try:
        body = _unwrapped(block[start:], http, place, source.limits)
        charset = charset_in(http.get("content-type", "").encode())
        if kind == "pdf":
            content = read_pdf(source, io.BytesIO(body), place)
        elif kind == "html":
            content = page_content(body, place, charset, source)
        else:
            content = Content(composed(web_text(body, place, charset, source.encoding).strip()))
    except InputError as error:
        raise _RecordError(error) from None
    name = name or headers.get("warc-record-id", "").strip("<>")
    if not name:
        raise _RecordError(input_error(place, "the record has no id. Give it a WARC-Target-URI"))
    return replace(source.document_of(content), id=name, metadata=_metadata(headers, kind))


def _take_headers(scanner: Scanner, place: Place) -> tuple[Headers, int]:
    # Found by the length, which every record has, since a URL may hold a blank line.
    span = scanner.find(_LENGTH, _HEADER_BYTES)
    end = span and span[0] < span[1] and scanner.find(_BLANK_LINE, _HEADER_BYTES, span[1] - 1)
    opening = scanner.peek(0, end[1]) if end and end[0] < end[1] else b""
    length = _LENGTH.search(opening)
    if not length or _START.search(opening, 1):
        scanner.drop(1)
        raise _RecordError(input_error(place, "the header is damaged or has no Content-Length"))
    scanner.drop(len(opening))
    return _headers(opening), int(length[1])


def _take_block(scanner: Scanner, length: int, place: Place, limits: Limits) -> bytes:
    """Take a record's content: by its length if that is right, else up to the next record."""
    whole = not length or scanner.peek(length - 1, length)
    after = scanner.peek(length, length + 256).lstrip()
    if whole and (not after or _START.match(after)):
        block = scanner.peek(0, length)
        scanner.drop(length)
        return block
    end = scanner.find(_START, limits.document_size)
    if end is None:
        raise _RecordError(limits.too_large(place))
    block = scanner.peek(0, end[0])
    scanner.drop(end[0])
    if end[0] == end[1] and len(block) < length - 4:  # some count line ends that are not there
        raise _RecordError(input_error(place, "the file ends inside this record. Copy it again"))
    return block


def _headers(opening: bytes) -> Headers:
    found: Headers = {}
    for line in opening.decode(errors="replace").split("\n")[1:]:
        name, _, value = line.partition(":")
        found.setdefault(name.strip().lower(), value.strip())
    return found


def _content(headers: Headers, opening: bytes) -> tuple[str, Headers, int]:
    """Return a record's format ("" if it has no text), its HTTP headers and its body's offset."""
    http, start, judged = headers, 0, "warc-trec-id" in headers
    record = headers.get("warc-type", "").lower()
    if record not in ("response", "resource", "conversion"):
        return "", http, start
    if record == "response" and opening.lstrip().startswith(b"HTTP/"):
        blank = _BLANK_LINE.search(opening, opening.index(b"HTTP/"))
        start = blank.end() if blank else len(opening)
        http = _headers(opening[:start].lstrip())
        # Redirects and error pages say nothing, unless a test collection counts them.
        if not judged and not re.match(rb"\s*HTTP/\S+\s+2", opening):
            return "", http, start
    elif not judged and headers.get("warc-target-uri", "").strip("<").startswith("metadata:"):
        return "", http, start  # a crawler's own log
    media = http.get("content-type", "").partition(";")[0].strip().lower()
    unnamed = not media or media.startswith("application/http")
    guess = judged or (unnamed and _LOOKS_LIKE_HTML.search(opening, start, start + 1024))
    return _KINDS.get(media, "html" if guess else ""), http, start


def _unwrapped(body: bytes, http: Headers, place: Place, limits: Limits) -> bytes:
    """Undo HTTP's chunks and compression, where the body shows that they are still there."""
    if "chunked" in http.get("transfer-encoding", "").lower():
        parts, at = [], 0
        while (size := _CHUNK_SIZE.match(body, at)) and (count := int(size[1], 16)):
            at = size.end() + count
            parts.append(body[size.end() : at])
            at += 2 if body[at : at + 2] == b"\r\n" else 1
        body = b"".join(parts) if parts or size else body
    coding = http.get("content-encoding", "").lower()
    if coding in ("br", "zstd") and not _LOOKS_LIKE_HTML.search(body, 0, 1024):
        raise input_error(place, f"pages packed with {coding} are not read. Crawl with gzip")
    if body.startswith(GZIP_MARK) or (coding == "deflate" and body.startswith(b"x")):
        window = zlib.MAX_WBITS | 32  # with either header
    elif coding == "deflate" and not _LOOKS_LIKE_HTML.search(body, 0, 1024):
        window = -zlib.MAX_WBITS  # with none
    else:
        return body
    whole, cost = io.BytesIO(), 0
    for piece in inflated(chunks(io.BytesIO(body)), window):
        whole.write(piece)
        cost += unpacked_cost(piece)
        limits.check_unpacked(cost, len(body), place)
        limits.check_document(whole.tell(), place)
    return whole.getvalue() or body


def _metadata(headers: Headers, kind: str) -> dict[str, str]:
    metadata = {"type": kind}
    if url := headers.get("warc-target-uri", "").strip("<>"):
        metadata["url"] = url
    with suppress(ValueError):  # ClueWeb09 has dates such as 2009-03-65
        metadata["date"] = datetime.fromisoformat(headers.get("warc-date", "")).isoformat()
    return metadata
