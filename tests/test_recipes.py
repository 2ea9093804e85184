"""Each recipe and benchmark, at a tiny size."""

import json
import re
import runpy
import shutil
from collections import defaultdict
from dataclasses import replace
from math import log2
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sample_files import clueweb, zipped
from tiny_models import DEMO, PROSE, ROOT
from tiny_runs import SMALL

from xlnet_retrieval import Document, Encoder, Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.encoder.backends.relations import has_fixed_bias
from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.bundle import load_bundle
from xlnet_retrieval.evaluation import read_run


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(path, *arguments):
        monkeypatch.syspath_prepend((ROOT / path).parent)
        main = runpy.run_path(str(ROOT / path))["main"]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture
def script(encoder, invoke):
    """For scripts that need the default model, and must succeed."""

    def run(path, *arguments):
        result = invoke(path, *arguments)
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


@pytest.fixture
def web_track(invoke, tiny_folder, tmp_path):
    """The ClueWeb09 recipe on two years of six topics. The run has the worst page first.

    Each topic has a page that dwells on it, one that names it, a junk page, and one that the run
    does not list. Topic 12 has nothing relevant, and topic 13 is judged but not given.
    """
    words = "ferry pump wall tide lamp bread harbour engine council keeper storm valve"
    files = defaultdict(bytes)
    for topic, word in enumerate(words.split(), 1):
        year = 2009 + (topic > 6)
        files[f"wt{year}.xml"] += (
            f'<topic number="{topic}" type="faceted">\n<query>{word}</query>\n'
            '<description>Find it.</description>\n<subtopic number="1" type="inf">It.</subtopic>\n'
            "</topic>\n"
        ).encode()
        for rank, (times, grade) in enumerate([(0, -2), (1, 1), (6, 3), (3, 0)], 1):
            name = f"clueweb09-en0000-{year % 2:02}-{4 * topic + rank:05}"
            page = f"<html><title>Page</title><p>{f'{word} ' * times}{'on the quay ' * 6}</html>"
            files[f"corpus/en0000/{year % 2:02}.warc.gz"] += zipped(clueweb(name, page.encode()))
            # The highest grades have a file of their own, so files share topics.
            qrels = "qrels.best" if grade == 3 else f"qrels.{year}"
            files[qrels] += f"{topic} 0 {name} {grade * (topic != 12)}\n".encode()
            if rank < 4:
                files["baseline.run"] += f"{topic} Q0 {name} {rank} {-rank} indri\n".encode()
    files["baseline.run"] += b"1 Q0 clueweb09-en0009-00-00000 4 -4 indri\n"
    files["qrels.2010"] += b"13 0 clueweb09-en0009-00-00000 1\n"
    (tmp_path / "corpus" / "en0000").mkdir(parents=True)
    options = ["--run=baseline.run", "--output=out", "--folds=2", f"--model={tiny_folder}"]
    for name, data in files.items():
        if name.endswith(".xml"):
            data = b'<?xml version="1.0"?>\n<webtrack2009>\n%s</webtrack2009>\n' % data
            options.append(f"--topics={name}")
        elif name.startswith("qrels"):
            options.append(f"--qrels={name}")
        (tmp_path / name).write_bytes(data)
    return lambda *more: invoke("indexing/clueweb09.py", "corpus", *options, *more)


