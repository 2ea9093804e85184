"""Numbers, each reduced to plain digits however it is written: 1,250 and £1.25k are both 1250."""

import re
from collections.abc import Iterator
from decimal import Decimal

from xlnet_retrieval.storage.lexical.codes import Form, spelled
from xlnet_retrieval.storage.lexical.languages import has_decimal_comma

_SMALL = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_VALUES = (
    {word: value for value, word in enumerate(_SMALL, 1)}
    | {word: 10 * value for value, word in enumerate(_TENS, 2)}
    | _SCALES
)
_SUFFIXES = {"k": 10**3, "m": 10**6, "bn": 10**9}
_CURRENCIES = ("$", "£", "€", "¥", "₹")
_LONGEST = 30  # characters

# Each begins with a digit and looks behind it, which lets the search skip all other text quickly.
_IN_DIGITS = re.compile(
    r"""(?P<digits> [0-9] (?<![\w.,][0-9])
          (?: [0-9]{0,2} (?:[ ][0-9]{3})+ (?![0-9]) | [0-9]*+ ) (?:[.,'’][0-9]++)*+ )
        (?: (?P<ordinal>st|nd|rd|th) | (?P<suffix>[kKmM]|bn)
          | \s(?P<scale>thousand|million|billion) )? (?![A-Za-z0-9])""",
    re.VERBOSE,
)
_GROUPED = re.compile(
    r"""(?P<whole> [1-9][0-9]{0,2} (?P<separator>[,.'’ ]) (?:[0-9]{2,3}(?P=separator))* [0-9]{3} )
        (?: (?!(?P=separator)) [.,] (?P<fraction>[0-9]+) )?""",
    re.VERBOSE,
)
# Thousands that dots part, but not a version such as 10.20.300 or an IP address.
_DOTTED = re.compile(r"[0-9]{1,3}(?:\.[0-9]{3}){2}(?:\.000)*(?:,[0-9]+)?")
_PLAIN = re.compile(r"(?P<whole>[0-9]+)(?:[.,](?P<fraction>[0-9]+))?")
# Looking ahead for two letters spares most words the whole list.
_NUMBER_WORD = re.compile(rf"\b(?=[befhmnost][eghilnouw])(?:{'|'.join(_VALUES)})\b")
_BETWEEN_WORDS = re.compile(r"[-\s]|\sand\s")


def in_digits(text: str, language: str) -> Iterator[Form]:
    """Yield the plain digits of each number that has separators, a scale or an ordinal's ending."""
    for match in _IN_DIGITS.finditer(text):
        if match[0].isdigit() or len(match[0]) > _LONGEST:
            continue
        digits, (start, end) = match["digits"], match.span()
        if not (parts := _parts(digits, language)):
            continue
        is_money = text.endswith(_CURRENCIES, 0, start)
        whole, fraction = parts["whole"], parts["fraction"] or ""
        value = Decimal(re.sub(r"\D", "", whole) + f".{fraction}")
        is_decimal = fraction == "00" or ("," in digits and has_decimal_comma(language))
        suffix = (match["suffix"] or "").lower()
        if match["scale"] or (suffix and (is_money or suffix != "m")):  # 5m may be metres
            value *= _SCALES.get(match["scale"]) or _SUFFIXES[suffix]
        elif whole.isdigit() and not (match["ordinal"] or is_money or is_decimal):
            continue  # as a version, 3.10 is not 3.1
        plain = f"{value.normalize():f}"
        # Spaces may also part two numbers, so a query keeps those.
        replaces = not whole.isdigit() and " " not in whole
        if plain != digits or suffix or match["ordinal"]:
            yield Form(start, end, spelled(plain) if "." in plain else plain, replaces)
        if replaces and "." in plain:
            yield Form(start, end, plain.partition(".")[0], replaces)


def _parts(digits: str, language: str) -> re.Match[str] | None:
    """Split a number at its decimal sign. In English 1.250 has one, and in German 1,250."""
    decimal_sign = "," if has_decimal_comma(language) else "."
    grouped, plain = _GROUPED.fullmatch(digits), _PLAIN.fullmatch(digits)
    if digits.count(".") > 1 and not _DOTTED.fullmatch(digits):
        return None
    return plain if plain and (decimal_sign in digits or not grouped) else grouped


def in_words(text: str) -> Iterator[Form]:
    """Yield the digits of each number in English words. "One" alone is seldom a number."""
    lower = text.lower()
    run: list[re.Match[str]] = []
    for word in _NUMBER_WORD.finditer(lower if len(lower) == len(text) else text):
        if run and not _continues(run[-1], word):
            yield from _read(run)
            run = []
        run.append(word)
    yield from _read(run)


def _continues(last: re.Match[str], word: re.Match[str]) -> bool:
    if not (gap := _BETWEEN_WORDS.fullmatch(word.string, last.end(), word.start())):
        return False
    if last[0] in _SCALES:
        return word[0] not in _SCALES or _VALUES[word[0]] > _VALUES[last[0]]
    follows = word[0] in _SCALES or (last[0] in _TENS and _VALUES[word[0]] < 10)
    return follows and "and" not in gap[0]


def _read(run: list[re.Match[str]]) -> Iterator[Form]:
    if not run or (len(run) == 1 and run[0][0] in ("one", *_SCALES)) or len(run) > _LONGEST:
        return
    total = group = 0
    for value in (_VALUES[word[0]] for word in run):
        if value < 100:
            group += value
        elif value == 100:
            group = (group or 1) * value
        else:
            total, group = total + (group or 1) * value, 0
    yield Form(run[0].start(), run[-1].end(), str(total + group), replaces=len(run) > 1)
