"""Joining lines: whether a hyphen at a line's end broke a word, or belongs to a compound."""

import itertools
import re
from collections.abc import Iterable

from xlnet_retrieval.corpus.formats.pdf.layout import words_of

SOFT_HYPHEN = "\u00ad"
HYPHENS = ("-", "\u2010", SOFT_HYPHEN)

_WORD = re.compile(r"\w+(?:-\w+)*")
_LONGEST_WORD = 60
# Scripts that put no space between words: Thai, Chinese and Japanese.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
# English words that begin or end compounds, and seldom begin or end a solid word.
_FIRST_PARTS = frozenset(
    words_of("""
        self well half ill cross non quasi long short high low full third two three five twenty
        thirty forty fifty sixty seventy eighty ninety world user
    """)
)
_LAST_PARTS = frozenset(
    words_of("""
        aware based bound built class compatible compliant controlled defined dependent
        dimensional driven effective efficient enabled free friendly generated grade independent
        intensive known level like looking made making old only operated oriented owned party
        powered purpose quality range rated readable ready related resistant risk safe scale
        sensitive shaped size sized source specific speed style term time tolerant type wide
    """)
)
_PREFIXES = frozenset(
    words_of("""
        anti auto counter hyper inter life like macro micro mono multi nation other over photo
        proto semi some stereo super ultra under world
    """)
)
_CONJUNCTIONS = frozenset(("and", "or", "und", "oder"))  # as in "pre- and post-war"


class Hyphens:
    """Decides by how the document spells the same words elsewhere, then by common compounds."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._words: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        texts = [line.lower() for line in lines]
        breaks = [_halves(*pair) for pair in itertools.pairwise(texts) if pair[0].endswith(HYPHENS)]
        for word in set(_WORD.findall(" ".join(texts))):
            parts = word.split("-")
            self._words.update(parts)
            self._pairs.update(itertools.pairwise(parts))
        solid = sum(first + last in self._words for first, last in breaks if first and last)
        # Word processors break a line only at a hyphen that is already there.
        self._breaks_words = solid > 0 or sum(pair in self._pairs for pair in breaks) < 2

    def joint(self, line: str, following: str) -> tuple[str, str]:
        """Return a line without any hyphen that only broke a word, and the gap to put after it."""
        if line.endswith(SOFT_HYPHEN):
            return line[:-1], ""
        if _UNSPACED.fullmatch(line[-1:] + following[:1]):
            return line, ""
        if not line.endswith(HYPHENS) or len(line) < 2 or line[-2].isspace():
            return line, " "
        first, last = _halves(line, following)
        if last in _CONJUNCTIONS and (first + last).lower() not in self._words:
            return line, " "
        is_in_compound = line[: -len(first) - 1].endswith("-") or following[len(last) :][:1] == "-"
        return (line if self._keeps_hyphen(first, last, is_in_compound) else line[:-1]), ""

    def joined(self, text: str) -> str:
        """Join the lines of a text into one."""
        lines = text.split("\n")
        pairs = itertools.pairwise(lines)
        return "".join("".join(self.joint(*pair)) for pair in pairs) + lines[-1]

    def _keeps_hyphen(self, first: str, last: str, is_in_compound: bool) -> bool:
        if not (first[-1:].isalpha() and last[:1].isalpha()):
            return True
        changes_case = first[-1].isupper() != last[0].isupper()
        first, last = first.lower(), last.lower()
        if (first, last) in self._pairs:
            return True
        if first + last in self._words:
            return False
        if changes_case or is_in_compound or len(first) == 1 or not self._breaks_words:
            return True
        if first in _FIRST_PARTS:
            return len(last) > 3 and last not in ("ness", "light", "lights", "wide", "word")
        return last in _LAST_PARTS and len(first) > 3 and first not in _PREFIXES


def _halves(line: str, following: str) -> tuple[str, str]:
    """Return the two halves of a word that is hyphenated across two lines."""
    first = re.match(r"\w*", line[-_LONGEST_WORD:-1][::-1])
    last = re.match(r"\w*", following)
    return first[0][::-1] if first else "", last[0] if last else ""
