"""Training an index's passage ranker on the user's answer spans. P passages of a document."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.spans import Span
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.options import QUERY_BATCH, SearchOptions
from xlnet_retrieval.ranking import passages
from xlnet_retrieval.ranking.passages import PassageWeights
from xlnet_retrieval.search.matches import Matcher
from xlnet_retrieval.search.passages.chooser import DEPTHS, layout_of
from xlnet_retrieval.search.passages.evidence import gather, passage_query
from xlnet_retrieval.search.passages.excerpts import Layout
from xlnet_retrieval.search.query import Query, Request
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.train.ranker.examples import OnCount
from xlnet_retrieval.train.ranker.passage_fit import PassageExample


def passage_examples(
    index: Index,
    queries: Mapping[str, str],
    spans: Mapping[str, Sequence[Span]],
    progress: OnCount | None = None,
    relaid: Callable[[Layout], Layout] = lambda layout: layout,
) -> dict[str, list[PassageExample]]:
    """Make a training example for each query and each document that answers it.

    `relaid` may give headings to documents that were stored without any.
    """
    names, own, options = list(queries), index.shards.only(), SearchOptions()
    found: dict[str, list[PassageExample]] = {name: [] for name in names}
    for at in range(0, len(names), QUERY_BATCH):
        batch = names[at : at + QUERY_BATCH]
        encodings = index.encoder.engine.encode_queries([queries[name] for name in batch])
        with index.shards.searching([], Selection.of(options), dense=False) as (shards, _):
            requests = {
                name: shards.request(Query(queries[name], shards.language, encoding), options)
                for name, encoding in zip(batch, encodings, strict=True)
            }
        for some in own.each(_examples_in, requests, {name: spans[name] for name in batch}, relaid):
            for name, labelled in some.items():
                found[name] += labelled
        if progress:
            progress("queries", at + len(batch), len(names))
    return found


def answered(weights: PassageWeights, labelled: Sequence[PassageExample]) -> float:
    """Measure how often the right document's best passage overlaps an answer."""
    best = (
        example.answers[passages.score(weights, example.features).argmax()] for example in labelled
    )
    return float(np.mean(list(best)))


def _examples_in(
    shard: Shard,
    requests: Mapping[str, Request],
    spans: Mapping[str, Sequence[Span]],
    relaid: Callable[[Layout], Layout],
) -> dict[str, list[PassageExample]]:
    with shard.views.current(dense=True) as view:
        return {
            name: _examples_of(Matcher(view, request), name, spans[name], relaid)
            for name, request in requests.items()
        }


def _examples_of(
    matcher: Matcher, name: str, spans: Sequence[Span], relaid: Callable[[Layout], Layout]
) -> list[PassageExample]:
    by_document = defaultdict(list)
    for document, start, end in spans:
        by_document[document].append((start, end))
    snapshot, asked, labelled = matcher.snapshot, passage_query(matcher), []
    for document, answers in by_document.items():
        entry = snapshot.entry_in_either_spelling(document)
        if not (entry and matcher.is_encoded(entry)):
            continue
        layout, (starts, ends) = relaid(layout_of(snapshot, entry)), np.array(answers).T
        if starts.max() >= len(layout.text):
            raise InputError(
                f"query {name!r} has a span from {starts.max():,}, but {document!r} has only "
                f"{len(layout.text):,} characters. Count offsets in the text that the index holds",
                param="spans",
            )
        (match,) = matcher.matches([entry])
        evidence = gather(snapshot, asked, match, layout, DEPTHS[0])
        shown = layout.spans[evidence.places]  # (P, 2)
        overlaps = ((shown[:, :1] < ends) & (shown[:, 1:] > starts)).any(axis=1)
        # Half precision, since all the examples are held at once.
        features = (part.astype(np.float16) for part in passages.features(asked.tokens, evidence))
        labelled.append(PassageExample(passages.Features(*features), overlaps))
    return labelled
