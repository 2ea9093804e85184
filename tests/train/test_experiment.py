import json
from pathlib import Path

import ir_measures
import pandas as pd
import pytest

from xlnet_retrieval import Document, Encoder, InputError, evaluate_per_query
from xlnet_retrieval.evaluation import read_qrels, read_run
from xlnet_retrieval.search.plain_features import plain_features, query_vectors
from xlnet_retrieval.train.ranker.folds import read_folds

WORDS = "ferry pump wall tide lamp bread harbour engine council keeper storm valve".split()  # noqa: SIM905
TIMES = {"often": 6, "once": 1, "never": 0}  # the given run's order. The judges want "once"


def text_of(word, kind):
    return " ".join([word] * TIMES[kind] + ["on the quay"] * (7 - TIMES[kind]))


@pytest.fixture
def experiment(cli, tiny_folder):
    pairs = [(n, w, rank, kind) for n, w in enumerate(WORDS) for rank, kind in enumerate(TIMES, 1)]
    files = {
        "corpus.jsonl": [
            json.dumps({"id": f"{w} {k}", "text": text_of(w, k)}) for _, w, _, k in pairs
        ],
        "q.tsv": [f"{n}\t{word}" for n, word in enumerate(WORDS)],
        "qrels": [f"{n} 0 {word}%20once 1" for n, word in enumerate(WORDS)],
        "bm25.run": [f"{n} Q0 {w}%20{k} {rank} {-rank} bm25" for n, w, rank, k in pairs],
        "folds.csv": ["query,fold", *(f"{n},{'abc'[n % 3]}" for n in range(len(WORDS)))],
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines))
    given = "experiment corpus.jsonl --run bm25.run --queries q.tsv --qrels qrels --output out"
    return lambda *more, **status: cli(*given.split(), "--model", tiny_folder, *more, **status)


def test_both_rankers_are_scored_against_the_given_run_on_the_given_folds(experiment, tiny_folder):
    results = json.loads(experiment("--fold-file", "folds.csv", "--json").stdout)

    rows = {(row["run"], row["metric"]): row for row in results["overall"]}
    files = {"given": "bm25.run", "plain": "out/plain.run", "knrm": "out/knrm.run"}
    for system, file in files.items():
        ndcg = ir_measures.nDCG @ 20
        expected = ir_measures.calc_aggregate([ndcg], read_qrels("qrels"), read_run(file))[ndcg]
        assert rows[system, "ndcg@20"]["mean"] == pytest.approx(expected)
        each = evaluate_per_query(file, "qrels")
        in_b = [each[str(n)]["err@20"] for n in (1, 4, 7, 10)]
        assert results["folds"]["b"][system]["err@20"] == pytest.approx(sum(in_b) / 4)
    assert rows["given", "ndcg@20"]["p"] is None
    assert rows["knrm", "ndcg@20"]["difference"] > 0.2 and rows["knrm", "ndcg@20"]["p"] < 0.05
    assert json.loads(Path("out/results.json").read_text()) == results

    features = pd.read_parquet("out/features.parquet").set_index(["query", "document"])
    engine, row = Encoder.load(tiny_folder).engine, features.loc["1", "pump once"]
    document = Document("d", text_of("pump", "once"))
    (kernels,) = plain_features(engine, document, [query_vectors(engine, "pump")])
    assert (len(features), row["fold"], row["grade"]) == (36, "b", 1)
    assert list(row)[2:] == pytest.approx(list(kernels), abs=1e-5)


def test_a_fold_s_own_judgments_do_not_shape_its_ranking(experiment):
    table = experiment("--folds", "2").stdout
    folds = read_folds("out/folds.tsv", map(str, range(12)))
    before = [read_run(f"out/{name}.run") for name in ("plain", "knrm")]
    Path("qrels").write_text(Path("qrels").read_text().replace("ferry%20once", "ferry%20never"))

    experiment("--fold-file", "out/folds.tsv")

    for name, run in zip(("plain", "knrm"), before, strict=True):
        after = read_run(f"out/{name}.run")
        assert {query for query in run if run[query] == after[query]} == {
            query for query in folds if folds[query] == folds["0"]
        }
    assert table.splitlines()[0].split() == ["ndcg@20", "fold", "1", "fold", "2", "all"]
    assert table.count("p = ") + table.count("p < ") == 4


def test_a_named_encoding_reaches_the_queries_the_judgments_and_the_run(experiment):
    for file in map(Path, ("q.tsv", "qrels", "bm25.run")):
        lines = file.read_text().splitlines()
        file.write_bytes("\n".join(f"é{line}" for line in lines).encode("mac-roman"))

    experiment("--encoding", "mac-roman", "--folds", "2")

    assert set(read_run("out/knrm.run")) == {f"é{n}" for n in range(len(WORDS))}


def test_a_folder_of_other_files_or_other_candidates_is_refused(experiment):
    assert "other files" in experiment("--output", ".", status=1).stderr
    experiment("--folds", "2", "--rerank-depth", "2")

    assert "other candidates" in experiment(status=1).stderr


@pytest.mark.parametrize(
    "content",
    [
        "51 1\nmy%20q 2\n99 1\n",
        "\ufeffqid;fold\r\n51;1\r\nmy q;2\r\n",
        '# folds\n"51","1"\n"my q","2"',
        '[\n[51],\n["my q"]]',
    ],
)
def test_folds_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "folds").write_bytes(content.encode())

    assert read_folds(tmp_path / "folds", ["51", "my q"]) == {"51": "1", "my q": "2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 51\n1 52", "folds:2: query '1' is in two folds"),
        ("51 1", "in no fold: '52'"),
        ("51 1\n52 1", "one fold"),
        ("51\n52", "folds:1: expected two columns"),
        ("[51, 52]", "not a list"),
    ],
)
def test_a_bad_file_of_folds_is_named(tmp_path, content, message):
    (tmp_path / "folds").write_text(content)

    with pytest.raises(InputError, match=message):
        read_folds(tmp_path / "folds", ["51", "52"])
