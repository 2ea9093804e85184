import codecs
import csv
import io
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from tiny_models import DEMO, ROOT, write_xlnet

from xlnet_retrieval import Document, Index
from xlnet_retrieval.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def indexed(cli, tiny_folder):
    return cli("index", DEMO / "corpus", "--model", tiny_folder)


def in_a_process(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment, check=False)


def write_records(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_index_search_run_and_evaluate(cli, encoder):
    assert "8 added" in cli("index", DEMO / "corpus").stderr

    hits = json.loads(cli("search", "restarting after a blackout", "-k", 2, "--json").stdout)
    cli("run", DEMO / "queries.tsv", "--output", "demo.run", "--qrels", DEMO / "qrels.txt")
    scores = cli("evaluate", "./demo.run", "--qrels", DEMO / "qrels.txt", "--json").stdout
    facts = json.loads(cli("info", "--json").stdout)

    fields = ["id", "score", "title", "metadata", "passages", "source", "index", "corrections"]
    assert [list(hit) for hit in hits] == [fields] * 2
    fields = ["start", "end", "text", "score", "page", "section", "line"]
    assert list(hits[0]["passages"][0]) == [*fields, "confidence", "prompt_text", "copies"]
    assert hits[0]["id"] == hits[0]["metadata"]["path"] == "pump-manual.md"
    assert json.loads(scores)["./demo.run"]["ndcg@20"] > 0.9
    assert (facts["documents"], facts["model"], facts["format_version"]) == (8, encoder.name, 3)
    assert facts["tokens"] > facts["passages"] > 8


def test_a_second_run_changes_only_what_changed(cli, tiny_folder, tmp_path):
    corpus = shutil.copytree(DEMO / "corpus", tmp_path / "corpus")
    cli("index", corpus, "--model", tiny_folder, "--no-memory", "--index", corpus / "inside")
    (corpus / "pump-manual.md").write_text("Rewritten.")
    (corpus / "blank.txt").write_text("  \n")

    report = cli("index", corpus, "--index", corpus / "inside").stderr

    assert "0 added, 1 changed, 7 unchanged, 1 skipped" in report
    assert "'blank.txt': it is empty" in report
    assert (
        json.loads(cli("info", "--json", "--index", corpus / "inside").stdout)["memory_length"] == 0
    )


def test_odd_ids_stay_distinct_through_run_and_evaluate(cli, tiny_folder, tmp_path):
    ids = ["007", 7, "-3", "a#1", "x" * 200, "my notes.txt", "my%20notes.txt"]
    write_records(tmp_path / "c.jsonl", *({"id": i, "text": f"w{n}"} for n, i in enumerate(ids)))
    queries = [{"_id": f"q no.{n}", "text": f"w{n}"} for n in range(len(ids))]
    write_records(tmp_path / "q.jsonl", *queries, {"_id": "blank", "text": ""})
    (tmp_path / "qrels.tsv").write_text("".join(f"q no.{n}\t{i}\t1\n" for n, i in enumerate(ids)))
    cli("index", "c.jsonl", "--model", tiny_folder)

    assert "'blank' is empty" in cli("run", "q.jsonl", "--output", "r", "--mode", "bm25").stderr
    table = cli("evaluate", "r", "--qrels", "qrels.tsv", "--metric", "MRR", "--per-query").stdout

    assert {len(line.split()) for line in (tmp_path / "r").read_text().splitlines()} == {6}
    assert [line.split()[-1] for line in table.splitlines()] == ["mrr", *["1.0000"] * 8]


def test_a_terminal_gets_highlights_and_never_the_text_s_own_escapes(cli, tiny_folder, tmp_path):
    record = {"id": "[red]\x1b]0;x", "title": "[/b]", "text": "Two kites \x1b[2J [bold] é."}
    write_records(tmp_path / "c.jsonl", record)
    cli("index", "c.jsonl", "--model", tiny_folder)
    command = ("-m", "xlnet_retrieval", "search", "kite", "--mode", "bm25")

    shown = in_a_process(*command, FORCE_COLOR="1", TERM="xterm", PYTHONIOENCODING="ascii").stdout

    assert "Two \x1b[1;33mkites\x1b[0m \ufffd[2J [bold] é." in shown.decode()
    assert "[red]\ufffd]0;x" in shown.decode()


def test_delete_takes_all_of_its_ids_or_none(cli, indexed):
    assert "'typo'" in cli("delete", "pump-manual.md", "typo", status=1).stderr
    assert "Deleted 1 document; 7 left" in cli("delete", "pump-manual.md").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["index", "nowhere"], "nowhere"),
        (["index", "empty"], "no documents with text"),
        (["index", "empty", "--index", "new"], "no documents with text"),
        (["index", DEMO / "corpus", "--index", "other"], "not empty"),
        (["index", DEMO / "corpus", "--model", "other"], "cannot be mixed"),
        (
            ["index", DEMO / "corpus", "--model", "empty", "--index", "new"],
            "config.json is missing",
        ),
        (["index", DEMO / "corpus", "--no-memory"], "memory_length 128, not 0"),
        (["search", " "], "query is empty"),
        (["search", "pump", "--index", "new"], "holds no index"),
        (["search", "pump", "--where", "year >"], "column"),
        (["search", "pump valve", "--max-query-length", 9], "limit is 9"),
        (["search", "x", "--where", "((a = 1))", "--max-filter-depth", 1], "at most 1 deep"),
        (["run", DEMO / "queries.tsv", "--output", "new", "--max-query-length", 9], "queries.tsv"),
        (["run", "nowhere", "--output", "new"], "nowhere"),
        (["run", DEMO / "queries.tsv", "--output", "xlnet-index/index.sqlite"], "inside the index"),
        (["evaluate", "nowhere", "--qrels", DEMO / "qrels.txt"], "nowhere"),
    ],
)
def test_a_fault_is_one_message_and_loses_nothing(cli, indexed, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    write_xlnet(tmp_path / "other", seed=1)
    before = cli("search", "pump", "--json", "--mode", "bm25").stdout

    result = cli(*arguments, status=1)

    (message,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    assert cause in message
    assert result.stdout == ""
    assert not (tmp_path / "new").exists()
    assert cli("search", "pump", "--json", "--mode", "bm25").stdout == before


def test_a_damaged_store_is_named(cli, indexed, tmp_path):
    (tmp_path / "xlnet-index" / "index.sqlite").write_bytes(b"not a database" * 99)

    assert "index.sqlite: file is not a database" in cli("info", status=1).stderr


def test_no_network_on_first_use_is_one_message(cli, tmp_path, empty_cache):
    arguments = ("-m", "xlnet_retrieval", "index", DEMO / "corpus")

    result = in_a_process(*arguments, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1")

    assert result.returncode == 1
    assert result.stderr.decode().splitlines()[-1].startswith("Error: cannot download")
    assert b"Traceback" not in result.stderr
    assert not (tmp_path / "xlnet-index").exists()


def test_a_cached_model_does_not_touch_the_network(cli, encoder, monkeypatch, empty_cache):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked"))

    assert "8 added" in cli("index", DEMO / "corpus").stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["search", "x", "-k", "0"],
        ["search", "x", "--device", "tpu"],
        ["search"],
        ["search", "--all", "-k", "3"],
        ["search", "x", "--csv", "--json"],
        ["index"],
        ["index", "x", "--language", "klingon"],
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments):
    assert "Usage:" in cli(*arguments, status=2).stderr


def test_light_commands_do_not_import_torch(cli, indexed):
    cli("run", DEMO / "queries.tsv", "--output", "r", "--mode", "bm25")
    for arguments in (
        ["--help"],
        ["info"],
        ["search", "--phrase", "the pump", "--all", "--csv"],
        ["search", "pump", "--mode", "bm25"],
        ["evaluate", "r", "--qrels", DEMO / "qrels.txt"],
    ):
        result = in_a_process("-X", "importtime", "-m", "xlnet_retrieval", *arguments)

        imported = {line.split()[-1] for line in result.stderr.decode().splitlines()}
        assert result.returncode == 0
        assert "click" in imported
        assert "torch" not in imported


def test_the_docs_name_every_command_and_option():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    for name, command in main.commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]

        assert f"xlnet-retrieve {name}" in manual
        assert [flag for flag in flags if flag not in manual] == []


def test_prune_refuses_a_missing_root_until_forced(cli, tiny_folder, tmp_path):
    corpus = shutil.copytree(DEMO / "corpus", tmp_path / "corpus")
    cli("index", corpus, "--model", tiny_folder, "--prune")
    (corpus / "pump-manual.md").unlink()

    assert "7 unchanged, 0 skipped, 1 removed" in cli("index", corpus, "--prune").stderr
    shutil.rmtree(corpus)
    assert "--force" in cli("index", corpus, "--prune", status=1).stderr
    assert "holds 0 documents" in cli("index", corpus, "--prune", "--force").stderr


def test_one_bad_file_is_skipped_or_with_strict_stops_the_build(cli, tiny_folder, tmp_path):
    (folder := tmp_path / "messy").mkdir()
    for name, content in (("a", b"kites"), ("b", bytes(range(256))), ("c", b"owls")):
        (folder / f"{name}.txt").write_bytes(content)

    assert "b.txt" in cli("index", folder, "--model", tiny_folder, "--strict", status=1).stderr
    assert "1 added, 0 changed, 1 unchanged, 1 skipped" in cli("index", folder).stderr


def test_phrase_all_and_csv_make_a_spreadsheet(cli, tiny_folder, tmp_path):
    records = [{"id": f"={n}", "text": f"Les vieux\nchevaux {n} é", "n": n} for n in range(15)]
    write_records(tmp_path / "c.jsonl", *records, {"id": "other", "text": "chevaux vieux", "n": 9})
    cli("index", "c.jsonl", "--model", tiny_folder, "--language", "fr")
    options = ("--phrase", "vieux chevaux", "--where", "n > 2", "--all", "--csv")

    for query in ([], ["cheval", "--mode", "bm25"]):
        table = cli("search", *query, *options).stdout_bytes
        rows = list(csv.DictReader(io.StringIO(table.decode("utf-8-sig"))))

        assert table.startswith(codecs.BOM_UTF8)
        assert {row["id"] for row in rows} == {f"'={n}" for n in range(3, 15)}
        assert all(float(row["score"]) > 0 for row in rows)
        assert rows[0]["passages"] == f"Les vieux chevaux {rows[0]['n']} é"


def test_a_hit_shows_its_page(cli, tiny_encoder):
    with Index.create("xlnet-index", tiny_encoder) as index:
        index.add([Document("a.pdf", "Kites. Owls.", page_starts=(0, 7))])

    assert "[page 2, 7:12] Owls." in cli("search", "owl", "--mode", "bm25").stdout


def test_check_fails_on_damage_until_it_is_repaired(cli, indexed, tmp_path):
    assert "is sound: 8 documents" in cli("check").stdout
    shutil.rmtree(tmp_path / "xlnet-index" / "lexical" / "windows")
    (tmp_path / "xlnet-index").rename(tmp_path / "my notes")

    advice = cli("check", "--index", "my notes", status=1).stderr.split("Run: xlnet-retrieve ")[1]
    assert "is sound: 8 documents" in cli(*shlex.split(advice.splitlines()[0])).stdout


def test_other_processes_search_during_a_write_and_cannot_write(cli, tiny_encoder, monkeypatch):
    monkeypatch.setattr("xlnet_retrieval.index.writer.BATCH_DOCUMENTS", 1)

    def documents():
        yield Document("a", "kites")
        refused = in_a_process("-m", "xlnet_retrieval", "delete", "a")
        found = in_a_process("-m", "xlnet_retrieval", "search", "kite", "--mode", "bm25")
        assert (refused.returncode, found.stdout[:4]) == (1, b"1. a")
        assert b"being written by another program" in refused.stderr

    with Index.create("xlnet-index", tiny_encoder) as index:
        index.add(documents())


def test_a_run_goes_on_past_queries_with_no_words(cli, indexed, tmp_path):
    (tmp_path / "q.tsv").write_text("1\tto be or not to be\n2\t?!\n3\tzzyzx\n4\tpump\n")

    for mode, answered in (("bm25", "4"), ("hybrid", "1234")):
        cli("run", "q.tsv", "--output", "r", "--mode", mode)
        assert {line[0] for line in (tmp_path / "r").read_text().splitlines()} == set(answered)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_no_id_hit_or_metric(cli, tiny_folder, tmp_path, encoding):
    files = {
        "c.csv": "id,text\né,red kite\nb,kite and ferry\n",
        "c.jsonl": '{"id": "c", "text": "ferry"}\n',
        "q.tsv": "q\tkite ferry\n",
        "qrels": "q 0 é 2\nq 0 c 1\n",
    }

    def outcome(saved_as):
        for name, text in files.items():
            (tmp_path / name).write_text(text, encoding=saved_as)
        cli("index", "c.csv", "c.jsonl", "--model", tiny_folder, "--index", saved_as, "--strict")
        cli("run", "q.tsv", "--output", "r", "--index", saved_as)
        return (tmp_path / "r").read_bytes(), cli("evaluate", "r", "--qrels", "qrels").stdout

    assert outcome(encoding) == outcome("utf-8")


def test_a_run_is_tagged_with_the_mode_that_ran(cli, tiny_folder, ranking_folder, tmp_path):
    for model, tag in ((tiny_folder, "xlnet-hybrid"), (ranking_folder, "xlnet-knrm")):
        cli("index", DEMO / "corpus" / "pump-manual.md", "--model", model, "--index", tag)
        cli("run", DEMO / "queries.tsv", "--index", tag, "--output", "run")

        assert {line.split()[-1] for line in (tmp_path / "run").read_text().splitlines()} == {tag}


def test_the_advice_for_a_lost_store_works(cli, tiny_folder, tmp_path):
    build = ("index", DEMO / "corpus" / "pump-manual.md", "--model", tiny_folder)
    cli(*build)
    (tmp_path / "xlnet-index" / "index.sqlite").unlink()

    for command in (("search", "pump"), build):
        assert "remove the folder and build the index again" in cli(*command, status=1).stderr
    shutil.rmtree(tmp_path / "xlnet-index")
    cli(*build)
    assert "pump-manual.md" in cli("search", "pump").stdout
