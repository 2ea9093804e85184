"""Data sets that are registered in the real ir_datasets from local files."""

import json
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import pytest
from tiny_models import DEMO

from xlnet_retrieval import Index, InputError, evaluate, read_corpus, read_queries
from xlnet_retrieval.evaluation import read_qrels, read_run

QUERIES, QRELS = DEMO / "queries.tsv", DEMO / "qrels.txt"


@pytest.fixture
def irds(monkeypatch):
    """The library with nothing registered, so that no name can lead to a download."""
    import ir_datasets

    monkeypatch.setattr(ir_datasets, "registry", ir_datasets.util.Registry())
    return ir_datasets


@pytest.fixture
def harbour(irds, tmp_path):
    file = tmp_path / "docs.tsv"
    rows = [f"{d.id}\t{' '.join(d.text.split()[:150])}\n" for d in read_corpus(DEMO / "corpus")]
    file.write_text("".join(rows), encoding="utf-8")
    documents = irds.create_dataset(docs_tsv=file)
    judged = irds.create_dataset(queries_tsv=QUERIES, qrels_trec=QRELS)
    irds.registry.register("harbour", documents)
    irds.registry.register("harbour/test", irds.Dataset(documents.docs_handler(), judged))
    return file


@pytest.fixture
def register(irds):
    """Registers `made` with these documents, or queries."""

    def add(*items, part="docs"):
        base = {"docs": irds.formats.BaseDocs, "queries": irds.formats.BaseQueries}[part]
        methods = {f"{part}_iter": lambda _: iter(items), f"{part}_count": lambda _: len(items)}
        irds.registry.register("made", irds.Dataset(type("Made", (base,), methods)()))
        return "irds:made"

    return add


def test_every_command_takes_a_name_as_it_takes_the_files(cli, harbour, ranking_folder):
    name = "irds:harbour/test"
    cli("index", harbour, "--model", ranking_folder, "--index", "plain")
    cli("run", QUERIES, "--qrels", QRELS, "--output", "plain.run", "--index", "plain")

    assert "8 added" in cli("index", name, "--model", ranking_folder).stderr
    cli("run", name, "--qrels", name, "--output", "named.run")
    figures = json.loads(cli("evaluate", "named.run", "--qrels", name, "--json").stdout)
    trained = cli("train-ranker", "--queries", name, "--qrels", name, "--folds", 2, "--json").stdout

    assert read_run("named.run") == read_run("plain.run")
    assert figures["named.run"] == evaluate("plain.run", QRELS) == evaluate("plain.run", name)
    assert json.loads(trained)["queries"] == 16
    assert "8 vectors" in cli("embed", name, "--model", ranking_folder, "--output", "v.npy").stderr
    tuning = ("--model", ranking_folder, "--steps", 1, "--set", "batch_size=2", "--output", "tuned")
    assert "Step 1" in cli("finetune", name, "--queries", name, "--qrels", name, *tuning).stderr


def test_python_reads_what_the_library_does(irds, harbour):
    dataset = irds.load("harbour/test")
    corpus = read_corpus(["irds:harbour", Path("irds:harbour/test")])  # one set of documents

    assert [(d.id, d.text) for d in corpus] == list(map(tuple, dataset.docs_iter()))
    assert read_queries("irds:harbour/test") == dict(dataset.queries_iter())
    assert read_qrels("irds:harbour/test") == dataset.qrels_dict()


def test_splits_are_one_source_and_pruning_spares_the_others(cli, irds, harbour, tiny_folder):
    first, *others = harbour.read_text(encoding="utf-8").splitlines(keepends=True)
    Path("other.tsv").write_text(f"{first}own\tred kite\npump-manual.md\ttide\n", encoding="utf-8")
    irds.registry.register("harbour/other", irds.create_dataset(docs_tsv="other.tsv"))
    cli("index", "irds:harbour/test", "--model", tiny_folder)

    assert "already belongs to irds:harbour" in cli("index", "irds:harbour/other").stderr
    harbour.write_text(first + "".join(others[1:]), encoding="utf-8")
    report = cli("index", "irds:harbour", "--prune").stderr

    assert "7 unchanged, 0 skipped, 1 removed" in report
    with Index.open("xlnet-index") as index:
        assert "own" in index
        assert index.get("pump-manual.md").text != "tide"


