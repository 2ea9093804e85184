"""Stop words, and the places where one is meant as a word: the IT budget, her will, vitamin A."""

import re
from collections.abc import Callable, Iterator

from xlnet_retrieval.storage.lexical.codes import Form

# Lucene's list, without "will". These are not indexed.
ENGLISH = """a an and are as at be but by for if in into is it no not of on or such that the their
    then there these they this to was with""".split()  # noqa: SIM905
# Indexed, but searched for only when a query has nothing else. In short passages they are rare
# enough to outweigh the words that matter.
FUNCTION_WORDS = frozenset(
    """about after again all also am any because been before being both can could did do does
    doing each from had has have having he her here hers herself him himself his how i its itself
    just me more most my myself nor once only other our ours own s same she should so some t than
    theirs them themselves those too until very we were what when where which while whom whose
    why will would you your yours who""".split()  # noqa: SIM905
)
_MEANT = "\u01c2"  # a click letter, which takes a word past the analyzer's list of stop words

# Each begins with a letter and looks behind it, which lets the search skip other text quickly.
_CAPITALS = re.compile(r"[A-Z](?<![^\W_][A-Z])[A-Z]{1,4}(?![^\W_])")
_LABEL = re.compile(r"A(?<=[a-z] A)(?![\w'’.-]\w|\w)")  # appendix A
_ALSO_NOUNS = re.compile(r"[wWcC](?:ill(?<=[wW]ill)|an(?<=[cC]an)(?!['’]))\b")
_BEFORE_A_NOUN = re.compile(
    r"(?:\b(?:an?|the|my|your|his|her|our|their|last)|\w['’]s)\s\Z", re.IGNORECASE
)
_OPERATOR = re.compile(r"(?<=\S )(?:AND|OR)(?= \S)")
_KEYWORDS = ("it", "will", "can")  # what a query with no grammar means as words


def meant(text: str, language: str, is_stop_word: Callable[[str], bool]) -> Iterator[Form]:
    """Yield a term for each stop word that is an acronym, or in English a label, noun or name."""
    found = [word for word in _CAPITALS.finditer(text) if is_stop_word(word[0])]
    if language == "english":
        found += _LABEL.finditer(text)
        found += (word for word in _ALSO_NOUNS.finditer(text) if _is_a_noun(word))
    return map(_form, found)


def meant_in_query(query: str, language: str, is_stop_word: Callable[[str], bool]) -> set[Form]:
    """As `meant`, but without a query's shouting, and without the AND of "cats AND dogs".

    Before mere keywords, "it" and "will" count in any letter case.
    """
    typed = list(re.finditer(r"[^\W_]+", query))
    small = [w for w in typed if is_stop_word(w[0]) or w[0].lower() in FUNCTION_WORDS]
    if language == "english" and small and small == typed[:1] and small[0][0].lower() in _KEYWORDS:
        return {_form(small[0])}
    if query.isupper() and len(small) > 1:
        return set()
    operators = {word.start() for word in _OPERATOR.finditer(query) if not _is_a_noun(word)}
    return {form for form in meant(query, language, is_stop_word) if form.start not in operators}


def _is_a_noun(word: re.Match[str]) -> bool:
    """Whether a word follows an article or a possessive, or has a capital within a sentence."""
    text, start = word.string, word.start()
    if text[start - 1 : start].isalnum():
        return False
    is_a_name = word[0].istitle() and start > 1 and text[start - 2].islower()
    return is_a_name or bool(_BEFORE_A_NOUN.search(text, max(start - 6, 0), start))


def _form(word: re.Match[str]) -> Form:
    return Form(*word.span(), word[0].lower() + _MEANT)


def is_meant(term: str) -> bool:
    return term.endswith(_MEANT)
