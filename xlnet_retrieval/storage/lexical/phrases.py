"""Exact phrases, found whatever their letter case, line breaks and inline markup."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from xlnet_retrieval.markup import through_markup
from xlnet_retrieval.storage.lexical.analysis import plain_words
from xlnet_retrieval.storage.lexical.scripts import (
    CLUSTER,
    KANA,
    MARKS,
    UNSPACED,
    Pattern,
    fold,
)

_QUOTES_AND_DASHES = (("'", "‘’ʼ"), ('"', "“”„"), ("-", "‐–—−"))
_LINE_BREAK = r"(?:[^\S\r\n]*[\r\n]\s*)?"
_IS_LETTER = Pattern(rf"[^\W_{UNSPACED}]|[{MARKS}]").match
_IS_MARK = Pattern(f"[{MARKS}]").match
_IS_UNSPACED = Pattern(f"[{UNSPACED}、。]").match
_IS_KANA = Pattern(f"[{KANA}]").match
_BLOCK = re.compile(r".{1,256}\S*", re.DOTALL)


def _depends_on_neighbours(word: str) -> bool:
    """Whether a word is a kana or a pair of clusters, which a line break would part."""
    return bool(_IS_KANA(word) or (_IS_UNSPACED(word) and len(list(CLUSTER.finditer(word))) > 1))


def _is_inside_a_word(text: str, at: int) -> bool:
    """Whether an offset parts a cluster, or two letters of a script that has spaces."""
    if not 0 < at < len(text):
        return False
    base = at - 1
    while base and _IS_MARK(text[base]):
        base -= 1
    cluster = CLUSTER.match(text[base : at + 1])
    if cluster and cluster.end() > at - base and not text[base].isspace():
        return True
    return bool(_IS_LETTER(text[base]) and _IS_LETTER(text[at]))


class Phrase:
    """A phrase to look for in texts. Punctuation, accents and word endings must match."""

    def __init__(self, phrase: str, language: str) -> None:
        self._language = language
        self._text = text = " ".join(self._plain(phrase).split())
        parts = []
        clusters = [cluster[0] for cluster in CLUSTER.finditer(text)]
        for cluster, following in zip(clusters, [*clusters[1:], ""], strict=False):
            parts.append(re.escape(cluster).replace("\\ ", r"\s+"))
            wraps = cluster == "-" or _IS_UNSPACED(cluster) or _IS_UNSPACED(following)
            if wraps and cluster != " " and following.strip():
                parts.append(_LINE_BREAK)
        self._pattern = re.compile("".join(parts) or "(?!)")

    def terms(self) -> set[str]:
        """Return the BM25 terms that every text with this phrase has."""
        found = plain_words(self._text, self._language)
        return {
            word.term
            for word in found
            if not _depends_on_neighbours(self._text[word.start : word.end])
        }

    def is_in(self, text: str) -> bool:
        return any(through_markup(self._matches, self._plain(text)))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the (start, end) of each occurrence in `text`."""
        # Folding moves offsets, but never across white space, so blocks can be folded apart.
        blocks = list(_BLOCK.finditer(text))
        plain = [self._plain(block.group()) for block in blocks]
        starts = [0, *accumulate(map(len, plain))]

        def original(offset: int) -> int:
            at = min(bisect_right(starts, offset), len(blocks)) - 1
            block = blocks[at].group()
            lengths = range(1, len(block) + 1)  # the longest that fits takes its accent along
            return blocks[at].start() + bisect_right(
                lengths, offset - starts[at], key=lambda n: len(self._plain(block[:n]))
            )

        for start, end in sorted(through_markup(self._matches, "".join(plain))):
            yield original(start), original(end)

    def _matches(self, plain: str) -> Iterator[tuple[int, int]]:
        position = 0
        while match := self._pattern.search(plain, position):
            start, end = match.span()
            inside_a_word = _is_inside_a_word(plain, start) or _is_inside_a_word(plain, end)
            if not inside_a_word:
                yield start, end
            position = start + 1 if inside_a_word else end

    def _plain(self, text: str) -> str:
        text = fold(text, self._language).lower().replace("ς", "σ")
        for plain, typeset in _QUOTES_AND_DASHES:
            for character in typeset:
                text = text.replace(character, plain)
        return text
