import pytest

from xlnet_retrieval.evaluation import evaluate, judged_queries, read_run, write_run

IDS = ["007", "7", "-3", "a#1", "#1", "x" * 200, "my notes.txt", "100%", "a b", "a%20b", "a%2520b"]


def mrr(run, qrels):
    return evaluate(run, qrels, metrics=["mrr"])["mrr"]


def test_every_id_survives_a_run_file(tmp_path):
    names = [*IDS, "tab\there", "two\nlines", "no\xa0break", "東\u3000京"]
    write_run(tmp_path / "run", {q: [(d, -n) for n, d in enumerate(names)] for q in names})

    lines = (tmp_path / "run").read_text(encoding="utf-8").splitlines()
    assert {len(line.split()) for line in lines} == {6}
    assert read_run(tmp_path / "run") == {q: {d: -n for n, d in enumerate(names)} for q in names}
    for rank, name in enumerate(names, 1):
        assert mrr(tmp_path / "run", {name: {name: 1}}) == 1 / rank


@pytest.mark.parametrize(
    "qrels",
    [
        "q 1\tmy notes.txt\t1\nq 1\t100%\t1\n",
        "q%201\tmy%20notes.txt\t1\nq%201\t100%25\t1\n",
        "q%201 0 my%20notes.txt 1\nq%201 0 100%25 1\n",
        "q%201 0 my%20notes.txt 1\nq%201 0 100% 1\n",
    ],
)
def test_either_spelling_matches(tmp_path, qrels):
    (tmp_path / "qrels").write_text(qrels)
    run = {"q 1": {"my notes.txt": 2, "100%": 1}}
    write_run(tmp_path / "run", run)

    for form in (run, tmp_path / "run", {"q%201": {"my%20notes.txt": 2, "100%25": 1}}):
        assert evaluate(form, tmp_path / "qrels")["map"] == 1


@pytest.mark.parametrize(
    ("qrels", "expected"),
    [
        ("q\ta b\t1", 1),
        ("q\ta%20b\t1", 0.5),
        ("q\ta b\t0\nq\ta%20b\t1", 0.5),
        ("q 0 a%20b 1", 1),
        ("q 0 a%2520b 1", 0.5),
        ("q 0 a%20b 0\nq 0 a%2520b 1", 0.5),
        ("q\t0\ta b\t0\nq\t0\ta%20b\t1", 0.5),
    ],
)
def test_ids_that_look_like_each_others_spelling_stay_apart(tmp_path, qrels, expected):
    (tmp_path / "qrels").write_text(qrels)
    write_run(tmp_path / "run", {"q": [("a b", 2), ("a%20b", 1)]})

    found = evaluate(tmp_path / "run", tmp_path / "qrels")

    assert (found["mrr"], found["recall@100"]) == (expected, 1)


def test_ids_stay_apart_when_they_occur_under_different_queries():
    run = {"q": {"a b": 1}, "other": {"a%20b": 1}}
    assert mrr(run, {"q": {"a%20b": 1}}) == 0


def test_another_tools_unencoded_ids_are_left_alone(tmp_path):
    (tmp_path / "run").write_text("q Q0 caf%C3%A9 1 2 t\nq Q0 a%20b 2 1 t\n")
    assert read_run(tmp_path / "run") == {"q": {"caf%C3%A9": 2, "a%20b": 1}}


def test_ties_follow_the_spelling_in_the_file(tmp_path):
    (tmp_path / "run").write_text("q Q0 a#1 1 1 t\nq Q0 a%201 2 1 t\n")
    assert mrr(tmp_path / "run", {"q": {"a 1": 1}}) == 1


def test_judged_queries_are_kept_under_either_spelling():
    queries = {"z": "1", "q 1": "2", "unjudged": "3", "a b": "4", "a%20b": "5"}
    qrels = {name: {"d": 0} for name in ("q%201", "z", "a%20b", "absent")}
    assert list(judged_queries(queries, qrels).items()) == [
        ("z", "1"),
        ("q 1", "2"),
        ("a%20b", "5"),
    ]
