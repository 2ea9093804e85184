import math

import numpy as np
import pytest

from xlnet_retrieval.ranking import feedback, fusion, kernels, knrm
from xlnet_retrieval.ranking.token_matches import match_matrix
from xlnet_retrieval.train.ranker.fit import CandidateList, fit_ranker


def code(vectors):
    return np.packbits(vectors > 0, axis=1).tobytes()


def test_soft_counts_follow_the_paper_s_formula():
    matches = np.random.default_rng(0).uniform(-1, 1, (3, 20))
    expected = [
        [
            sum(math.exp(-((m - mean) ** 2) / (2 * width**2)) for m in row)
            for mean, width in zip(kernels.MEANS, (0.05, *[0.1] * 10), strict=True)
        ]
        for row in matches
    ]

    np.testing.assert_allclose(kernels.soft_counts(matches), expected, atol=1e-9)
    assert len(kernels.MEANS) == 11


@pytest.mark.parametrize("cosine", [1.0, 0.7, 0.3, 0.0, -0.5])
def test_sign_codes_estimate_the_cosine(cosine):
    query, noise = np.random.default_rng(0).normal(size=(2, 400, 128)).astype(np.float32)
    text = cosine * query + math.sqrt(1 - cosine**2) * noise

    matches = match_matrix(query, code(text))

    assert float(matches.diagonal().mean()) == pytest.approx(cosine, abs=0.02)
    exact = query / np.abs(query).sum(axis=1, keepdims=True) @ np.sign(text).T
    np.testing.assert_allclose(matches, exact, atol=0.008)  # one level


def test_features_tell_matches_together_from_matches_apart():
    query = np.random.default_rng(0).normal(size=(2, 128)).astype(np.float32)
    candidates = [[code(query)], [code(query[:1]), code(query[1:])]]

    table = knrm.match_features(query, np.array([0.5, 0.5]), candidates)

    columns = dict(zip(knrm.MATCH_FEATURES, table.T, strict=True))
    np.testing.assert_allclose(columns["best_match"], [1, 1], atol=1e-6)
    np.testing.assert_allclose(columns["best_match_in_one_passage"], [1, 0.5], atol=0.1)
    np.testing.assert_allclose(columns["kernel_+1.0"], math.log(2), atol=0.005)


def test_features_tell_order_and_nearness_at_any_query_length(monkeypatch):
    rng = np.random.default_rng(0)
    query, filler = (rng.normal(size=(n, 128)).astype(np.float32) for n in (4, 20))
    texts = (query, query[::-1], np.concatenate([query[:2], filler, query[2:]]))
    candidates = [[code(text)] for text in texts]
    importance = np.array([0.5, 0, 0, 0.5])

    table = knrm.match_features(query, importance, candidates)
    monkeypatch.setattr(knrm, "_QUERY_TOKENS_AT_ONCE", 1)
    in_parts = knrm.match_features(query, importance, candidates)

    columns = dict(zip(knrm.MATCH_FEATURES, table.T, strict=True))
    np.testing.assert_allclose(columns["best_bigram"][:2], [1, 0.5], atol=0.1)
    np.testing.assert_allclose(columns["best_match_nearby"], [1, 1, 0.55], atol=0.1)
    np.testing.assert_allclose(in_parts, table, atol=1e-5)


