"""Pooled matches, against the plain matrix of all matches in float64."""

import numpy as np
import pytest

from xlnet_retrieval.ranking import passage_matches
from xlnet_retrieval.ranking.passage_matches import pooled_matches
from xlnet_retrieval.ranking.passages import Evidence, QueryTokens, features, features_of_each


def passages_near(query, count, rng):
    """The (tokens, 128) bits of passages of 1 to 20 tokens, some of which match well."""
    tokens = (query[rng.integers(len(query), size=n)] for n in rng.integers(1, 21, count))
    return [t + rng.normal(size=t.shape) * rng.uniform(0, 4, (len(t), 1)) > 0 for t in tokens]


def packed(passages):
    return [np.packbits(bits).tobytes() for bits in passages]


@pytest.mark.parametrize(("tokens", "count"), [(1, 1), (1, 9), (2, 30), (13, 1), (16, 30)])
def test_pooling_agrees_with_the_whole_matrix(tokens, count, monkeypatch):
    monkeypatch.setattr(passage_matches, "_SIDE_BY_SIDE", 100)
    rng = np.random.default_rng(count)
    query = rng.normal(size=(tokens, 128)).astype(np.float32)
    passages, opens = passages_near(query, count, rng), np.arange(count) % 7 == 0

    found = np.array(pooled_matches(query, packed(passages), opens))

    scaled, last = query / np.abs(query).sum(axis=1, keepdims=True), None
    for at, bits in enumerate(passages):
        matches = scaled @ (2.0 * bits - 1).T
        before = np.column_stack([np.zeros(tokens) if opens[at] else last, matches[:, :-1]])
        bigrams = (matches + np.vstack([np.zeros(len(bits)), before[:-1]])) / 2
        near = (1 - np.abs(matches - 0.8) / 0.4).clip(0)
        expected = [matches.max(1), matches.mean(1), bigrams.max(1), near.sum(1)]
        np.testing.assert_allclose(found[:3, :, at], expected[:3], atol=0.01)
        np.testing.assert_allclose(found[3, :, at], expected[3], atol=0.05)  # a sum of roundings
        last = matches[:, -1]


def test_a_document_s_features_do_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(6, 128)).astype(np.float32)
    query = QueryTokens(vectors, rng.random(6), rng.random(6) > 0.5)
    documents = [
        Evidence(
            np.arange(count),
            packed(passages_near(vectors, count, rng)),
            *rng.random((2, count)),
            rng.random((6, count), np.float32),
            rng.random(count),
        )
        for count in (5, 1, 40, 2)
    ]

    for document, together in zip(documents, features_of_each(query, documents), strict=True):
        for ours, alone in zip(together, features(query, document), strict=True):
            np.testing.assert_array_equal(ours, alone)
