from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
from pyterrier.measures import AP, RR, P, R, nDCG
from tiny_models import DEMO

from xlnet_retrieval import (
    ConfigError,
    Document,
    Index,
    InputError,
    evaluate,
    read_corpus,
    read_queries,
)
from xlnet_retrieval.evaluation import read_qrels, read_run
from xlnet_retrieval.integrations.pyterrier import XLNetIndexer, XLNetReranker, XLNetRetriever

QUERIES, QRELS = DEMO / "queries.tsv", DEMO / "qrels.txt"
TOPICS = pd.DataFrame(read_queries(QUERIES).items(), columns=["qid", "query"])
MEASURES = {"ndcg@20": nDCG @ 20, "map": AP, "mrr": RR, "p@5": P @ 5, "recall@3": R @ 3}


def figures(system, topics=TOPICS, qrels=QRELS, measures=MEASURES):
    rows = [(q, d, grade) for q, row in read_qrels(qrels).items() for d, grade in row.items()]
    judged = pd.DataFrame(rows, columns=["qid", "docno", "label"])
    table = pt.Experiment([system], topics, judged, list(measures.values()), validate="error")
    return {name: table[str(measure)][0] for name, measure in measures.items()}


def orders(results):
    return {qid: list(rows["docno"]) for qid, rows in results.groupby("qid")}


@pytest.mark.parametrize("mode", ["bm25", "knrm"])
def test_an_experiment_gives_the_figures_of_evaluate(cli, demo_index, demo_folder, mode):
    cli("run", QUERIES, "--output", "run", "--index", demo_folder, "--mode", mode)
    retriever = XLNetRetriever(demo_index, mode=mode)
    exponential = {"ndcg@20": nDCG(gains={0: 0, 1: 1, 2: 3}) @ 20}

    linear = evaluate("run", QRELS, metrics=MEASURES, gain="linear")
    assert figures(retriever) == pytest.approx(linear, abs=1e-9)
    assert figures(retriever, measures=exponential) == pytest.approx(
        evaluate("run", QRELS, metrics="ndcg@20"), abs=1e-9
    )
    assert 0.2 < linear["map"] < 1
    assert not pt.java.started()


def test_tied_documents_are_evaluated_in_the_order_searched(tiny_encoder, tmp_path):
    # trec_eval would put "a%" first, as a run spells it "a%25" and "a b" as "a%20b".
    records = [{"docno": name, "text": "red kite"} for name in ("a b", "a%", "a!")]
    with XLNetIndexer(tmp_path / "index", tiny_encoder).index(records) as index:
        results = XLNetRetriever(index, mode="bm25").search("kite")

        assert list(results["docno"]) == [hit.id for hit in index.search("kite", mode="bm25")]
    assert list(results["rank"]) == [0, 1, 2]
    assert (np.diff(results["score"].astype(np.float32)) < 0).all()


def test_the_indexer_takes_records_frames_and_pipelines(tiny_encoder, tmp_path):
    indexer = XLNetIndexer(tmp_path / "index", tiny_encoder)
    frame = pd.DataFrame({"docno": [7, 8], "title": ["Kites", None], "body": ["red kite", "tide"]})
    frame["year"], frame["markup"], frame["raw"] = [2020, None], "<p>" * 400, b"\x00"
    shouting = pt.apply.text(lambda row: row["text"].upper())

    indexer.index(frame).close()
    with (shouting >> indexer).index(iter([{"docno": "8", "text": "neap"}])) as index:
        kite = index.get("7")

        assert (kite.title, kite.text, kite.metadata) == ("Kites", "red kite", {"year": 2020})
        assert (len(index), index.get("8").text) == (2, "NEAP")
    with pytest.raises(InputError, match=r"record 2.*no field 'docno'"):
        indexer.index([{"docno": "9", "text": "ebb"}, {"text": "flood"}])


def test_a_database_tables_values_are_kept_and_repeats_named(tiny_encoder, tmp_path, caplog):
    name, dates = UUID(int=1), pd.to_datetime(["2020-01-31", None])
    frame = pd.DataFrame({"docno": name, "text": "kite", "sold": dates, "price": Decimal("1.5")})

    with XLNetIndexer(tmp_path, tiny_encoder).index(frame) as index:
        assert index.get(str(name)).metadata == {"sold": None, "price": 1.5}
    assert f"replaced an earlier one with the same id (such as '{name}')" in caplog.text


