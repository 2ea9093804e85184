import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from tiny_models import PROSE
from tiny_runs import run

from xlnet_retrieval import Encoder
from xlnet_retrieval.train.topics import topic_table, topic_vectors


def test_with_topics_enough_texts_compare_as_by_tf_idf():
    rng = np.random.default_rng(0)
    texts = [rng.zipf(1.3, 50) % 90 for _ in range(12)]
    counts = np.array([np.bincount(ids, minlength=100) for ids in texts])
    weighted = np.log1p(counts) * np.log(13 / np.maximum((counts > 0).sum(axis=0), 1))

    vectors = topic_vectors(topic_table(texts, 100, 40), texts)

    assert vectors @ vectors.T == pytest.approx(cosine_similarity(weighted), abs=1e-4)


def test_tokens_that_keep_the_same_company_are_alike_though_they_never_meet():
    texts = [np.array([first, 5 + first // 2] * 3) for first in range(4)]

    one, same, other = topic_vectors(topic_table(texts, 7, 2), np.array([[0], [1], [2]]))

    assert (one @ same, one @ other) == pytest.approx((1, 0), abs=1e-4)


def test_the_topic_term_lets_a_pretrained_model_find_a_passage_by_its_other_half(tmp_path):
    words = PROSE.split()
    runs = [words[at : at + 60] for at in range(0, len(words) - 60, 60)]

    def found(topics):
        run(tmp_path / str(topics), steps=30, checkpoint_every=30, evaluate_every=30, topics=topics)
        encoder = Encoder.load(tmp_path / str(topics))
        queries, texts = (encoder.embed([" ".join(r[n::2]) for r in runs]) for n in range(2))
        scores = queries @ texts.T
        return np.mean(1 / (scores >= scores.diagonal()[:, None]).sum(axis=1))

    assert found(10) > 1.5 * found(0)
