"""Text to BM25 terms. A query is only ever words: nothing in it is syntax."""

import re
import threading
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

_WORD = re.compile(r"[^\W_](?:[^\W_]|[\u0300-\u036f])*")
# Indexed, but searched for only when a query has nothing else. In short passages they are rare
# enough to outweigh the words that matter.
_FUNCTION_WORDS = frozenset(
    """about after again all also am any because been before being both can could did do does
    doing each from had has have having he her here hers herself him himself his how i its itself
    just me more most my myself nor once only other our ours own s same she should so some t than
    theirs them themselves those too until very we were what when where which while whom whose
    why would you your yours who""".split()  # noqa: SIM905
)
_local = threading.local()


class Word(NamedTuple):
    start: int
    end: int
    term: str


def analyzer() -> TextAnalyzer:
    """This thread's own, since an analyzer cannot be shared."""
    if not hasattr(_local, "analyzer"):
        builder = TextAnalyzerBuilder(Tokenizer.simple())
        for step in (
            Filter.remove_long(80),
            Filter.lowercase(),
            Filter.ascii_fold(),
            Filter.stopword("english"),
            Filter.stemmer("english"),
        ):
            builder = builder.filter(step)
        _local.analyzer = builder.build()
    found: TextAnalyzer = _local.analyzer
    return found


def normalise(text: str) -> str:
    """So that ligatures and decomposed accents match their plain spellings."""
    return unicodedata.normalize("NFKC", text)


@lru_cache(maxsize=65536)
def _terms(word: str) -> list[str]:
    return analyzer().analyze(normalise(word))


def words(text: str) -> list[Word]:
    """The indexed words of a text, with their offsets."""
    return [Word(*m.span(), term) for m in _WORD.finditer(text) for term in _terms(m.group())]


def query_words(query: str) -> list[Word]:
    def matters(word: Word) -> bool:
        typed = query[word.start : word.end]
        acronym = len(typed) > 1 and typed.isupper() and not query.isupper()  # WHO, ALL
        return acronym or typed.lower() not in _FUNCTION_WORDS

    found = words(query)
    return list(filter(matters, found)) or found


def matching_spans(query: str, text: str) -> list[tuple[int, int]]:
    terms = {word.term for word in query_words(query)}
    return sorted({(word.start, word.end) for word in words(text) if word.term in terms})
