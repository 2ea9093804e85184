import gzip
import os
import subprocess
import sys

import ir_measures
import pytest

from xlnet_retrieval.errors import ConfigError, InputError, StorageError
from xlnet_retrieval.evaluation import evaluate, read_qrels, read_run, write_run
from xlnet_retrieval.records import Hit

posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and /dev")
RESULTS, LINE = {"q": [("a", 1.5)]}, "q Q0 a 1 1.5 xlnet-retrieval\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


@pytest.mark.parametrize(
    "text",
    [
        "007 0 a#1 2\n007 0 b -1\n",
        "# by topic\r\n\r\n 007  Q0 a#1 2.0 \r\n007 0 b -1\r\n007 0 b -1",
        "007 0\ta#1\t2\n007\t\t0\tb -1\n",
        "007\ta#1\t2\n007\tb\t-1\t\n",
        "007,0,a#1,2\n007,0,b,-1\n",
        "007, a#1, 2\n,,\n007, b, -1\n",
        "sep=;\nJudged in May, by us;;\n;;\nTopic;Doc ID;Grade;Note\n007;a#1;2,0;sure of it\n"
        "007;b;-1;\n",
        "Round 2 of judging\n\nqid docno label\n007 a#1 2\n007 b -1\n",
        "007 a#1 2\n007 b -1\n",
        "query-id\tcorpus-id\tscore\n007\ta#1\t2\nquery-id\tcorpus-id\tscore\n007\tb\t-1\n",
        '"Doc ID"\t"Query ID"\t"Relevance"\n"a#1"\t"007"\t2\n"b"\t"007"\t-1\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_judgments(file, text, encoding):
    file.write_bytes(text.encode(encoding))
    assert read_qrels(file) == {"007": {"a#1": 2, "b": -1}}


@pytest.mark.parametrize(
    "text",
    [
        "# mine\r\nq Q0 a 1 1e1 t\r\n\r\nq Q0 b 1 -2 t and a remark\r\n",
        "qid\tQ0\tdocno\trank\tscore\ttag\nq\tQ0\ta\t1\t 10\tt\nq\tQ0\tb\t2\t-2\tt\n",
        "q,Q0,a,1,10,t\nq,Q0,b,2,-2,t\n",
        "My run;;\n\nscore;qid;docno\n10,0;q;a\n;;\n-2;q;b\n",
        "q 0 a 0 10\nq 0 b 1 -2\n",
    ],
)
def test_every_form_gives_the_same_run(file, text):
    file.write_bytes(gzip.compress(text.encode("utf-16")))
    assert read_run(file) == {"q": {"a": 10, "b": -2}}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_qrels, "q 0 a high\n", ":1: the grade 'high'"),
        (read_qrels, "q\ta\t1\nq\tb\t0.5\n", ":2: the grade '0.5'"),
        (read_qrels, "q 0 a 1\n\nq 0 1\n", ":3: expected . columns but found 3"),
        (read_qrels, "q\ta\t1\nq 1\t\t1\n", ":2: a column is empty"),
        (read_qrels, "q 0 a 1\nq 0 a 2\n", ":2: .* both 1 and 2"),
        (read_qrels, LINE, ":1: expected . columns but found 6"),
        (read_qrels, "query-id\tcorpus-id\tscore\n", ": there are no judgments"),
        (read_run, "q 0 a 1\n", ":1: expected . columns but found 4"),
        (read_run, "q Q0 a 1 nan t\n", ":1: .*'nan'"),
        (read_run, "q Q0 my notes.txt 1 2.5 t\n", ":1: .*%20"),
        (read_run, "q Q0 chapter 7 1 2.5 t\n", ":1: expected . columns but found 7"),
        (read_run, "q Q0 a 1 1,234 t\nq Q0 b 2 987 t\n", ":1: .*decimals or thousands"),
        (read_run, "qid,docno,score\nq,,1\n", ":2: a column is empty"),
        (read_run, LINE * 2, ":2: .*twice"),
    ],
)
def test_a_bad_line_is_named(file, read, text, message):
    file.write_text(text)
    with pytest.raises(InputError, match=f"file{message}"):
        read(file)


def test_commas_in_ids_are_no_separators(file):
    file.write_text("q 0 a,b,c 1\nq 0 d;e;f 1\n")
    assert read_qrels(file) == {"q": {"a,b,c": 1, "d;e;f": 1}}


def test_ids_match_however_their_accents_are_stored(file):
    file.write_text("q 0 cafe\u0301 1\n", encoding="utf-8")
    for name in ("cafe\u0301", "caf\u00e9"):
        assert evaluate({"q": {name: 1.0}}, file)["mrr"] == 1


