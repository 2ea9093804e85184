"""Each recipe and benchmark, at a tiny size."""

import json
import runpy
import shutil

import pytest
from click.testing import CliRunner
from tiny_models import DEMO, ROOT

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
