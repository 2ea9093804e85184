"""Each recipe and benchmark, at a tiny size."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from tiny_models import DEMO, ROOT
from tiny_runs import SMALL

from xlnet_retrieval import Encoder, Index, read_corpus, read_queries


@pytest.fixture
def script(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(path, *arguments):
        monkeypatch.syspath_prepend((ROOT / path).parent)
        main = runpy.run_path(str(ROOT / path))["main"]
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def collection(tmp_path):
    """The demo, laid out as BEIR."""
    folder = tmp_path / "data" / "harbour"
    (folder / "qrels").mkdir(parents=True)
    for name, texts in (
        ("corpus", {document.id: document.text for document in read_corpus(DEMO / "corpus")}),
        ("queries", read_queries(DEMO / "queries.tsv")),
    ):
        lines = (json.dumps({"_id": key, "text": text}) for key, text in texts.items())
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    for split in ("train", "test"):
        shutil.copy(DEMO / "qrels.txt", folder / "qrels" / f"{split}.tsv")
    return folder


def test_the_beir_recipe_prints_metrics(script, collection):
    name, value = script("indexing/beir.py", collection, "--index", "i").split()[:2]

    assert name == "ndcg@20"
    assert float(value) > 0.9


def test_the_quality_table_has_our_modes_and_the_peers_and_repeats(script, collection):
    table = script("benchmarks/quality.py", collection.parent)

    scores = [float(row.split("|")[2]) for row in table.splitlines()[2:]]
    assert len(scores) == 7
    assert min(scores) > 0.7
    assert script("benchmarks/quality.py", collection.parent) == table


def test_the_speed_benchmark_reports_a_ratio(script):
    report = script("benchmarks/speed.py", DEMO / "corpus", "--rounds", 1, "--characters", 1200)

    assert "x transformers' speed" in report


def test_the_pretraining_benchmark_reports_a_ratio(script):
    report = script("benchmarks/pretraining_speed.py", "--rows", 2, "--rounds", 1)

    assert "x transformers' speed" in report


def test_the_ablation_has_a_row_for_each_switch_and_each_changes_the_loss(script, collection):
    config = collection / "small.toml"
    config.write_text("".join(f"{key} = {value}\n" for key, value in SMALL.items()))
    options = ["--collection", collection, "--split", "train", "--config", config]

    table = script("training/ablation.py", collection, *options, "--steps", 2, "--output", "runs")

    rows = {name: cells for _, name, *cells, _ in (r.split("|") for r in table.splitlines()[2:])}
    own, common, _ = map(float, rows[" xlnet "])
    assert own == pytest.approx(common, abs=0.02)  # training may have been in bf16
    assert all(0 < float(ndcg) <= 1 for _, _, ndcg in rows.values())
    weights = {path.read_bytes() for path in Path("runs").glob("*/model.safetensors")}
    assert len(weights) == len(rows) == 9


def test_the_default_model_s_recipes_give_a_model_with_a_ranker(script, collection):
    script(
        "training/default_model.py",
        collection,
        "--pattern",
        "corpus.*",
        "--steps",
        2,
        "--output",
        "m",
    )
    script(
        "training/default_ranker.py", collection.parent, "--model", "m/model", "--output", "m/model"
    )

    with Index.create("index", Encoder.load("m/model")) as index:
        index.add(read_corpus(collection))
        assert index.info()["default_mode"] == "knrm"
        assert index.search("restarting the pump after a power cut")[0].id == "pump-manual.md"
