"""Correcting slips of the keyboard, such as trubine for turbine, to words of the index."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.searcher import Searcher
from xlnet_retrieval.storage.lexical.analysis import stems
from xlnet_retrieval.storage.lexical.languages import code_of

_LONGEST_QUERY = 300  # characters. A longer one was pasted, not typed.
_MOST_SLIPS, _MOST_TRIED = 4, 8  # of one query; corrections of one slip
# Letters alone, so that no part of a code, a path or an address is changed.
_WORD = re.compile(r"(?<![\w./\\@-])[^\W\d_]{4,30}(?![\w/\\@(]|[.:]+\w)")
_LEAST_FOR_ANY_SLIP = 5  # letters. Most changes to a shorter word make another word.
_LEAST_PART = 3  # letters of each of two words that were run together
_ALPHABETS = (
    "abcdefghijklmnopqrstuvwxyz",
    "абвгдежзийклмнопрстуфхцчшщъыьэюя",
    "αβγδεζηθικλμνξοπρστυφχψω",
)
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_NEIGHBOURS = {row[at : at + 2] for row in _KEYBOARD for at in range(len(row) - 1)}
_VOWELS = "aeiouy"
# How common each kind of slip is, as a share of the commonest.
_SWAPPED = _DOUBLED = 1.0
_LEFT_OUT, _NEAR_KEY, _STRAY, _RUN_TOGETHER, _FAR_KEY = 0.3, 0.1, 0.05, 0.02, 0.01
_UNLISTED = 0.1  # a word that the dictionary lacks is meant so much less often
_FIRST_LETTER = 0.1  # it is wrong so much less often than another


def with_corrections(searcher: Searcher, queries: Sequence[Query]) -> list[Query]:
    """Return the queries with their slips corrected, and encoded again if they were encoded."""
    engine, found = searcher.engine, [_corrections(searcher, query) for query in queries]
    texts = {at: respelled(queries[at].text, each) for at, each in enumerate(found) if each}
    corrected = list(queries)
    encodings = iter(engine.encode_queries(list(texts.values())) if engine and texts else ())
    for at, text in texts.items():
        query = queries[at]
        if engine:
            query = Query.read_by(engine, text, query.language, next(encodings))
        corrected[at] = replace(query, text=text, corrections=found[at])
    return corrected


def respelled(query: str, corrections: Mapping[str, str]) -> str:
    """Return a query as it was searched for."""
    return _WORD.sub(lambda word: corrections.get(word[0], word[0]), query)


def _corrections(searcher: Searcher, query: Query) -> dict[str, str]:
    """Map each slip to its correction.

    A word that the index lacks may be a right one, which the model finds by its meaning. A
    dictionary tells those apart. In a language that has none, only a query that no document has
    a word of is corrected.
    """
    text, language, engine = query.text, query.language, searcher.engine
    if len(text) > _LONGEST_QUERY:
        return {}
    terms = {text[word.start : word.end]: word.term for word in query.words}
    typed = dict.fromkeys(w for w in _WORD.findall(text) if w in terms and _is_prose(w, text))
    held = _holders(searcher, [term.text for term in query.terms]) if typed else {}
    unknown = [word for word in typed if terms[word] not in held]
    if engine:  # its vocabulary has the commonest words, and a dictionary is slow to load
        unknown = [word for word in unknown if len(engine.tokenizer.encode(word.lower())) > 1]
    if not unknown or (held and not _dictionary(language)):
        return {}
    slips = [word for word in unknown if word.lower() not in _dictionary(language)]
    meant = {slip: _meant(searcher, slip.lower(), language) for slip in slips[:_MOST_SLIPS]}
    return {slip: _cased_like(slip, word) for slip, word in meant.items() if word}


def _holders(searcher: Searcher, terms: Sequence[str]) -> Counter[str]:
    return sum(map(Counter, searcher.ask_all(lambda shard: shard.holders(terms))), Counter())


def _is_prose(word: str, query: str) -> bool:
    """Whether a word is neither an acronym nor a name such as getUser."""
    return word.islower() or word.istitle() or query.isupper()


@cache
def _dictionary(language: str) -> Collection[str]:
    import spellchecker

    from xlnet_retrieval.model.cache import Arrays, as_array, cached

    def listed() -> Arrays:  # in the cache, since parsing a dictionary takes longer than a search
        words = spellchecker.SpellChecker(language=code).word_frequency.dictionary
        return {"words": as_array("\n".join(words).encode())}

    if (code := code_of(language) or "") not in spellchecker.SpellChecker.languages():
        return ()
    words = cached(("dictionary", code, spellchecker.__version__), listed)["words"]
    return set(words.tobytes().decode().split("\n"))


def _meant(searcher: Searcher, slip: str, language: str) -> str | None:
    """Choose the likeliest of the index's words that are one slip away, if there is one."""
    chances: dict[str, float] = {}
    for word, chance in _edits(slip):
        chances[word] = max(chance, chances.get(word, 0.0))
    parts = list({part: None for word in chances for part in word.split()})
    terms = dict(zip(parts, stems(parts, language), strict=True))
    held, dictionary = _holders(searcher, list(set(terms.values()) - {""})), _dictionary(language)
    held[""] = 1  # a stop word

    def likelihood(word: str) -> float:
        holders = min(held[terms[part]] for part in word.split())
        is_listed = all(part in dictionary for part in word.split())
        return chances[word] * math.sqrt(holders) * (1.0 if is_listed else _UNLISTED)

    def is_there(word: str) -> bool:
        # The index has only stems, which made-up words such as "splitted" share with real ones.
        spelling = None if word in dictionary or word == terms[word] else word
        return not terms[word] or any(
            searcher.ask_all(lambda shard: shard.holds(terms[word], spelling))
        )

    known = (word for word in chances if all(terms[part] in held for part in word.split()))
    likeliest = sorted(known, key=likelihood, reverse=True)[:_MOST_TRIED]
    return next((word for word in likeliest if all(map(is_there, word.split()))), None)


def _edits(slip: str) -> Iterator[tuple[str, float]]:
    """Yield what may have been meant, each with how common its slip is."""
    alphabet = next((letters for letters in _ALPHABETS if set(letters) & set(slip)), "")
    for at in range(len(slip) + 1 if alphabet else 0):
        head, tail = slip[:at], slip[at:]
        first, rest, share = tail[:1], tail[1:], 1.0 if at else _FIRST_LETTER
        if rest:
            yield head + rest[0] + first + rest[1:], _SWAPPED
        if first:
            yield head + first + tail, _DOUBLED
        if first and rest.startswith(first):
            yield head + rest, _DOUBLED
        if len(slip) < _LEAST_FOR_ANY_SLIP:
            continue
        yield from ((head + letter + tail, share * _LEFT_OUT) for letter in alphabet)
        if first:
            yield head + rest, share * _STRAY
            yield from ((head + c + rest, share * _mistaken(first, c)) for c in alphabet)
        if min(len(head), len(tail)) >= _LEAST_PART:
            yield f"{head} {tail}", _RUN_TOGETHER


def _mistaken(one: str, other: str) -> float:
    is_near = one + other in _NEIGHBOURS or other + one in _NEIGHBOURS
    return _NEAR_KEY if is_near or (one in _VOWELS and other in _VOWELS) else _FAR_KEY


def _cased_like(typed: str, word: str) -> str:
    return word.upper() if typed.isupper() else word.capitalize() if typed.istitle() else word