def test_the_clueweb09_recipe_reranks_just_the_run_s_candidates(web_track, tmp_path):
    result = web_track()

    assert result.exit_code == 0, result.output
    rows = [row.split("|")[1:4] for row in result.stdout.splitlines()[2:]]
    table = {name.strip(): [float(cell.split()[0]) for cell in cells] for name, *cells in rows}
    # Grades -2, 1 and 3 in that order, on 11 topics of 12.
    ndcg = (1 / log2(3) + 7 / 2) / (7 + 1 / log2(3))
    err = 1 / 16 / 2 + 15 / 16 * 7 / 16 / 3
    assert table["the given run"] == pytest.approx([ndcg * 11 / 12, err * 11 / 12], abs=1e-3)
    (tmp_path / "all").write_text("".join(path.read_text() for path in tmp_path.glob("qrels.*")))
    for name, file in (("plain K-NRM", "out/plain.run"), ("our KNRM", "out/knrm.run")):
        assert table[name][0] > 0.75
        assert table[name][0] == pytest.approx(evaluate(file, "all")["ndcg@20"] * 13 / 12, abs=1e-3)
        for topic, candidates in read_run("baseline.run").items():
            assert read_run(file)[topic].keys() == candidates.keys()
    assert "1 of its 37 documents are not in the corpus" in result.stderr
    assert "left out 1 judged topics" in result.stderr
    with Index.open("out/index") as index:
        assert (len(index), index.info()["ranker_queries"]) == (36, 0)
    assert web_track().stdout == result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [("wt09-1 Q0 page 1 1 x", "has none of the judged topics"), ("1 page", "expected 6 columns")],
)
def test_the_clueweb09_recipe_names_a_bad_run_before_it_indexes(web_track, tmp_path, line, message):
    (tmp_path / "other.run").write_text(line)

    result = web_track("--run=other.run")

    assert (result.exit_code, message in result.stderr) == (1, True)
    assert not (tmp_path / "out").exists()


def test_the_quality_table_has_our_modes_and_the_peers_and_repeats(script, collection):
    table = script("benchmarks/quality.py", collection.parent)

    scores = [float(row.split("|")[2]) for row in table.splitlines()[2:]]
    assert len(scores) == 10
    assert min(scores) > 0.7
    assert script("benchmarks/quality.py", collection.parent) == table
    sample = script("benchmarks/quality.py", collection.parent, "--queries", 3, "--no-neural-peers")
    assert sample.splitlines()[2] != table.splitlines()[2]
    assert float(sample.splitlines()[2].split("|")[2]) > 0.5  # the other queries do not count as 0


def test_the_parts_benchmark_splits_an_index_and_hides_vectors(script, collection, tiny_encoder):
    with Index.create(folder := collection / "index", tiny_encoder) as index:
        index.add(Document(d.id, d.text[:1000]) for d in read_corpus(collection))

    table = script("benchmarks/parts.py", collection, "--index", folder, "--mode", "dense")

    _, _, whole, split, half, *_ = table.splitlines()[-1].split("|")
    assert whole == split != half


def test_the_speed_benchmark_reports_a_ratio_for_each_contest(script):
    sizes = ["--rounds", 1, "--characters", 1200, "--index-characters", 2000]
    parts = [f"--part={part}" for part in ("encode", "chunks", "index", "search", "start")]

    report = script("benchmarks/speed.py", DEMO / "corpus", *sizes, *parts)

    ratios = [float(row.split("|")[2].split("x")[0]) for row in report.splitlines()[4:]]
    assert len(ratios) == 7
    assert min(ratios) > 0


def test_the_host_benchmark_reports_indexing_over_tokenising(script):
    report = json.loads(script("benchmarks/host.py", DEMO / "corpus", "--rounds", 1, "--json"))

    speeds = report["tokens_a_second"]
    expected = speeds["index"] / speeds["tokenising"]
    assert report["index_over_tokenising"] == pytest.approx(expected, rel=0.01)


def test_the_memory_benchmark_sets_each_rival_against_the_model(script, with_spans, tiny_folder):
    table = script("benchmarks/memory.py", with_spans, "--trained-without", tiny_folder)

    rows = {
        name.strip(): mean for _, name, _, mean, _ in (r.split("|") for r in table.splitlines())
    }
    for rival in ("Trained and run without memory", "The donor on chunks"):
        theirs, lead = map(float, re.findall(r"[+-]?\d\.\d+", rows[rival])[:2])
        assert theirs + lead == pytest.approx(float(rows["Ours"]), abs=0.002)
        assert lead > 0.05 if "without" in rival else theirs > 0.1  # the first has random weights


