import json
import random
from pathlib import Path

import ir_measures
import pytest
from click.testing import CliRunner

from xlnet_retrieval import ConfigError, Hit, InputError, Passage, compare, evaluate
from xlnet_retrieval.cli.evaluate import evaluate as command
from xlnet_retrieval.evaluation import evaluate_per_query, read_spans, write_passage_run

SPAN = {"query-id": "q1", "corpus-id": "a", "start": 10, "end": 20}


def hit(name, start, end, score=1.0):
    return Hit(name, score, "", {}, [Passage(start, end, "x" * (end - start), score)])


def save(path, *records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def random_spans(rng, count):
    starts = [rng.randrange(200) for _ in range(count)]
    return [(rng.choice("abc"), start, start + rng.randint(1, 40)) for start in starts]


def characters(spans):
    return {(name, at) for name, start, end in spans for at in range(start, end)}


@pytest.mark.parametrize("seed", range(10))
def test_answers_agree_with_ir_measures_and_coverage_with_counting(seed, tmp_path):
    rng = random.Random(seed)
    gold = {f"q{n}": random_spans(rng, rng.randint(1, 4)) for n in range(20)}
    found = {query: random_spans(rng, rng.randint(1, 12)) for query in gold}
    hits = {q: [hit(*span, rng.random()) for span in spans] for q, spans in found.items()}
    write_passage_run(tmp_path / "run", hits, count_tokens=len)
    qrels = {
        q: {str(n): int(bool(characters([s]) & characters(gold[q]))) for n, s in enumerate(spans)}
        for q, spans in found.items()
    }
    ranks = {query: {name: -float(name) for name in row} for query, row in qrels.items()}
    twins = {
        ir_measures.Success @ 1: "answer@1",
        ir_measures.Success @ 5: "answer@5",
        ir_measures.RR: "mrr",
    }

    ours = evaluate_per_query(
        tmp_path / "run", spans=gold, metrics=[*twins.values(), "coverage@90"]
    )

    theirs = list(ir_measures.iter_calc(list(twins), qrels, ranks))
    assert len(theirs) == 60
    for row in theirs:
        assert ours[row.query_id][twins[row.measure]] == pytest.approx(row.value)
    for query, spans in found.items():
        while sum(end - start for _, start, end in spans) > 90:
            spans.pop()
        wanted = characters(gold[query])
        share = len(characters(spans) & wanted) / len(wanted)
        assert ours[query]["coverage@90"] == pytest.approx(share)


def test_a_missing_query_scores_nothing_and_does_not_shorten_the_passages(caplog):
    spans = {"q1": [("a", 10, 20)], "q2": [("a", 0, 5)]}
    run = {"q1": [hit("a", 0, 10), hit("a", 15, 45)]}

    scores = evaluate(run, spans=spans)

    assert list(scores.values()) == [0, 0.5, 0.25, 0.25, 10, 20]
    assert "nothing for 1 of the 2 queries" in caplog.text
    assert "estimates one for 4 characters" in caplog.text
    assert evaluate(run, {"q1": {"a": 1}}, spans=spans)["mrr"] == 0.5
    assert evaluate(run, spans=spans, metrics=["coverage@10", "coverage@11"]) == {
        "coverage@10": 0,
        "coverage@11": 0.25,
    }
    with pytest.raises(InputError, match="no judged query has a span"):
        evaluate(run, {"other": {"a": 1}}, spans=spans)


def test_a_run_has_the_fixed_fields_first_and_survives_a_failed_write(tmp_path):
    path = tmp_path / "run"
    write_passage_run(path, [("q1", [hit("a", 10, 20, 2.5)])], count_tokens=lambda text: 3)
    with pytest.raises(InputError, match="repeated"):
        write_passage_run(path, [("q", []), ("q", [])])

    assert list(json.loads(path.read_text()).items()) == [
        *SPAN.items(),
        ("score", 2.5),
        ("tokens", 3),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("q1 Q0 a 1 2.0 bm25", "not a JSON object"),
        ("[" * 100_000, "not a JSON object"),
        ('{"query-id": "q1"}', '"corpus-id" is missing'),
        (json.dumps(SPAN | {"start": -1, "score": 1}), "start is -1"),
        (json.dumps(SPAN | {"end": 12.5, "score": 1}), "end is 12.5"),
        (json.dumps(SPAN | {"end": 3, "score": 1}), "before the start"),
        (json.dumps(SPAN | {"corpus-id": None, "score": 1}), "the id None"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    path = tmp_path / "bad.jsonl"
    path.write_text(f"{json.dumps(SPAN | {'score': 1})}\n\n{line}\n")
    for read in (read_spans, lambda run: evaluate(run, spans={"q1": [("a", 0, 1)]})):
        with pytest.raises(InputError, match=f"bad.jsonl:3: .*{cause}") as caught:
            read(path)
        assert (caught.value.path, caught.value.line) == (path, 3)


def test_spans_as_windows_and_pandas_save_them(tmp_path):
    path = tmp_path / "spans.jsonl"
    path.write_text('{"query-id": 7, "corpus-id": 12, "start": 1.0, "end": 4}\r\n', "utf-8-sig")
    assert read_spans(path) == {"7": [("12", 1, 4)]}


def test_wrong_arguments_are_explained(tmp_path):
    run, spans = save(tmp_path / "run", SPAN | {"score": 1}), {"q1": [("a", 0, 1)]}
    with pytest.raises(InputError, match="--spans"):
        evaluate(run, {"q1": {"a": 1}})
    with pytest.raises(InputError, match="give qrels"):
        evaluate(run)
    with pytest.raises(ConfigError, match="answer@K"):
        evaluate(run, spans=spans, metrics="ndcg@10")
    with pytest.raises(InputError, match="document, start, end"):
        evaluate({"q1": {"abc": 1.0}}, spans=spans)


def test_the_command_compares_passage_runs_as_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("spans", SPAN)
    save("old", SPAN | {"score": 1}, SPAN | {"corpus-id": "b", "score": 2})
    save("new", SPAN | {"score": 1})

    def call(words):
        return CliRunner().invoke(command, words.split())

    report = json.loads(call("old new --spans spans --json --compare --per-query").stdout)
    assert report["old"]["per_query"]["q1"]["mrr"] == 0.5
    _, row = compare({"old": "old", "new": "new"}, spans="spans")
    assert report["new"]["comparison"]["answer@1"]["difference"] == row.difference == 1
    table = call("old new --metric Length@1 --spans spans --plot a.svg")
    assert "length@1" in table.stdout
    assert "0 longer, 0 shorter" in Path("a.svg").read_text()
    assert call("old").exit_code == call("old --spans spans --metric map").exit_code == 2