def test_the_librarys_own_kinds_of_document_keep_title_text_and_metadata_apart(irds, register):
    kinds, page = irds.datasets, b"<html><title>Tides</title><body>High water.</body></html>"
    name = register(
        kinds.beir.BeirSciDoc("1", "Red kites soar.", "Kites", ["Ng"], 2020, [], []),
        kinds.cranfield.CranfieldDoc("2", "wings .", "wings . they lift .", "li", "j. aero"),
        kinds.pmc.PmcDoc("3", "Nature", "Cells", "In short.", "At length. " * 100),
        irds.formats.TrecDoc("4", "Tide tables", "<TEXT>" + " " * 1000),
        irds.formats.WarcDoc("5", "u", "2009", b"", page, "text/html"),
    )
    corpus = read_corpus(name)

    kites, wings, cells, tables, web = corpus

    assert (kites.title, kites.text) == ("Kites", "Red kites soar.")
    assert kites.metadata == {"authors": ["Ng"], "year": 2020, "cited_by": [], "references": []}
    assert (wings.title, wings.text) == ("wings .", "wings . they lift .")
    assert (cells.title, cells.text) == ("Cells", "In short. " + "At length. " * 100)
    assert "body" not in cells.metadata
    assert (tables.text, tables.metadata) == ("Tide tables", {})
    assert (web.title, web.text) == ("Tides", "High water.")
    assert set(web.metadata) == {"url", "date", "body_content_type"}
    assert corpus.read_bytes == corpus.total_bytes > 0


def test_a_pages_hidden_text_is_counted_or_else_read(irds, register, caplog):
    page = b"<p>The fee is <span hidden>not </span>refundable.</p>"
    register(irds.formats.WarcDoc("5", "u", "2009", b"", page, "text/html"))
    assert [d.text for d in read_corpus("irds:made")] == ["The fee is refundable."]
    assert "irds:made: hidden text was left out: 1 word" in caplog.text
    (document,) = read_corpus("irds:made", hidden_text=True)
    assert document.text == "The fee is not refundable."


def test_fields_can_be_chosen_and_odd_values_become_json(register):
    class Place(NamedTuple):
        town: str

    class Letter(NamedTuple):
        doc_id: str
        id: int
        body: str
        note: str
        sent: datetime
        places: tuple
        stance: Enum

    stance = Enum("Stance", ["PRO"]).PRO
    name = register(Letter("a", 3, "Dear", "PS", datetime(2020, 1, 2), (Place("Hull"),), stance))
    rest = {"id": 3, "sent": "2020-01-02T00:00:00", "places": [{"town": "Hull"}], "stance": "PRO"}

    (found,), (chosen,) = read_corpus(name), read_corpus(name, text_field=["note", "body"])

    assert (found.id, found.text, found.metadata) == ("a", "Dear", {"note": "PS", **rest})
    assert (chosen.text, chosen.metadata) == ("PS\n\nDear", rest)


def test_a_query_has_its_data_sets_text_unless_a_field_is_named(irds, register):
    name = register(
        irds.formats.TrecQuery("51", "Airbus", "Who pays?", "All of it."),
        irds.datasets.beir.BeirCovidQuery("52", "What is it?", "origin", "Anything."),
        part="queries",
    )

    assert read_queries(name) == {"51": "Airbus", "52": "What is it?"}
    assert read_queries(name, field="narr") == {"51": "All of it.", "52": "Anything."}
    with pytest.raises(InputError, match=r"irds:made \(record 1\): there is no field 'tittle'"):
        read_queries(name, field="tittle")


def test_a_document_judged_twice_has_its_highest_grade(irds, tmp_path):
    (tmp_path / "qrels").write_text("1 1 a 2\n1 2 a 0\n1 1 b -2\n")
    irds.registry.register("subtopics", irds.create_dataset(qrels_trec=tmp_path / "qrels"))

    assert read_qrels("irds:subtopics") == {"1": {"a": 2, "b": -2}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("index", "irds:harbor"), "no such data set. Did you mean irds:harbour"),
        (("index", "irds:"), "no such data set. List them"),
        (
            ("run", "irds:harbour", "--output", "r"),
            "no queries. Name a part that has, such as irds",
        ),
        (("evaluate", "r", "--qrels", "irds:harbour"), "no judgments"),
        (("index", "irds:unlinked"), "ir_datasets could not read it (FileNotFoundError"),
        (("evaluate", "r", "--qrels", "irds:unlinked"), "ir_datasets could not read it"),
    ],
)
def test_a_fault_is_one_message_and_makes_no_index(cli, irds, harbour, arguments, message):
    irds.registry.register("unlinked", irds.create_dataset("absent.tsv", qrels_trec="absent"))

    assert message in cli(*arguments, status=1).stderr
    assert not Path("xlnet-index").exists()


def test_a_file_whose_name_has_the_prefix_is_still_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("irds:notes.txt").write_text("red kite")

    assert [document.text for document in read_corpus("irds:notes.txt")] == ["red kite"]
