"""Which documents a search may return: those that pass its filter and hold its phrases."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from itertools import chain, islice, zip_longest
from typing import NamedTuple, Self

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.storage.filter_syntax import Node, fields_of, parse_filter
from xlnet_retrieval.storage.filters import is_title
from xlnet_retrieval.storage.lexical.phrases import Phrase
from xlnet_retrieval.storage.snapshot import Entry, Snapshot
from xlnet_retrieval.storage.view import View
from xlnet_retrieval.text import composed

logger = logging.getLogger(__name__)

_phrase = lru_cache(maxsize=16)(Phrase)
_MOST_FIELDS_LISTED = 12
_MOST_OCCURRENCES = 2000  # in one document, among which its passages are chosen


def phrase_spans(phrases: Iterable[str], language: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the phrases occur in a text, taking each phrase in turn."""
    turns = zip_longest(*(_phrase(phrase, language).spans(text) for phrase in phrases))
    return islice(filter(None, chain.from_iterable(turns)), _MOST_OCCURRENCES)


class UnknownFields(NamedTuple):
    """The fields of a filter that no document of an index has, and the fields that it does have."""

    names: list[str]
    known: list[str]


def field_warnings(indexes: Sequence[UnknownFields]) -> list[str]:
    """A sentence for each field that none of the indexes has, with the nearest names."""
    known = list(dict.fromkeys(name for index in indexes for name in index.known))
    unknown = (name for name in indexes[0].names if all(name in i.names for i in indexes))
    return [_unknown_field(name, known) for name in unknown]


@dataclass(frozen=True)
class Selection:
    where: Node | None
    phrases: tuple[str, ...]
    ids: tuple[str, ...] | None = None
    _logged: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def of(cls, options: SearchOptions) -> Self:
        """Parse the filter, so that a bad one is refused before a model is loaded."""
        try:
            given = options.where
            where = None if given is None else parse_filter(given, options.max_filter_depth)
        except InputError as error:
            error.param = "where"
            raise
        return cls(where, options.phrase, options.among)

    def among(self, view: View) -> list[int] | None:
        """The numbers of the documents that pass, or None if nothing is asked of them."""
        numbers = self._passing(view)
        if self.ids is None:
            return numbers
        entries = filter(None, map(view.snapshot.entry_in_either_spelling, self.ids))
        named = {entry.number for entry in entries}
        return sorted(named if numbers is None else named.intersection(numbers))

    def warn(self, warnings: Iterable[str]) -> None:
        """Log each warning once, though a run asks again for each batch of queries."""
        for warning in warnings:
            if warning not in self._logged:
                self._logged.add(warning)
                logger.warning("%s", warning)

    def unknown_fields(self, snapshot: Snapshot) -> UnknownFields:
        named = fields_of(self.where) if self.where else []
        named = [name for name in named if name != ("id",) and not is_title(name)]
        if not named:
            return UnknownFields([], [])
        known = [each.name for each in snapshot.fields()]
        keys = set(map(_field_key, known))
        names = (".".join(parts) for parts in named)
        return UnknownFields([name for name in names if _field_key(name) not in keys], known)

    def _passing(self, view: View) -> list[int] | None:
        snapshot = view.snapshot
        numbers = snapshot.matching(self.where) if self.where else None
        if not self.phrases:
            return numbers
        phrases = [_phrase(text, snapshot.language()) for text in self.phrases]
        # The inverted index keeps no positions, so it only narrows down the texts to read.
        if terms := {term for phrase in phrases for term in phrase.terms()}:
            numbers = list(view.inverted.documents.holding_all(terms, numbers))
        elif numbers is None:
            numbers = snapshot.matching(None)

        def holds_all(entry: Entry) -> bool:
            text = snapshot.text(entry)
            return all(phrase.is_in(entry.title) or phrase.is_in(text) for phrase in phrases)

        return [entry.number for entry in snapshot.entries(numbers) if holds_all(entry)]


def _field_key(name: str) -> bytes:
    """Spell a field's name as filters compare it: only the case of A to Z is ignored."""
    return composed(name).encode().lower()


def _unknown_field(name: str, known: list[str]) -> str:
    spelled = {other.casefold(): other for other in ("id", "title", *known)}
    if near := get_close_matches(name.casefold()[:100], spelled, n=3):
        advice = f"Did you mean {' or '.join(repr(spelled[other]) for other in near)}?"
    else:
        listed = ", ".join(map(repr, list(spelled.values())[:_MOST_FIELDS_LISTED]))
        more = len(spelled) - _MOST_FIELDS_LISTED
        advice = f"The fields are {listed}" + (f" and {more:,} more" if more > 0 else "")
    return f"No document has the filter's field {name[:100]!r}. {advice}"
