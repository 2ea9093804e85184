"""What the writing systems need: which characters are marks, and how to cut unspaced text.

The upper-case strings stand for sets of characters, inside the character classes of a `Pattern`.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, cached_property

MARKS, KANA, UNSPACED = "\U000f0000", "\U000f0001", "\U000f0002"

_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_KANA = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9d"
_HAN = "\u2e80-\u2fd5\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HANGUL = "\u1100-\u115f\uac00-\ud7a3"
_INVISIBLE = re.compile(f"[\xad{_SELECTORS}]")
# Latin text and its punctuation have no character of the three sets, but for the soft hyphen.
_BEYOND_LATIN = re.compile("[^\0-\xac\xae-\u02ff\u2000-\u20cf]").search


class Pattern:
    """A regular expression that names the sets above.

    With the sets filled in, these take longer to compile than a search takes. So that is put off
    until a text needs them.
    """

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._full: re.Pattern[str] | None = None

    @cached_property
    def _latin(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def _for(self, text: str) -> re.Pattern[str]:
        if self._full is None and not text.isascii() and _BEYOND_LATIN(text):
            self._full = re.compile(self.pattern.translate(_sets()))
        return self._full or self._latin

    def match(self, text: str) -> re.Match[str] | None:
        return self._for(text).match(text)

    def finditer(self, text: str) -> Iterator[re.Match[str]]:
        return self._for(text).finditer(text)

    def sub(self, replace: Callable[[re.Match[str]], str], text: str) -> str:
        return self._for(text).sub(replace, text)


@cache
def _sets() -> dict[int, str]:
    # A mark belongs to the character before it: accents, vowel signs, the soft hyphen, half-width
    # voicing marks, and the vowels and finals of a decomposed Korean syllable.
    marks = "".join(c for c in map(chr, range(0x300, 0xFE30)) if unicodedata.category(c)[0] == "M")
    marks += f"\xad\uff9e\uff9f\u1160-\u11ff{_SELECTORS}"
    return {ord(MARKS): marks, ord(KANA): _KANA, ord(UNSPACED): _KANA + _HAN + _HANGUL}


UNSPACED_RUN = Pattern(f"[{UNSPACED}][{UNSPACED}{MARKS}]*")
_CHARACTER = Pattern(f"(?:(?P<kana>[{KANA}])|.)[{MARKS}]*")


def fold(text: str, language: str) -> str:
    """Give ligatures, character widths and accents one spelling. Letter case is kept."""
    if not text.isascii():
        # NFKC would glue "TM" to the word before it.
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).replace("™", " "))
    if language == "turkish":
        text = text.replace("I", "ı")
    # The two letters whose lower case would otherwise differ from what people type.
    return text.replace("İ", "i").replace("ς", "σ")


def pieces(run: str) -> Iterator[tuple[int, int]]:
    """Cut unspaced text into spans that stand in for words: each character, and each pair.

    A kana is only a sound, so it counts alone only where it stands alone.
    """
    previous = None
    for character in _CHARACTER.finditer(run):
        start, end = character.span()
        if previous is not None:
            yield previous, end
        if not character["kana"] or end - start == len(run):
            yield start, end
        previous = start
