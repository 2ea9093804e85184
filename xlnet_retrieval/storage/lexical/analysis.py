"""Text analysis: from text to BM25 terms. Nothing in a query is syntax."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from xlnet_retrieval.storage.lexical.codes import (
    Spelled,
    codes,
    continued,
    glued,
    is_code,
    variants,
)
from xlnet_retrieval.storage.lexical.languages import DEFAULT_LANGUAGE, has_stop_words, stemmer_of
from xlnet_retrieval.storage.lexical.scripts import (
    MARKS,
    UNSPACED,
    UNSPACED_RUN,
    Pattern,
    fold,
    pieces,
    unmarked,
)

_LETTER = rf"[^\W_{UNSPACED}]"
_WORD = Pattern(f"(?P<run>{UNSPACED_RUN.pattern})|{_LETTER}(?:{_LETTER}|[{MARKS}])*")
# Indexed, but searched for only when a query has nothing else. In short passages they are rare
# enough to outweigh the words that matter.
_FUNCTION_WORDS = frozenset(
    """about after again all also am any because been before being both can could did do does
    doing each from had has have having he her here hers herself him himself his how i its itself
    just me more most my myself nor once only other our ours own s same she should so some t than
    theirs them themselves those too until very we were what when where which while whom whose
    why would you your yours who""".split()  # noqa: SIM905
)
# No code crosses the ends of a chunk.
_CHUNK = Pattern(rf"{UNSPACED_RUN.pattern}|[^\s{UNSPACED}]+")
_LONGEST_CACHED = 64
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
    """Prepare text for the analyzer: one spelling, spaces between all words, and then its codes."""
    text = fold(text, language)
    text = text if text.isascii() else UNSPACED_RUN.sub(_spaced, text)
    chunks = (chunk for chunk in text.split() if not (chunk.isalpha() and _is_lower(chunk)))
    return " ".join([text, *(word for chunk in chunks for _, _, word in _extras(chunk, True))])


def _is_lower(word: str) -> bool:
    """Whether a word has no capital after its first letter."""
    return word.islower() or word[1:] == word[1:].lower()


def _extras(chunk: str, indexed: bool) -> Sequence[Spelled]:
    """Return the codes in folded text, and for a text that is `indexed` their variants too."""
    find = _cached_extras if len(chunk) <= _LONGEST_CACHED else _cached_extras.__wrapped__
    return find(chunk, indexed)


@lru_cache(maxsize=65536)
def _cached_extras(chunk: str, indexed: bool) -> Sequence[Spelled]:
    plain = chunk.strip(",.;:!?'\"()“”‘’")
    if plain.isalpha() and _is_lower(plain) and "." not in chunk[:2]:  # most chunks
        return ()
    return (*(variants(chunk) if indexed else ()), *codes(chunk))


def _spaced(match: re.Match[str]) -> str:
    run = match.group()
    return unmarked(f" {' '.join(run[start:end] for start, end in pieces(run))} ")


@lru_cache(maxsize=65536)
def _terms(word: str, language: str) -> list[str]:
    folded = fold(word, language)
    return analyzer(language).analyze(unmarked(folded) if UNSPACED_RUN.match(folded) else folded)


def _spans(text: str, indexed: bool) -> Iterator[tuple[int, int]]:
    for match in _WORD.finditer(text):
        if match["run"]:
            at = match.start()
            yield from ((at + a, at + b) for a, b in pieces(match["run"], indexed=indexed))
        else:
            yield match.span()


def plain_words(text: str, language: str, *, indexed: bool = True) -> list[Word]:
    """Return the words between a text's spaces and punctuation, without whole codes."""
    spans = _spans(text, indexed)
    return [Word(a, b, term) for a, b in spans for term in _terms(text[a:b], language)]


def _extra_words(text: str, language: str, *, indexed: bool) -> Iterator[Word]:
    for chunk in _CHUNK.finditer(text):
        folded, at = fold(chunk[0], language), chunk.start()
        for start, end, word in _extras(folded, indexed):
            # Where folding has moved the offsets, the whole chunk stands for its code.
            span = (at + start, at + end) if len(folded) == len(chunk[0]) else chunk.span()
            yield from (Word(*span, term) for term in _terms(word, language))


def _in_order(found: Iterable[Word]) -> list[Word]:
    """Sort words so that a code follows its parts."""
    return sorted(found, key=lambda word: (word.end, -word.start))


def words(text: str, language: str = DEFAULT_LANGUAGE) -> list[Word]:
    """Return the indexed words of a text, with their offsets. Codes overlap their parts.

    >>> words("The ferries")
    [Word(start=4, end=11, term='ferri')]
    """
    return _in_order([*plain_words(text, language), *_extra_words(text, language, indexed=True)])


def query_words(query: str, language: str = DEFAULT_LANGUAGE) -> list[Word]:
    """Return the words to search for. English function words count only if there are no others."""

    def matters(word: Word) -> bool:
        typed = query[word.start : word.end]
        acronym = len(typed) > 1 and typed.isupper() and not query.isupper()  # WHO, ALL
        return acronym or typed.lower() not in _FUNCTION_WORDS

    found = _in_order(
        [
            *plain_words(query, language, indexed=False),
            *_extra_words(query, language, indexed=False),
        ]
    )
    return (list(filter(matters, found)) or found) if language == "english" else found


def matching_spans(
    query: str, text: str, language: str = DEFAULT_LANGUAGE
) -> list[tuple[int, int]]:
    """Return the (start, end) of each word of `text` that matches a word of `query`."""
    terms = {word.term for word in query_words(query, language)}
    terms |= {other for term in filter(is_code, terms) for other in (continued(term), *glued(term))}
    spans: list[tuple[int, int]] = []
    for start, end in sorted(word[:2] for word in words(text, language) if word.term in terms):
        if spans and start < spans[-1][1]:  # codes and pairs of characters overlap
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans
