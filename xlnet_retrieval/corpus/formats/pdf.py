"""PDF: the text of each page, in the order in which it was set."""

import re
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

from xlnet_retrieval.corpus.compression import chunks, head_of, inflated, random_access
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.corpus.source import Source, join_pages, log
from xlnet_retrieval.records import Document

_PDFIUM = threading.Lock()  # the library allows one caller at a time
# PDFium puts one of these marks where a word was broken at the end of a line.
_BROKEN_WORD = re.compile(r"(?<!\w)(\w*+)[\ufffe\x02](\w*+)")
_HYPHENATED = re.compile(r"(?<!\w)(?=(\w++-\w++))")
_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\u00ad\ufffe\uffff]")
_NOT_A_TITLE = re.compile(r"untitled.*|microsoft \w+ - .*|.*\.[a-z]{3,4}", re.IGNORECASE)
_STREAM = re.compile(rb">>\s{0,9}stream\r?\n")
_DICTIONARY_BYTES = 1024


def read_pdf(source: Source, stream: BinaryIO) -> Iterator[Document]:
    with random_access(stream) as file:
        title, text, page_starts = pdf_text(file, source.path, source.limits)
    yield source.document(text, title, page_starts)


def pdf_text(file: BinaryIO, place: Where, limits: Limits) -> tuple[str, str, tuple[int, ...]]:
    """The title, the text, and where each page begins in it."""
    import pypdfium2

    if b"%PDF" not in head_of(file, 1024):
        raise input_error(place, "this is not a PDF, whatever its name. Download it again")
    _check_streams(file, place, limits)
    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(file)) as pdf:
            title, pages = _title(pdf), _pages(pdf, place, limits)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error) or "security" in str(error):
            message = "it needs a password. Save a copy without one"
        else:
            message = "the PDF is damaged or cut short. Copy or export it again"
        raise input_error(place, f"{message}") from None
    if not any(page.strip() for page in pages):
        raise input_error(place, "no text, run OCR. Its pages are scans, pictures or blank")
    return title, *join_pages(_mended(pages))


def _title(pdf: Any) -> str:
    try:
        title = " ".join(_NOT_TEXT.sub(" ", pdf.get_metadata_value("Title")).split())
    except UnicodeError:
        return ""
    return "" if _NOT_A_TITLE.fullmatch(title) else title


def _pages(pdf: Any, place: Where, limits: Limits) -> list[str]:
    import pypdfium2

    pages, damaged, size = [], [], 0
    for number in range(len(pdf)):
        try:
            with closing(pdf[number]) as page, closing(page.get_textpage()) as text:
                pages.append(text.get_text_range())
        except pypdfium2.PdfiumError:
            damaged.append(number + 1)
            if len(damaged) in (len(pdf), 1000):
                raise
            pages.append("")
        size += len(pages[-1])
        limits.check_document(size, place)
    if damaged:
        log.warning(f"{place}: damaged pages were left out: {', '.join(map(str, damaged[:20]))}")
    return pages


def _mended(pages: list[str]) -> list[str]:
    """Join broken words. One that has a hyphen elsewhere in the document keeps it."""
    hyphenated = {word.lower() for page in pages for word in _HYPHENATED.findall(page)}

    def join(word: re.Match[str]) -> str:
        kept = f"{word[1]}-{word[2]}"
        return kept if kept.lower() in hyphenated or word[2][:1].isupper() else word[1] + word[2]

    joined = (_BROKEN_WORD.sub(join, page).splitlines() for page in pages)
    return ["\n".join(_NOT_TEXT.sub("", line).rstrip() for line in lines) for lines in joined]


def _check_streams(file: BinaryIO, place: Where, limits: Limits) -> None:
    """Refuse a PDF that unpacks past the limit. PDFium would end the process instead."""
    streams, offset, before = [], 0, b""
    for chunk in chunks(file, 1 << 20):
        window = before + chunk
        for found in _STREAM.finditer(window):
            keys = window[max(0, found.start() - _DICTIONARY_BYTES) : found.start()]
            keys = keys.rpartition(b"endobj")[2]
            # Reading text leaves images packed.
            if found.end() > len(before) and not re.search(rb"/Subtype\s*/Image", keys):
                streams.append((offset - len(before) + found.end(), keys.count(b"/FlateDecode")))
        offset, before = offset + len(chunk), window[-_DICTIONARY_BYTES:]
    size = packed = 0
    for start, layers in (stream for stream in streams if stream[1]):
        file.seek(start)
        pieces = chunks(file, 1 << 14)
        for _ in range(layers):
            pieces = inflated(pieces)
        for piece in pieces:
            size += len(piece)
            limits.check_unpacked(size, packed + file.tell() - start, place)
        packed += file.tell() - start
    file.seek(0)
