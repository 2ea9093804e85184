"""Codes: names whose punctuation matters, such as 3.11.7, C++, max_wal_size and AB-1234.

The analyzer cuts text at punctuation, which gives a code's parts. For the whole to pass through it
as one term, its punctuation is spelled with click letters, which have no case and no folded form.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from xlnet_retrieval.storage.lexical.scripts import UNSPACED, Pattern

Spelled = tuple[int, int, str]  # a start, an end, and the word to analyse for that span


class Form(NamedTuple):
    """The one spelling of what `text[start:end]` says, which is indexed beside its own words."""

    start: int
    end: int
    word: str
    replaces: bool = False  # whether a query searches for it in place of those words


_END = "\u01c0"  # it also keeps the stemmer off the last part
_JOIN = "\u01c3"
_SPELLING = str.maketrans(
    {".": _END, "#": "\u01c1", "+": "\u01c2"} | dict.fromkeys("_-‐–/:@", _JOIN)
)
_LONGEST = 76  # characters; the analyzer drops longer terms anyway

_LETTER = rf"[^\W_{UNSPACED}]"
_FIRST = rf"(?<!{_LETTER}){_LETTER}++"
_VERSION = re.compile(r"(?<!\d)\d++(?:\.\d++)+")
_HYPHENATED = Pattern(rf"{_FIRST}(?:[-‐–]{_LETTER}++)+")
_COMPOUND = Pattern(rf"{_FIRST}(?:(?:[-‐–./:@]|::|_++){_LETTER}++)+")
_ALWAYS_CODES: tuple[Pattern | re.Pattern[str], ...] = (
    _VERSION,
    Pattern(rf"{_FIRST}(?:_++{_LETTER}++)+"),  # max_wal_size
    Pattern(rf"{_FIRST}(?<=[A-Za-z])(?:\+\+|#(?!{_LETTER}))"),  # C++, F#
    Pattern(rf"(?<!{_LETTER})(?<![.)\]\"'”’])\.[A-Za-z]{{2,}}+(?!{_LETTER})"),  # .NET
    Pattern(rf"(?<=--)(?<!{_LETTER}--){_LETTER}++(?:-{_LETTER}++)+"),  # --dry-run
)
# U.S., e.g., 10-year and 19th-century are also written without their punctuation.
_PROSE = re.compile(r"[^\W\d](?:\.[^\W\d])+|\d+(?:st|nd|rd|th)?(?:[-‐–][^\W\dA-Z]{3,})+")
_IS_TECHNICAL = re.compile(r"[\d._@]|::").search
_WORD = Pattern(_FIRST)
_INNER_BREAK = re.compile(
    r"""
      (?<=[a-z]{2}) (?=[A-Z])             # getUser
    | (?<=[A-Z][a-z]) (?=[A-Z][a-z])      # IsEmpty
    | (?<=[A-Z]{2}) (?=[A-Z][a-z]{2})     # HTTPServer
    | (?<=[A-Za-z]{2}) (?=\d\d)           # XR500
    | (?<=\d\d) (?=[A-Z]{2})              # 500XR
    """,
    re.VERBOSE,
)
# Each begins with its sign and looks behind it, which lets the search skip other text quickly.
_INITIALS = re.compile(r"\.(?<=(?<![\w.])[A-Za-z]\.)[A-Za-z](?:\.[A-Za-z]){0,8}+(?!\w)")  # U.S.A.
_AFTER_A_PREFIX = re.compile(  # e-mail, Wi-Fi, O'Brien
    r"""[-‐'’] (?: (?<=(?<![\w-])[A-Za-z][-‐]) | (?<=(?<![\w-])[A-Za-z]{2}[-‐]) (?P<two>)
                 | (?<=(?<!\w)[Oo]['’]) ) [A-Za-z]{2,20}+ (?![\w-])""",
    re.VERBOSE,
)
_SERIAL = re.compile(
    r"""
      (?!\d+(?:st|nd|rd|th|s)$) (?=.*\d) (?=.*[A-Za-z]) .{3,}    # E1042, but not 1990s
    | (?!(?:1\d|20)\d\d$) \d{4,}                                 # 4471, but not a year
    | [a-z]{2,} [A-Z] .*                                         # getUser
    """,
    re.VERBOSE,
)


def codes(text: str) -> list[Spelled]:
    """Find the codes in a text, and those within others: app-2.8.3.zip also holds 2.8.3."""
    spans = {match.span() for pattern in _ALWAYS_CODES for match in pattern.finditer(text)}
    for pattern in (_HYPHENATED, _COMPOUND):
        for match in pattern.finditer(text):
            if _IS_TECHNICAL(match[0]) and not _PROSE.fullmatch(match[0]):
                spans.add(match.span())
    return [(a, b, spelled(text[a:b])) for a, b in sorted(spans) if b - a <= _LONGEST]


def variants(text: str) -> Iterator[Spelled]:
    """Yield what else finds a text's names, though a query is not expanded to it.

    `user` finds getUserName, XR500 finds XR-500, and 3.11 finds 3.11.7.
    """
    for word in _WORD.finditer(text):
        if len(word[0]) <= _LONGEST:
            cuts = [cut.start() for cut in _INNER_BREAK.finditer(word[0])]
            for a, b in pairwise([0, *cuts, len(word[0])] if cuts else []):
                yield word.start() + a, word.start() + b, word[0][a:b]
    for code in _HYPHENATED.finditer(text):
        yield from ((*code.span(), word) for word in glued(spelled(code[0])))
    for version in _VERSION.finditer(text):
        for dot in list(re.finditer(r"\.", version[0][:_LONGEST]))[1:]:
            prefix = version[0][: dot.start()]
            yield version.start(), version.start() + len(prefix), continued(spelled(prefix))


def unpunctuated(text: str) -> Iterator[Form]:
    """Yield the abbreviations and names that are also written as one word: U.S., e-mail, O'Neil."""
    for match in _INITIALS.finditer(text):
        start, end = match.start() - 1, match.end()
        yield Form(start, end, text[start:end].replace(".", ""), replaces=True)
    for match in _AFTER_A_PREFIX.finditer(text):
        start = match.start() - (1 if match["two"] is None else 2)
        yield Form(start, match.end(), text[start : match.start()] + match[0][1:])


def is_code(term: str) -> bool:
    return term.endswith(_END)


def continued(term: str) -> str:
    """Return the term of the versions that begin with this one."""
    return term + _END


def glued(term: str) -> list[str]:
    """Return the term without its hyphens, if it is that of a code such as XR-500."""
    word = term.removesuffix(_END).replace(_JOIN, "")
    plain = _END not in word and word[:1].isalpha() and not word.isalpha()
    return [word] if plain and _JOIN in term else []


def is_serial(word: str) -> bool:
    """Whether a word with no punctuation is a name that must match exactly, like a code."""
    return len(word) <= _LONGEST and bool(_SERIAL.fullmatch(word))


def spelled(code: str) -> str:
    """Spell a code so that the analyzer takes it as one term."""
    return code.translate(_SPELLING) + _END
