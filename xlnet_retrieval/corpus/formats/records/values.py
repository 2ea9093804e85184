"""Numbers and dates as spreadsheets spell them, turned into the forms that filters compare."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from xlnet_retrieval.corpus.formats.numerals import MONTHS

_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?")
_EXPONENT = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE][+-][0-9]{1,2}")  # with a sign: 2E5 is a code
_UNIT = re.compile(
    r"(?P<minus>[-(])?(?P<before>[$€£¥] ?)?"
    r"(?P<digits>-?[0-9][0-9.,'’\s]*?)\s?(?P<after>[$€£¥%])?\)?"
)
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－", "0123456789.-")
_GAPS = " \u00a0\u202f'’"
# By decimal mark. Groups of thousands take the other mark, or a space.
_NUMBERS = {
    point: re.compile(
        rf"(-?(?:0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}}){{1,4}}))"
        rf"(?:[{point}]([0-9]{{1,17}}))?"
    )
    for point, other in (".,", ",.")
}
_TIME = r"(?:,? (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?(?: ?(?P<half>[AP]M))?)?"
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>[12]\d{3})"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
# Dates that leave out their century. With points, 1.2.10 is as likely a version.
_SHORT_YEAR = re.compile(r"^(\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d?[ -][A-Za-z]{3}[ -])(\d\d)\b")
_LAST_YEAR = 49  # a later year of two digits is in the 1900s, as on Windows


def _dates(*forms: str) -> list[re.Pattern[str]]:
    return [re.compile(form + _TIME, re.IGNORECASE | re.ASCII) for form in forms]


_CLEAR_DATES = _dates(
    f"{_YEAR}/{_MONTH}/{_DAY}",
    rf"(?!\d{{4}}-\d\d-\d\d(?:$| \d\d:[\d:]+$)){_YEAR}-{_MONTH}-{_DAY}",  # ISO stays as it is
    rf"{_DAY}\.{_MONTH}\.{_YEAR}",
    f"{_WEEKDAY}{_DAY}[ -]{_NAME}[ -]{_YEAR}",
    f"{_WEEKDAY}{_NAME} {_DAY},? {_YEAR}",
)
_DATE_ORDERS = _dates(f"{_DAY}[/-]{_MONTH}[/-]{_YEAR}", f"{_MONTH}[/-]{_DAY}[/-]{_YEAR}")


class Column:
    """Reads a column's cells. Its first cells settle what 1,234 and 01/02/2024 mean, if they can.

    A cell stays text wherever a number would lose something, as with 007 and 1.10.
    """

    def __init__(self, sample: Sequence[str], separator: str) -> None:
        cells = [cell for cell in sample if len(cell) <= 40]
        # Dollars beside euros cannot be compared, so they stay text.
        units = {_without_unit(cell)[1] for cell in cells} - {""}
        self._unit = units.pop() if len(units) == 1 else ""
        cells = [_with_century(self._bare(cell)) for cell in cells]
        marks = {tuple(p for p in _NUMBERS if _NUMBERS[p].fullmatch(cell)) for cell in cells}
        settled = {found[0] for found in marks if len(found) == 1}
        # Where commas part the columns, "1,2" is as likely a list as a number.
        if separator == "," and not any("." in cell for cell in cells):
            settled.discard(",")
        self._point = settled.pop() if len(settled) == 1 else None
        if self._point is None and self._unit in ("$", "£", "¥") and separator != ";":
            self._point = "."
        # Semicolons come from countries where 1.234 is a whole number.
        unsure = separator == ";" and self._point is None
        either = (c for c in cells if "." in c and all(n.fullmatch(c) for n in _NUMBERS.values()))
        self.ambiguous = next(either, "") if unsure else ""
        orders = {tuple(o for o in _DATE_ORDERS if _iso_date(cell, [o])) for cell in cells}
        order = {found[0] for found in orders if len(found) == 1}
        self._dates = _CLEAR_DATES + list(order if len(order) == 1 else ())
        # 10.11.12 is a version, in a column that also has 10.11.2.
        self._is_dated = all(_iso_date(cell, self._dates) for cell in cells if cell[:1].isdigit())

    def value(self, cell: str) -> Any:
        if len(cell) > 40:
            return cell
        if cell.lower() in ("true", "false"):
            return cell.lower() == "true"
        if _EXPONENT.fullmatch(cell):
            return float(cell.replace(",", "."))
        bare = self._bare(cell)
        if self._point != "," and _PLAIN.fullmatch(digits := bare.translate(_FULL_WIDTH)):
            number = float(digits) if "." in digits else int(digits)
            return number if str(number) == digits or bare != cell else digits
        if self._point and (match := _NUMBERS[self._point].fullmatch(bare)):
            whole = re.sub(r"[^0-9-]", "", match[1])
            return float(f"{whole}.{match[2]}") if match[2] else int(whole)
        return _iso_date(_with_century(cell) if self._is_dated else cell, self._dates) or cell

    def _bare(self, cell: str) -> str:
        return _without_unit(cell)[0] if self._unit else cell


def _without_unit(cell: str) -> tuple[str, str]:
    """Split an amount, such as -$5, ($5) or 12 %, into its number and its unit."""
    amount = _UNIT.fullmatch(cell)
    if not amount or bool(amount["before"]) == bool(amount["after"]):
        return cell, ""
    unit = (amount["before"] or amount["after"]).strip()
    return "-" * bool(amount["minus"]) + amount["digits"], unit


def _with_century(cell: str) -> str:
    return _SHORT_YEAR.sub(
        lambda date: f"{date[1]}{19 + (int(date[2]) <= _LAST_YEAR)}{date[2]}", cell
    )


def filterable_form(name: str, text: object) -> str:
    """Name the right form for a date or number that filters cannot compare, or return ""."""
    if type(text) is int and 20_000 < text < 60_000 and name.lower().endswith("date"):
        return "YYYY-MM-DD"  # a spreadsheet's count of days
    if not isinstance(text, str) or len(text) > 40 or text.isalpha():
        return ""
    if _without_unit(text)[1]:
        return "a bare number"
    if _iso_date(_with_century(text), _CLEAR_DATES + _DATE_ORDERS):
        return "YYYY-MM-DD"
    if "," in text and any(form.fullmatch(text) for form in _NUMBERS.values()):
        return "digits with a decimal point"
    return ""


def _iso_date(cell: str, forms: Sequence[re.Pattern[str]]) -> str | None:
    for match in filter(None, (form.fullmatch(cell) for form in forms)):
        name = match["month"].title()
        month = next((n for n, full in enumerate(MONTHS, 1) if full.startswith(name)), name)
        hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].upper() == "PM")
        try:
            time = datetime(int(match["year"]), int(month), int(match["day"]), hour, minute, second)
        except ValueError:
            continue
        return time.isoformat() if match["hour"] else time.date().isoformat()
    return None
