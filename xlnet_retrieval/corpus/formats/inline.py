"""Raised, lowered and struck-out text, written so that it does not fuse with its neighbours.

A reader wraps such text in marks as it meets it, and calls `spelled_out` on the whole paragraph.

>>> spelled_out(f"2{RAISED.around('31')} H{LOWERED.around('2')}O {STRUCK.around('100')}80")
'2^31 H2O 100 80'
"""

import re
from typing import NamedTuple


class Effect(NamedTuple):
    """The pair of marks for one effect. They are code points that Unicode never assigns."""

    start: str
    end: str

    def around(self, text: str) -> str:
        return f"{self.start}{text}{self.end}"


PLAIN = Effect("", "")
RAISED = Effect("\ufdd1", "\ufdd2")
LOWERED = Effect("\ufdd3", "\ufdd4")
STRUCK = Effect("\ufdd5", "\ufdd6")

_MARK = re.compile("[\ufdd1-\ufdd6]")
_INNERMOST = re.compile("([\ufdd1\ufdd3\ufdd5])([^\ufdd1-\ufdd6]*+)[\ufdd2\ufdd4\ufdd6]")
_MOST_NESTED = 4
# The raised endings of 1st, 2e, Mme and No, which people type on the line.
_ENDING = re.compile(r"st|nd|rd|th|[eè]re?|[eè]me|es?|re|me|lle|[oaºª]", re.IGNORECASE)
_TERM = re.compile(r"[-+−–]?[\w.,]+|\(.*\)|[\d,–\- ]+")


def spelled_out(text: str) -> str:
    """Replace the marks of effects by plain text, such as `^` before a power."""
    if text.isascii() or not _MARK.search(text):
        return text
    for effect in (RAISED, LOWERED, STRUCK):  # editors cut one stretch into several runs
        text = text.replace(effect.end + effect.start, "")
    for _ in range(_MOST_NESTED):
        text = _INNERMOST.sub(_spelled, text)
    return _MARK.sub("", text)


def _spelled(run: re.Match[str]) -> str:
    mark, inner = run.groups()
    around = (
        run.string[max(0, run.start() - 3) : run.start()],
        run.string[run.end() : run.end() + 3],
    )
    before, after = _MARK.sub("", around[0])[-1:], _MARK.sub("", around[1])[:1]
    if mark == STRUCK.start:
        return f"{' ' * before.isalnum()}{inner}{' ' * bool(after.strip(' .,;:!?)'))}"
    if mark == LOWERED.start:  # only digits would fuse into another number
        opening = "_" * (before.isdigit() and inner[:1].isdigit())
        return opening + inner + " " * (inner[-1:].isdigit() and after.isdigit())
    term, gap = inner.rstrip(), " " * (inner[-1:].isspace() or after.isalnum())
    if _ENDING.fullmatch(term):
        return inner
    if not before.strip() or not re.match(r"[-+−–(]*\w", term):  # a footnote's label, or a sign
        return term + gap
    return f"^{term}{gap}" if _TERM.fullmatch(term) else f"^({term}){gap}"
