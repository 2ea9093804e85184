"""Text analysis: from text to BM25 terms. Nothing in a query is syntax."""

import re
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, has_stop_words, stemmer_of
from xlnet_retrieval.storage.lexical.scripts import MARKS, UNSPACED, UNSPACED_RUN, fold, pieces

_LETTER = rf"[^\W_{UNSPACED}]"
_WORD = re.compile(f"(?P<run>{UNSPACED_RUN.pattern})|{_LETTER}(?:{_LETTER}|[{MARKS}])*")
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


def analyzer(language: str = DEFAULT_LANGUAGE) -> TextAnalyzer:
    """Return this thread's analyzer for a language, since threads cannot share one."""
    if not hasattr(_local, language):
        setattr(_local, language, _build(language))
    found: TextAnalyzer = getattr(_local, language)
    return found


def _build(language: str) -> TextAnalyzer:
    stemmer = stemmer_of(language)
    steps = [Filter.stopword(language)] if has_stop_words(language) else []
    steps += [Filter.stemmer(stemmer)] if stemmer else []
    if language == "english":
        tokenizer, steps = Tokenizer.simple(), [Filter.ascii_fold(), *steps]
    else:  # their stop words and endings are spelled with accents and vowel signs
        tokenizer = Tokenizer.regex(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
        steps.append(Filter.ascii_fold())
    builder = TextAnalyzerBuilder(tokenizer)
    for step in (Filter.remove_long(80), Filter.lowercase(), *steps):
        builder = builder.filter(step)
    return builder.build()


def normalise(text: str, language: str = DEFAULT_LANGUAGE) -> str:
    """Prepare text for the analyzer: one spelling, and spaces between all words."""
    text = fold(text, language)
    return text if text.isascii() else UNSPACED_RUN.sub(_spaced, text)


def _spaced(match: re.Match[str]) -> str:
    run = match.group()
    return f" {' '.join(run[start:end] for start, end in pieces(run))} "


@lru_cache(maxsize=65536)
def _terms(word: str, language: str) -> list[str]:
    return analyzer(language).analyze(fold(word, language))


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _WORD.finditer(text):
        if match["run"]:
            yield from ((match.start() + a, match.start() + b) for a, b in pieces(match["run"]))
        else:
            yield match.span()


def words(text: str, language: str = DEFAULT_LANGUAGE) -> list[Word]:
    """Return the indexed words of a text, with their offsets.

    >>> words("The ferries")
    [Word(start=4, end=11, term='ferri')]
    """
    return [Word(a, b, term) for a, b in _spans(text) for term in _terms(text[a:b], language)]


def query_words(query: str, language: str = DEFAULT_LANGUAGE) -> list[Word]:
    """Return the words to search for. English function words count only if there are no others."""

    def matters(word: Word) -> bool:
        typed = query[word.start : word.end]
        acronym = len(typed) > 1 and typed.isupper() and not query.isupper()  # WHO, ALL
        return acronym or typed.lower() not in _FUNCTION_WORDS

    found = words(query, language)
    return (list(filter(matters, found)) or found) if language == "english" else found


def matching_spans(
    query: str, text: str, language: str = DEFAULT_LANGUAGE
) -> list[tuple[int, int]]:
    """Return the (start, end) of each word of `text` that matches a word of `query`."""
    terms = {word.term for word in query_words(query, language)}
    spans: list[tuple[int, int]] = []
    for start, end in sorted(word[:2] for word in words(text, language) if word.term in terms):
        if spans and start < spans[-1][1]:  # pairs of characters overlap
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans
