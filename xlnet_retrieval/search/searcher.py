"""The four rounds of a search: `statistics`, `candidates`, `evidence` and `hits`.

`Searcher` sends each round to every shard and merges the answers. One index is the case of one
shard. Arguments and answers are plain data, since a shard may be on another machine. B candidates.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from xlnet_retrieval.options import SearchOptions, checked_id
from xlnet_retrieval.ranking.confidence import RIVALS, Standing
from xlnet_retrieval.records import Document, Hit, RankerWeights
from xlnet_retrieval.search.candidates import LIST_DEPTH, Candidates
from xlnet_retrieval.search.evidence import DocumentEvidence, gather_evidence
from xlnet_retrieval.search.hits import PassageHit, document_hits, passage_candidates
from xlnet_retrieval.search.lists import Among, find_candidates
from xlnet_retrieval.search.matches import Fetched, Matcher, NearestLists
from xlnet_retrieval.search.passages.chooser import PassageChooser, Ranked
from xlnet_retrieval.search.passages.copies import Originals, with_twins
from xlnet_retrieval.search.query import Query, Request
from xlnet_retrieval.search.rankers import current_ranker, default_ranker
from xlnet_retrieval.search.selection import Selection, UnknownFields, field_warnings
from xlnet_retrieval.search.several import Name, holder_of, require_one_language, shared_ranker
from xlnet_retrieval.storage.lexical.bm25 import Statistics, Term, summed
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry
from xlnet_retrieval.storage.view import View

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Engine

T = TypeVar("T")

_TEXTS_READ = 3  # to find how a term is spelled


class ShardFacts(NamedTuple):
    """What a search must know of a shard before its first query."""

    language: str
    has_pending: bool
    ranker: RankerWeights | None
    default_ranker: RankerWeights | None  # its model's
    unknown_fields: UnknownFields  # of the filter


class Nearest(NamedTuple):
    """The nearest documents of some queries, and the state of the shard for which they hold."""

    state: object
    lists: NearestLists


class StoredPassage(NamedTuple):
    place: int  # from 0 in its document
    start: int
    end: int
    codes: bytes  # empty if the document is pending


class ViewShard:
    """Answers a search's calls about the documents of one view that pass a selection."""

    def __init__(self, view: View, selection: Selection) -> None:
        self._view, self._snapshot, self._selection = view, view.snapshot, selection
        self._last: Matcher | None = None
        self._fetched = Fetched()

    def facts(self) -> ShardFacts:
        snapshot = self._snapshot
        return ShardFacts(
            snapshot.language(),
            snapshot.pending() > 0,
            current_ranker(snapshot),
            default_ranker(snapshot),
            self._selection.unknown_fields(snapshot),
        )

    def statistics(self, terms: Sequence[Term]) -> Statistics:
        """Count the units, and those that hold each term."""
        return self._view.inverted.statistics(terms)

    def holders(self, terms: Sequence[str]) -> dict[str, int]:
        """Count the documents with each term that any has, selected or not, and even deleted."""
        return self._view.inverted.documents.held(terms)

    def holds(self, term: str, spelling: str | None) -> bool:
        """Whether a selected document has a term. Its best few must also have any `spelling`."""
        found = self._view.inverted.documents.best_by_document([Term(term)], 1, self._among)
        if spelling is None:
            return bool(found)
        entries = self._snapshot.entries(list(found)[:_TEXTS_READ])
        texts = (f"{entry.title} {self._snapshot.text(entry)}".lower() for entry in entries)
        return any(re.search(rf"{spelling}(?<!\w{spelling})\b", text) for text in texts)

    def look_ahead(self, vectors: np.ndarray, depth: int) -> Nearest:
        """Find `depth` near documents for each of the (queries, D) vectors, for `candidates`."""
        assert self._view.vectors is not None
        # Of so few documents, a search scores nearly every passage anyway.
        if len(self._snapshot if self._among is None else self._among) > 2 * depth:
            lists = self._view.vectors.nearest_documents(vectors, depth, self._among)
            keys = ((vector.tobytes(), depth) for vector in vectors)
            self._fetched.nearest = dict(zip(keys, lists, strict=True))
        return Nearest(self._state(), self._fetched.nearest)

    def adopt(self, nearest: Nearest) -> None:
        if nearest.state == self._state():
            self._fetched.nearest = nearest.lists

    def _state(self) -> object:
        snapshot, among = self._snapshot, self._among and hash(tuple(self._among))
        return snapshot.setting(Setting.INDEX_ID), snapshot.watermark(), snapshot.pending(), among

    def candidates(self, request: Request) -> Candidates:
        """The documents that the mode's lists bring, with raw signals under the shared IDF."""
        return find_candidates(self._matcher(request), self._among)

    def evidence(self, request: Request, entries: Sequence[Entry]) -> DocumentEvidence:
        """What the KNRM ranker needs of these encoded documents."""
        return gather_evidence(self._matcher(request), entries)

    def hits(self, request: Request, ranked: Sequence[Ranked]) -> list[Hit]:
        """A hit for each of these documents."""
        chooser = PassageChooser(self._matcher(request))
        return document_hits(chooser, ranked, request.options.passages)

    def passages(self, request: Request, ranked: Sequence[Ranked]) -> list[PassageHit]:
        """The best `k` distinct passages of these documents, and a few to vary them with."""
        chooser, options = PassageChooser(self._matcher(request)), request.options
        originals = Originals(request.query, keep_duplicates=options.keep_duplicates)
        return passage_candidates(chooser, ranked, options.k, originals)

    def entry(self, id: str) -> Entry | None:
        return self._snapshot.entry_in_either_spelling(id)

    def document(self, entry: Entry) -> Document:
        return self._snapshot.document(entry)

    def document_vector(self, entry: Entry) -> bytes | None:
        """Its int8 vector, or None if it is pending."""
        if entry.number > self._snapshot.encoded_up_to():
            return None
        return self._snapshot.document_vectors([entry.number])[0]

    def word_scores(self, request: Request, entries: Sequence[Entry]) -> np.ndarray:
        """What each of the query's terms adds to each document's BM25, as (documents, terms)."""
        level, numbers = self._matcher(request).inverted.documents, [e.number for e in entries]
        by_term = [level.best_by_document([t], len(numbers), numbers) for t in request.query.terms]
        return np.array([[scores.get(number, 0.0) for scores in by_term] for number in numbers])

    def stored_passages(self, request: Request, entry: Entry, rank: int) -> list[StoredPassage]:
        """The passages from which a hit's excerpts grow, best first."""
        chooser, found = PassageChooser(self._matcher(request)), []
        for place in chooser.best_places(entry, rank, request.options.passages):
            number = [entry.first_passage + place]
            ((start, end),) = self._snapshot.offsets(number)
            found.append(StoredPassage(place, start, end, b"".join(self._snapshot.codes(number))))
        return found

    @cached_property
    def _among(self) -> Among:
        return self._selection.among(self._view)

    def _matcher(self, request: Request) -> Matcher:
        if self._last is None or self._last.request.key != request.key:
            self._last = Matcher(self._view, request, self._fetched)
        return self._last


