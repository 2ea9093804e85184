"""Whatever a file holds, a reader gives a result or our own error."""

import json
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_files import docx, every_format, paragraph, zipped

from xlnet_retrieval.corpus import read_queries
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation import read_qrels, read_run

EXAMPLES = int(os.environ.get("XLNET_RETRIEVAL_TEST_EXAMPLES", 100))
seeded = settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)

FILES = every_format("The café opens at noon.")
TABLES = [
    b'My list\nid,text,day\n1,"red, kite",1/2/2024\n2,tide,3,5\n',
    b'{"1": "red kite", "b": {"text": ["x"]}}',
    b"<top>\n<num> Number: 051\n<title> kite\n</top>",
    b'<webtrack><topic number="1"><query>kite</query></topic></webtrack>',
    b"q 0 a 1\nq 0 b 2\n",
    b"query-id\tcorpus-id\tscore\nq\ta\t1\n",
    b"q Q0 a 1 2,5 t\nq Q0 b%20c 2 1 t\n",
]
WORDS = (
    '" "" , ; | { } [ ] : \\ \\ud800 \\u0000 null true NaN 1e999 -0 1,234 31/02/2024 ² ٣ \u0301 '
    '"id" "text" "title" "metadata" id text title score qid docno Q0 0 1 # ``` // sep=; '
    "< > </ <!-- <![CDATA[ &#0; &#x110000; &#99999999999; <DOC> </DOC> <DOCNO> </DOCNO> <TEXT> "
    "</TEXT> <DOCHDR> </DOCHDR> <top> </top> <num> <title> <nav> <svg> <pre> <table> <frameset> "
    "HTTP/1.1 Content-Length: \0 \ufeff"
)
CHARSETS = [f"<meta charset={name}>" for name in ("big5", "utf-16", "cp037", "zlib")]
MARKS = [*WORDS.split(), *CHARSETS, "\n", "\r", "\t", " ", "\n\n", "WARC/1.0\n"]
noise = st.lists(
    st.sampled_from([mark.encode() for mark in MARKS]) | st.binary(max_size=3), max_size=12
).map(b"".join)


@st.composite
def damaged(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        at, insert = draw(st.integers(0, len(data))), draw(noise)
        # Overwriting keeps the offsets of binary formats sound, so the damage is reached.
        cut = draw(st.sampled_from([0, 1, 9, len(insert), len(insert), len(data)]))
        data = data[:at] + insert + data[at + cut :]
    return draw(st.sampled_from([data, data, data, zipped(data), zipped(data)[:-9]]))


def check(found):
    assert found.documents or found.skipped
    for document in found.documents:
        stored = [document.id, document.title, document.text, document.metadata]
        json.dumps(stored, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize("name", FILES)
@seeded
@given(data=st.data())
def test_a_damaged_file(read, name, data):
    content = data.draw(damaged(FILES[name]))
    check(read(name, content))
    check(read("no-suffix", content))


names = st.sampled_from(["id", "_id", "Text", "title", "metadata", "a.b", "", "$oid", "\ud800"])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | names
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner))


@seeded
@given(value=values, field=st.sampled_from([None, "a.b", "metadata.id"]))
def test_any_json_value(read, value, field):
    for name in ("a.json", "a.jsonl"):
        check(read(name, json.dumps(value), text_field=field))
        check(read(name, json.dumps({"text": "t", "Metadata": value, "id": value}), id_field=field))


tags = st.sampled_from(
    ["p", "t", "tc", "tr", "tbl", "del", "br", "pStyle", "Choice", "Fallback", "AlternateContent"]
)
elements = st.recursive(
    st.sampled_from(["kite", paragraph("kite")]),
    lambda inner: st.builds(lambda t, c: f"<w:{t}>{''.join(c)}</w:{t}>", tags, st.lists(inner)),
)


@seeded
@given(body=elements)
def test_any_word_markup(read, body):
    text = read("a.docx", docx(paragraph("first") + body + paragraph("last"))).only.text

    assert (text[:5], text[-4:]) == ("first", "last")
    assert text.count("kite") <= body.count("kite")
    if not any(tag in body for tag in ("<w:del>", "<w:Choice>", "<w:Fallback>")):
        assert text.count("kite") >= body.count("<w:t>kite")


@pytest.mark.parametrize("reader", [read_queries, read_qrels, read_run])
@settings(seeded, max_examples=EXAMPLES * 2)
@given(content=st.sampled_from(TABLES).flatmap(damaged), name=st.sampled_from(["a", "a.csv"]))
def test_damaged_queries_judgments_and_runs(tmp_path_factory, reader, content, name):
    file = tmp_path_factory.getbasetemp() / name
    file.write_bytes(content)
    with suppress(InputError):
        table = reader(file)
        assert all(table)
        json.dumps(table, ensure_ascii=False).encode()
