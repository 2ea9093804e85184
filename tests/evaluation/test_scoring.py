import pytest

from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.evaluation import evaluate, evaluate_per_query, parse_metric

RUN, QRELS = {"q": {"a": 1.0}}, {"q": {"a": 1}}


def test_a_case_worked_with_gdeval_and_trec_eval():
    qrels = {"q": {"a": 3, "b": 1, "c": -2, "d": 0, "e": 2}}
    run = {"q": {"c": 5, "a": 4, "b": 4, "x": 3, "e": 1}}

    found = evaluate(run, qrels)

    assert list(found) == ["ndcg@20", "err@20", "map", "mrr", "p@20", "recall@100"]
    assert (found["ndcg@20"], found["err@20"]) == pytest.approx((0.56336, 0.18774), abs=1e-5)
    assert evaluate(run, qrels, gain="linear")["ndcg@20"] == pytest.approx(0.60998, abs=1e-5)


def test_ties_go_to_the_greater_id():
    found = evaluate({"q": {"a": 1.0, "b": 1.0}}, QRELS)
    assert found["ndcg@20"] == pytest.approx(0.6309, abs=1e-4)


def test_no_judgment_is_left_out():
    qrels = {"q1": {"a": 1, "b": 1, "c": -2}, "q2": {"d": 1}}
    run = {"q1": {"c": 2.0, "a": 1.0}}

    rows = evaluate_per_query(run, qrels)

    assert rows["q1"]["ndcg@20"] == pytest.approx(0.3869, abs=1e-4)
    assert set(rows["q2"].values()) == {0}
    assert evaluate(run, qrels)["ndcg@20"] == pytest.approx(0.1934, abs=1e-4)


def test_a_query_with_nothing_relevant_scores_zero_and_counts():
    assert evaluate(RUN | {"r": {"a": 1}}, QRELS | {"r": {"a": -1}})["ndcg@20"] == 0.5


@pytest.mark.parametrize(("top", "err"), [(1, 1 / 16), (5, 31 / 32), (5000, 1.0)])
def test_grades_above_four_widen_the_scale_of_err(top, err):
    found = evaluate(RUN, {"q": {"a": top}})
    assert (found["err@20"], found["ndcg@20"]) == (err, 1.0)


def test_a_run_for_other_queries_gets_a_warning(caplog):
    evaluate(RUN, QRELS)
    assert not caplog.records
    assert set(evaluate({"051": {"a": 1}}, {"51": {"a": 1}}).values()) == {0}
    assert "shares no query" in caplog.text
    assert "'051'" in caplog.text


def test_ids_in_mappings_are_text():
    assert evaluate({7: {1: 0.5}}, {"7": {"1": 1.0}}, metrics="map") == {"map": 1}


def test_metric_names_come_back_in_full_and_in_lower_case():
    found = evaluate(RUN, QRELS, metrics=["NDCG", "nDCG@20", "P@05", "MRR"])
    assert list(found) == ["ndcg@20", "p@5", "mrr"]


@pytest.mark.parametrize(
    "name", ["", "bpref", "bpref@5", "p", "ndcg@0", "ndcg@", "map@-1", "p@1.5"]
)
def test_a_bad_metric_is_refused(name):
    with pytest.raises(ConfigError, match="ndcg@K"):
        parse_metric(name)


def test_a_bad_gain_is_refused():
    with pytest.raises(ConfigError, match="exp, linear"):
        evaluate(RUN, QRELS, gain="log")


@pytest.mark.parametrize(
    ("run", "qrels", "message"),
    [
        ({"q": {"a": float("nan")}}, QRELS, "document 'a' has nan"),
        ({"q": ["a"]}, QRELS, "run: give a path, or a mapping"),
        (RUN, {"q": {"a": 0.5}}, "use an integer"),
        (RUN, {"q": {}}, "no judgments"),
    ],
)
def test_bad_mappings_are_refused(run, qrels, message):
    with pytest.raises(InputError, match=message):
        evaluate(run, qrels)
