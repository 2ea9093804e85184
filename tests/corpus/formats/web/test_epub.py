import io
import zipfile

import pytest

from xlnet_retrieval.corpus import read_corpus

PACKAGE = """<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/">
<metadata><dc:title>Tides</dc:title><dc:creator>Ada</dc:creator></metadata><manifest>
<item id="nav" href="nav.xhtml" properties="nav"/><item id="a" href="z%20one.xhtml"/>
<item id="b" href="two.xhtml"/></manifest>
<spine><itemref idref="nav"/><itemref idref="a"/><itemref idref="b"/></spine></package>"""
PARTS = {
    "mimetype": "application/epub+zip",
    "META-INF/container.xml": '<container><rootfile full-path="book/all.opf"/></container>',
    "book/all.opf": PACKAGE,
    "book/nav.xhtml": '<html><a href="two.xhtml#top">Neaps</a></html>',
    "book/two.xhtml": "<p>Low at six.</p>",
    "book/z one.xhtml": '<title/><h1>Springs</h1><p><a id="p1"/>High at noon.</p>',
}


def epub(changes=None):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in (PARTS | (changes or {})).items():
            if text is not None:
                archive.writestr(name, text, zipfile.ZIP_STORED if name == "mimetype" else None)
    return data.getvalue()


def test_chapters_come_in_reading_order_under_their_headings(read, monkeypatch):
    document = read("a.epub", epub()).only
    assert document.text == "Springs\n\nHigh at noon.\n\nNeaps\n\nLow at six."
    assert [section.heading for section in document.sections] == ["Springs", "Neaps"]
    assert (document.title, document.metadata["author"]) == ("Tides", "Ada")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(epub())))
    assert [piped.text for piped in read_corpus("-")] == [document.text]


def test_a_missing_chapter_is_named(read, caplog):
    assert "High at noon" in read("a.epub", epub({"book/two.xhtml": None})).only.text
    assert "chapters were left out: book/two.xhtml" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"META-INF/encryption.xml": '<e><CipherReference URI="book/two.xhtml"/></e>'}, "DRM"),
        ({"book/all.opf": "<package"}, "is damaged"),
        ({"book/all.opf": f'<!DOCTYPE p [<!ENTITY a "b">]>{PACKAGE}'}, "is damaged"),
        ({"book/two.xhtml": "x" * 200_000}, "--max-unpacked-size"),
    ],
)
def test_a_book_that_cannot_be_read_is_skipped_with_its_cause(read, changes, cause):
    assert cause in read("a.epub", epub(changes), max_unpacked_size=100_000).fault


def test_a_name_in_utf8_needs_no_flag(read):
    parts = {"book/all.opf": PACKAGE.replace("two.xhtml", "été.xhtml"), "book/__t__.xhtml": "Low"}
    book = epub(parts).replace(b"__t__", "été".encode())
    assert read("a.epub", book).only.text.endswith("High at noon.\n\nLow")
