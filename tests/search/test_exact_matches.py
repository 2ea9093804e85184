import itertools
import json
from pathlib import Path

import pytest

from xlnet_retrieval import Document, Index, read_corpus
from xlnet_retrieval.storage.lexical import files
from xlnet_retrieval.storage.lexical.analysis import analyzer

MODES = ("bm25", "hybrid", "knrm")
CHANGES = ("Fixes a crash.", "Speeds up the export of large tables and tidies the help page.", "")
# Each query's document, and then rivals that have only the code's parts or a code like it.
CODES = {
    "3.11.7": ("Upgrade the build server to Python v3.11.7 later this week.", "3 11 7", "3.7.11"),
    "4.12": ("Anyone who has not yet done so should install 4.12 soon.", "4.12.1", "12 by 4"),
    "C++": ("We need a developer who writes C++17 for our billing system.", "We write C."),
    "c#": ("We need a developer who writes C# for our billing system.", "C, C and C"),
    "max_wal_size": ("Raise config.max_wal_size before a load.", "max size wal", "min_wal_size"),
    "user_id": ("Every row of that table has a user_id of its own.", "user_ids", "the user id"),
    "ab-1234-x": ("Order the gasket AB-1234-X from the yard.", "AB-1234-Y", "X-1234-AB"),
    ".NET": ("The old tools were all written for .NET long ago.", "A net, a net."),
    "--dry-run": ("Pass --dry-run to see what it would do.", "A run, dry."),
    "E1042": ("The pump shows E1042 when it has lost its prime.", "E1043"),
}


@pytest.fixture
def index(folder, ranking_encoder):
    with Index.create(folder, ranking_encoder) as created:
        yield created


def found(index, query, mode="bm25", **options):
    return [hit.id for hit in index.search(query, mode=mode, passages=0, **options)]


def write(folder, texts):
    folder.mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text)
    return read_corpus(folder)


def test_each_version_finds_its_own_note(index):
    versions = [".".join(v) for v in itertools.product("23", ("7", "11"), ("2", "3", "7", "11"))]
    index.add(Document(v, f"Release {v}. {CHANGES[n % 3]}") for n, v in enumerate(versions))

    for mode in MODES:
        assert [found(index, f"what changed in {v}", mode)[0] for v in versions] == versions


def test_a_code_is_found_whole_first_and_also_by_its_parts(index):
    index.add(Document(text, text) for texts in CODES.values() for text in texts)
    index.add([Document("camel", "Call getOwnerName on the XR-500 or the QT900.")])

    for mode in MODES:
        assert [found(index, code, mode)[0] for code in CODES] == [t[0] for t in CODES.values()]
    assert found(index, "4.12")[1] == "4.12.1"
    assert CODES["max_wal_size"][0] in found(index, "wal")
    for query in ("owner name", "getownername", "xr500", "QT-900"):
        assert found(index, query) == ["camel"]
    assert found(index, "", phrase="v3.11") == [CODES["3.11.7"][0]]


def test_one_mention_in_a_long_document_beats_the_parts_in_a_short_one(index):
    filler = "The tide comes in and the boats go out. " * 60
    index.add([Document("long", f"{filler} Use 3.11.7."), Document("short", "3 11 7 " * 3)])
    index.add(Document(str(n), "Gulls.") for n in range(20))

    assert [found(index, "3.11.7", mode)[0] for mode in MODES] == ["long"] * 3


@pytest.mark.parametrize(
    ("query", "text", "marked"),
    [
        ("C++", "in C++, not Go", ["C++"]),
        ("3.11", "use 3.11.7.", ["3.11"]),
        ("max_wal_size", "set (max_wal_size)", ["max_wal_size"]),
        ("owner", "getOwnerName", ["Owner"]),
        ("3.11.7", "用３．１１．７吧", ["３．１１．７"]),
        ("sea-wall", "a sea-wall", ["sea", "wall"]),
    ],
)
def test_highlights_cover_what_matched(index, query, text, marked):
    assert [text[start:end] for start, end in index.highlight(query, text)] == marked


def test_each_file_is_first_for_its_name(index, tmp_path):
    texts = {
        "Invoice 4471 Brightwater.txt": "Amount due: 320 pounds, by 1 May.",
        "Sourdough.md": "Feed the starter at night.",
        "sourdough_tips.md": "Sourdough, sourdough and more sourdough.",
        "reminder.txt": "Send the invoice on Monday.",
        "reminders.txt": "A reminder.",
        "a.txt": "Gulls.",
        "HarbourDues2021.txt": "Pay at the office.",
        "rows.jsonl": json.dumps({"_id": "kittiwake", "text": "A bird."}),
    }
    index.add(write(tmp_path / "files", texts))
    index.add([Document("puffin.txt", "Another bird.")])
    names = list(texts)[:-1]

    for mode in MODES:
        assert [found(index, name, mode)[0] for name in names] == names
        assert [found(index, Path(name).stem, mode)[0] for name in names if name != "a.txt"] == [
            name for name in names if name != "a.txt"
        ]
        assert found(index, "invoice 4471", mode)[0] == names[0]
        assert found(index, "how much is the Brightwater invoice", mode)[0] == names[0]
        assert found(index, "harbour dues", mode)[0] == names[-1]
        assert names[1] not in found(index, "sourdough", mode, where="type = 'txt'")
        hit = index.search("sourdough", mode=mode)[0]
        assert index.explain("sourdough", hit.id, mode=mode).score == pytest.approx(hit.score)
    assert found(index, "brightwater gulls") == ["a.txt", names[0]]
    assert found(index, "kittiwake rows puffin") == found(index, "txt") == []
    assert found(index, "", phrase="Brightwater") == []


def test_a_named_file_is_found_below_a_full_list(index, tmp_path):
    texts = {f"{n}.txt": "tide tide" for n in range(110)} | {"tide.txt": "Gulls fly far away."}
    index.add(write(tmp_path / "files", texts))

    assert [found(index, "tide", mode)[0] for mode in MODES] == ["tide.txt"] * 3


def test_explain_adds_up_for_a_code(index):
    index.add(Document(text, text) for text in CODES["3.11.7"])

    for mode in MODES:
        for hit in index.search("python 3.11.7", mode=mode, rerank_depth=1):
            explained = index.explain("python 3.11.7", hit.id, mode=mode, rerank_depth=1)
            assert explained.score == pytest.approx(hit.score, abs=1e-5)


@pytest.mark.parametrize("read_only", [False, True])
def test_files_of_an_older_analysis_are_rebuilt(folder, tiny_encoder, monkeypatch, read_only):
    with monkeypatch.context() as older:
        older.setattr(files, "VERSION", 2)
        older.setattr(files, "normalise", lambda text, *_: " ".join(analyzer().analyze(text)))
        with Index.create(folder, tiny_encoder) as index:
            index.add(Document(text, text) for text in CODES["C++"])
            assert found(index, "C++")[0] == "We write C."
    state = folder / "lexical" / files.STATE_FILE
    before = state.read_bytes()

    with Index.open(folder) as index:
        monkeypatch.setattr(index.shards.head.store, "read_only", read_only)
        assert found(index, "C++")[0] == CODES["C++"][0]
    assert (state.read_bytes() == before) == read_only
