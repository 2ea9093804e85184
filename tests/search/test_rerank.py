import random

import pandas as pd
import pytest
from tiny_models import DEMO, PROSE

from xlnet_retrieval import ConfigError, Document, Encoder, Index, InputError, read_corpus
from xlnet_retrieval.encoder import cache
from xlnet_retrieval.search.texts import rerank


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 7), (2, 130)])
def test_scores_and_passages_are_those_of_a_search(seed, count, ranking_encoder, tmp_path):
    rng, words = random.Random(seed), PROSE.split()
    texts = [" ".join(rng.sample(words, rng.randint(3, 3 + 400 // count))) for _ in range(count)]
    query = " ".join(rng.sample(" ".join(texts).split(), 3))
    with Index.create(tmp_path, ranking_encoder) as index:
        index.add(Document(str(at), text) for at, text in enumerate(texts))
        hits = {hit.id: hit for hit in index.search(query, count, rerank_depth=count)}
        fused = {hit.id: hit.score for hit in index.search(query, count, mode="hybrid")}

    ranked = rerank(query, iter(texts), encoder=ranking_encoder)

    scores = {str(text.position): text.score for text in ranked}
    assert scores == pytest.approx({name: hit.score for name, hit in hits.items()}, abs=0.02)
    assert scores != pytest.approx(fused, abs=0.02)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    for text in ranked:
        assert [p.text for p in text.passages] == [
            p.text for p in hits[str(text.position)].passages
        ]
        assert all(texts[text.position][p.start : p.end] == p.text for p in text.passages)
    assert rerank(query, texts, 2, encoder=ranking_encoder) == ranked[:2]


def test_empty_and_repeated_texts_all_come_back(ranking_encoder):
    twin = Document("x", "red kite")
    texts = ["", twin, " \n", "tide tables", twin, "\x00"]

    ranked = rerank("kite", texts, encoder=ranking_encoder)

    assert [text.position for text in ranked[:3]] == [1, 4, 3]
    assert {text.position for text in ranked[3:]} == {0, 2, 5}
    assert rerank("kite", []) == []
    assert [(text.position, text.passages) for text in rerank("kite", [" "])] == [(0, [])]


def test_a_model_without_a_ranker_gives_the_fused_scores(tiny_encoder, caplog):
    ranked = rerank("Häuser", ["ein Baum", "ein Haus"], encoder=tiny_encoder, language="de")

    assert [text.position for text in ranked] == [1, 0]
    assert sum(text.score for text in ranked) == pytest.approx(0, abs=1e-6)


def test_the_default_model_is_loaded_once_and_ranks_by_meaning(encoder, monkeypatch):
    loads = []
    monkeypatch.setattr(Encoder, "load", lambda *given, **_: loads.append(given) or encoder)
    cache._load.cache_clear()
    texts = [document.text[:300] for document in read_corpus(DEMO / "corpus")][:2]
    texts.append("The vessel's engines stopped because water had got into her diesel.")

    best = [rerank("why did the ferry lose power", texts, 1)[0].position for _ in range(2)]

    cache._load.cache_clear()
    assert (best, loads) == ([2, 2], [(None,)])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((" ", ["a"]), InputError, "query is empty"),
        ((None, ["a"]), InputError, "query is NoneType"),
        (("q", "one text"), InputError, "texts is str"),
        (("q", {"id": "text"}), InputError, "texts is dict"),
        (("q", pd.DataFrame({"text": ["a"]})), InputError, "texts is DataFrame"),
        (("q", ["a", None]), InputError, "text 1 is NoneType"),
        (("q", ["a"], 0), ConfigError, "k is 0"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        rerank(*arguments)
