"""What indexes that are searched as one must share, and which of them holds a document."""

from collections.abc import Mapping, Sequence

from xlnet_retrieval.errors import InputError, MissingDocumentError
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.storage.snapshot import Entry

Name = str | None  # of an index among several


def shared_ranker(
    rankers: Sequence[tuple[RankerWeights | None, RankerWeights | None]],
) -> RankerWeights | None:
    """From each index's ranker and its model's: the one that all have, or else the model's."""
    first, default = rankers[0]
    return first if all(ranker == first for ranker, _ in rankers) else default


def require_one_language(languages: Mapping[Name, str]) -> str:
    (first, language), *others = languages.items()
    for name, other in others:
        if other != language:
            raise InputError(
                f"{name} cannot be searched with {first}: its language is {other}, not {language}. "
                f"Search them apart, or run: xlnet-retrieve index --index {name} "
                f"--language {language}",
                path=name,
                param="index",
            )
    return language


def holder_of(id: str, entries: Mapping[Name, Entry | None], name: Name) -> tuple[Name, Entry]:
    """From each index's entry for an id: the one that is meant, where `name` may say which."""
    if name is not None and name not in entries:
        known = " or ".join(repr(each) for each in entries if each is not None)
        advice = f"use {known}" if known else "leave it out, since only one index is open"
        raise InputError(f"no open index is named {name!r}; {advice}", param="index")
    found = [(n, entry) for n, entry in entries.items() if entry and name in (None, n)]
    if not found:
        where = "no index has a" if name is None and len(entries) > 1 else "the index has no"
        raise MissingDocumentError(f"{where} document {id[:200]!r}", param="id")
    if len(found) > 1:
        names = " and ".join(repr(name) for name, _ in found)
        raise InputError(
            f"{names} each have a document {id!r}; say which index, or open only one", param="index"
        )
    return found[0]
