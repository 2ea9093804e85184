"""Telling when a passage only repeats another, as in a copy of a file or in its next edition."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice

from xlnet_retrieval.records import Hit, Passage
from xlnet_retrieval.search.passages.context import split_headings
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.storage.lexical.analysis import words

_REPEATED_SHARE = 0.8  # of a copy's words
_SHORT = 20  # words. Under another heading, so few are about something else.
# A passage is compared with the latest of those that share half of its longest words.
_KEYS, _COMPARED_BY_KEY = 8, 16
_MOST_NAMED = 100  # copies of one passage
_SIGNS, _PUNCTUATION = "\"'“”‘’`*#|()[]", ",;:.!?"
_MARKUP = str.maketrans(dict.fromkeys(_SIGNS, " "))
_NUMBERED_PARTS = ("section", "chapter", "table", "figure", "example", "page", "appendix")
_DECISIVE = frozenset(
    """no not t never cannot none yes on off true false enabled disabled must may before after
    one two three four five six seven eight nine ten twelve fifteen twenty thirty forty fifty sixty
    ninety hundred thousand million seconds minutes hours days weeks months years""".split()  # noqa: SIM905
)


class _Said:
    """A hit with its passage's words, less the headings that it begins with."""

    def __init__(self, hit: Hit) -> None:
        self.hit, self.passage = hit, hit.passages[0]
        _, self._text = split_headings(self.passage.text, self.passage.section)
        longest = sorted(self._text.split(), key=len)[-_KEYS:]
        self.keys = {word.strip(_SIGNS + _PUNCTUATION).lower() for word in longest}

    @cached_property
    def typed(self) -> list[str]:
        return self._text.translate(_MARKUP).split()

    @cached_property
    def plain(self) -> list[str]:
        return [word.lower().rstrip(_PUNCTUATION) for word in self.typed]

    @property
    def heading(self) -> list[str]:
        """The words of its own heading, without a number before them. A title does not count."""
        section = self.passage.section
        own = section[-1] if section and section[-1] != self.hit.title else ""
        return re.sub(r"^[\d.]+\s", "", own).lower().split()


class Originals:
    """The distinct passages of one search so far, each as a hit of its own."""

    def __init__(self, query: Query, *, keep_duplicates: bool) -> None:
        self.hits: list[Hit] = []
        self._keeps_duplicates = keep_duplicates
        self._query, self._said = query, list[_Said]()
        self._by_key: dict[str, list[int]] = defaultdict(list)

    def add(self, hit: Hit, *, only_a_copy: bool = False) -> bool:
        """Name a hit among the copies of the passage that it repeats, and return whether it does.

        Otherwise it is appended to `hits`, unless `only_a_copy`.
        """
        said = _Said(hit)
        near = [at for key in said.keys for at in self._by_key.get(key, [])[-_COMPARED_BY_KEY:]]
        near = sorted({at for at in near if 2 * near.count(at) >= len(said.keys)})
        for at in () if self._keeps_duplicates else near:
            if self._repeats(said, self._said[at]):
                first = self.hits[at]
                other = [] if _in_one_document(hit, first) else [hit.id]
                self.hits[at] = _with_copies(first, [*other, *hit.passages[0].copies])
                return True
        if not only_a_copy:
            for key in said.keys:
                self._by_key[key].append(len(self.hits))
            self._said.append(said)
            self.hits.append(hit)
        return False

    def _repeats(self, new: _Said, old: _Said) -> bool:
        if _in_one_document(new.hit, old.hit) and new.passage.section != old.passage.section:
            return False
        if len(new.plain) < _SHORT and new.heading != old.heading:
            return False
        if new.plain != old.plain and not _says_the_same(new, old, self._query):
            return False
        # The query may name an edition, a file or a heading that only the new one has.
        return self._asked_in(new.hit) <= self._asked_in(old.hit)

    def _asked_in(self, hit: Hit) -> set[str]:
        text = f"{hit.id}\n{hit.passages[0].prompt_text}"
        return _terms(text, self._query) & {term.text for term in self._query.terms}


def naming_copies(hits: Sequence[Hit]) -> list[Hit]:
    """Keep every document's hit, and name for each passage the others that show the same text."""
    holders: dict[str, list[Hit]] = defaultdict(list)
    for hit in hits:
        for passage in hit.passages:
            holders[passage.text].append(hit)
    if all(len(some) == 1 for some in holders.values()):
        return list(hits)

    def named(hit: Hit, passage: Passage) -> Passage:
        others = (other.id for other in holders[passage.text] if other is not hit)
        return replace(passage, copies=tuple(dict.fromkeys(islice(others, _MOST_NAMED))))

    return [replace(hit, passages=[named(hit, p) for p in hit.passages]) for hit in hits]


def with_twins(hit: Hit, twins: Mapping[str, Sequence[str]]) -> Hit:
    """Name among a passage's copies the documents that are the same as one of its holders."""
    ids = [twin for id in (hit.id, *hit.passages[0].copies) for twin in twins.get(id, ())]
    return _with_copies(hit, ids) if ids else hit


def _with_copies(hit: Hit, ids: Sequence[str]) -> Hit:
    copies = tuple(dict.fromkeys((*hit.passages[0].copies, *ids)))[:_MOST_NAMED]
    return replace(hit, passages=[replace(hit.passages[0], copies=copies)])


def _in_one_document(one: Hit, other: Hit) -> bool:
    return (one.id, one.index) == (other.id, other.index)


def _says_the_same(new: _Said, old: _Said, query: Query) -> bool:
    """Whether most of the new words are the old ones, and no change bears on an answer."""
    least = _REPEATED_SHARE * len(new.plain)
    if sum(map(set(old.plain).__contains__, new.plain)) < least:
        return False
    matcher = SequenceMatcher(None, new.plain, old.plain, autojunk=False)
    if sum(block.size for block in matcher.get_matching_blocks()) < least:
        return False
    changes = list(_changes(matcher, new, old))
    changed = _terms(" ".join(said.typed[at] for said, at in changes), query)
    is_asked = any(term.text in changed for term in query.terms)
    return not (is_asked or any(_is_decisive(said, at) for said, at in changes))


def _changes(matcher: SequenceMatcher[str], new: _Said, old: _Said) -> Iterator[tuple[_Said, int]]:
    """Yield the words that differ. What the old passage has beyond the new one's ends does not."""
    for kind, start, end, old_start, old_end in matcher.get_opcodes():
        if kind != "equal" and not (kind == "insert" and start in (0, len(new.plain))):
            yield from ((new, at) for at in range(start, end))
            yield from ((old, at) for at in range(old_start, old_end))


def _is_decisive(said: _Said, at: int) -> bool:
    """Whether a word is a figure, a name, a unit of time, a negation or the like."""
    word, before = said.typed[at], said.typed[at - 1] if at else "."
    if any(map(str.isdigit, word)):
        return before.lower() not in _NUMBERED_PARTS
    return said.plain[at] in _DECISIVE or (word[0].isupper() and before[-1] not in ".!?")


def _terms(text: str, query: Query) -> set[str]:
    return {word.term for word in words(text, query.language)}
