"""Sections and line starts on their way through an index, and what it records of its files."""

import json
from dataclasses import replace

import pytest

from xlnet_retrieval import Document, read_corpus, rerank, write_embeddings
from xlnet_retrieval.corpus.corpus import replanned
from xlnet_retrieval.corpus.formats.registry import reader_version
from xlnet_retrieval.index.scan import stamps
from xlnet_retrieval.records import Section

PARTS = ["Safety\n\nWear it.", "Düs 灯\n\nPay now."]
FLAT = Document("rules", "\n\n".join(PARTS))
RULES = replace(FLAT, sections=[Section(0, 1, "Safety"), Section(18, 2, "Düs 灯")])


def passages(index):
    with index.shards.head.store.snapshot() as snapshot:
        spans = snapshot.offsets(snapshot.entry("rules").passage_numbers)
    return [FLAT.text[start:end] for start, end in spans]


def stamp(index, path):
    with index.shards.head.store.snapshot() as snapshot:
        found = snapshot.source_stamps().get(str(path.resolve()))
    return found and found[1:]


def test_new_sections_cut_the_same_text_anew(index, encoded):
    index.add([FLAT])
    assert passages(index) == [FLAT.text]

    assert (index.add([RULES]).replaced, index.add([RULES]).unchanged) == (1, 1)

    assert (passages(index), index.get("rules"), encoded) == (PARTS, RULES, ["rules"] * 2)
    assert (index.add([FLAT]).replaced, index.get("rules"), index.check()) == (1, FLAT, [])


def test_line_starts_are_updated_with_no_encoding(index, encoded):
    for starts in [(0, 7, 8), (0, 0, 0, 7, len(RULES.text)), ()]:
        index.add([replace(RULES, line_starts=starts)])

        assert (index.get("rules").line_starts, index.get("rules")) == (starts, RULES)
    assert encoded == ["rules"]


def test_a_moved_file_keeps_its_id_though_it_now_has_sections(index):
    index.add([replace(FLAT, source="/old/rules.md")])

    summary = index.add([replace(RULES, source="/new/rules.md")])

    assert (summary.replaced, summary.clashes) == (1, [])
    assert index.get("rules").source == "/new/rules.md"


def test_reranking_and_vector_files_cut_at_headings_too(tiny_encoder, tmp_path):
    (ranked,) = rerank("safety pay", [RULES], encoder=tiny_encoder)
    write_embeddings(tmp_path / "v.npy", [RULES], tiny_encoder, passages=True)

    rows = (tmp_path / "v.ids.jsonl").read_text(encoding="utf-8").splitlines()
    assert [json.loads(row)["text"] for row in rows] == PARTS
    assert {passage.text for passage in ranked.passages} <= set(PARTS)
    assert ranked.passages


@pytest.fixture
def records(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"id": "a", "text": "low tide"}\n{"id": "b", "text": "red kite"}\n')
    return path


def test_a_file_is_stamped_for_as_long_as_the_index_holds_just_its_documents(index, records):
    def add(**options):
        index.add(read_corpus(records), **options)
        status = records.stat()
        return status.st_size, status.st_mtime

    expected = (*add(), f"2 jsonl {reader_version('jsonl')}")  # of 2 documents
    assert stamp(index, records) == expected
    changes = [Document("a", "other"), Document("b", "red kite", metadata={"n": 1})]
    for change in [lambda: index.delete("a"), *(lambda d=d: index.add([d]) for d in changes)]:
        change()
        assert stamp(index, records) is None
        index.delete(["a", "b"])
        add()
        assert stamp(index, records) == expected

    records.write_text('{"id": "a", "text": "high tide"}\n')
    add()
    assert stamps.load(index.shards.only()) == {}  # "b" is still here
    assert add(prune=True) == stamp(index, records)[:2]
    assert len(stamps.load(index.shards.only())) == 1


@pytest.mark.parametrize("cause", ["bad record", "clash", "narrowed", "altered"])
def test_a_file_that_is_stored_in_part_is_not_stamped(index, records, cause):
    if cause == "bad record":
        records.write_text(records.read_text() + "{\n")
    elif cause == "clash":
        index.add([Document("b", "from Python")])
    corpus = documents = read_corpus(records, on_skip=repr)
    if cause == "narrowed":
        documents = replanned(corpus, narrowing=lambda all: (d for d in all if d.id == "a"))
    elif cause == "altered":
        documents = (replace(document, title="Mine") for document in corpus)

    index.add(documents, prune=corpus)

    assert ("a" in index, stamp(index, records)) == (True, None)
