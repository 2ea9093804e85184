import io
import json
import subprocess
import sys
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import clueweb, docx, every_format, paragraph, parquet, pdf, zipped

from xlnet_retrieval.corpus.decoding import all_lines
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.errors import ConfigError

LONG = "kite " * 999 + "end"
FILES = every_format(LONG)


@pytest.mark.parametrize("name", FILES)
def test_a_document_past_the_limit_is_refused_in_every_format(read, name):
    assert read(name, FILES[name], max_document_size=6000).only.text == LONG
    found = read(name, FILES[name], max_document_size=4000)
    assert not found.documents
    assert "larger than 4,000 bytes" in found.fault
    assert "--max-document-size" in found.fault


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.tsv", "a.sgml", "a.warc"])
def test_the_limit_is_for_a_record_not_for_its_file(read, name):
    small = every_format("red kite")[name]
    found = read(name, b"\n".join([small] * 50 + [FILES[name], small]), max_document_size=400)
    assert len(found.documents) == 51
    assert "--max-document-size" in found.fault


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt.gz", zipped(LONG.encode())),
        ("a.jsonl.gz", zipped(FILES["a.jsonl"])),
        ("a.pdf", FILES["a.pdf"]),
        ("a.docx", docx(paragraph(LONG))),
        ("a.parquet", parquet({"id": ["a"], "text": [LONG]})),
        ("a.warc", clueweb("a", zipped(LONG.encode()), "Content-Encoding: gzip")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_packing_has_the_limit(read, name, content):
    assert read(name, content, max_unpacked_size=20_000).only.text == LONG
    assert "--max-unpacked-size" in read(name, content, max_unpacked_size=4000).fault


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("limit", [3, 100, 500])
def test_nesting_is_allowed_up_to_the_limit(read, name, limit):
    def nested(depth):
        return '{"id": "a", "text": "t", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert json.dumps(read(name, nested(limit), max_json_depth=limit).only.metadata)
    for depth in (limit + 1, 200_000):
        assert "--max-json-depth" in read(name, nested(depth), max_json_depth=limit).fault


@pytest.mark.parametrize(
    "options", [{"max_document_size": 0}, {"max_unpacked_size": "1GB"}, {"max_json_depth": 501}]
)
def test_a_limit_out_of_range_is_refused(read, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        read("a.txt", "kite", **options)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_bombs_meet_the_default_limits_in_little_memory(tmp_path):
    packer = zlib.compressobj()
    first, again = (packer.compress(b" " * 10**7) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "ab")
    (tmp_path / "a.pdf").write_bytes(pdf("", content=first + again * 500))
    (tmp_path / "b.jsonl.gz").write_bytes(zipped(b"\n" * 10**7) * 500)
    (tmp_path / "c.txt").write_text("kite")
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28)); "
        "from xlnet_retrieval import read_corpus; "
        "print(*(d.id for d in read_corpus(sys.argv[1], on_skip=print)))"
    )
    lines = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).splitlines()
    assert ["--max-unpacked-size" in line for line in lines] == [True, True, False]
    assert lines[-1] == "c.txt"


def test_the_lines_of_an_oversize_cell_are_not_taken_for_rows(read):
    content = 'id,text\na,kite\nb,"' + "first, second\n" * 99 + 'end"\nc,tide\n'
    found = read("a.csv", content, max_document_size=400)
    assert found.texts == {"a": "kite", "c": "tide"}
    assert found.fault.startswith("a.csv:3: this is larger")


@given(lines=st.lists(st.text("ab", max_size=9)), limit=st.integers(1, 9), end=st.booleans())
@settings(derandomize=True, deadline=None, database=None)
def test_only_lines_past_the_limit_are_refused_and_numbers_stay_right(lines, limit, end):
    text = "\n".join(lines) + "\n" * end
    expected = [
        (number, line) if len(line) <= limit else f"f:{number}"
        for number, line in enumerate(text.splitlines(), 1)
    ]
    found = all_lines(io.StringIO(text), "f", Limits(document_size=limit))
    assert [x if isinstance(x, tuple) else str(x).partition(": ")[0] for x in found] == expected
