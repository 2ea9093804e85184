"""Several shards as one: each round of a search goes to all of them, and the answers are merged.

One index is the case of one shard. B candidates.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from xlnet_retrieval.errors import InputError, MissingDocumentError
from xlnet_retrieval.options import SearchOptions, checked_id
from xlnet_retrieval.ranking.confidence import RIVALS, Standing
from xlnet_retrieval.records import Document, Hit, RankerWeights
from xlnet_retrieval.search.candidates import LIST_DEPTH, Candidates
from xlnet_retrieval.search.evidence import Evidence
from xlnet_retrieval.search.hits import Candidate
from xlnet_retrieval.search.passages.chooser import Ranked
from xlnet_retrieval.search.passages.copies import Originals, with_twins
from xlnet_retrieval.search.query import Query
from xlnet_retrieval.search.request import Request
from xlnet_retrieval.search.selection import field_warnings
from xlnet_retrieval.search.shard import Facts, Nearest, StoredPassage, ViewShard
from xlnet_retrieval.storage.lexical.bm25 import summed
from xlnet_retrieval.storage.snapshot import Entry

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine

T = TypeVar("T")
Name = str | None  # of an index among several


class Shards:
    """Each shard comes with the name of its index. `engine` has the model of their vectors.

    `each` calls a function for every shard, as `map` does. An executor's asks them at once.
    """

    def __init__(
        self,
        shards: Sequence[tuple[Name, ViewShard]],
        each: Callable[..., Iterable[Any]] = map,
        engine: "Engine | None" = None,
    ) -> None:
        self._names, self._shards = [name for name, _ in shards], [shard for _, shard in shards]
        self._each, self.engine = each, engine

    @cached_property
    def _facts(self) -> list[Facts]:
        return self._ask_all(lambda shard: shard.facts())

    @cached_property
    def language(self) -> str:
        languages = (facts.language for facts in self._facts)
        return require_one_language(dict(zip(self._names, languages, strict=True)))

    def ranker(self) -> RankerWeights | None:
        return shared_ranker([(facts.ranker, facts.default_ranker) for facts in self._facts])

    def warnings(self) -> list[str]:
        """A sentence for each field of the filter that no document has."""
        return field_warnings([facts.unknown_fields for facts in self._facts])

    def holders(self, terms: Sequence[str]) -> Counter[str]:
        """As `ViewShard.holders`, summed."""
        counts = self._ask_all(lambda shard: shard.holders(terms))
        return sum(map(Counter, counts), Counter())

    def holds(self, term: str, spelling: str | None) -> bool:
        return any(self._ask_all(lambda shard: shard.holds(term, spelling)))

    def request(self, query: Query, options: SearchOptions, **more: Any) -> Request:
        """Make a query's request, with the term statistics of all the shards."""
        statistics = None
        if len(self._shards) > 1:
            statistics = summed(self._ask_all(lambda shard: shard.statistics(query.terms)))
        has_pending = any(facts.has_pending for facts in self._facts)
        return Request(query, options, statistics, has_pending, **more)

    def look_ahead(self, queries: Sequence[Query], options: SearchOptions) -> list[Nearest]:
        """Have each shard search its vectors for all these queries at once, and keep the lists."""
        if options.mode == "bm25" or options.k is None:
            return []
        vectors = np.stack([query.encoded.vector for query in queries])
        count = max(int(options.k), LIST_DEPTH)
        return self._ask_all(lambda shard: shard.look_ahead(vectors, count))

    def adopt(self, nearest: Sequence[Nearest]) -> None:
        """Keep the lists that another process has got from `look_ahead`."""
        for shard, own in zip(self._shards, nearest, strict=False):
            shard.adopt(own)

    def candidates(self, request: Request) -> Candidates:
        parts = self._ask_all(lambda shard: shard.candidates(request))
        return Candidates.joined(
            [replace(part, shards=part.shards + at) for at, part in enumerate(parts)]
        )

    def evidence(self, request: Request, chosen: Candidates) -> Evidence:
        parts, order = self._ask_about(
            chosen, lambda shard, rows: shard.evidence(request, chosen.entries[rows].tolist())
        )
        return Evidence(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))

    def word_scores(self, request: Request, chosen: Candidates) -> np.ndarray:
        parts, order = self._ask_about(
            chosen, lambda shard, rows: shard.word_scores(request, chosen.entries[rows].tolist())
        )
        return np.asarray(np.concatenate(parts)[order])

    def hits(self, request: Request, ranked: Candidates, sharpness: float = 1.0) -> list[Hit]:
        """A hit for each of the best `k` documents. `sharpness` makes logits of their scores."""
        documents = _as_ranked(ranked, sharpness, request.options.k)
        ranked = ranked[: request.options.k]
        scores = ranked.scores.tolist()
        documents = [d._replace(score=score) for d, score in zip(documents, scores, strict=True)]
        parts, order = self._ask_about(
            ranked, lambda shard, rows: shard.hits(request, [documents[at] for at in rows])
        )
        hits = [hit for part in parts for hit in part]
        return list(map(self._named, (hits[at] for at in order.tolist()), ranked.shards))

    def passages(self, request: Request, ranked: Candidates, sharpness: float) -> list[Candidate]:
        """Each shard's best distinct passages, all in one order. Their scores are logits."""
        ranked, twins = _without_twins(ranked, keep=request.options.keep_duplicates)
        documents = _as_ranked(ranked, sharpness, None)
        parts, _ = self._ask_about(
            ranked, lambda shard, rows: shard.passages(request, [documents[at] for at in rows])
        )
        named = (
            one._replace(hit=self._named(one.hit, ranked.shards[one.rank]))
            for part in parts
            for one in part
        )
        found = sorted(named, key=lambda one: (-one.hit.score, one.rank))
        hits = [one.hit for one in found]
        if len(parts) > 1:
            originals = Originals(request.query, keep_duplicates=request.options.keep_duplicates)
            found, hits = [one for one in found if not originals.add(one.hit)], originals.hits
        return [one._replace(hit=with_twins(h, twins)) for one, h in zip(found, hits, strict=True)]

    def _named(self, hit: Hit, shard: int) -> Hit:
        return hit if self._names[shard] is None else replace(hit, index=self._names[shard])

    def stored_passages(
        self, request: Request, ranked: Candidates, rank: int
    ) -> list[StoredPassage]:
        one = Ranked(ranked.entries[rank], float(ranked.scores[rank]), rank)
        return self._shards[int(ranked.shards[rank])].stored_passages(request, one)

    def find(self, id: str, name: Name = None) -> tuple[int, Entry]:
        """The position of the shard that holds a document, and its entry."""
        id = checked_id(id)
        entries = self._ask_all(lambda shard: shard.entry(id))
        holders = {self._names[at]: at for at, entry in enumerate(entries) if entry}
        held = {n: entries[holders[n]] if n in holders else None for n in self._names}
        name, entry = holder_of(id, held, name)
        return holders[name], entry

    def document(self, shard: int, entry: Entry) -> Document:
        return self._shards[shard].document(entry)

    def document_vector(self, shard: int, entry: Entry) -> bytes | None:
        return self._shards[shard].document_vector(entry)

    def _ask_all(self, call: Callable[[ViewShard], T]) -> list[T]:
        return list(self._each(call, self._shards))

    def _ask_about(
        self, chosen: Candidates, call: Callable[[ViewShard, np.ndarray], T]
    ) -> tuple[list[T], np.ndarray]:
        """Ask each shard about its own rows, if it has any.

        The (B,) order takes the answers, laid end to end, back to the order of `chosen`.
        """
        asked = sorted(set(chosen.shards.tolist()))
        rows = [np.flatnonzero(chosen.shards == at) for at in asked]
        answers = list(self._each(call, [self._shards[at] for at in asked], rows))
        return answers, chosen.shards.argsort(kind="stable").argsort()


