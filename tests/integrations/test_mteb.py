import tempfile

import mteb
import pytest
from datasets import Dataset
from mteb.abstasks import AbsTaskRetrieval
from tiny_models import DEMO

from xlnet_retrieval import (
    ConfigError,
    Document,
    Encoder,
    Index,
    evaluate,
    read_corpus,
    read_queries,
)
from xlnet_retrieval.evaluation import read_qrels
from xlnet_retrieval.integrations.mteb import XLNetEncoder, XLNetSearch

DOCUMENTS = list(read_corpus(DEMO / "corpus"))
QUERIES, QRELS = read_queries(DEMO / "queries.tsv"), read_qrels(DEMO / "qrels.txt")


class Demo(AbsTaskRetrieval):
    """The demo collection, as a task whose data is loaded already."""

    metadata = mteb.TaskMetadata(
        name="Demo",
        description="Documents about a harbour town.",
        dataset={"path": "local/demo", "revision": "1"},
        type="Retrieval",
        eval_splits=["test"],
        eval_langs=["eng-Latn"],
        main_score="ndcg_at_10",
    )

    def __init__(self, top_ranked=None):
        super().__init__()
        corpus = [{"id": d.id, "title": d.title, "text": d.text} for d in DOCUMENTS]
        split = {
            "corpus": Dataset.from_list(corpus),
            "queries": Dataset.from_list([{"id": n, "text": t} for n, t in QUERIES.items()]),
            "relevant_docs": QRELS,
            "top_ranked": top_ranked,
        }
        self.dataset, self.data_loaded = {"default": {"test": split}}, True


def score(model, task):
    results = mteb.evaluate(model, task, cache=None, co2_tracker=False, show_progress_bar=False)
    return results.task_results[0].get_score()


def ndcg(run):
    expected = evaluate(run, QRELS, metrics=["ndcg@10"], gain="linear")["ndcg@10"]
    return pytest.approx(expected, abs=1e-4)


def test_mteb_scores_our_vectors(ranking_encoder):
    vectors = ranking_encoder.embed(f"{d.title} {d.text}".strip() for d in DOCUMENTS)
    cosines = ranking_encoder.embed_queries(QUERIES.values()) @ vectors.T
    run = {
        name: {d.id: float(cosine) for d, cosine in zip(DOCUMENTS, row, strict=True)}
        for name, row in zip(QUERIES, cosines, strict=True)
    }

    assert score(XLNetEncoder(ranking_encoder), Demo()) == ndcg(run)


@pytest.mark.parametrize("among", [None, [document.id for document in DOCUMENTS[:4]]])
def test_mteb_scores_our_search_and_reranking(ranking_encoder, among, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Index.create(tmp_path / "index", ranking_encoder) as index:
        index.add(Document(d.id, d.text, d.title) for d in DOCUMENTS)  # MTEB's have no sections
        found = index.search_many(QUERIES.values(), among=among)

    with XLNetSearch(ranking_encoder) as search:
        theirs = score(search, Demo(among and dict.fromkeys(QUERIES, among)))
        (folder,) = tmp_path.glob("xlnet-mteb-*")

    scores = ({hit.id: hit.score for hit in hits} for hits in found)
    assert theirs == ndcg(dict(zip(QUERIES, scores, strict=True)))
    assert not folder.exists()


def test_what_changes_the_scores_changes_the_key_of_mtebs_cache(ranking_folder):
    models = [
        XLNetEncoder(ranking_folder),
        XLNetEncoder(Encoder.load(ranking_folder, memory_length=0)),
        XLNetSearch(ranking_folder),
        XLNetSearch(ranking_folder, rerank_depth=5),
        XLNetSearch(ranking_folder, language="german"),
    ]

    assert len({model.mteb_model_meta.revision for model in models}) == len(models)
    with pytest.raises(ConfigError, match="mode"):
        XLNetSearch(ranking_folder, mode="best")


@pytest.mark.parametrize(
    "turns",
    [
        ["Tell me of the ferry.", "Why did it stop?"],
        [
            {"role": "user", "content": "Tell me of the ferry."},
            {"role": "user", "content": "Why did it stop?"},
        ],
    ],
)
def test_a_conversation_is_searched_as_what_was_said(ranking_encoder, turns):
    queries = [
        {"id": "a", "text": turns},
        {"id": "b", "text": "Tell me of the ferry. Why did it stop?"},
    ]

    with XLNetSearch(ranking_encoder) as search:
        search.index({"id": d.id, "text": d.text[:300]} for d in DOCUMENTS)
        found = search.search(queries, top_k=3)

    assert found["a"] == pytest.approx(found["b"]) and len(found["a"]) == 3