class Searcher:
    """Each shard comes with the name of its index. `engine` has the model of their vectors.

    `each` calls a function for every shard, as `map` does. An executor's asks them at once.
    """

    def __init__(
        self,
        shards: Sequence[tuple[Name, ViewShard]],
        each: Callable[..., Iterable[Any]] = map,
        engine: "Engine | None" = None,
    ) -> None:
        self._names, self.shards = [name for name, _ in shards], [shard for _, shard in shards]
        self._each, self.engine = each, engine

    @cached_property
    def _facts(self) -> list[ShardFacts]:
        return self.ask_all(lambda shard: shard.facts())

    @cached_property
    def language(self) -> str:
        languages = (facts.language for facts in self._facts)
        return require_one_language(dict(zip(self._names, languages, strict=True)))

    def ranker(self) -> RankerWeights | None:
        return shared_ranker([(facts.ranker, facts.default_ranker) for facts in self._facts])

    def warnings(self) -> list[str]:
        """A sentence for each field of the filter that no document has."""
        return field_warnings([facts.unknown_fields for facts in self._facts])

    def request(self, query: Query, options: SearchOptions, **more: Any) -> Request:
        """Make a query's request, with the term statistics of all the shards."""
        statistics = None
        if len(self.shards) > 1:
            statistics = summed(self.ask_all(lambda shard: shard.statistics(query.terms)))
        has_pending = any(facts.has_pending for facts in self._facts)
        return Request(query, options, statistics, has_pending, **more)

    def look_ahead(self, queries: Sequence[Query], options: SearchOptions) -> list[Nearest]:
        """Have each shard search its vectors for all these queries at once, and keep the lists."""
        if options.mode == "bm25" or options.k is None:
            return []
        vectors = np.stack([query.encoded.vector for query in queries])
        depth = max(int(options.k), LIST_DEPTH)
        return self.ask_all(lambda shard: shard.look_ahead(vectors, depth))

    def adopt(self, nearest: Sequence[Nearest]) -> None:
        """Keep the lists that another process has got from `look_ahead`."""
        for shard, own in zip(self.shards, nearest, strict=False):
            shard.adopt(own)

    def candidates(self, request: Request) -> Candidates:
        parts = self.ask_all(lambda shard: shard.candidates(request))
        return Candidates.joined(
            [replace(part, shards=part.shards + at) for at, part in enumerate(parts)]
        )

    def evidence(self, request: Request, chosen: Candidates) -> DocumentEvidence:
        parts, order = self.ask_about(
            chosen, lambda shard, rows: shard.evidence(request, chosen.entries[rows].tolist())
        )
        return DocumentEvidence(
            *(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True))
        )

    def hits(self, request: Request, ranked: Candidates, sharpness: float = 1.0) -> list[Hit]:
        """A hit for each of the best `k` documents. `sharpness` makes logits of their scores."""
        # Only a passage's confidence needs them.
        standings = (
            _standings(ranked, sharpness) if request.options.passages else repeat(Standing())
        )
        ranked = ranked[: request.options.k]
        documents = list(map(Ranked, ranked.entries, ranked.scores.tolist(), count(), standings))
        parts, order = self.ask_about(
            ranked, lambda shard, rows: shard.hits(request, [documents[at] for at in rows])
        )
        hits = [hit for part in parts for hit in part]
        return list(map(self._named, (hits[at] for at in order.tolist()), ranked.shards))

    def passages(self, request: Request, ranked: Candidates, sharpness: float) -> list[PassageHit]:
        """Each shard's best distinct passages, all in one order. Their scores are logits."""
        ranked, twins = _without_twins(ranked, keep=request.options.keep_duplicates)
        logits = (ranked.scores * sharpness).tolist()
        documents = list(
            map(Ranked, ranked.entries, logits, count(), _standings(ranked, sharpness))
        )
        parts, _ = self.ask_about(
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

    def find(self, id: str, name: Name = None) -> tuple[int, Entry]:
        """The position of the shard that holds a document, and its entry."""
        id = checked_id(id)
        entries = self.ask_all(lambda shard: shard.entry(id))
        holders = {self._names[at]: at for at, entry in enumerate(entries) if entry}
        held = {n: entries[holders[n]] if n in holders else None for n in self._names}
        name, entry = holder_of(id, held, name)
        return holders[name], entry

    def ask_all(self, call: Callable[[ViewShard], T]) -> list[T]:
        return list(self._each(call, self.shards))

    def ask_about(
        self, chosen: Candidates, call: Callable[[ViewShard, np.ndarray], T]
    ) -> tuple[list[T], np.ndarray]:
        """Ask each shard about its own rows, if it has any.

        The (B,) order takes the answers, laid end to end, back to the order of `chosen`.
        """
        asked = sorted(set(chosen.shards.tolist()))
        rows = [np.flatnonzero(chosen.shards == at) for at in asked]
        answers = list(self._each(call, [self.shards[at] for at in asked], rows))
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


def _standings(ranked: Candidates, sharpness: float) -> Iterator[Standing]:
    """Each candidate's logit beside those of the best."""
    logits = (ranked.scores * sharpness).tolist()
    rivals: dict[bytes, float] = {}
    for entry, logit in zip(ranked.entries, logits, strict=True):
        rivals.setdefault(entry.content_hash, logit)
        if len(rivals) == RIVALS:
            break
    first, last = max(logits, default=0.0), min(rivals.values(), default=0.0)
    return (Standing(first - logit, logit - last, len(rivals)) for logit in logits)
