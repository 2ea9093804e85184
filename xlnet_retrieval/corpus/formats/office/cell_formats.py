"""A spreadsheet cell's value as its number format displays it."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from xlnet_retrieval.corpus.formats.numerals import MONTHS

_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# Quoted text, a currency or a colour in brackets, an escaped character, or padding.
_LITERAL = r'"[^"]*"|\[[^\]]*\]|[\\_*].'
_NUMBER_TOKEN = re.compile(rf"{_LITERAL}|.")
_DATE_TOKEN = re.compile(rf"{_LITERAL}|y+|m+|d+|.", re.IGNORECASE)
_EXACT = Context(prec=999, rounding=ROUND_HALF_UP)


def displayed(value: object, code: str = "General") -> str:
    """Write a value in a number format. Dates in digits are ISO, since their order is local.

    >>> displayed(0.256, "0.0%"), displayed(1234.5, '"$"#,##0.00'), displayed(501, "00000")
    ('25.6%', '$1,234.50', '00501')
    """
    code = code[:255]
    match value:
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, code)
        case date():
            return _date(value, code)
        case time():
            return _clock(value)
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # Excel stores a control character as _x000D_.
    return re.sub(r"_x00[01][0-9A-F]_", " ", str(value))


def _literal(token: str) -> str:
    if token.startswith("["):
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if len(token) == 1:
        return token
    return token[1:-1] if token[0] == '"' else token[1] if token[0] == "\\" else ""


def _clock(moment: time) -> str:
    return moment.isoformat("seconds" if moment.second else "minutes")


def _date(day: date, code: str) -> str:
    tokens = _DATE_TOKEN.findall(code.partition(";")[0])
    month, weekday = MONTHS[day.month - 1], _DAYS.split()[day.weekday()]
    parts = {
        **{"yy": f"{day.year % 100:02}", "yyyy": str(day.year)},
        **{"m": str(day.month), "mm": f"{day.month:02}", "mmm": month[:3], "mmmm": month},
        **{"d": str(day.day), "dd": f"{day.day:02}", "ddd": weekday[:3], "dddd": weekday},
    }
    used = {token.lower() for token in tokens}
    if used & {"mmm", "mmmm", "ddd", "dddd"} and "h" not in used:
        return "".join(parts.get(token.lower()) or _literal(token) for token in tokens)
    clock = f" {_clock(day.time())}" if isinstance(day, datetime) and "h" in used else ""
    return day.isoformat()[:10] + clock


@lru_cache(maxsize=256)
def _sections(code: str) -> list[list[str]]:
    """Split a number format into its tokens for positive numbers, negative numbers and zero."""
    sections: list[list[str]] = [[]]
    for token in _NUMBER_TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _number(number: float, code: str) -> str:
    plain = f"{number:.15g}" if isinstance(number, float) else str(number)
    sections = _sections(code)
    has_own_sign = number < 0 and len(sections) > 1 and not re.search(r"\[[<>=]", code)
    tokens = sections[1 if has_own_sign else 0]
    places = [n for n, token in enumerate(tokens) if token in ("0", "#", "?")]
    # General, fractions, powers of ten and thousands left off are written in full.
    if not places or {"/", "E", "e"} & set(tokens) or tokens[places[-1] + 1 :][:1] == [","]:
        return plain
    if not abs(number) < 1e30:
        return plain
    body = tokens[places[0] - (tokens[: places[0]][-1:] == ["."]) : places[-1] + 1]
    before, after = tokens[: places[-1] + 1 - len(body)], tokens[places[-1] + 1 :]
    point = body.index(".") if "." in body else len(body)
    amount = abs(Decimal(plain)) * (100 if "%" in tokens else 1)
    decimals = body[point + 1 :]
    amount = amount.quantize(Decimal(10) ** -len(decimals), context=_EXACT)
    whole, _, fraction = f"{amount:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = _whole(whole, body[:point]) + (f".{fraction}" if fraction else "")
    sign = "-" if number < 0 and not has_own_sign else ""
    return f"{sign}{''.join(map(_literal, before))}{digits}{''.join(map(_literal, after))}".strip()


def _whole(digits: str, tokens: list[str]) -> str:
    """Fill a format's places from the right, as in `000-0000`."""
    if "," in tokens:
        return f"{int(digits):,}"
    left, written = list(digits.zfill(tokens.count("0"))), []
    for token in reversed(tokens):
        if left:
            written.append(left.pop() if token in ("0", "#", "?") else _literal(token))
    return "".join([*left, *reversed(written)])
