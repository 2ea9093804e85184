"""What the writing systems need: which characters are marks, and how to cut unspaced text.

The upper-case strings stand for sets of characters, inside the character classes of a `Pattern`.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain

MARKS, KANA, UNSPACED = "\U000f0000", "\U000f0001", "\U000f0002"
# Thai and Lao vowels that are letters of their own, though they belong to a consonant.
LEADING_VOWELS = "\u0e40-\u0e44\u0ec0-\u0ec4"
TRAILING_VOWELS = "\u0e30\u0e32\u0e33\u0e45\u0eb0\u0eb2\u0eb3"
STACKING = "\u1039\u17d2"  # in Burmese and Khmer, these put the next consonant below the last

_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_KANA = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9d"
_HAN = "\u2e80-\u2fd5\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HANGUL = "\u1100-\u115f\uac00-\ud7a3"
# The letters of Thai, Lao, Burmese and Khmer, whose consonants carry their vowels.
_ABUGIDAS = (
    "\u0e01-\u0e30\u0e32\u0e33\u0e40-\u0e46\u0e81-\u0eb0\u0eb2\u0eb3\u0ebd-\u0ec6\u0edc-\u0edf"
    "\u1000-\u102a\u103f\u1780-\u17b3"
)
# English's analyzer would cut their words at each tone mark, so Yi letters stand in for the marks.
_MARKS_AS_LETTERS = {
    point: 0xA000 + number
    for number, point in enumerate(
        chain(range(0xE00, 0xF00), range(0x1000, 0x1040), range(0x1780, 0x17E0))
    )
    if unicodedata.category(chr(point))[0] == "M"
}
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
    unspaced = _KANA + _HAN + _HANGUL + _ABUGIDAS
    return {ord(MARKS): marks, ord(KANA): _KANA, ord(UNSPACED): unspaced}


UNSPACED_RUN = Pattern(f"[{UNSPACED}][{UNSPACED}{MARKS}]*")
# A character with all that belongs to it, so that no word begins or ends inside one.
CLUSTER = Pattern(
    f"(?P<abugida>[{LEADING_VOWELS}]*[{_ABUGIDAS}]"
    f"(?:[{MARKS}{TRAILING_VOWELS}]|(?<=[{STACKING}])[{_ABUGIDAS}])*)"
    f"|(?:(?P<kana>[{KANA}])|.)[{MARKS}]*"
)
_TONE_AFTER_RING = re.compile("\u0e4d([\u0e48-\u0e4b])")


def fold(text: str, language: str) -> str:
    """Give ligatures, character widths and accents one spelling. Letter case is kept."""
    if not text.isascii():
        # NFKC would glue "TM" to the word before it.
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).replace("™", " "))
        # Two Thai vowels that people also type in parts, which look the same.
        text = _TONE_AFTER_RING.sub("\\1\u0e4d", text).replace("\u0e40\u0e40", "\u0e41")
    if language == "turkish":
        text = text.replace("I", "ı")
    # The two letters whose lower case would otherwise differ from what people type.
    return text.replace("İ", "i").replace("ς", "σ")


def unmarked(text: str) -> str:
    """Spell folded text so that no analyzer cuts a piece of Thai, Lao, Burmese or Khmer."""
    return text.translate(_MARKS_AS_LETTERS)


def pieces(run: str, *, indexed: bool = True) -> Iterator[tuple[int, int]]:
    """Cut unspaced text into spans that stand in for words: each cluster, and each pair.

    A kana is only a sound, so it counts alone only where it stands alone. So does a query's Thai
    cluster, but each is `indexed`, since a word as common as "water" can be just one.
    """
    previous = None
    for cluster in CLUSTER.finditer(run):
        start, end = cluster.span()
        if previous is not None:
            yield previous, end
        is_sound = cluster["kana"] or (cluster["abugida"] and not indexed)
        if not is_sound or end - start == len(run):
            yield start, end
        previous = start