def test_queries_and_titles_that_pandas_read_as_numbers_are_text(demo_index, ranking_encoder):
    frame = pd.DataFrame({"qid": 1, "query": 1984, "docno": ["a", "b"], "title": [2001, 1984]})

    reranked = XLNetReranker(encoder=ranking_encoder)(frame.assign(text="A novel."))
    found = XLNetRetriever(demo_index)(frame.loc[:0, ["qid", "query"]])

    assert list(reranked["docno"]) == ["b", "a"]
    assert list(found["docno"]) == [hit.id for hit in demo_index.search("1984")]


def test_the_retriever_keeps_query_columns_and_adds_those_asked_for(demo_index, demo_folder):
    asked = ["docno", "title", "text", "passage", "type"]
    retriever = XLNetRetriever(demo_folder, num_results=2, metadata=asked, where="type = 'md'")
    topics = pd.DataFrame({"qid": list("abc"), "query": [" ", "restart the pump", None], "n": 5})

    results = retriever(topics)

    retriever.index.close()
    hits = demo_index.search("restart the pump", 2, where="type = 'md'", passages=1)
    assert list(results.columns) == ["qid", "query", "n", *asked, "score", "rank"]
    assert results[["qid", "n", *asked]].to_numpy().tolist() == [
        ["b", 5, hit.id, hit.title, demo_index.get(hit.id).text, hit.passages[0].text, "md"]
        for hit in hits
    ]
    assert list(results["score"]) == pytest.approx([hit.score for hit in hits], abs=1e-4)


def test_pipelines_can_be_inspected_and_cut(demo_index):
    retriever = XLNetRetriever(demo_index, mode="bm25", metadata="text")

    for reranker in (XLNetReranker(demo_index), XLNetReranker()):
        columns = pt.inspect.transformer_outputs(retriever % 3 >> reranker, ["qid", "query"])
        assert set(columns) == {"qid", "query", "docno", "text", "score", "rank"}
    assert len((retriever % 3).search("the harbour")) == 3
    assert retriever.search("zzzz").empty
    with pytest.raises(pt.validate.InputValidationError):
        XLNetReranker()(pd.DataFrame({"qid": ["1"], "query": ["kite"], "docno": ["a"]}))
    with pytest.raises(ConfigError, match=r"no option k\..*num_results"):
        XLNetRetriever(demo_index, k=10)
    with pytest.raises(ConfigError, match="each docno once"):
        XLNetRetriever(demo_index, unit="passage")
    with pytest.raises(ConfigError, match="not both"):
        XLNetReranker(demo_index, encoder=demo_index.encoder)


def test_the_reranker_agrees_with_run_rerank(cli, demo_index, demo_folder):
    cli("run", QUERIES, "--output", "first", "--index", demo_folder, "--mode", "bm25", "-k", 4)
    cli("run", QUERIES, "--output", "second", "--index", demo_folder, "--rerank", "first")
    first = XLNetRetriever(demo_index, mode="bm25", num_results=4)

    results = (first >> XLNetReranker(demo_index))(TOPICS)

    assert orders(results) == {qid: list(row) for qid, row in read_run("second").items()}
    assert orders(results) != orders(first(TOPICS))


def test_texts_are_reranked_as_an_index_of_them_would(ranking_encoder, folder):
    query = "why did the ferry lose power"
    rows = [("1", query, d.id, d.title, d.text) for d in read_corpus(DEMO / "corpus")]
    frame = pd.DataFrame(rows, columns=["qid", "query", "docno", "title", "text"])

    results = XLNetReranker(encoder=ranking_encoder)(frame)

    with Index.create(folder, ranking_encoder) as index:  # a frame has no sections or file names
        index.add(Document(name, text, title) for _, _, name, title, text in rows)
        hits = index.search(query)
    assert list(results["docno"]) == [hit.id for hit in hits]
    assert list(results["score"]) == pytest.approx([hit.score for hit in hits], abs=0.02)


def test_the_reranker_loses_no_row(demo_index, caplog):
    names = ["gone", "pump-manual.md", "lost", "pump-manual.md", "b", "a"]
    frame = pd.DataFrame({"qid": list("111122"), "docno": names, "score": [1, 2, 3, 4, 1, 2]})
    frame["query"] = ["pump"] * 4 + [""] * 2
    frame.index = [0] * 6

    results = XLNetReranker(demo_index)(frame)

    assert orders(results) == {"1": [names[1], names[1], "lost", "gone"], "2": ["a", "b"]}
    assert list(results["rank"]) == [0, 1, 2, 3, 0, 1]
    assert "4 of the 5 candidates are not in the index" in caplog.text
    assert list(frame["score"]) == [1, 2, 3, 4, 1, 2]
