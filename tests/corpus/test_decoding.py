import gzip
import json
import random
import textwrap
import unicodedata

import pytest
from sample_files import every_format

from xlnet_retrieval.corpus import read_corpus, read_queries
from xlnet_retrieval.errors import ConfigError, InputError

TEXT = "Zoë’s café costs €5 – „groß“.\n\nThe lighthouse is open.\n"
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-le unmarked": lambda text: text.encode("utf-16-le"),
    "utf-16-be unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-le unmarked": lambda text: text.encode("utf-32-le"),
    "utf-32-be unmarked": lambda text: text.encode("utf-32-be"),
    "cp1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


def text_of(folder, data, **options):
    (folder / "a.txt").write_bytes(data)
    (document,) = read_corpus(folder / "a.txt", **options)
    return document.text


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    record = json.dumps({"id": "é", "text": TEXT}, ensure_ascii=False)
    (tmp_path / "a.jsonl").write_bytes(SAVED[form](f"{record}\n\n \n"))
    (tmp_path / "q.tsv").write_bytes(SAVED[form]("id\ttext\n\n1\tcafé\n"))
    others = {
        "a.json": f"[\n{record}\n]\n",
        "a.csv": f'id,text\né,"{TEXT}"\n',
        "a.sgml": f"<DOC>\n<DOCNO>é</DOCNO>\n<TEXT>\n{TEXT}</TEXT>\n</DOC>\n",
        "a.html": f'<meta charset="utf-8"><pre>{TEXT}</pre>',
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(SAVED[form](content))
        (document,) = read_corpus(tmp_path / name)
        expected = textwrap.indent(TEXT, "    ") if name == "a.html" else TEXT  # <pre> is code
        assert (document.id in ("é", "a.html"), document.text.strip()) == (True, expected.strip())

    assert text_of(tmp_path, SAVED[form](TEXT)) == TEXT
    assert [(d.id, d.text) for d in read_corpus(tmp_path / "a.jsonl")] == [("é", TEXT)]
    assert read_queries(tmp_path / "q.tsv") == {"1": "café"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Смотритель маяка каждый вечер поднимался по лестнице и зажигал лампу.\n" * 5, "cp1251"),
        ("Смотритель маяка каждый вечер зажигал лампу.\n", "utf-16-le"),
        ("été", "cp1252"),
        ("Notes\n———————————————\n1. Café………………………7\n•••••\n", "cp1252"),
        ("a \ufffd of its own", "utf-8"),
    ],
)
def test_unusual_text_is_not_garbled(tmp_path, text, encoding):
    assert text_of(tmp_path, text.encode(encoding)) == text


def test_a_short_japanese_text_is_not_taken_for_korean(tmp_path):
    text = "灯台守は毎晩階段を上って、ランプに火をともしました。\n"
    assert text_of(tmp_path, text.encode("shift_jis")) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a page\x0cwith one \x00 and \x1b[1mcolour\x1b[0m", "utf-8"),
        ("灯台", "utf-16-le"),
        ("café", "mac-roman"),
    ],
)
def test_a_named_encoding_reads_what_cannot_be_detected(tmp_path, text, encoding):
    data = text.encode(encoding)
    assert text_of(tmp_path, data, encoding=encoding, format="code") == text
    # A text file is shown as a terminal would show it, without the codes for colours.
    shown = text.replace("\x1b[1m", "").replace("\x1b[0m", "")
    assert text_of(tmp_path, data, encoding=encoding) == shown


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html", "a.csv", "a.jsonl", "a.sgml"])
def test_a_named_encoding_reaches_every_reader(read, name):
    content = every_format("café")[name].decode().replace("\\u00e9", "é").encode("mac-roman")
    assert read(name, content, encoding="mac-roman").only.text == "café"


