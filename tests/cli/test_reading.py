import json
import shutil

import pytest
from click.testing import CliRunner
from sample_files import every_format, pdf

from xlnet_retrieval import Encoder, Index
from xlnet_retrieval.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, tiny_encoder):
    """Runs the command line in a folder that has an empty index and an empty `files/`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "files").mkdir()
    Index.create("xlnet-index", encoder=tiny_encoder).close()

    def invoke(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def hits(command, query, *options):
    return json.loads(command("search", query, "--mode", "bm25", "--json", *options).stdout)


def test_a_messy_folder_is_indexed_and_each_bad_file_named(command, tmp_path):
    bad = {
        "scan.pdf": (pdf(""), "no text, run OCR"),
        "locked.pdf": (pdf("secret", password=True), "it needs a password"),
        "photo.png": (b"\x89PNG", ".png files are not read"),
        "cut.docx": (b"PK", "this is not a Word document"),
    }
    good = every_format("the lighthouse keeper")
    for name, content in good.items():  # each record gets an id of its own
        renamed = content.replace(b'"x"', f'"{name}"'.encode()).replace(b"\nx,", b"\ncsv,")
        renamed = renamed.replace(b">x<", b">sgml<").replace(b"ID: x", b"ID: warc")
        (tmp_path / "files" / name).write_bytes(renamed)
    for name, (content, _) in bad.items():
        (tmp_path / "files" / name).write_bytes(content)

    said = command("index", "files").stderr

    assert "12 added, 0 changed, 0 unchanged, 4 skipped" in said
    assert all(f"{name}: {cause}" in said for name, (_, cause) in bad.items())
    assert len(hits(command, "lighthouse", "-k", "20")) == len(good)
    assert "cut.docx" in command("index", "files", "--strict", status=1).stderr
    chosen = ("--include", "*.pdf", "--include", "*.md", "--exclude", "[sl]*")
    assert "2 unchanged, 0 skipped" in command("index", "files", "--strict", *chosen).stderr


def test_a_hit_in_a_pdf_has_its_page(command, tmp_path):
    pages = ["\n".join([f"The {word} is here, as it was before."] * 30) for word in "ab"]
    (tmp_path / "a.pdf").write_bytes(pdf(*pages, pages[0].replace(" a ", " lighthouse ")))
    command("index", "a.pdf")
    assert hits(command, "lighthouse")[0]["passages"][0]["page"] == 3


def test_standard_input_takes_the_field_options(command):
    table = "Key;Name;Intro;Rest;year\n007;Kites;red kite;low tide;2021\n"
    fields = ["--id-field", "key", "--title-field", "name"]
    command("index", "-", *fields, "--text-field", "intro", "--text-field", "rest", stdin=table)

    (hit,) = hits(command, "tide", "--where", "year >= 2020")

    assert (hit["id"], hit["title"], hit["metadata"]) == ("007", "Kites", {"year": 2021})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_whole_experiment_is_the_same_however_it_was_saved(command, tmp_path, encoding):
    files = {
        "files/a.csv": "id,text\ncafé,the red kite\n",
        "files/b.jsonl": '{"id": "b", "text": "the low tide"}\n',
        "topics.txt": "<top>\n<num> Number: 051\n<title> tide\n<desc> Description:\nkite\n</top>\n",
        "qrels.txt": "51 0 café 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    command("index", "files", "--strict")

    def score(*options):
        command("run", "topics.txt", "--output", "run", "--mode", "bm25", *options)
        scores = command("evaluate", "run", "--qrels", "qrels.txt", "--json").stdout
        return json.loads(scores)["run"]["ndcg@20"]

    assert (score(), score("--query-field", "description")) == (0, 1)


def test_limits_are_options(command, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"text": "kite " * 202, "x": [[1]]}))
    for option, low, high in (("document-size", "1KB", "1 KiB"), ("json-depth", "2", "3")):
        assert (
            f"--max-{option}" in command("index", "a.json", f"--max-{option}", low, status=1).stderr
        )
        command("index", "a.json", f"--max-{option}", high, "--strict")
    assert "not a size" in command("index", "a.json", "--max-unpacked-size", "big", status=2).stderr


def test_a_flood_of_one_fault_hides_no_other(command, tmp_path):
    files = {f"{n:02}.png": b"" for n in range(30)} | {f"s{n}.pdf": pdf("") for n in range(25)}
    files["a.jsonl"] = b"{cut\n" * 50
    for name, content in files.items():
        (tmp_path / "files" / name).write_bytes(content)
    assert "such as files/a.jsonl:1" in command("index", "files", status=1).stderr.replace(
        "\\", "/"
    )
    (tmp_path / "files" / "good.txt").write_text("kites")

    said = command("index", "files").stderr

    assert (said.count("run OCR"), said.count(".png:"), said.count("not JSON")) == (25, 1, 20)
    assert all(part in said for part in ("29 more of this type", "30 more records", "105 skipped"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["files", "--index", "files"], "is not empty and holds no index"),
        (["files", "--include", "*.pdf"], "Check --include"),
        (["files/blank.txt"], "1 document found, but empty"),
        ([""], "'CORPUS...' is empty"),
        (["files", "--index", ""], "'--index' is empty"),
    ],
)
def test_a_command_that_indexes_nothing_names_the_cause(command, tmp_path, arguments, cause):
    (tmp_path / "files" / "a.txt").write_text("kites")
    (tmp_path / "files" / "blank.txt").touch()
    assert cause in command("index", *arguments, status=1).stderr


def test_a_lost_copy_of_the_model_can_be_put_back_as_the_message_says(command):
    command("index", "-", stdin="kites")
    shutil.rmtree("xlnet-index/model")

    said = command("search", "kite", status=1).stderr

    assert "copy of its model is damaged" in said
    exec(said[said.index("Encoder.load(") : said.index(". Until")], {"Encoder": Encoder})
    assert "kites" in command("search", "kite").stdout


def test_a_date_in_another_spelling_is_understood_or_refused(command):
    command("index", "-", stdin="id,text,day\na,kite,2024/1/5\nb,kite,2024/10/1\n")

    for day in ("2024-02-01", "2024/02/01", "2024-2-1"):
        assert [hit["id"] for hit in hits(command, "kite", "--where", f"day > '{day}'")] == ["b"]
    for day in ("12/31/2024", "31.12.2024", "1/2/24"):
        refused = command("search", "kite", "--where", f"day < '{day}'", status=1)
        assert "YYYY-MM-DD" in refused.stderr


def test_the_encoding_can_be_named_for_a_corpus_and_for_queries(command, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\na,café\nb,tide\n", "mac-roman")
    (tmp_path / "q.tsv").write_text("1\tcafé\n", "mac-roman")
    named = ("--encoding", "mac-roman")
    command("index", "a.csv", *named)
    command("run", "q.tsv", "--mode", "bm25", "--output", "run", *named)

    assert hits(command, "café")[0]["passages"][0]["text"] == "café"
    assert (tmp_path / "run").read_text().startswith("1 Q0 a 1")
    assert "klingon" in command("index", "a.csv", "--encoding", "klingon", status=2).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "index a.csv --only given",
        "run q.tsv --qrels qrels --rerank given --output out",
        "train-ranker --queries q.tsv --qrels qrels --rerank given --folds 2",
        "finetune a.csv --queries q.tsv --qrels qrels --output out --steps 1 --set batch_size=2",
    ],
)
def test_a_named_encoding_reaches_judgments_and_runs(command, tmp_path, tiny_folder, arguments):
    words = ["ferry", "pump", "tide", "lamp"]
    files = {
        "a.csv": ["id,text", *(f"é{word}," + f"A note on the {word}. " * 20 for word in words)],
        "q.tsv": [f"é{word}\tthe {word}" for word in words],
        "qrels": [f"é{word} 0 é{word} 1" for word in words],
        "given": [f"é{word} Q0 é{id} {n} {-n} x" for word in words for n, id in enumerate(words)],
    }
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines), "mac-roman")
    command("index", "a.csv", "--encoding", "mac-roman")
    model = ["--model", str(tiny_folder)] if "finetune" in arguments else []

    # Each command fails if the ids of its files do not match.
    command(*arguments.split(), *model, "--encoding", "mac-roman")
