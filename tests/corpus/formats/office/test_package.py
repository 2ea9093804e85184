import io
import random

import pytest
from office_files import mbox, message, odt, pptx, rewritten, xlsx
from sample_files import docx, paragraph, zipped

from xlnet_retrieval.corpus import read_corpus

LONG = "kite " * 999 + "end"
OFFICE = {
    "a.docx": docx(paragraph(LONG)),
    "a.odt": odt(f"<text:p>{LONG}</text:p>"),
    "a.pptx": pptx(LONG),
    "a.xlsx": xlsx([LONG]),
}
FILES = {**OFFICE, "a.eml": bytes(message(LONG)), "a.mbox": mbox(message(LONG))}


@pytest.mark.parametrize("name", FILES)
def test_each_is_read_plain_gzipped_and_piped(read, monkeypatch, name):
    text = read(name, FILES[name]).only.text
    assert text.endswith(LONG)
    assert read(f"{name}.gz", zipped(FILES[name])).only.text == text
    for data in (FILES[name], zipped(FILES[name])):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert [(d.text, d.metadata["type"]) for d in read_corpus("-")] == [(text, name[2:])]


@pytest.mark.parametrize("name", FILES)
def test_a_document_past_the_limit_is_refused(read, name):
    assert read(name, FILES[name], max_document_size=6000).only
    assert "--max-document-size" in read(name, FILES[name], max_document_size=4000).fault


@pytest.mark.parametrize("name", OFFICE)
def test_a_zip_bomb_is_refused(read, name):
    bomb = rewritten(OFFICE[name], lambda _, xml: xml.replace(b"kite", b" " * 2000))
    assert "--max-unpacked-size" in read(name, bomb, max_unpacked_size=1_000_000).fault


def test_countless_tiny_elements_are_refused_before_they_fill_memory(read):
    content = docx("<w:p>" + "<a/>" * 300_000 + "</w:p>")
    assert "--max-unpacked-size" in read("a.docx", content, max_unpacked_size=2_000_000).fault


@pytest.mark.parametrize("name", OFFICE)
def test_entities_are_refused(read, name):
    def with_entity(_, xml):
        if b"kite" not in xml:
            return xml
        return b'<!DOCTYPE d [<!ENTITY a "b">]>' + xml.rpartition(b"?>")[2].replace(b"end", b"&a;")

    assert "or is damaged" in read(name, rewritten(OFFICE[name], with_entity)).fault


@pytest.mark.parametrize("name", OFFICE)
def test_a_file_of_another_kind_gets_one_clear_message(read, name):
    for other in (b"", b"words", *(data for key, data in OFFICE.items() if key != name)):
        assert read(name, other).fault.endswith(f"or is damaged. Save it again as {name[1:]}")
    assert "it needs a password" in read(name, b"\xd0\xcf\x11\xe0" + bytes(600)).fault


@pytest.mark.parametrize("name", FILES)
def test_random_damage_gives_a_document_or_a_message(read, name):
    rng = random.Random(name)

    def damaged(part, data):
        at = rng.randrange(len(data))
        hit = rng.random() < (0.2 if part else 1)
        return data[:at] + rng.choice([b"x", b"9", b"\xff", b""]) + data[at + 1 :] if hit else data

    for _ in range(8):
        data = rewritten(FILES[name], damaged) if name in OFFICE else damaged("", FILES[name])
        found = read(name, data)  # raises if a reader fails in a way that it did not foresee
        assert found.documents or found.skipped