def _without_twins(ranked: Candidates, *, keep: bool) -> tuple[Candidates, dict[str, list[str]]]:
    """Keep the first of the documents that are the very same, and map its id to the others'."""
    if keep or len({entry.content_hash for entry in ranked.entries}) == len(ranked):
        return ranked, {}
    rows: dict[bytes, list[int]] = {}
    for row, entry in enumerate(ranked.entries):
        rows.setdefault(entry.content_hash, []).append(row)
    ids = ([entry.id for entry in ranked.entries[some]] for some in rows.values())
    return ranked[[some[0] for some in rows.values()]], {id: rest for id, *rest in ids if rest}


def _as_ranked(ranked: Candidates, sharpness: float, count: int | None) -> list[Ranked]:
    """The first `count` candidates, each with its logit and its standing among the best."""
    logits = (ranked.scores * sharpness).tolist()
    rivals: dict[bytes, float] = {}
    for entry, logit in zip(ranked.entries, logits, strict=True):
        rivals.setdefault(entry.content_hash, logit)
        if len(rivals) == RIVALS:
            break
    first, last = max(logits, default=0.0), min(rivals.values(), default=0.0)
    standings = (Standing(first - logit, logit - last, len(rivals)) for logit in logits)
    return list(map(Ranked, ranked.entries[:count], logits, range(len(ranked)), standings))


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
        raise MissingDocumentError(f"{where} document {id!r}", param="id")
    if len(found) > 1:
        names = " and ".join(repr(name) for name, _ in found)
        raise InputError(
            f"{names} each have a document {id!r}; say which index, or open only one", param="index"
        )
    return found[0]
