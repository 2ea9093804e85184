import io

import pytest
from sample_files import docx, every_format, zipped

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

TEXT = "The café opens at noon."
FILES = every_format(TEXT)


@pytest.mark.parametrize("name", FILES)
def test_every_format_is_read_plain_gzipped_and_piped(read, monkeypatch, name):
    assert read(name, FILES[name]).only.text == TEXT
    assert read(f"{name.upper()}.gz", zipped(FILES[name])).only.text == TEXT
    for data in (FILES[name], zipped(FILES[name])):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        corpus = read_corpus("-")
        assert [(d.text, d.source) for d in [*corpus, *corpus]] == [(TEXT, "<stdin>")] * 2


def test_piped_prose_stays_whole_and_replaces_no_other(monkeypatch):
    texts = ["Abstract\n\nFirst, we look. Then, we leap.\n", "Dear Ada, hello\n", "\tOne\n\tTwo\n"]
    found = []
    for text in texts:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        found += read_corpus("-")
    assert [document.text for document in found] == texts
    assert len({document.id for document in found}) == 3


def test_html_loses_its_boilerplate_and_keeps_its_words_apart(read):
    page = """<title> Tide  tables </title><style>p {}</style><script src="a.js"/>
    <header><a href="/">Home</a> <a href="/b">Blog</a></header><nav>Contents</nav>
    <ul class="top-menu"><li><a href="/x">Shop</a></ul><div role="navigation">Next</div>
    <h1>High <b>wa</b>ter</h1><!-- draft --><p>One&nbsp;&amp;
    two<br>three<script>var x</script><p hidden>Secret<p>light&shy;house
    <table><tr><td>a<td>b<tr><td>c</table><ul class="menu"><li>Fish soup<li>Bread</ul>
    <pre>x  = 1\n  y</pre><footer>Measured at the quay, by <a href="/us">us</a></footer>"""

    document = read("a.html", page).only

    assert document.title == "Tide tables"
    assert document.text.split("\n\n") == [
        "High water",
        "One & two\nthree",
        "lighthouse",
        "a\tb\nc",
        "- Fish soup\n- Bread",
        "    x  = 1\n      y",
        "Measured at the quay, by us",
    ]


def test_an_unclosed_menu_or_deep_nesting_hides_no_text(read):
    assert read("a.html", "<nav><main>kite</main>").only.text == "kite"
    assert read("a.html", "<div>" * 3000 + "kite").only.text == "kite"
    assert "tags are open" in read("a.html", "<div></b>" * 30_000).fault


@pytest.mark.parametrize(
    ("text", "charset"),
    [
        ("Łódź żąda", "iso-8859-2"),
        ("灯台", "shift_jis"),
        ("灯台", "iso-2022-jp"),
        ("маяк", "koi8-r"),
    ],
)
def test_a_page_is_read_in_its_declared_encoding_unless_it_was_recoded(read, text, charset):
    page = f'<meta http-equiv="Content-Type" content="text/html; charset={charset}"><p>{text}'
    for encoding in (charset, "utf-8", "utf-16"):
        assert read("a.html", page.encode(encoding)).only.text == text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "it needs a password"),
        ("a.docx", docx("")[:-30], "this is not a Word document"),
        ("a.docx", docx("", '<!DOCTYPE d [<!ENTITY a "b">]>'), "this is not a Word document"),
        ("a.parquet", FILES["a.parquet"][:-9], "this is not a sound Parquet file"),
        ("a.warc", b"plain words", "it holds no documents"),
        ("a.csv", b"id,text\n", "it holds no documents"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_text_is_skipped_with_its_reason(read, name, content, cause):
    assert read(name, content).fault.startswith(f"{name}: {cause}")


def test_a_reader_that_fails_unforeseen_stops_no_build(tmp_path, monkeypatch):
    monkeypatch.setattr("xlnet_retrieval.corpus.formats.text.markdown._title", lambda *_: 1 / 0)
    for name in ("a.md", "b.txt"):
        (tmp_path / name).write_text("words")
    skipped = []
    assert [d.id for d in read_corpus(tmp_path, on_skip=skipped.append)] == ["b.txt"]
    assert "a.md: the md reader failed with ZeroDivisionError" in str(skipped[0])


@pytest.mark.parametrize("starts", [(1,), (0, 3, 2), (0, 9), (0, "1"), 3])
def test_pages_must_fit_the_text(starts):
    with pytest.raises(InputError, match="page_starts"):
        Document("a", "kite", page_starts=starts)
