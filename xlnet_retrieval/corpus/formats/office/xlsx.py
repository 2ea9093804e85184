"""XLSX: each sheet is a table under its name, followed by its comments and drawings."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

from openpyxl import load_workbook  # type: ignore[import-untyped]
from openpyxl.utils import column_index_from_string  # type: ignore[import-untyped]

from xlnet_retrieval.corpus.formats.office.blocks import Block, carried_down, document_of
from xlnet_retrieval.corpus.formats.office.cell_formats import displayed
from xlnet_retrieval.corpus.formats.office.drawings import (
    DRAWINGS,
    drawing_blocks,
    run_text,
    warn_of_embedded,
)
from xlnet_retrieval.corpus.formats.office.package import Link, Package, open_package
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.records import Document

Row = dict[int, str]  # the cells that hold something, by column from 1

_ROW_BYTES = 20  # what a row counts for toward the limit, even one that is only implied
# When it streams a sheet, openpyxl tells neither of these.
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_UNCOMPUTED = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*+><f[^<>]*+>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>'
)

# It warns of styles and extensions that it would lose on saving.
warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")


def read_xlsx(source: Source, stream: BinaryIO) -> Iterator[Document]:
    damage = (AttributeError, TypeError, ArithmeticError)
    with open_package(source, stream, "an Excel workbook", damage) as package:
        file = package.checked_file()
        with closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
            document = document_of(source, _blocks(book, package, source), package.stored_title())
    yield document


def _blocks(book: Any, package: Package, source: Source) -> Iterator[Block]:
    main = package.main_part("xl/workbook.xml")
    parts = {link.id: link.part for link in package.links(main)}
    sheets = {sheet.title: sheet for sheet in book.worksheets}  # without the sheets of charts
    all_links: list[Link] = []
    for entry in package.tree(main).iter("sheet"):
        name, part = entry.get("name", ""), parts.get(entry.get("id", ""), "")
        links = package.links(part) if part else []
        all_links += links
        body = _table(sheets[name], package, part, source) if name in sheets else iter(())
        has_heading = False
        for blocks in (body, _asides(package, links)):
            for block in blocks:
                if not has_heading and block.line.strip():
                    has_heading = True
                    yield Block("heading", name, 1)
                yield block
    warn_of_embedded(source, all_links)


def _table(sheet: Any, package: Package, part: str, source: Source) -> Iterator[Block]:
    """Yield a sheet's rows, without the columns that are empty throughout."""
    merged = _survey(package.read(part), sheet.title, source)
    rows = dict(_rows(sheet, package, source))
    columns = sorted({column for row in rows.values() for column in row})
    above: dict[int, tuple[str, int]] = {}  # by column: a merged cell's text, and its last row
    for number, row in rows.items():
        if number - 1 not in rows:
            yield Block("end")
        above = {column: cell for column, cell in above.items() if number <= cell[1]}
        for column, text in row.items():
            if (number, column) in merged:
                above[column] = carried_down(text), merged[number, column]
        shown = {column: text for column, (text, _) in above.items()} | row
        cells = [shown.get(column, "") for column in columns]
        while not cells[-1]:
            cells.pop()
        package.count(len(columns))
        yield Block("row", cells=tuple(cells))


def _survey(xml: bytes, name: str, source: Source) -> dict[tuple[int, int], int]:
    """Find the last row of each merged cell, and warn of formulas that have no stored result."""
    if count := sum(1 for _ in _UNCOMPUTED.finditer(xml)):
        log.warning(
            f"{source.path}: in the sheet {name!r}, formulas with no stored result were left out: "
            f"{count:,}. Open the file in a spreadsheet program and save it"
        )
    return {
        (int(first), column_index_from_string(column.decode())): int(last)
        for column, first, last in _MERGED.findall(xml)
    }


def _rows(sheet: Any, package: Package, source: Source) -> Iterator[tuple[int, Row]]:
    sheet.reset_dimensions()  # the stated ones can be far too large, or too small
    size = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        package.count(_ROW_BYTES + len(cells))
        row = {
            cell.column: text
            for cell in cells
            if cell.value is not None and (text := displayed(cell.value, _code(cell)).strip())
        }
        if row:
            size += sum(map(len, row.values()))
            source.limits.check_document(size, source.path)
            yield number, row


def _code(cell: Any) -> str:
    try:
        return cell.number_format or "General"
    except IndexError:  # some programs name a style that they do not define
        return "General"


def _asides(package: Package, links: list[Link]) -> Iterator[Block]:
    for link in links:
        if link.kind in DRAWINGS:
            yield from drawing_blocks(package, link)
        elif link.kind in ("comments", "threadedComment"):
            root = package.tree(link.part)
            # A threaded comment is stored again as an old one, by an author such as "tc={...}".
            authors = enumerate(root.iter("author"))
            copies = {str(n) for n, author in authors if (author.text or "").startswith("tc={")}
            for comment in root.iter("comment"):
                if comment.get("authorId") not in copies:
                    yield Block("paragraph", run_text(comment))
            for comment in root.iter("threadedComment"):
                yield Block("paragraph", comment.findtext("text", ""))
