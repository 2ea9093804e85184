"""A whole PDF, from its bytes to its text. This runs in a worker process."""

import itertools
import re
import threading
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, BinaryIO

import pypdfium2

from xlnet_retrieval.corpus.compression import peek_bytes
from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.formats.pdf import scans
from xlnet_retrieval.corpus.formats.pdf.annotations import add_annotations
from xlnet_retrieval.corpus.formats.pdf.blocks import content_of
from xlnet_retrieval.corpus.formats.pdf.boilerplate import drop_listings, drop_running_lines
from xlnet_retrieval.corpus.formats.pdf.characters import Spacing, cleaned, read_text
from xlnet_retrieval.corpus.formats.pdf.columns import in_reading_order
from xlnet_retrieval.corpus.formats.pdf.headings import mark_headings
from xlnet_retrieval.corpus.formats.pdf.layout import Bookmark, Page, words_of
from xlnet_retrieval.corpus.formats.pdf.streams import check_streams
from xlnet_retrieval.corpus.formats.pdf.visibility import unseen_characters
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.corpus.source import Settings, log
from xlnet_retrieval.corpus.workers.service import restart_clock

_PDFIUM = threading.Lock()  # it allows one caller at a time, and a frozen program has no workers
_NOT_A_TITLE = re.compile(r"untitled.*|microsoft \w+ - .*|.*\.[a-z]{3,4}", re.IGNORECASE)
_MOST_DAMAGED_PAGES = 1000
_MOST_RANGES = 20


def parse(file: BinaryIO, place: Where, settings: Settings) -> Content:
    """Read a PDF's pages, drop what is not their text, and write the rest in blocks."""
    title, outline, pages = _contents_of(file, place, settings)
    _report_scans(pages, place)
    restart_clock(1 + len(pages) / 1000)
    header = drop_running_lines(pages)
    for page in pages:
        page.lines = in_reading_order(page.lines)
    drop_listings(pages)
    mark_headings(pages, outline)
    content = content_of(pages)
    if not title and header and not set(words_of(header)) <= set(words_of(content.text)):
        title = header  # otherwise its words could not be searched for
    return replace(content, title=title)


def _contents_of(
    file: BinaryIO, place: Where, settings: Settings
) -> tuple[str, list[Bookmark], list[Page]]:
    if b"%PDF" not in peek_bytes(file, 1024):
        raise input_error(place, "this is not a PDF, whatever its name. Download it again")
    check_streams(file, place, settings.limits)
    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(file)) as pdf:
            with suppress(pypdfium2.PdfiumError):
                pdf.init_forms()
            pages = _pages(pdf, place, settings)
            return _title(pdf), _outline(pdf), pages
    except pypdfium2.PdfiumError as error:
        if "password" in str(error) or "security" in str(error):
            raise input_error(place, "it needs a password. Save a copy without one") from None
        cause = "the PDF is damaged or cut short. Copy or export it again"
        raise input_error(place, cause) from None


def _title(pdf: Any) -> str:
    try:
        title = cleaned(" ".join(pdf.get_metadata_value("Title").split()))
    except UnicodeError:
        return ""
    return "" if _NOT_A_TITLE.fullmatch(title) else title


def _outline(pdf: Any) -> list[Bookmark]:
    outline, count = [], len(pdf)
    for entry in pdf.get_toc():
        restart_clock()
        with suppress(UnicodeError):
            target, title = entry.get_dest(), cleaned(" ".join(entry.get_title().split()))
            page = target.get_index() if target else None
            if title and page is not None and page < count:
                outline.append(Bookmark(title, entry.level + 1, page, _height(*target.get_view())))
    return outline


def _height(view: int, numbers: list[float]) -> float | None:
    """Return the y coordinate that a bookmark points to, if it has one."""
    position = {pypdfium2.raw.PDFDEST_VIEW_XYZ: 1, pypdfium2.raw.PDFDEST_VIEW_FITH: 0}.get(view)
    return numbers[position] or None if position is not None and position < len(numbers) else None


def _pages(pdf: Any, place: Where, settings: Settings) -> list[Page]:
    pages, damaged, size, spacing = [], [], 0, Spacing()
    hidden = HiddenText(settings.hidden_text)
    for number in range(len(pdf)):
        restart_clock()
        try:
            with closing(pdf[number]) as drawn:
                page = _page(drawn, pdf.formenv, spacing, hidden, place, settings)
        except pypdfium2.PdfiumError:
            damaged.append(number + 1)
            if len(damaged) in (len(pdf), _MOST_DAMAGED_PAGES):
                raise
            page = Page()
        pages.append(page)
        size += sum(len(line.text) + 1 for line in page.lines) + sum(map(len, page.notes))
        settings.limits.check_document(size, place)
    hidden.report(place)
    if damaged:
        log.warning(f"{place}: damaged pages were left out: {_ranges(damaged)}")
    return pages


def _page(
    drawn: Any, form: Any, spacing: Spacing, hidden: HiddenText, place: Where, settings: Settings
) -> Page:
    with closing(drawn.get_textpage()) as textpage:
        unseen = [] if hidden.is_read else unseen_characters(drawn, textpage)
        page, turns = read_text(textpage, drawn.get_bbox(), unseen, spacing, hidden)
    page.is_scan = scans.is_scan(page, drawn)
    add_annotations(page, drawn.raw, form, turns)
    if page.is_scan and settings.ocr_language:
        return scans.recognized(page, drawn, settings.ocr_language, place, settings.limits)
    return page


def _report_scans(pages: list[Page], place: Where) -> None:
    """Name the pages that went unread: in a warning, or in an error if no page has text."""
    unread = [number for number, page in enumerate(pages, 1) if page.is_scan]
    named = f"page{'s' * (len(unread) > 1)} {_ranges(unread)}"
    if any(page.lines or page.notes for page in pages):
        if unread:
            log.warning(f"{place}: scans or pictures were not read, on {named}. Add --ocr")
    elif any(page.is_recognized for page in pages):
        raise input_error(place, "OCR found no text. Check the scan, and --ocr-language")
    else:
        what = f"It has scans or pictures on {named}" if unread else "Its pages look blank"
        raise input_error(place, f"no text, run OCR with --ocr. {what}")


def _ranges(numbers: list[int]) -> str:
    """Write ascending numbers as `2-5, 9`."""
    ranges = []
    for _, group in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in group)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    more = f" and others, {len(numbers):,} in all" if len(ranges) > _MOST_RANGES else ""
    return ", ".join(ranges[:_MOST_RANGES]) + more