def test_a_named_encoding_is_checked(tmp_path):
    (tmp_path / "q.txt").write_bytes("café".encode("mac-roman"))
    assert read_queries(tmp_path / "q.txt", encoding="mac-roman") == {"1": "café"}
    with pytest.raises(InputError, match=r"a\.txt:1: .*decoded as utf-8.*--encoding"):
        text_of(tmp_path, "東京 café ".encode() + b"it\x92s", encoding="utf-8")
    for name in ("klingon", "zlib"):
        with pytest.raises(ConfigError, match=name):
            read_corpus(tmp_path, encoding=name)


def test_a_stream_may_be_ascii_for_longer_than_the_sample(read):
    content = "id,text\n1," + "a " * 2**20 + "\n2,café\n"
    assert read("a.csv", content).texts["2"] == "café"
    assert read("a.csv", content.encode("cp1252")).texts["2"] == "café"
    for encoding in ("cp1252", "utf-8"):
        assert read("a.csv", content.encode(encoding), encoding="cp1252").texts["2"] == "café"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("length", [2**20 - 1, 2**20 + 9])
def test_the_first_accent_may_come_at_or_after_the_end_of_the_sample(tmp_path, encoding, length):
    assert text_of(tmp_path, b"a" * length + "é.".encode(encoding))[length:] == "é."


@pytest.mark.parametrize(
    "data",
    [
        random.Random(0).randbytes(3000),
        b"\xff\xfe" + random.Random(0).randbytes(3000),
        bytes(64),
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x10",
        gzip.compress(b"lighthouse " * 99)[:-12],
    ],
    ids=["random", "random with a mark", "zeros", "png", "cut gzip"],
)
def test_junk_is_refused(tmp_path, data):
    with pytest.raises(InputError, match=r"a\.txt: .*(binary|decoded|cut short)"):
        text_of(tmp_path, data)


@pytest.mark.parametrize(
    "text", ["Déjà vu", "naïve", "à la carte", "€10", "½ cup", "È qui", "£5 " * 40]
)
def test_a_western_text_with_few_accents_is_read_as_western(tmp_path, text):
    assert text_of(tmp_path, text.encode("cp1252")) == text


def test_another_alphabet_is_detected_after_a_long_start_in_ascii(tmp_path):
    text = "plain words\n" * 9000 + "Смотритель маяка каждый вечер зажигал лампу.\n"
    assert text_of(tmp_path, text.encode("cp1251")) == text


@pytest.mark.parametrize("words", ["Gebühr für Müller", "Смотритель маяка", "東京の灯台"])
@pytest.mark.parametrize("named", [None, "cp1252"])
def test_a_stray_byte_in_utf8_never_garbles_the_rest(read, words, named):
    def saved(form):
        return form.replace("WORDS", words).encode().replace(b"STRAY", b"It\x92s")

    fault = read("a.txt", saved("WORDS\r\nSTRAY\r\n"), encoding=named).fault
    assert fault.startswith("a.txt:2: a character cannot be decoded as utf-8")
    for page in ("<meta charset=utf-8>WORDS STRAY", "WORDS STRAY"):
        assert read("a.html", saved(page), encoding=named).only.text == f"{words} It\ufffds"
    records = (
        '{"id": "a", "text": "WORDS"}',
        '{"id": "b", "text": "STRAY"}',
        '{"id": "c", "text": "x"}',
    )
    files = {
        "a.csv": 'id,text\na,WORDS\nb,"one\nSTRAY\nthree"\nc,x\n',
        "a.jsonl": "\n\n" + "\n".join(records),
        "a.json": "[\n\n" + ",\n".join(records) + "]",
    }
    for name, form in files.items():
        found = read(name, saved(form), encoding=named)
        assert found.texts == {"a": words, "c": "x"}
        assert found.fault.startswith(f"{name}:4: a character cannot be decoded")


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_a_named_encoding_leaves_unicode_alone(tmp_path, form):
    assert text_of(tmp_path, "маяк".encode(form), encoding="cp1251") == "маяк"
