"""What commands write: to terminals, over other files, and for whose eyes."""

import os
import stat
from pathlib import Path

import pandas as pd
import pytest

from xlnet_retrieval import Document, InputError, write_embeddings, write_run
from xlnet_retrieval.cli.console import print_table

posix = pytest.mark.skipif(os.name != "posix", reason="needs terminals and file modes")
STEERING = "a\x1b]0;title\x07\x9b2Jb"


@pytest.fixture
def run(cli, index, folder):
    index.add([Document("ferry", "The ferry leaves."), Document("pump", "The pump stops.")])
    Path("queries.tsv").write_text("1\tferry\n4\tpump\n")
    Path("qrels.txt").write_text("1 0 ferry 1\n2 0 pump 1\n3 0 pump 1\n")
    return lambda *more, **options: cli("run", "queries.tsv", "--index", folder, *more, **options)


@posix
def test_an_id_stays_text_on_a_terminal_and_is_exact_in_a_file(tmp_path):
    screen, device = os.openpty()
    try:
        for path in (os.ttyname(device), tmp_path / "a.run"):
            write_run(path, {STEERING: [(STEERING, 1.0)]})
        shown = os.read(screen, 1000).decode()
    finally:
        os.close(screen)
        os.close(device)

    assert shown.split()[:3:2] == ["a\ufffd]0;title\ufffd\ufffd2Jb"] * 2
    assert (tmp_path / "a.run").read_text(encoding="utf-8").split()[2] == STEERING


def test_a_field_s_name_and_a_table_s_cell_stay_text(cli, index, folder, capsys):
    index.add([Document("a", "Words.", metadata={STEERING: 1})])

    print_table([[STEERING, "two\nlines"]])

    table = capsys.readouterr().out
    said = table + "".join(cli("info", "--index", folder, *f).stdout for f in ([], ["--json"]))
    assert not set("\x1b\x07\x9b") & set(said) and table.count("\n") == 1


@posix
def test_new_runs_and_vectors_are_private_and_old_files_keep_their_mode(run, tiny_encoder):
    Path("shared.run").touch()
    Path("shared.run").chmod(0o664)

    for name in ("new.run", "shared.run"):
        run("--output", name)
    run("--output", "passages.jsonl", "--unit", "passage")
    for name in ("v.npy", "v.parquet"):
        write_embeddings(name, [Document("a", "Words.")], tiny_encoder)

    names = ("new.run", "passages.jsonl", "v.npy", "v.ids.jsonl", "v.parquet", "shared.run")
    assert [stat.S_IMODE(Path(name).stat().st_mode) for name in names] == [0o600] * 5 + [0o664]


def test_a_run_replaces_a_run_but_no_other_file(run):
    judgments = Path("qrels.txt").read_text()
    for unit in ("document", "passage", "document"):
        run("--output", "again", "--unit", unit)

    assert "is not a run" in run("--output", "qrels.txt", status=1).stderr
    assert Path("qrels.txt").read_text() == judgments


def test_vectors_do_not_replace_another_table(cli, tiny_folder):
    Path("a.txt").write_text("Words.")
    pd.DataFrame({"pay": [1]}).to_parquet("pay.parquet")

    result = cli("embed", "a.txt", "--output", "pay.parquet", "--model", tiny_folder, status=1)

    assert "holds other data" in result.stderr
    assert list(pd.read_parquet("pay.parquet")) == ["pay"]


def test_run_and_evaluate_name_the_judged_queries_that_are_missing(run, cli):
    ran = run("--qrels", "qrels.txt", "--output", "a.run")
    scored = cli("evaluate", "a.run", "--qrels", "qrels.txt")

    for said in (ran.stderr, scored.stderr):
        assert "lacks 2 of the 3 judged queries, which score 0: '2', '3'." in said
    assert "1 that are not judged ('4')" in ran.stderr


def test_evaluate_says_when_the_documents_ids_cannot_match(run, cli):
    write_run("a.run", {query: [("docs/ferry.txt", 1.0)] for query in "123"})

    said = cli("evaluate", "a.run", "--qrels", "qrels.txt").stderr

    assert "shares no document" in said and "'docs/ferry.txt'" in said


@pytest.mark.parametrize("keyed", [{"a": "High tide."}, pd.DataFrame({"a": ["High tide."]})])
def test_keys_and_column_names_are_never_taken_for_texts(index, keyed):
    for call in (index.encoder.embed, index.encoder.embed_queries, index.search_many):
        with pytest.raises(InputError, match=type(keyed).__name__):
            call(keyed)
    series = pd.Series({"columns": "High tide."})
    assert (index.encoder.embed(series) == index.encoder.embed(["High tide."])).all()
