"""A PDF page's annotations: form values and comments."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2.raw as pdfium

from xlnet_retrieval.corpus.formats.pdf.characters import cleaned, rotated
from xlnet_retrieval.corpus.formats.pdf.layout import Box, Line, Page, TextSpan

_UNSEEN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_WITHOUT_OWN_TEXT = (pdfium.FPDF_ANNOT_LINK, pdfium.FPDF_ANNOT_POPUP)
_BOXES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICES = (pdfium.FPDF_FORMFIELD_COMBOBOX, pdfium.FPDF_FORMFIELD_LISTBOX)
_PASSWORD = 1 << 13
_NOMINAL_SIZE = 10


def add_annotations(page: Page, handle: Any, form: Any, turns: int) -> None:
    """Put values and typed-on text where they stand, and comments among the page's notes."""
    for annotation in _annotations(handle):
        kind = pdfium.FPDFAnnot_GetSubtype(annotation)
        if kind in _WITHOUT_OWN_TEXT or pdfium.FPDFAnnot_GetFlags(annotation) & _UNSEEN:
            continue
        if kind == pdfium.FPDF_ANNOT_WIDGET:
            text = _value(form, annotation)
        else:
            text = _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if text and kind in (pdfium.FPDF_ANNOT_WIDGET, pdfium.FPDF_ANNOT_FREETEXT):
            _place(page, text, rotated(_box(annotation), turns))
        elif text:
            page.notes.append(text)


def has_box_annotations(handle: Any) -> bool:
    """Whether someone has drawn a rectangle on the page, as PDF viewers let them."""
    return pdfium.FPDF_ANNOT_SQUARE in set(map(pdfium.FPDFAnnot_GetSubtype, _annotations(handle)))


def _annotations(handle: Any) -> Iterator[Any]:
    """Yield a page's annotations. Each is closed when the next is asked for."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(handle)):
        annotation = pdfium.FPDFPage_GetAnnot(handle, index)
        try:
            yield annotation
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)


def _value(form: Any, widget: Any) -> str:
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, widget) if form else -1
    if kind == -1:  # tools that merge PDFs keep the fields and lose the form that lists them
        return _string(pdfium.FPDFAnnot_GetStringValue, widget, b"V")
    if kind in _BOXES:
        return "[x]" if pdfium.FPDFAnnot_IsChecked(form, widget) else "[ ]"
    if kind in _CHOICES:  # the value may be a code for what the page shows
        options = range(pdfium.FPDFAnnot_GetOptionCount(form, widget))
        chosen = [n for n in options if pdfium.FPDFAnnot_IsOptionSelected(form, widget, n)]
        if chosen:
            label = pdfium.FPDFAnnot_GetOptionLabel
            return ", ".join(_string(label, form, widget, n) for n in chosen)
    elif pdfium.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD:
        return ""
    return _string(pdfium.FPDFAnnot_GetFormFieldValue, form, widget)


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
    return cleaned(" ".join(buffer.raw.decode("utf-16-le", "replace").split())).strip()


def _box(annotation: Any) -> Box:
    box = pdfium.FS_RECTF()
    pdfium.FPDFAnnot_GetRect(annotation, box)
    (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
    return left, bottom, right, top


def _place(page: Page, text: str, box: Box) -> None:
    """Add text to the line that it stands in, or else below the nearest line above it."""
    left, bottom, right, top = box
    span, y = TextSpan(text, left, right), max(bottom + 2, top - 1.2 * _NOMINAL_SIZE)
    beside = [line for line in page.lines if abs(line.y - y) < 0.6 * line.size]
    if beside:
        line = min(beside, key=lambda line: max(line.left - right, left - line.right))
        line.spans = sorted([*line.spans, span], key=lambda span: span.left)
        line.bold = line.monospaced = False
        return
    above = [(line.y, n) for n, line in enumerate(page.lines) if line.y > y]
    index = min(above)[1] + 1 if above else 0
    page.lines.insert(index, Line([span], y, _NOMINAL_SIZE))
