"""The tables of tbl, between a man page's `.TS` and `.TE`."""

import re

from xlnet_retrieval.corpus.formats.man.escapes import unescaped
from xlnet_retrieval.corpus.formats.man.roff import RoffLine

# One letter a column. The rest of a format sets fonts and widths.
_COLUMN = re.compile(r"[fF](?:\(..|[A-Z]{1,2}|.)|\([^()]*+\)|([lrcnasLRCNAS^_=-])")
_RULES = ("_", "=", "\\_", "\\=", "\\^")
_MOST_COLUMNS = 50


class Table:
    """Collects rows. Each cell is a list of the source lines that make it."""

    def __init__(self) -> None:
        self.rows: list[list[list[str]]] = []
        self._separator = "\t"
        self._formats: list[str] = []  # of the rows to come; the last holds for all the rest
        self._format, self._reads_formats, self._in_block = "", True, False

    def take(self, request: RoffLine) -> None:
        line = request.rest
        if request.name:  # .T& begins new formats
            self._formats, self._reads_formats = [], True
        elif self._reads_formats:
            self._read_format(line.strip())
        elif self._in_block and not line.startswith("T}"):
            self.add(unescaped(line))
        elif self._in_block:
            self._add_cells(line.split(self._separator)[1:])
        elif line.strip() not in _RULES:
            self._format = (
                self._formats.pop(0) if len(self._formats) > 1 else "".join(self._formats)
            )
            self.rows.append([])
            self._add_cells(line.split(self._separator))

    def add(self, text: str) -> None:
        if self.rows and self.rows[-1]:
            self.rows[-1][-1].append(text)

    def _read_format(self, line: str) -> None:
        if line.endswith(";"):
            separator = re.search(r"tab ?\((.)\)", line, re.IGNORECASE)
            self._separator = separator[1] if separator else "\t"
            return
        rows = ("".join(_COLUMN.findall(row)).lower() for row in line.split(","))
        self._formats += (row[:_MOST_COLUMNS] for row in rows if row.strip("_=-"))
        self._reads_formats = not line.endswith(".")

    def _add_cells(self, cells: list[str]) -> None:
        row, self._in_block = self.rows[-1], cells[-1:] == ["T{"]
        for cell in cells:
            while self._format[len(row) : len(row) + 1] == "s":  # the cell before spans this one
                row.append([])
            row.append([] if cell in ("T{", *_RULES) else [unescaped(cell)])
