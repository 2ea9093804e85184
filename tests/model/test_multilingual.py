import gzip
import json
import runpy

import pytest
from click.testing import CliRunner
from huggingface_hub import try_to_load_from_cache
from tiny_models import DEMO, PROSE, ROOT, write_bert

from xlnet_retrieval import Document, Encoder, Index, read_corpus, rerank
from xlnet_retrieval.devices import CPU
from xlnet_retrieval.encoder.bundle import load_transplant
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.model import builtin, hub
from xlnet_retrieval.model.files import digest, file_digest, read_json

NAME = "xlnet-multi-v1"
FOLDER = builtin.folder_of(NAME)
TEXTS = {
    "de": "Wasser im Treibstoff legte beide Motoren der Fähre lahm.",
    "ru": "Плата за стоянку в гавани вырастет в мае.",
    "zh": "面包师每天凌晨四点开始揉面。",
}


@pytest.fixture
def stand_ins(tiny_folder, ranking_folder, monkeypatch):
    monkeypatch.setattr(builtin, "MULTILINGUAL_MODEL", str(ranking_folder))
    monkeypatch.setattr("xlnet_retrieval.encoder.encoder.DEFAULT_MODEL", tiny_folder)
    return str(ranking_folder), str(tiny_folder)


def test_a_new_index_in_another_language_takes_the_multilingual_model(stand_ins, cli, tmp_path):
    multilingual, default = stand_ins
    (tmp_path / "a.txt").write_text(TEXTS["de"], encoding="utf-8")

    def by_command(name, *options):
        cli("index", "a.txt", "--index", name, *options)
        return json.loads(cli("info", "--index", name, "--json").stdout)["model"]

    def by_python(name, language):
        with Index.create(name, language=language) as index:
            return index.info()["model"]

    assert by_command("a", "--language", "de") == by_python("b", "Thai") == multilingual
    assert by_command("c", "--language", "none") == by_python("d", "en") == default
    assert by_command("e", "--language", "de", "--model", default) == default
    assert by_command("c", "--language", "de") == by_python("d", "de") == default  # not new
    texts, encoder = list(TEXTS.values()), Encoder.load(multilingual)
    assert rerank("Fähre", texts, language="de") == rerank(
        "Fähre", texts, language="de", encoder=encoder
    )


def test_the_files_that_decide_its_vectors_do_not_change():
    """New weights or settings need a new name. This check needs no download."""
    profile = read_json(FOLDER / "retrieval.json")
    files = [file_digest(FOLDER / name) for name in (builtin.CHANGES, "retrieval.safetensors")]

    assert (
        digest(files, read_json(FOLDER / builtin.DONOR), profile["walk"])[:16] == "a86492e7b08a9143"
    )
    assert profile["ranker"] and profile["passage_ranker"]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    donor = read_json(FOLDER / builtin.DONOR)
    if not try_to_load_from_cache(
        donor["repository"], "model.safetensors", revision=donor["revision"]
    ):
        pytest.skip(f"needs a 470 MB download: run Encoder.load({NAME!r}) once")

    with Index.create(tmp_path_factory.mktemp("real"), language="german") as index:
        index.add(Document(name, text) for name, text in TEXTS.items())
        yield index


def test_its_vectors_are_pinned_and_no_index_copies_it(real):
    assert real.encoder.fingerprint[:16] == "39bc6f08a5a95a53"
    assert not (real.shards.head.folder / "model").exists()


@pytest.mark.parametrize("mode", ["hybrid", "knrm"])
@pytest.mark.parametrize(
    ("query", "answer"),
    [
        ("why did the boat lose power", "de"),
        ("Liegegebühren im Hafen", "ru"),
        ("Le boulanger pétrit", "zh"),
    ],
)
def test_it_searches_across_languages(real, query, answer, mode):
    assert real.search(query, mode=mode)[0].id == answer


def test_the_recipe_makes_a_model_with_both_rankers(tmp_path, monkeypatch):
    donor = write_bert(tmp_path / "donor")
    monkeypatch.setattr(hub, "fetch", lambda *_: donor)
    monkeypatch.syspath_prepend(ROOT / "training")
    recipe = runpy.run_path(str(ROOT / "training" / "multilingual_model.py"))
    documents = list(read_corpus(DEMO / "corpus"))[:3]
    spans = [
        {"query-id": f"{d.id}{at}", "corpus-id": d.id, "start": at, "end": at + 60}
        for d in documents
        for at in (300, 900)
    ]
    text_of = {document.id: document.text for document in documents}
    rows = {
        "corpus": [{"_id": name, "text": text} for name, text in text_of.items()],
        "queries": [
            {"_id": s["query-id"], "text": text_of[s["corpus-id"]][s["start"] : s["end"]]}
            for s in spans
        ],
        "spans": spans,
    }
    for name in recipe["COLLECTIONS"]:
        (folder := tmp_path / name / "qrels").mkdir(parents=True)
        (folder / "train.tsv").write_text(
            "".join(f"{s['query-id']} 0 {s['corpus-id']} 1\n" for s in spans)
        )
        for file, own in rows.items():
            folder.with_name(f"{file}.jsonl").write_text("\n".join(map(json.dumps, own)))
    (tmp_path / "text").mkdir()
    for name in set(recipe["TEXTS"]) - set(recipe["COLLECTIONS"]):
        (tmp_path / name).write_bytes(
            gzip.compress(json.dumps({"_id": "a", "text": PROSE[:2000]}).encode())
        )
    options = ["--output", str(tmp_path / "out"), "--steps", "2", "--ranker-steps", "3"]
    options += ["--ranking-steps", "3"]

    result = CliRunner().invoke(recipe["main"], [str(tmp_path), *options], catch_exceptions=False)

    assert result.exit_code == 0, result.output
    profile = read_json(tmp_path / "out" / "changes" / "retrieval.json")
    english = read_json(builtin.folder_of("xlnet-mini-v2") / "retrieval.json")
    assert profile["passage_ranker"] and profile["ranker"] not in (None, english["ranker"])
    start, trained = (
        Encoder(Engine(load_transplant(tmp_path / "out" / n, n), CPU, "fp32")).embed(PROSE[:300])
        for n in ("start", "changes")
    )
    assert 0.5 < start @ trained < 1 - 1e-6
