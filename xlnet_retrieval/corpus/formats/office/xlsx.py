"""XLSX: each sheet is a table under its name, followed by its comments and drawings."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any, BinaryIO

from openpyxl import load_workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import from_excel

from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.formats.inline import Effect, spelled_out
from xlnet_retrieval.corpus.formats.office.blocks import ContentBlock, carried_down, content_of
from xlnet_retrieval.corpus.formats.office.cell_formats import displayed
from xlnet_retrieval.corpus.formats.office.drawings import (
    DRAWINGS,
    drawing_blocks,
    run_text,
    warn_of_embedded,
)
from xlnet_retrieval.corpus.formats.office.package import Link, Package, integer, open_package
from xlnet_retrieval.corpus.formats.office.word_styles import HEIGHTS
from xlnet_retrieval.corpus.source import Source, log

Cells = dict[int, str]  # the cells that hold something, by column from 1

_ROW_BYTES = 20  # what a row counts for toward the limit, even one that is only implied
# When it streams a sheet, openpyxl tells none of these.
_HIDDEN = re.compile(rb'<(?:\w++:)?(row|col)( (?=[^<>]*hidden="(?:1|true)")[^<>]*+)>')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_UNCOMPUTED = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*+><f[^<>]*+>[^<]*+</f>(?:<v ?/>|<v></v>)?</c>'
)
# Built-in formats of East Asian and Thai dates and times, which openpyxl takes for numbers.
_LOCAL_DATES = frozenset((*range(27, 37), *range(50, 59), *range(71, 82)))
_MOST_COLUMNS = 16_384

# It warns of styles and extensions that it would lose on saving.
warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")


def read_xlsx(source: Source, stream: BinaryIO) -> Content:
    damage = (AttributeError, TypeError, ArithmeticError)
    with open_package(source, stream, "an Excel workbook", damage) as package:
        file = package.checked_file()
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False, rich_text=True)
        with closing(book):
            return content_of(package, _blocks(book, package, source), package.stored_title())


def _blocks(book: Any, package: Package, source: Source) -> Iterator[ContentBlock]:
    main = package.main_part("xl/workbook.xml")
    parts = {link.id: link.part for link in package.links(main)}
    sheets = {sheet.title: sheet for sheet in book.worksheets}  # without the sheets of charts
    all_links: list[Link] = []
    for entry in package.tree(main).iter("sheet"):
        name, part = entry.get("name", ""), parts.get(entry.get("id", ""), "")
        links = package.links(part) if part else []
        body = _table(sheets[name], package, part, source) if name in sheets else iter(())
        if entry.get("state", "visible") != "visible" and not source.hidden.is_read:
            for block in body:
                source.hidden.leaves_out(block.line)
            continue
        all_links += links
        has_heading = False
        for block in chain(body, _asides(package, links)):
            if not has_heading and block.line.strip():
                has_heading = True
                yield ContentBlock("heading", name, 1)
            yield block
    warn_of_embedded(source, all_links)


def _table(sheet: Any, package: Package, part: str, source: Source) -> Iterator[ContentBlock]:
    """Yield a sheet's rows, without the columns that are empty throughout."""
    xml = package.read(part)
    _warn_of_uncomputed(xml, sheet.title, source)
    merged, (hidden_rows, hidden_columns) = _merged_cells(xml), _hidden_lines(xml, package)
    rows: dict[int, Cells] = {}
    for number, row in _rows(sheet, package):
        for column in row if number in hidden_rows else hidden_columns.intersection(row):
            if source.hidden.leaves_out(row[column]):
                row[column] = ""
        if any(row.values()):
            rows[number] = {column: text for column, text in row.items() if text}
    columns = sorted({column for row in rows.values() for column in row})
    above: dict[int, tuple[str, int]] = {}  # by column: a merged cell's text, and its last row
    for number, row in rows.items():
        if number - 1 not in rows and number - 1 not in hidden_rows:
            yield ContentBlock("end")
        above = {column: cell for column, cell in above.items() if number <= cell[1]}
        for column, text in row.items():
            if (number, column) in merged:
                above[column] = carried_down(text), merged[number, column]
        shown = {column: text for column, (text, _) in above.items()} | row
        cells = [shown.get(column, "") for column in columns]
        while not cells[-1]:
            cells.pop()
        package.count(len(columns))
        yield ContentBlock("row", cells=tuple(cells))


def _warn_of_uncomputed(xml: bytes, name: str, source: Source) -> None:
    if count := sum(1 for _ in _UNCOMPUTED.finditer(xml)):
        log.warning(
            f"{source.path}: in the sheet {name!r}, formulas with no stored result were left out: "
            f"{count:,}. Open the file in a spreadsheet program and save it"
        )


def _hidden_lines(xml: bytes, package: Package) -> tuple[set[int], set[int]]:
    """Find the numbers of the hidden rows, and of the hidden columns."""
    rows, columns = set(), set[int]()
    for tag, written in _HIDDEN.findall(xml) if b"hidden=" in xml else ():
        numbers = dict(re.findall(r'(\w+)="(\d+)"', written.decode()))
        if tag == b"row":
            rows.add(integer(numbers.get("r"), 0))
        else:
            first, last = (integer(numbers.get(end), 0, _MOST_COLUMNS) for end in ("min", "max"))
            package.count(abs(last - first))
            columns.update(range(first, last + 1))
    return rows, columns


def _merged_cells(xml: bytes) -> dict[tuple[int, int], int]:
    """Map each merged cell's row and column to its last row."""
    return {
        (int(first), column_index_from_string(column.decode())): int(last)
        for column, first, last in _MERGED.findall(xml)
    }


def _rows(sheet: Any, package: Package) -> Iterator[tuple[int, Cells]]:
    sheet.reset_dimensions()  # the stated ones can be far too large, or too small
    size = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        package.count(_ROW_BYTES + len(cells))
        row = {
            cell.column: text
            for cell in cells
            if cell.value is not None and (text := _cell_text(cell).strip())
        }
        if row:
            size += sum(map(len, row.values()))
            package.check_text(size)
            yield number, row


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, CellRichText):
        value = spelled_out("".join(map(_run_text, value)))
    try:
        if cell.style_array.numFmtId in _LOCAL_DATES and type(value) in (int, float):
            code = "yyyy-mm-dd h" if value % 1 else "yyyy-mm-dd"
            return displayed(from_excel(value, cell.parent.parent.epoch), code)
        return displayed(value, cell.number_format or "General")
    except (IndexError, OverflowError):  # a style that is not defined, or a date out of range
        return displayed(value)


def _run_text(run: Any) -> str:
    if not isinstance(run, TextBlock):
        return str(run)
    effect = HEIGHTS.get(run.font.vertAlign, Effect.PLAIN)
    return (Effect.STRUCK if run.font.strike else effect).around(run.text)


def _asides(package: Package, links: list[Link]) -> Iterator[ContentBlock]:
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
                    yield ContentBlock("paragraph", run_text(comment))
            for comment in root.iter("threadedComment"):
                yield ContentBlock("paragraph", comment.findtext("text", ""))
