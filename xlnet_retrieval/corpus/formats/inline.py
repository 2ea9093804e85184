"""Raised, lowered and struck-out text, written so that it does not fuse with its neighbours.

A reader wraps such text in marks as it meets it, and calls `spelled_out` on the whole paragraph.

>>> spelled_out(f"2{Effect.RAISED.around('31')} H{Effect.LOWERED.around('2')}O")
'2^31 H2O'
>>> spelled_out(f"{Effect.STRUCK.around('100')}80")
'100 80'
"""

import re
from enum import Enum


class Effect(Enum):
    """What stands before and after a stretch of text. Unicode never assigns the marks."""

    PLAIN = "", ""
    RAISED = "\ufdd1", "\ufdd2"
    LOWERED = "\ufdd3", "\ufdd4"
    STRUCK = "\ufdd5", "\ufdd6"
    DENOMINATOR = "/", " "

    def __init__(self, start: str, end: str) -> None:
        self.start, self.end = start, end

    def around(self, text: str) -> str:
        return f"{self.start}{text}{self.end}"


_MARK = re.compile("[\ufdd1-\ufdd6]")
_INNERMOST = re.compile("([\ufdd1\ufdd3\ufdd5])([^\ufdd1-\ufdd6]*+)[\ufdd2\ufdd4\ufdd6]")
_MOST_NESTED = 4
# The raised endings of 1st, 2e, Mme and No, which people type on the line.
_ENDING = re.compile(r"st|nd|rd|th|[eè]re?|[eè]me|es?|re|me|lle|[oaºª]", re.IGNORECASE)
_TERM = re.compile(r"[-+−–]?[\w.,]+|\(.*\)|[\d,–\- ]+")


def spelled_out(text: str) -> str:
    """Spell out the marks, as with `^` before a power, and drop soft hyphens."""
    text = text.replace("\u00ad", "")
    if text.isascii() or not _MARK.search(text):
        return text
    for effect in (Effect.RAISED, Effect.LOWERED, Effect.STRUCK):  # editors cut a stretch into runs
        text = text.replace(effect.end + effect.start, "")
    for _ in range(_MOST_NESTED):
        text = _INNERMOST.sub(_spelled, text)
    return _MARK.sub("", text)


def _spelled(run: re.Match[str]) -> str:
    mark, inner = run.groups()
    before = _MARK.sub("", run.string[max(0, run.start() - 3) : run.start()])[-1:]
    after = _MARK.sub("", run.string[run.end() : run.end() + 3])[:1]
    if mark == Effect.STRUCK.start:
        return f"{' ' * before.isalnum()}{inner}{' ' * bool(after.strip(' .,;:!?)'))}"
    if mark == Effect.LOWERED.start:  # only digits would fuse into another number
        opening = "_" * (before.isdigit() and inner[:1].isdigit())
        return opening + inner + " " * (inner[-1:].isdigit() and after.isdigit())
    term, gap = inner.rstrip(), " " * (inner[-1:].isspace() or after.isalnum())
    if _ENDING.fullmatch(term):
        return inner
    if not before.strip() or not re.match(r"[-+−–(]*\w", term):  # a footnote's label, or a sign
        return term + gap
    return f"^{term}{gap}" if _TERM.fullmatch(term) else f"^({term}){gap}"
