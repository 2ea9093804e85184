"""Normalising text, and finding where its sentences end."""

import re
import unicodedata

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# The gap between two sentences.
SENTENCE_GAP = re.compile(
    r"""
      (?: (?<=[.!?…]) | (?<=[.!?…]["'”’)\]]) )           # after closing punctuation,
      (?<!\n\d\.) (?<!\b[DM]r\.) (?<!\bMrs\.)            # but not a list's number or a title,
      (?<!\b[ei]\.[ge]\.) \s+                            # or e.g. and i.e.
    | (?<=[。！？]) \s*
    | (?<=\S) [^\S\n]* \n [^\S\n]* \n \s*                # a blank line
    """,
    re.VERBOSE,
)
# Matches at the start of a table's row or a line of code, in the readers' layout or in Markdown's.
# It decides where passages are cut, so a change to it changes vectors.
ROW_OR_CODE = re.compile(r"[^\S\n]{4}|[^\n\t|]*+[\t|]")
# How far to look for a sentence end before settling for a word's.
_REACH = 400


def well_formed(text: str) -> str:
    """Replace lone surrogates, which SQLite and the tokenizers refuse. Offsets do not move."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Replace control characters, so that users' text cannot steer a terminal."""
    return _CONTROL.sub("\ufffd", text)


def composed(text: str) -> str:
    """Compose accents with their letters (NFC), since macOS and others save them apart."""
    return text if text.isascii() else unicodedata.normalize("NFC", well_formed(text))


def widen(text: str, start: int, end: int, context: int) -> tuple[int, int]:
    """Grow a span by `context` characters each way, then on to the nearest sentence ends."""
    start, end = max(0, start - context), min(len(text), end + context)

    floor = max(0, start - _REACH)
    gaps = [gap.end() for gap in SENTENCE_GAP.finditer(text, floor, start + 1)]
    if gaps := [at for at in gaps if at <= start]:
        start = gaps[-1]
    else:
        start = 0 if floor == 0 else text.rfind(" ", floor, start) + 1 or start

    ceiling = min(len(text), end + _REACH)
    if gap := SENTENCE_GAP.search(text, end, ceiling):
        end = gap.start()
    else:
        end = ceiling if ceiling == len(text) else max(end, text.find(" ", end, ceiling))

    span = text[start:end]
    return start + len(span) - len(span.lstrip()), start + len(span.rstrip())