def test_the_memory_recipe_trains_a_model_on_top_of_a_built_in_one(script, collection):
    data = collection.parent
    (data / "text").mkdir()
    shutil.copy(collection / "corpus.jsonl", data / "text" / "books.jsonl")
    collection.rename(data / "fairytaleqa")
    settings = ["--set=steps=3", "--set=batch_size=2", "--set=window_passages=2"]

    script("training/memory_model.py", data, "--output", "m", *settings)

    trained, start = (Encoder.load(n, precision="fp32") for n in ("m/model", "xlnet-mini-v1"))
    assert 0.9 < trained.embed(PROSE[:900]) @ start.embed(PROSE[:900]) < 0.9999
    assert json.loads(Path("m/changes/donor.json").read_text())["after"] == ["xlnet-mini-v1"]


@pytest.mark.parametrize(
    ("recipe", "start", "layers"), [("pinned", "xlnet-mini-v2", 6), ("nano", "xlnet-mini-v3", 2)]
)
def test_the_later_recipes_give_models_with_pins_and_a_fixed_bias(
    script, with_spans, recipe, start, layers
):
    data = with_spans.parent
    (data / "text").mkdir()
    (data / "text" / "books.jsonl").write_text(json.dumps({"_id": "a", "text": PROSE[:900]}))
    with_spans.rename(data / "selqa")

    script(f"training/{recipe}_model.py", data, "--output", "m", "--steps", 2)

    bundle = load_bundle("m/model")
    assert (bundle.walk.layer, bundle.walk.pinned_length) == (layers, 48)
    assert has_fixed_bias(bundle.weights.arrays)
    assert json.loads(Path("m/changes/donor.json").read_text())["after"][-1] == start
    assert bundle.ranker == (load_bundle(start).ranker if recipe == "nano" else None)
    name = "layer.1.ff.layer_1.weight" if layers == 2 else "layer.5.ff.layer_1.weight"
    change = (
        bundle.weights.arrays[name]
        - load_bundle(start).weights.arrays[name.replace("1.ff", "5.ff")]
    )
    assert 0 < abs(change).max() < 0.05


@pytest.mark.parametrize(
    ("recipe", "start", "more"),
    [
        ("taught", "xlnet-mini-v3", []),
        ("taught", "xlnet-mini-v4", ["--recipe=more-questions"]),
        ("taught_nano", "xlnet-nano-v1", ["--teacher=xlnet-mini-v3"]),
    ],
)
def test_the_taught_recipes_train_the_walk_and_the_codes(script, with_spans, recipe, start, more):
    shutil.copytree(with_spans, with_spans.with_name("documentation-more-train"))
    with_spans.rename(with_spans.with_name("documentation-train"))

    script(f"training/{recipe}_model.py", with_spans.parent, "--output", "m", "--steps", 2, *more)

    taught, before = load_bundle("m/model"), load_bundle(start)
    assert taught.walk == replace(before.walk, embed_as_indexed=True)
    name = "layer.1.ff.layer_1.weight"
    assert 0 < abs(taught.weights.arrays[name] - before.weights.arrays[name]).max() < 0.05
    assert 0 < abs(taught.head.projection - before.head.projection).max() < 0.05


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "training")
    return runpy.run_path(str(ROOT / "training" / "windows.py"))


def test_the_donor_is_given_each_passage_with_its_windows_pins_but_no_decoy(windows):
    texts = [
        Pinned(ids, np.array([90 + n])) for n, ids in enumerate(np.split(np.arange(10), [5, 9]))
    ]
    decoyed = np.array([False, False, True])
    batch = windows["Batch"](
        "", texts, np.array([2, 3, 1, 3, 1]), *[None] * 5, decoyed, *[None] * 3
    )

    passages = [(ids.tolist(), *pins) for ids, pins in batch.passages()]

    assert passages == [([0, 1], 90), ([2, 3, 4], 90), ([5], 91), ([6, 7, 8], 91), ([9],)]


