import json
import os

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from xlnet_retrieval import InputError, compare, write_run
from xlnet_retrieval.cli import main
from xlnet_retrieval.evaluation.comparison import bootstrap_interval, holm, randomisation_test

QRELS = {f"q{n}": {"right": 1} for n in range(10)}


def run_with(ranks):
    """A run that has the relevant document at each of these ranks."""
    return {
        f"q{n}": {"right": -rank + 0.5, **{f"d{other}": -other for other in range(1, 9)}}
        for n, rank in enumerate(ranks)
    }


@pytest.mark.parametrize(("queries", "tolerance"), [(3, 1e-9), (12, 1e-9), (60, 0.025)])
@pytest.mark.parametrize("seed", range(3))
def test_the_randomisation_test_agrees_with_scipy(queries, tolerance, seed):
    gaps = np.random.default_rng(seed).normal(0.1, 0.5, queries).round(1)

    expected = stats.permutation_test((gaps,), np.mean, permutation_type="samples", rng=seed)

    assert randomisation_test(gaps) == pytest.approx(expected.pvalue, abs=tolerance)


def test_the_interval_agrees_with_scipy():
    values = np.random.default_rng(0).beta(2, 5, 80)

    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=1).confidence_interval

    assert bootstrap_interval(values) == pytest.approx(tuple(expected), abs=0.003)


def test_holm_scales_by_rank_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


def test_each_run_is_compared_with_the_first():
    base = run_with([2] * 10)
    runs = {"base": base, "better": run_with([1] * 8 + [2, 2]), "same": base}

    first, better, same = compare(runs, QRELS, metrics=["mrr"])

    assert (first.mean, first.interval, first.p) == (0.5, (0.5, 0.5), None)
    assert (better.difference, better.wins, better.losses, better.ties) == (0.4, 8, 0, 2)
    assert better.p == pytest.approx(2 * 2 / 2**8)  # two-sided, and one of two comparisons
    assert (same.difference, same.p) == (0, 1)


def test_runs_must_have_names():
    with pytest.raises(InputError, match="baseline first"):
        compare([run_with([1])], QRELS)


@pytest.fixture
def evaluating(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run("a$_$.run", run_with([2] * 10))
    write_run("b.run", run_with([1] * 9 + [4]))
    (tmp_path / "qrels").write_text("".join(f"{query} 0 right 1\n" for query in QRELS))
    arguments = ["evaluate", "a$_$.run", "b.run", "--qrels", "qrels", "--metric", "mrr"]
    return lambda *more: CliRunner().invoke(main, [*arguments, *more], catch_exceptions=False)


def test_the_table_of_several_runs_compares_them(evaluating):
    cells = evaluating().stdout.splitlines()[-1].split()

    assert (cells[0], cells[1], cells[5], cells[-2:]) == ("b.run", "0.9250", "+0.4250", ["9", "1"])


@pytest.mark.skipif(os.name != "posix", reason="names a pipe by its descriptor")
def test_judgments_may_come_through_a_pipe(evaluating, tmp_path):
    def through_a_pipe(use):
        reader, writer = os.pipe()
        os.write(writer, (tmp_path / "qrels").read_bytes())
        os.close(writer)
        with os.fdopen(reader):
            return use(f"/dev/fd/{reader}")

    runs = {"a": "a$_$.run", "b": "b.run"}
    assert through_a_pipe(lambda pipe: evaluating("--qrels", pipe).stdout) == evaluating().stdout
    assert through_a_pipe(lambda pipe: compare(runs, pipe)) == compare(runs, QRELS)


def test_json_has_the_comparison_only_on_request(evaluating):
    assert json.loads(evaluating("--json").stdout)["b.run"] == {"mrr": 0.925}
    assert (
        json.loads(evaluating("--json", "--compare").stdout)["b.run"]["comparison"]["mrr"]["wins"]
        == 9
    )


@pytest.mark.parametrize(("name", "opening"), [("p.PNG", b"\x89PNG"), ("p.svg", b"<?xml")])
def test_a_plot_is_drawn_in_the_format_of_its_name(evaluating, tmp_path, name, opening):
    assert evaluating("--plot", name).exit_code == 0
    assert (tmp_path / name).read_bytes().startswith(opening)


def test_the_legend_has_a_run_whose_name_begins_with_an_underscore(evaluating, tmp_path):
    write_run("_c.run", run_with([1] * 7 + [3] * 3))

    evaluating("_c.run", "--plot", "p.svg")

    assert "7 better, 3 worse: _c.run" in (tmp_path / "p.svg").read_text()


def test_a_plot_never_overwrites_a_run(evaluating):
    result = evaluating("--plot", "b.run")

    assert result.exit_code == 2
    assert "must end in .png" in result.stderr
