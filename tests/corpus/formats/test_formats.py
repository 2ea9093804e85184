import gzip
import json
import os
import random

import pytest

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document


def records(folder, *lines, **options):
    (folder / "c.jsonl").write_bytes("\n".join(lines).encode())
    return list(read_corpus(folder / "c.jsonl", **options))


def test_a_file_gets_its_path_type_time_and_source(tmp_path, monkeypatch):
    file = tmp_path / "docs" / "sub" / "My Notes.TXT.GZ"
    file.parent.mkdir(parents=True)
    file.write_bytes(gzip.compress(b"# not a title\n"))
    os.utime(file, (0, 1_700_000_000.7))
    monkeypatch.chdir(tmp_path)

    (document,) = read_corpus("docs")

    name = "sub/My Notes.TXT.GZ"
    metadata = {"path": name, "type": "txt", "modified": "2023-11-14T22:13:20Z"}
    assert document == Document(name, "# not a title\n", "", metadata)
    assert document.source == str(file.resolve())
    assert [d.id for d in read_corpus(file)] == ["My Notes.TXT.GZ"]


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("# Tides\nbody", "Tides"),
        ("\n\n#  Tides ## \nbody", "Tides"),
        ("# Learning C#", "Learning C#"),
        ("---\ntags: sea\n---\n\n# Tides\n", "Tides"),
        ("## Section\n", ""),
        ("#hashtag\n", ""),
        ("#\nbody", ""),
        ("body\n# Later\n", ""),
    ],
)
def test_only_a_leading_heading_is_a_markdown_title(tmp_path, text, title):
    (tmp_path / "a.markdown").write_text(text)
    (document,) = read_corpus(tmp_path)
    body = text.rpartition("---\n\n")[2]
    assert (document.title, document.text, document.metadata["type"]) == (title, body, "md")


def test_record_ids_stay_exact(tmp_path):
    written = ['"007"', "7", "-3", "0", "1.10", "1e3", '"a#1"', f'"{"x" * 200}"', '"my notes.txt"']
    found = records(tmp_path, *(f'{{"id": {name}, "text": "t"}}' for name in written))
    assert [d.id for d in found] == [name.strip('"') for name in written]


def test_fields_have_several_names_and_the_rest_is_metadata(tmp_path):
    assert records(
        tmp_path,
        '{"_id": "a", "id": 5, "Title": 1984, "TEXT": "x", "metadata": {"year": 1.5, "id": 6}}',
        '{"DocId": "b", "text": null, "contents": "y", "title": null, "metadata": null}',
        '{"doc_id": "c", "body": null, "metadata": "free text"}',
    ) == [
        Document("a", "x", "1984", {"id": 5, "year": 1.5}),
        Document("b", "y", "", {"text": None}),
        Document("c", "", "", {"metadata": "free text"}),
    ]


def test_metadata_is_strict_json(tmp_path):
    line = r'{"id": "a", "text": NaN, "x": [NaN, {"y": -Infinity}, 1e999], "z": "\ud83d"}'
    assert records(tmp_path, line) == [
        Document("a", "", "", {"x": [None, {"y": None}, None], "z": "\ufffd"})
    ]


def test_a_record_does_not_split_at_unicode_line_breaks(tmp_path):
    text = "one\u2028two\x85three\x0cfour"
    assert records(tmp_path, f'{{"id": "a", "text": "{text}"}}') == [Document("a", text)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "x", "text": "cut', "not JSON"),
        ("[1, 2]", "not a JSON object"),
        ('{"text": "t"}', "no id"),
        ('{"id": null, "text": "t"}', "no id"),
        ('{"id": true, "text": "t"}', "'id' is true"),
        ('{"id": "x", "prose": "t"}', "no text field among 'id', 'prose'"),
        ('{"id": "x", "text": {"en": "t"}}', "as a string"),
        pytest.param('{"id": "x", "text": "", "a": ' + "[" * 700 + "]" * 699, "JSON", id="deep"),
    ],
)
def test_a_bad_record_is_named_and_its_neighbours_survive(tmp_path, line, cause):
    lines = ('{"id": "a", "text": "t"}', "", line, '{"id": "b", "text": "t"}')
    skipped = []

    assert [d.id for d in records(tmp_path, *lines, on_skip=skipped.append)] == ["a", "b"]
    assert len(skipped) == 1
    with pytest.raises(InputError, match=rf"c\.jsonl:3: .*{cause}"):
        records(tmp_path, *lines)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_progress_moves_inside_a_file_and_ends_at_the_total(tmp_path, pack):
    rng = random.Random(0)
    lines = (json.dumps({"id": n, "text": rng.randbytes(2000).hex()}) for n in range(600))
    data = pack("\n".join(lines).encode())
    (tmp_path / "a.ndjson.gz").write_bytes(data)
    (tmp_path / "bad.txt").write_bytes(bytes(50))
    (tmp_path / "other.png").write_bytes(bytes(999))
    corpus = read_corpus(tmp_path, on_skip=lambda error: None)

    for _ in range(2):
        steps = [corpus.read_bytes for _ in corpus]
        assert steps == sorted(steps)
        assert 0.4 < steps[300] / len(data) < 0.7
        assert corpus.read_bytes == corpus.total_bytes == len(data) + 50


def test_a_public_collection_reads_as_json_does(shared_data):
    lines = (shared_data / "cranfield" / "corpus.jsonl").read_bytes().splitlines()
    expected = [Document(r["_id"], r["text"], r["title"]) for r in map(json.loads, lines)]
    assert list(read_corpus(shared_data / "cranfield")) == expected