@pytest.mark.parametrize("seed", range(5))
def test_a_decoy_is_another_documents_prose_and_changes_nothing_else(windows, encoder, seed):
    bundle, documents = load_bundle("xlnet-mini-v3"), list(read_corpus(DEMO / "corpus"))
    texts = [bundle.tokenizer.encode(document.text).ids.tobytes() for document in documents]
    source = windows["Windows"]("books", documents, bundle)

    plain, misled = (source.draw(np.random.default_rng(seed), share) for share in (0, 1))

    assert misled.decoyed.any() and not plain.decoyed.any()
    assert np.array_equal(plain.positive, misled.positive)
    for true, read, decoyed in zip(plain.windows, misled.windows, misled.decoyed, strict=True):
        assert np.array_equal(true.ids, read.ids)
        assert np.array_equal(true.pins, read.pins) != decoyed
        if decoyed:
            (owner,) = (text for text in texts if read.pins.tobytes() in text)
            assert read.ids[-20:].tobytes() not in owner


def test_the_encoder_and_the_ranker_train_on_different_documents_queries(collection):
    labelled = runpy.run_path(str(ROOT / "training" / "labelled.py"))["Labelled"]
    whole = labelled.read(collection.rename(collection.parent / "fairytaleqa"))

    encoder, ranker = whole.for_encoder(), whole.for_ranker()

    assert encoder.queries and ranker.queries
    assert not {document.id for document in encoder.documents} & ranker.judged_documents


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
        "training/default_ranker.py",
        collection.parent,
        "--output",
        "m/model",
        "--collection",
        collection.name,
    )

    with Index.create("index", Encoder.load("m/model")) as index:
        index.add(read_corpus(collection))
        assert index.info()["default_mode"] == "knrm"
        assert index.search("restarting the pump after a power cut")[0].id == "pump-manual.md"


@pytest.fixture
def with_spans(collection):
    """Each query is answered in the middle of its first relevant document."""
    lengths = {document.id: len(document.text) for document in read_corpus(collection)}
    judged = (line.split() for line in (DEMO / "qrels.txt").read_text().splitlines())
    rows = (
        {"query-id": q, "corpus-id": d, "start": lengths[d] // 2, "end": lengths[d] // 2 + 200}
        for q, _, d, grade in judged
        if int(grade) > 0
    )
    (collection / "spans.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return collection


def test_the_passage_benchmark_sets_us_beside_chunks(script, with_spans, tiny_folder):
    options = ("--model", tiny_folder, "--queries", 2)

    table = script("benchmarks/passages.py", with_spans.parent, "harbour", *options)

    systems = [row.split("|")[2].strip() for row in table.splitlines()[2:]]
    assert systems[0] == "bm25s" and "cross-encoder" in systems[3] and len(systems) == 6


def test_the_passage_ranker_s_recipe_writes_weights(script, with_spans, tiny_folder):
    with_spans.rename(with_spans.with_name("selqa"))
    options = ("--model", tiny_folder, "--steps", 3, "--output", "w.json")

    assert "| selqa |" in script("training/passage_ranker.py", with_spans.parent, *options)
    assert json.loads(Path("w.json").read_text())["weights"].keys() >= {"gate", "pair"}


def test_the_calibration_s_recipe_writes_into_a_model_s_profile(script, with_spans, ranking_folder):
    with_spans.rename(with_spans.with_name("selqa"))
    shutil.copytree(ranking_folder, "model")

    table = script("training/calibration.py", with_spans.parent, "--output", "model")

    answers, expected = map(int, table.splitlines()[-1].split("|")[3:5])
    assert expected == pytest.approx(answers, abs=2)
    assert load_bundle(Path("model")).confidence.keys() >= {"document", "passage"}


def test_the_confidence_benchmark_gives_an_area_and_a_plot(script, with_spans):
    table = script("benchmarks/confidence.py", with_spans.parent, "harbour", "--plot", "c.png")

    assert 0.7 < float(table.splitlines()[-1].split("|")[3]) <= 1
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")
