"""The characters of a page that nobody can see: in their background's colour, or under a shape.

The page is rendered twice, as its text alone and as it looks. A character is unseen if most
of its edges in the first are not in the second. So one whose font is missing here counts as seen.
H and W are the height and width of a rendering.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pypdfium2.raw as pdfium

from xlnet_retrieval.corpus.formats.pdf.annotations import has_box_annotations
from xlnet_retrieval.corpus.formats.pdf.layout import Box

_SCALE, _MOST_PIXELS = 1.5, 8_000_000  # pixels a point, and a page
_PALE = 240  # of 255, in each of red, green and blue
_SMALLEST_COVER = 4  # points
_LEAST_INK_STEP = 16  # of 255, between the two pixels of an edge
_LEAST_CONTRAST = 0.02  # of black on white
_LOST_SHARE = 0.75  # of a character's edges. Text that is typed over covered text loses about half
_MARGIN = 3  # pixels
_DEEPEST_FORM = 15


def unseen_characters(drawn: Any, textpage: Any) -> list[int]:
    """List the offsets of the unseen characters."""
    parts = list(drawn.get_objects(max_depth=_DEEPEST_FORM))
    has_boxes = has_box_annotations(drawn.raw)
    if not (textpage.count_chars() and (has_boxes or any(map(_may_hide, parts)))):
        return []
    scale = min(_SCALE, math.sqrt(_MOST_PIXELS / math.prod(drawn.get_size())))
    text_kinds = (pdfium.FPDF_PAGEOBJ_TEXT, pdfium.FPDF_PAGEOBJ_FORM)
    pictures = [part for part in parts if part.type == pdfium.FPDF_PAGEOBJ_IMAGE]
    with _without([part for part in parts if part.type not in text_kinds]):
        text = drawn.render(scale, may_draw_forms=False, draw_annots=False, fill_color=(0, 0, 0, 0))
    with _without(pictures):
        page = drawn.render(scale, may_draw_forms=False, draw_annots=has_boxes)
    to_pixel = text.get_posconv(drawn).to_bitmap

    def area(box: Box, margin: int = 0) -> tuple[slice, slice]:
        xs, ys = zip(to_pixel(*box[:2]), to_pixel(*box[2:]), strict=True)
        top, bottom = max(0, min(ys) - margin), max(0, max(ys) + margin)
        return slice(top, bottom), slice(max(0, min(xs) - 1 - margin), max(0, max(xs) + margin))

    edges, lost = _edges(text.to_numpy()[:, :, 3], page.to_numpy())
    for picture in pictures:  # a scan's text lies under it, and not quite in the same place
        lost[area(_bounds(picture))] = False

    def is_unseen(offset: int) -> bool:
        box = textpage.get_charbox(offset)
        if not edges[at := area(box)].any():  # tiny type is judged with its neighbours
            at = area(box, _MARGIN)
        return bool(np.count_nonzero(lost[at]) > _LOST_SHARE * np.count_nonzero(edges[at]))

    return list(filter(is_unseen, range(textpage.count_chars()))) if lost.any() else []


def _edges(ink: np.ndarray, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the edges in the (H, W) ink, and those of them that the (H, W, 3) colours lack."""
    ink_steps = _steps(ink[:, :-1], ink[:, 1:])
    edges = ink_steps >= _LEAST_INK_STEP
    rows, columns = np.divmod(np.flatnonzero(edges), edges.shape[1])
    steps = _steps(colours[rows, columns], colours[rows, columns + 1]).max(axis=1)
    lost = np.zeros_like(edges)
    lost[rows, columns] = steps < _LEAST_CONTRAST * ink_steps[rows, columns]
    return edges, lost


def _steps(levels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(levels, others) - np.minimum(levels, others))


def _may_hide(part: Any) -> bool:
    """Whether an object is pale text or a filled shape. A page with neither is not rendered."""
    if part.type == pdfium.FPDF_PAGEOBJ_TEXT:
        rgba = [ctypes.c_uint() for _ in range(4)]
        pdfium.FPDFPageObj_GetFillColor(part, *rgba)
        return min(each.value for each in rgba[:3]) >= _PALE
    if part.type != pdfium.FPDF_PAGEOBJ_PATH:
        return False
    fill = ctypes.c_int()
    pdfium.FPDFPath_GetDrawMode(part, fill, ctypes.c_int())
    if fill.value == pdfium.FPDF_FILLMODE_NONE:
        return False
    left, bottom, right, top = _bounds(part)
    return min(right - left, top - bottom) >= _SMALLEST_COVER


def _bounds(part: Any) -> Box:
    """Return an object's box on the page, through the matrices of its containers."""
    box: Box = part.get_bounds()
    while (part := part.container) is not None:
        box = part.get_matrix().on_rect(*box)
    return box


@contextmanager
def _without(parts: Sequence[Any]) -> Iterator[None]:
    """Leave these objects out of what is rendered."""
    for part in parts:
        pdfium.FPDFPageObj_SetIsActive(part, False)
    try:
        yield
    finally:
        for part in parts:
            pdfium.FPDFPageObj_SetIsActive(part, True)
