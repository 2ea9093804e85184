"""Training examples for a ranker, one a query. B candidates, F features, K kernels."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import knrm, plain
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.search import pipeline, rerank
from xlnet_retrieval.search.candidates import LIST_DEPTH
from xlnet_retrieval.search.plain_features import plain_features, query_vectors
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.text import well_formed

OnCount = Callable[[str, int, int], object]  # what is counted, how many are done, and of how many


@dataclass(frozen=True)
class Example:
    """A judged query's candidates, with their features and grades."""

    query: str
    documents: list[str]  # the candidates, in `hybrid`'s order
    below: list[str]  # those that the ranker does not see
    features: np.ndarray  # (B, F)
    grades: np.ndarray  # (B,)
    length: float
    kernels: np.ndarray | None = None  # (B, K) the plain ranker's features

    def table(self, weights: RankerWeights) -> np.ndarray:
        table = self.kernels if weights.is_plain else self.features
        assert table is not None
        return table

    def ranked_by(self, weights: RankerWeights) -> dict[str, float]:
        scores = knrm.score(weights, self.table(weights), self.length).tolist()
        lower = {name: min(scores) - place for place, name in enumerate(self.below, 1)}
        return dict(zip(self.documents, scores, strict=True)) | lower


def examples(
    index: Index,
    queries: Mapping[str, str],
    qrels: Mapping[str, Mapping[str, int]],
    depth: int,
    given: Mapping[str, Sequence[str]] | None = None,
    progress: OnCount | None = None,
) -> list[Example]:
    """Collect each query's candidates, from the index or the `given` run, with their features."""
    found = []
    names = [name for name in queries if given is None or name in given]
    for done, name in enumerate(names, 1):
        among = None if given is None else given[name]
        options = SearchOptions(
            k=max(depth, LIST_DEPTH),
            mode="hybrid",
            passages=0,
            among=None if among is None else tuple(among),
        )
        texts, selection = [well_formed(queries[name])], Selection.of(options)
        with index.shards.searching(texts, selection, dense=True) as (shards, (query,)):
            request, ranked = pipeline.rank(shards, query, options, None)
            ranked = ranked[ranked.encoded][: options.k]
            if top := ranked[:depth]:
                ids = [entry.id for entry in ranked.entries]
                below = ids[depth:] if among is None else [d for d in among if d not in ids]
                grades = np.array([max(0, qrels[name].get(d, 0)) for d in ids[:depth]])
                features = rerank.features(shards, request, top)
                found.append(Example(name, ids[:depth], below, features, grades, query.length))
        if progress:
            progress("queries", done, len(names))
    return found


def with_plain_features(
    index: Index, found: Sequence[Example], queries: Mapping[str, str], progress: OnCount | None
) -> list[Example]:
    """Add plain K-NRM's kernel features to the examples, encoding each document only once."""
    engine = index.encoder.engine
    vectors = [query_vectors(engine, queries[e.query]) for e in found]
    tables = [np.zeros((len(e.documents), len(plain.FEATURES))) for e in found]
    places = defaultdict(list)
    for number, example in enumerate(found):
        for row, name in enumerate(example.documents):
            places[name].append((number, row))
    for done, (name, wanted) in enumerate(places.items(), 1):
        if document := index.get(name):
            rows = plain_features(engine, document, [vectors[number] for number, _ in wanted])
            for (number, row), features in zip(wanted, rows, strict=True):
                tables[number][row] = features
        if progress:
            progress("documents", done, len(places))
    return [replace(e, kernels=table) for e, table in zip(found, tables, strict=True)]
