"""How the fusion follows the documents' length."""

import random
from types import SimpleNamespace

import pytest
from tiny_models import PROSE

from xlnet_retrieval import Document, Index
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.search import rankers
from xlnet_retrieval.storage.schema import Setting


@pytest.mark.parametrize(("words", "count", "is_short"), [(20, 40, True), (2500, 3, False)])
def test_short_documents_get_feedback_and_a_long_query_keeps_its_vectors(
    ranking_encoder, tmp_path, words, count, is_short
):
    rng, vocabulary = random.Random(0), PROSE.split()
    query = " ".join(rng.choices(vocabulary, k=80))
    with Index.create(tmp_path, ranking_encoder) as index:
        index.add(
            Document(str(n), " ".join(rng.choices(vocabulary, k=words))) for n in range(count)
        )
        added = {
            mode: [
                {
                    signal.name: signal.added
                    for signal in index.explain(query, id, mode=mode).signals
                }
                for id in map(str, range(count))
            ]
            for mode in ("hybrid", "knrm")
        }

    for signals in added.values():
        assert any(each["feedback"] for each in signals) == is_short
    spread = sum(each["document_bm25"] ** 2 for each in added["hybrid"]) / count
    assert (spread**0.5 < fusion.weights(0)[0]) == is_short


def test_an_earlier_model_s_ranker_gains_feedback_and_a_trained_one_stays_as_it_is():
    stored = {"format_version": 1, "features": {"dense": [1.0, 2.0]}}
    snapshot = SimpleNamespace(setting={Setting.RANKER: stored, Setting.TRAINED_RANKER: stored}.get)

    assert rankers.default_ranker(snapshot).features == {"dense": (1, 2), "feedback": (0.5, 0.5)}
    assert rankers.current_ranker(snapshot).features == {"dense": (1, 2)}