def spelt_out(query, weights, passages):
    """One candidate's match features, by their definitions."""
    scaled = query / np.abs(query).sum(axis=1, keepdims=True)
    parts = [scaled @ np.sign(passage).T for passage in passages]
    matches = np.hstack(parts)
    best, length = matches.max(axis=1), matches.shape[1]
    windows = [matches[:, at : at + 16] for at in range(0, max(length - 16, 0) + 1, 2)]
    pair_weights = np.sqrt((weights[:-1] + 0.01) * (weights[1:] + 0.01))
    bigram = 0
    if min(matches.shape) > 1:
        pairs = (matches[:-1, :-1] + matches[1:, 1:]).max(axis=1) / 2
        bigram = np.average(pairs, weights=pair_weights)
    return [
        weights @ best,
        weights @ best**3,
        max(weights @ part.max(axis=1) for part in parts),
        max(weights @ window.max(axis=1) for window in windows),
        bigram,
        *(
            weights @ np.log1p(np.exp(-((matches - mean) ** 2) / (2 * width**2)).sum(axis=1))
            for mean, width in zip(kernels.MEANS, (0.05, *[0.1] * 10), strict=True)
        ),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_candidate_s_features_are_its_own_in_any_batch(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(knrm, "_MATCHES_AT_ONCE", rng.choice([1, 300, 10**6]))
    query = rng.normal(size=(rng.choice([1, 2, 7]), 128)).astype(np.float32)
    weights = rng.dirichlet(np.ones(len(query)))
    texts = [
        [rng.normal(size=(size, 128)) for size in rng.choice([1, 2, 15, 16, 17, 40], passages)]
        for passages in rng.integers(0, 4, 9)
    ]
    candidates = [list(map(code, text)) for text in texts]

    table = knrm.match_features(query, weights, candidates)

    expected = [spelt_out(query, weights, text) if text else [0] * 16 for text in texts]
    np.testing.assert_allclose(table[:, :5], np.array(expected)[:, :5], atol=0.01)
    np.testing.assert_allclose(table, expected, atol=0.06)  # a bin of 0.016 on a kernel's slope
    alone = [knrm.match_features(query, weights, [codes])[0] for codes in candidates]
    np.testing.assert_allclose(table, alone, atol=1e-5)


def test_a_hair_s_difference_in_cosine_does_not_outvote_a_word_match():
    signals = fusion.Signals(np.array([1.0, 0]), np.array([1.0, 0]), np.array([0.300, 0.302]))

    first, second = fusion.standardise(signals) @ fusion.weights(0.0)[:-1]

    assert first > second


def test_the_fit_finds_which_feature_matters_at_which_query_length():
    rng = np.random.default_rng(0)

    def example(length):
        table = rng.normal(size=(rng.integers(5, 12), len(knrm.FEATURES)))
        telling = table[:, 5 if length else 0]
        return CandidateList(table, (telling == telling.max()).astype(int), length)

    weights = fit_ranker([example(n % 2) for n in range(300)], knrm.FEATURES, penalty=0.003)

    unseen = [example(n % 2) for n in range(200)]
    right = [e.grades[knrm.score(weights, e.features, e.length).argmax()] for e in unseen]
    assert np.mean(right) > 0.8


def test_neighbours_favour_what_is_like_the_best_of_the_other_candidates():
    vectors = np.array([[1.0, 0], [0, 1], [1, 0], [0, 1]])

    likeness = feedback.neighbours(vectors, np.array([3.0, 0, -1, -1]))

    assert likeness[2] > 0.99 > 0.01 > likeness[3]
    assert likeness[0] < 0.2  # its own score counts for nothing
    assert feedback.neighbours(vectors[:1], np.zeros(1)) == [0]


def test_feedback_lifts_what_is_like_the_best_candidates_in_any_order():
    rng = np.random.default_rng(0)
    on_topic = np.arange(120) % 4 == 0
    vectors = rng.normal(size=(120, 32)) + 3 + on_topic[:, None] * rng.normal(size=32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = np.where(on_topic & (np.arange(120) < 40), 3.0, 0.0)

    likeness = feedback.rocchio(vectors, scores)

    assert likeness[on_topic].min() > likeness[~on_topic].max()
    order = rng.permutation(120)
    np.testing.assert_allclose(feedback.rocchio(vectors[order], scores[order]), likeness[order])
    assert abs(feedback.rocchio(vectors[:5], scores[:5])).max() < 0.2
    assert feedback.rocchio(vectors[:1], scores[:1]) == [0]
