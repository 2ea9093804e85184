"""Dates, each reduced to its ISO spelling: 5 March 2024 and 3/5/24 are both 2024-03-05."""

import re
from collections.abc import Iterator
from functools import cache

from xlnet_retrieval.storage.lexical.codes import Form, spelled

_MONTHS = {
    "english": "january february march april may june july august september october november "
    "december",
    "dutch": "januari februari maart april mei juni juli augustus september oktober november "
    "december",
    "french": "janvier février mars avril mai juin juillet août septembre octobre novembre "
    "décembre",
    "german": "januar februar märz april mai juni juli august september oktober november dezember",
    "italian": "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre "
    "novembre dicembre",
    "portuguese": "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro "
    "dezembro",
    "spanish": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre "
    "diciembre",
}
# These three begin with a digit and look behind it, which lets the search skip other text quickly.
_YEAR_FIRST = re.compile(
    r"([12](?<![0-9.][12])[0-9]{3})[-/.年]([0-9]{1,2})[-/.月]([0-9]{1,2})(?![0-9]|\.[0-9])"
)
_YEAR_LAST = re.compile(
    r"""([0-9](?<![0-9./-][0-9])[0-9]?) ([-/.]) ([0-9]{1,2}) \2
        ([12][0-9]{3} | (?<=/)[0-9]{2}) (?![0-9]|[./][0-9])""",
    re.VERBOSE,
)
_YEAR = re.compile(r"[12](?<=[\s,-][12])[0-9]{3}(?![0-9])")
_BEFORE_THE_YEAR = re.compile(
    r"""(?<!\w) (?: (?P<first>[0-9]{1,2}) (?:st|nd|rd|th|er|\.)? [\s-]++ (?:(?:day\s)?of\s|de\s)? )?
        (?P<month>[^\W\d]{3,10}+) \.?
        (?(first) | (?: \s++ (?P<second>[0-9]{1,2}) (?:st|nd|rd|th)? )? )
        (?:\sde)? [\s,-]++ \Z""",
    re.VERBOSE,
)
_REACH = 32  # characters before a year, in which its day and month stand
_LAST_SHORT_YEAR = 68  # that is read as 20.., as POSIX has it


def dates(text: str, language: str, *, indexed: bool) -> Iterator[Form]:
    """Yield each date as a code. 05/03/2024 gives both of its readings.

    A text that is `indexed` also gets what a part of a date finds it by: March, 5 and 2024-03.
    """
    language = language if language in _MONTHS else "english"
    names = _MONTHS[language].split()
    for (start, end), year, month, day in _found(text, language):
        if not (1 <= month <= 12 and (day is None or 1 <= day <= 31)):
            continue
        written, iso = text[start:end].lower(), f"{year}-{month:02}-{day or 0:02}"
        if day:
            yield Form(start, end, spelled(iso))
        if names[month - 1] not in written and (indexed or not day):
            yield Form(start, end, names[month - 1])
        if indexed:
            yield Form(start, end, spelled(iso[:7]))
            if day and day < 10 and f"0{day}" in written:
                yield Form(start, end, str(day))


def _found(text: str, language: str) -> Iterator[tuple[tuple[int, int], int, int, int | None]]:
    """Yield the span, year, month and day of what looks like a date. It may have no day."""
    for date in _YEAR_FIRST.finditer(text):
        yield date.span(), int(date[1]), int(date[2]), int(date[3])
    for date in _YEAR_LAST.finditer(text):
        first, second, year = int(date[1]), int(date[3]), int(date[4])
        if year < 100:
            year += 2000 if year <= _LAST_SHORT_YEAR else 1900
        yield date.span(), year, second, first
        if language == "english" and first != second:
            yield date.span(), year, first, second
    for last in _YEAR.finditer(text):
        before = _BEFORE_THE_YEAR.search(text, max(last.start() - _REACH, 0), last.start())
        if before and (month := _month_numbers(language).get(before["month"].lower())):
            day = before["first"] or before["second"]
            yield (before.start(), last.end()), int(last[0]), month, int(day) if day else None


@cache
def _month_numbers(language: str) -> dict[str, int]:
    """Map the months' names and their short forms to numbers, in a language and in English."""
    return {
        name[:length]: number
        for each in (language, "english")
        for number, name in enumerate(_MONTHS[each].split(), 1)
        for length in (3, 4, None)
    }
