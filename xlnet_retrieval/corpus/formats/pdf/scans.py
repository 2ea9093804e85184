"""Pages that are pictures: telling them from the rest, and reading them by OCR."""

import math
from typing import Any

import pypdfium2.raw as pdfium

from xlnet_retrieval.corpus.formats.pdf import tesseract
from xlnet_retrieval.corpus.formats.pdf.characters import cleaned
from xlnet_retrieval.corpus.formats.pdf.layout import Line, Page, TextSpan
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.corpus.workers.service import restart_clock

_MARGIN = 0.1  # of the page's height, where stamps go
_STAMP_CHARACTERS = 40
_OUTLINED_LETTERS = 100  # shapes on a page without text that suggest letters drawn as shapes
_DPI = 300
_MOST_PIXELS = 36_000_000
_LONGEST_SIDE = 30_000  # Tesseract's limit is 32,767
_SIZE = 10


def is_scan(page: Page, drawn: Any) -> bool:
    """Whether a page shows a picture and no text, or is mostly picture with only a stamp."""
    margin = _MARGIN * (page.top - page.bottom)
    body = (line for line in page.lines if page.bottom + margin < line.y < page.top - margin)
    if sum(len(line.text) for line in body) > _STAMP_CHARACTERS:
        return False
    area, shapes = 0.0, 0
    for part in drawn.get_objects(max_depth=4):
        shapes += part.type == pdfium.FPDF_PAGEOBJ_PATH
        if part.type == pdfium.FPDF_PAGEOBJ_IMAGE:
            area += _area(part)
    if not page.lines:
        return area > 0 or shapes >= _OUTLINED_LETTERS
    return bool(area > 0.5 * math.prod(drawn.get_size()))


def _area(part: Any) -> float:
    """Return an image's area: a unit square, scaled by its matrix and by its containers'."""
    area = 1.0
    while part is not None:
        matrix = part.get_matrix()
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
        part = part.container
    return area


def recognized(page: Page, drawn: Any, language: str, place: Where, limits: Limits) -> Page:
    """Read a page by OCR. Any existing text that OCR misses is kept as a note."""
    picture, dpi = _picture(drawn)
    restart_clock(2)  # Tesseract's own limit must come first, or it would outlive the worker
    text = tesseract.recognize(picture, dpi, language, place, limits)
    rows = [cleaned(row).strip() for row in text.strip().splitlines()]
    lines = [
        Line([TextSpan(row, 0, len(row) * _SIZE / 2)], -1.2 * _SIZE * number, _SIZE)
        for number, row in enumerate(rows)
        if row
    ]
    missed = [line.text for line in page.lines if line.text not in text]
    bottom = lines[-1].y if lines else 0
    return Page(lines, bottom, 0, [*missed, *page.notes], is_recognized=True)


def _picture(drawn: Any) -> tuple[bytes, int]:
    """Render a page as a grey PGM image. Return it with its dots per inch."""
    width, height = drawn.get_size()
    most = min(math.sqrt(_MOST_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))
    scale = min(_DPI / 72, most)
    bitmap = drawn.render(scale=scale, grayscale=True, force_bitmap_format=pdfium.FPDFBitmap_Gray)
    pixels, starts = bytes(bitmap.buffer), range(0, bitmap.height * bitmap.stride, bitmap.stride)
    rows = (pixels[start : start + bitmap.width] for start in starts)
    return b"P5 %d %d 255\n" % (bitmap.width, bitmap.height) + b"".join(rows), round(scale * 72)