@posix
def test_judgments_can_come_through_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"q 0 a 1\n")
    os.close(writer)
    assert read_qrels(f"/dev/fd/{reader}") == {"q": {"a": 1}}
    os.close(reader)


def test_hits_and_pairs_are_written_alike(file):
    results = [("q", [Hit("b", 0.1 + 0.2, "", {}, []), ("a", -1)]), ("nothing found", [])]
    write_run(file, iter(results), tag="t")
    assert file.read_bytes() == b"q Q0 b 1 0.30000000000000004 t\nq Q0 a 2 -1.0 t\n"


def test_a_run_with_no_hits_scores_zero(file):
    write_run(file, {"q": []})
    assert evaluate(file, {"q": {"a": 1}})["map"] == 0


@pytest.mark.parametrize(
    "scores",
    [[1.0] * 9, [0.0] * 9, [-3e7] * 9, [1e-50] * 9, [20 - n * 1e-9 for n in range(9)], range(9)],
)
def test_every_tool_evaluates_the_order_given(file, scores):
    names = [f"d{n}" for n in range(9)]  # a tie would turn them round
    write_run(file, {"q": list(zip(names, scores, strict=True))})

    for rank, name in enumerate(names, 1):
        qrels = {"q": {name: 1}}
        theirs = ir_measures.calc_aggregate(
            [ir_measures.RR], qrels, ir_measures.read_trec_run(str(file))
        )
        assert theirs[ir_measures.RR] == evaluate(file, qrels)["mrr"] == 1 / rank


@pytest.mark.parametrize("fault", [KeyboardInterrupt, FileNotFoundError])
def test_a_failure_keeps_the_old_file_and_leaves_no_other(file, fault):
    def results():
        yield "q", [("a", 1)]
        raise fault

    file.write_text("old")
    with pytest.raises(fault):
        write_run(file, results())
    assert {path: path.read_text() for path in file.parent.iterdir()} == {file: "old"}


@pytest.mark.parametrize("name", ["missing/run", "."])
def test_the_output_is_checked_before_any_search(tmp_path, name):
    results = iter(RESULTS.items())
    with pytest.raises(StorageError, match="another path"):
        write_run(tmp_path / name, results)
    assert dict(results) == RESULTS


@pytest.mark.parametrize(
    "results",
    [
        {"q": [("a", float("nan"))]},
        {"q": [("a", float("inf"))]},
        {"q": [("a", 2), ("a", 1)]},
        {"": [("a", 1)]},
        [("q", []), ("q", [])],
    ],
)
def test_results_that_no_tool_could_read_are_refused(file, results):
    with pytest.raises(InputError):
        write_run(file, results)
    assert not file.exists()


def test_a_tag_is_one_word(file):
    with pytest.raises(ConfigError, match="one word"):
        write_run(file, RESULTS, tag="my run")


@posix
def test_a_link_and_its_targets_mode_are_kept(file, tmp_path):
    file.touch(0o600)
    (tmp_path / "link").symlink_to(file)
    write_run(tmp_path / "link", RESULTS)
    assert (file.read_text(), file.stat().st_mode & 0o777) == (LINE, 0o600)


@posix
def test_a_pipe_is_written_not_replaced(file):
    os.mkfifo(file)
    reader = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    write_run(file, RESULTS)
    assert os.read(reader, 99) == LINE.encode()
    os.close(reader)


@posix
def test_redirected_output_keeps_what_comes_before_and_after(file):
    code = (
        "from xlnet_retrieval.evaluation import write_run; print('before', flush=True); "
        f"write_run('/dev/fd/1', {RESULTS}); print('after')"
    )
    with file.open("w") as output:
        subprocess.run([sys.executable, "-c", code], stdout=output, check=True)
    assert file.read_text() == f"before\n{LINE}after\n"


def test_a_dash_is_standard_output(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    write_run("-", {"q": [("a", 1.0)]}, tag="t")

    assert capfd.readouterr().out == "q Q0 a 1 1.0 t\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("gap", [" ", "\t"])
def test_five_column_prels_are_judgments(tmp_path, gap):
    lines = "1 clueweb09-en0003-55-31884 0 0 1\n1 clueweb09-en0009-30-02610 2 1 0.0136\n"
    (tmp_path / "prels").write_text(lines.replace(" ", gap))
    grades = {"clueweb09-en0003-55-31884": 0, "clueweb09-en0009-30-02610": 2}
    assert read_qrels(tmp_path / "prels") == {"1": grades}
