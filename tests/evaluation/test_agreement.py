"""Our metrics against ir_measures, and against what trec_eval and gdeval print."""

import csv
import random
import re
import shutil

import ir_measures
import pytest
from ir_measures import AP, ERR, RR, P, R, nDCG

from xlnet_retrieval.evaluation import evaluate, evaluate_per_query, read_qrels, read_run


def random_case(seed):
    """Ties, unjudged documents, negative grades, and queries that only one side has."""
    rng = random.Random(seed)
    ids = [f"{rng.choice('dDé')}{n}" for n in range(40)]
    qrels = {
        str(query): {d: rng.randint(-2, 4) for d in rng.sample(ids, rng.randint(1, 20))}
        for query in range(1, 7)
    }
    for grades in qrels.values():
        grades["judged"] = 0  # trec_eval cannot take a query with only negative grades
    qrels["2"] = dict.fromkeys(qrels["2"], 0)
    run = {
        str(query): {d: rng.randint(-4, 5) / 2 for d in rng.sample(ids, rng.randint(1, 40))}
        for query in range(2, 8)
    }
    return run, qrels


def check(name, measure, seed, gain="exp", tolerance=1e-9):
    run, qrels = random_case(seed)
    expected = {m.query_id: m.value for m in ir_measures.iter_calc([measure], qrels, run)}

    found = evaluate_per_query(run, qrels, metrics=[name], gain=gain)

    assert {q: row[name] for q, row in found.items()} == pytest.approx(expected, abs=tolerance)
    mean = ir_measures.calc_aggregate([measure], qrels, run)[measure]
    assert evaluate(run, qrels, metrics=[name], gain=gain)[name] == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_metrics_agree_with_ir_measures(seed):
    check("map", AP, seed)
    check("mrr", RR, seed)
    for k in (1, 5, 20, 100):
        check(f"ndcg@{k}", nDCG(gains={g: 2**g - 1 for g in range(5)}) @ k, seed)
        check(f"ndcg@{k}", nDCG @ k, seed, gain="linear")
        check(f"map@{k}", AP @ k, seed)
        check(f"p@{k}", P @ k, seed)
        check(f"recall@{k}", R @ k, seed)


@pytest.mark.parametrize("seed", range(20))
def test_mrr_at_k_is_trec_evals_reciprocal_rank_cut_at_k(seed):
    run, qrels = random_case(seed)  # ir_measures' own RR@k breaks ties the other way
    found = evaluate_per_query(run, qrels, metrics=["mrr@3"])
    for full in ir_measures.iter_calc([RR], qrels, run):
        expected = full.value if full.value > 0.3 else 0
        assert found[full.query_id]["mrr@3"] == pytest.approx(expected)


@pytest.mark.skipif(not shutil.which("perl"), reason="ir_measures runs gdeval with perl")
@pytest.mark.parametrize("seed", range(8))
def test_err_agrees_with_gdeval(seed):
    k = (3, 20)[seed % 2]
    check(f"err@{k}", ERR @ k, seed, tolerance=1e-5)


def test_web_track_figures_are_reproduced(shared_data):
    folder = shared_data / "formats" / "trec-web"
    files = folder / "run.txt", folder / "qrels.txt"
    found = evaluate_per_query(*files) | {"amean": evaluate(*files)}

    rows = list(csv.DictReader((folder / "gdeval.csv").read_text().splitlines()))

    assert [row["topic"] for row in rows] == list(found)
    for row in rows:
        for name in ("ndcg@20", "err@20"):
            assert found[row["topic"]][name] == pytest.approx(float(row[name]), abs=1e-5)


def our_name(name):
    if cut := re.fullmatch(r"(P|recall|ndcg|map)(?:_cut)?_(\d+)", name):
        return f"{cut[1].lower()}@{cut[2]}"
    return {"map": "map", "recip_rank": "mrr", "ndcg": "ndcg@9999"}.get(name)


@pytest.mark.parametrize(
    ("output", "qrels_file", "run_file"),
    [
        ("out.test", "qrels.test", "results.test"),
        ("out.test", "qrels.test.with-comments", "results.test"),
        ("out.test.a", "qrels.test", "results.test"),
        ("out.test.aq", "qrels.test", "results.test"),
        ("out.test.aqc", "qrels.test", "results.trunc"),
        ("out.test.aqcM", "qrels.test", "results.trunc"),
        ("out.test.aql", "qrels.rel_level", "results.test"),
    ],
)
def test_trec_eval_outputs_are_reproduced(shared_data, output, qrels_file, run_file):
    folder = shared_data / "formats" / "trec_eval"
    run, qrels = read_run(folder / run_file), read_qrels(folder / qrels_file)
    binary = qrels
    if output.endswith("M"):  # -M100 keeps the first 100 documents
        for query, row in run.items():
            run[query] = dict(sorted(row.items(), key=lambda item: item[::-1])[-100:])
    if output.endswith("l"):  # -l2 makes 2 the least relevant grade, except for NDCG
        binary = {q: {d: int(g >= 2) for d, g in row.items()} for q, row in qrels.items()}
    expected = {}
    for line in (folder / output).read_text().splitlines():
        name, query, value = line.split(maxsplit=2)
        if our_name(name):
            expected.setdefault(our_name(name), {})[query] = float(value)

    assert len(expected) >= 11
    for name, values in expected.items():
        arguments = run, qrels if name.startswith("ndcg") else binary
        options = {"metrics": [name], "gain": "linear"}
        found = evaluate_per_query(*arguments, **options) | {"all": evaluate(*arguments, **options)}
        assert {q: found[q][name] for q in values} == pytest.approx(values, abs=1e-4), name
