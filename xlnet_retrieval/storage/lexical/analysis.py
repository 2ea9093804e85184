"""Text analysis: from text to BM25 terms. Nothing in a query is syntax."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from tantivy import Filter, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from xlnet_retrieval.storage.lexical import numbers, stop_words
from xlnet_retrieval.storage.lexical.codes import (
    Form,
    Spelled,
    codes,
    continued,
    glued,
    is_code,
    unpunctuated,
    variants,
)
from xlnet_retrieval.storage.lexical.dates import dates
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
# No code crosses the ends of a chunk.
_CHUNK = Pattern(rf"{UNSPACED_RUN.pattern}|[^\s{UNSPACED}]+")
_MOST_CACHED, _LONGEST_CACHED = 200_000, 64  # chunks, and characters of one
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
    steps = [Filter.custom_stopword(stop_words.ENGLISH)] if language == "english" else steps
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


def normalise(
    text: str, language: str = DEFAULT_LANGUAGE, forms: Iterable[Form] | None = None
) -> str:
    """Return a text's terms, with spaces between them: its words, codes and forms, in no order.

    A caller that has the text's `forms` already saves time by giving them.
    """
    text = fold(text, language)
    forms = _forms(text, language, indexed=True) if forms is None else forms
    text = text if text.isascii() else UNSPACED_RUN.sub(_spaced, text)
    terms = map(_chunk_terms(language).__getitem__, text.split())
    return " ".join([*terms, *(term for form in forms for term in _terms(form.word, language))])


class _ChunkTerms(dict[str, str]):
    """The terms of chunks of folded text. Most chunks come again, so each is analysed once."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, chunk: str) -> str:
        spelled = " ".join([chunk, *(word for _, _, word in _extras(chunk, indexed=True))])
        terms = " ".join(analyzer(self._language).analyze(spelled))
        if len(self) >= _MOST_CACHED:
            self.clear()
        if len(chunk) <= _LONGEST_CACHED:
            self[chunk] = terms
        return terms


_chunk_terms = lru_cache(maxsize=2)(_ChunkTerms)


def _is_lower(word: str) -> bool:
    """Whether a word has no capital after its first letter."""
    return word.islower() or word[1:] == word[1:].lower()


def _extras(chunk: str, indexed: bool) -> Sequence[Spelled]:
    """Return the codes in folded text, and for a text that is `indexed` their variants too."""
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
    found = analyzer(language).analyze(unmarked(folded) if UNSPACED_RUN.match(folded) else folded)
    return list(filter(None, found))  # the stemmer leaves nothing of an Arabic tatweel


def stems(plain: Sequence[str], language: str) -> list[str]:
    """Return the term of each of many words of letters alone, or "" for a stop word."""
    found = analyzer(language).analyze(fold(" 0 ".join(plain), language))
    return [term.strip() for term in " ".join(found).split("0")] if plain else []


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


def _forms(folded: str, language: str, *, indexed: bool) -> Iterator[Form]:
    """Yield the numbers, dates, abbreviations and meant stop words. They may cross spaces."""

    def is_stop_word(word: str) -> bool:
        return not _terms(word, language)

    yield from numbers.in_digits(folded, language)
    yield from numbers.in_words(folded) if language == "english" else ()
    yield from dates(folded, language, indexed=indexed)
    yield from unpunctuated(folded)
    meant = stop_words.meant if indexed else stop_words.meant_in_query
    yield from sorted(meant(folded, language, is_stop_word))


def forms_of(text: str, language: str, *, indexed: bool = True) -> list[Form]:
    """Return a text's forms. Where folding moves the offsets, each covers its whole chunks."""
    folded = fold(text, language)
    found = list(_forms(folded, language, indexed=indexed))
    if not found or len(folded) == len(text):
        return found
    chunks = re.findall(r"\S+|\s+", text)
    starts = [0, *accumulate(map(len, chunks))]
    moved = [0, *accumulate(len(fold(chunk, language)) for chunk in chunks)]
    return [
        form._replace(
            start=starts[bisect_right(moved, form.start) - 1],
            end=starts[bisect_left(moved, form.end, hi=len(chunks))],
        )
        for form in found
    ]


def _words_of(forms: Iterable[Form], language: str) -> list[Word]:
    return [Word(a, b, term) for a, b, word, _ in forms for term in _terms(word, language)]


def form_words(text: str, language: str) -> list[Word]:
    """Return the indexed words that depend on more of a text than one chunk between spaces."""
    return _words_of(forms_of(text, language), language)


def chunk_words(text: str, language: str, *, indexed: bool = True) -> list[Word]:
    """Return the words and codes that lie between a text's spaces."""
    plain = plain_words(text, language, indexed=indexed)
    return [*plain, *_extra_words(text, language, indexed=indexed)]


def _in_order(found: Iterable[Word]) -> list[Word]:
    """Sort words so that a code follows its parts."""
    return sorted(found, key=lambda word: (word.end, -word.start))


def words(text: str, language: str = DEFAULT_LANGUAGE) -> list[Word]:
    """Return the indexed words of a text, with their offsets. Codes overlap their parts.

    >>> words("The ferries")
    [Word(start=4, end=11, term='ferri')]
    """
    return _in_order([*chunk_words(text, language), *form_words(text, language)])


def query_words(query: str, language: str = DEFAULT_LANGUAGE) -> list[Word]:
    """Return the words to search for. English function words count only if there are no others."""
    forms = forms_of(query, language, indexed=False)
    replacing = [form for form in forms if form.replaces and _terms(form.word, language)]
    replaced = {at for form in replacing for at in range(form.start, form.end)}
    meant = {form.start for form in forms if stop_words.is_meant(form.word)}

    def matters(word: Word) -> bool:
        typed = query[word.start : word.end]
        acronym = len(typed) > 1 and typed.isupper() and not query.isupper()  # WHO, ALL
        return acronym or word.start in meant or typed.lower() not in stop_words.FUNCTION_WORDS

    own = chunk_words(query, language, indexed=False)
    own = [word for word in own if not {word.start, word.end - 1} <= replaced]
    found = _in_order(dict.fromkeys([*own, *_words_of(forms, language)]))
    return (list(filter(matters, found)) or found) if language == "english" else found


def matching_spans(
    query: str,
    text: str,
    language: str = DEFAULT_LANGUAGE,
    read: Callable[[str, str], list[Word]] = words,
) -> list[tuple[int, int]]:
    """Return the (start, end) of each word of `text` that matches a word of `query`."""
    terms = {word.term for word in query_words(query, language)}
    terms |= {other for term in filter(is_code, terms) for other in (continued(term), *glued(term))}
    spans: list[tuple[int, int]] = []
    for start, end in sorted(word[:2] for word in read(text, language) if word.term in terms):
        if spans and start < spans[-1][1]:  # codes and pairs of characters overlap
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans
