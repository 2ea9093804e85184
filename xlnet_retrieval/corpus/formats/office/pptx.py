"""PPTX: each slide is a page under its title, followed by its speaker's notes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.exc import PythonPptxError
from pptx.package import Package as PptxPackage
from pptx.shapes.group import GroupShape

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.formats.numerals import numeral
from xlnet_retrieval.corpus.formats.office.blocks import ContentBlock, content_of, table_blocks
from xlnet_retrieval.corpus.formats.office.drawings import (
    DRAWINGS,
    drawing_blocks,
    run_text,
    warn_of_embedded,
)
from xlnet_retrieval.corpus.formats.office.package import Link, Package, integer, open_package
from xlnet_retrieval.corpus.formats.pictures import description
from xlnet_retrieval.corpus.source import Source

_TITLES = (PP_PLACEHOLDER.TITLE, PP_PLACEHOLDER.CENTER_TITLE, PP_PLACEHOLDER.VERTICAL_TITLE)
_MARGINS = (PP_PLACEHOLDER.FOOTER, PP_PLACEHOLDER.HEADER, PP_PLACEHOLDER.DATE)
_BULLETED = (PP_PLACEHOLDER.BODY, PP_PLACEHOLDER.OBJECT)
_FIRST_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I", "circleN": "①"}
_PUNCTUATION = {"ParenBoth": "({})", "ParenR": "{})", "Period": "{}."}
_STOCK_TITLE = re.compile(r".*PowerPoint.*|Slide 1")


def read_pptx(source: Source, stream: BinaryIO) -> Content:
    damage = (PythonPptxError, AttributeError, TypeError)
    with open_package(source, stream, "a PowerPoint presentation", damage) as package:
        # Unlike `pptx.Presentation`, this also opens slide shows.
        part: Any = PptxPackage.open(package.checked_file()).main_document_part
        # Taken first, because `slides` renames the slides' parts.
        names = {id(link.target_part): str(link.target_partname)[1:] for link in _inner(part)}
        slides = [(slide, names[id(slide.part)]) for slide in part.presentation.slides]
        for slide, _ in slides:
            _remove_hidden_shapes(slide, source.hidden)
        title = package.stored_title()
        shown = (slide for slide, _ in slides if source.hidden.is_read or not _is_hidden(slide))
        if cover := next(map(_title, shown), ""):
            title = cover
        elif _STOCK_TITLE.fullmatch(title):
            title = ""
        return content_of(package, _blocks(slides, package, source), title)


def _inner(part: Any) -> list[Any]:
    return [link for link in part.rels.values() if not link.is_external]


def _blocks(
    slides: list[tuple[Any, str]], package: Package, source: Source
) -> Iterator[ContentBlock]:
    margins: set[str] = set()  # a footer is read on the first slide that has it
    all_links: list[Link] = []
    for number, (slide, name) in enumerate(slides, 1):
        yield ContentBlock("page")
        if _is_hidden(slide) and source.hidden.leaves_out(_all_text(slide.element)):
            continue
        links = package.links(name)
        all_links += links
        # Without a heading, a slide would belong to the section of the one before.
        title, body = _title(slide), list(_shape_blocks(slide.shapes, margins))
        body += _unknown_shapes(slide)
        shapes = slide.element.iterfind(".//{*}cNvPr")
        body += (ContentBlock("paragraph", description(shape.get("descr"))) for shape in shapes)
        for link in links:
            if link.kind in DRAWINGS:
                body += drawing_blocks(package, link)
            elif link.kind == "comments":
                root = package.tree(link.part)
                body += (ContentBlock("paragraph", old.text or "") for old in root.iter("text"))
                body += (ContentBlock("paragraph", run_text(new)) for new in root.iter("p"))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_placeholder) is not None:
            body += (ContentBlock("paragraph", run_text(p)) for p in _paragraphs_in(notes))
        if not title and number > 1 and any(block.line.strip() for block in body):
            title = f"Slide {number}"
        yield ContentBlock("heading", title, 1)
        yield from body
    warn_of_embedded(source, all_links)


def _is_hidden(slide: Any) -> bool:
    return slide.element.get("show") in ("0", "false")


def _remove_hidden_shapes(slide: Any, hidden: HiddenText) -> None:
    for properties in slide.element.findall(".//{*}cNvPr[@hidden]"):
        shape = properties.getparent().getparent()
        if properties.get("hidden") in ("1", "true") and hidden.leaves_out(_all_text(shape)):
            shape.getparent().remove(shape)


def _all_text(element: Any) -> str:
    return "\n".join(map(run_text, element.iterfind(".//{*}p")))


def _paragraphs_in(shape: Any) -> list[Any]:
    return list(shape.element.findall("{*}txBody/{*}p"))


def _role(shape: Any) -> PP_PLACEHOLDER | None:
    return shape.placeholder_format.type if shape.is_placeholder else None


def _title(slide: Any) -> str:
    titles = (_all_text(shape.element) for shape in slide.shapes if _role(shape) in _TITLES)
    return " ".join(" ".join(titles).split())


def _shape_blocks(shapes: Iterable[Any], margins: set[str]) -> Iterator[ContentBlock]:
    for shape in shapes:
        role = _role(shape)
        if isinstance(shape, GroupShape):
            yield from _shape_blocks(shape.shapes, margins)
        elif getattr(shape, "has_table", False):
            yield from _table(shape)
        elif not shape.has_text_frame or role in _TITLES or role == PP_PLACEHOLDER.SLIDE_NUMBER:
            continue
        elif role not in _MARGINS:
            yield from _paragraphs(shape, role in _BULLETED)
        elif (text := _all_text(shape.element)) not in margins:
            margins.add(text)
            yield ContentBlock("paragraph", text)
        yield ContentBlock("end")


def _paragraphs(shape: Any, is_bulleted: bool) -> Iterator[ContentBlock]:
    counts: dict[int, tuple[tuple[str, int], int]] = {}  # by depth: scheme and start, and number
    for element in _paragraphs_in(shape):
        if not (text := run_text(element)).strip():
            continue
        depth = integer(next((p.get("lvl") for p in element.findall("{*}pPr")), None), 0, 8)
        numbered = element.find("{*}pPr/{*}buAutoNum")
        previous, number = counts.get(depth, (None, 0))
        counts = {n: count for n, count in counts.items() if n < depth}
        if numbered is not None:
            scheme, start = numbered.get("type", ""), integer(numbered.get("startAt"), 1)
            number = number + 1 if previous == (scheme, start) else start
            counts[depth] = (scheme, start), number
            form = next((f for end, f in _PUNCTUATION.items() if scheme.endswith(end)), "{}")
            marker = form.format(numeral(number, _FIRST_NUMERALS.get(scheme[:7], "1")))
        elif element.find("{*}pPr/{*}buNone") is not None:
            marker = ""
        else:
            marker = "-" if is_bulleted or element.find("{*}pPr/{*}buChar") is not None else ""
        yield ContentBlock("item" if marker else "paragraph", text, depth, marker)


def _table(shape: Any) -> Iterator[ContentBlock]:
    cells = shape.table.iter_cells()  # `rows` takes the square of their number
    return table_blocks(
        [
            ("", 1) if cell.is_spanned else (_all_text(element), cell.span_height)
            for element, cell in zip(row.findall("{*}tc"), cells, strict=False)
        ]
        for row in shape.element.iterfind(".//{*}tbl/{*}tr")
    )


def _unknown_shapes(slide: Any) -> Iterator[ContentBlock]:
    """Yield the text of shapes that python-pptx passes over, such as those with an equation."""
    for choice in slide.element.iterfind(".//{*}AlternateContent/{*}Choice"):
        for paragraph in choice.iterfind(".//{*}p"):
            yield ContentBlock("paragraph", run_text(paragraph))
