"""What the writing systems need: which characters are marks, and how to cut unspaced text.

The upper-case strings go inside a regular expression's character class.
"""

import re
import unicodedata
from collections.abc import Iterator

_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
# Whatever belongs to the character before it: accents, vowel signs, the soft hyphen, half-width
# voicing marks, and the vowels and finals of a decomposed Korean syllable.
MARKS = (
    "".join(c for c in map(chr, range(0x300, 0xFE30)) if unicodedata.category(c)[0] == "M")
    + f"\xad\uff9e\uff9f\u1160-\u11ff{_SELECTORS}"
)
KANA = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9d"
_HAN = "\u2e80-\u2fd5\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HANGUL = "\u1100-\u115f\uac00-\ud7a3"
UNSPACED = KANA + _HAN + _HANGUL

UNSPACED_RUN = re.compile(f"[{UNSPACED}][{UNSPACED}{MARKS}]*")
_CHARACTER = re.compile(f"(?:(?P<kana>[{KANA}])|.)[{MARKS}]*")
_INVISIBLE = re.compile(f"[\xad{_SELECTORS}]")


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
