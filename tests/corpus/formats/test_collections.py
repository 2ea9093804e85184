import io
import json
import zlib

import pytest
from sample_files import clueweb, pdf, zipped
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.records import Document


def test_newswire_gives_id_title_text_and_metadata(read):
    content = """<DOC><DOCNO> LA-1 </DOCNO><DOCID> 1 </DOCID><DATE><P>May 1</P></DATE>
    <HEADLINE><P>Tides</P></HEADLINE><TEXT><P>R&D &amp; cut&copy, 3 < 4</P><!-- PJG 1 -->
    <P>well&hyph;known <F P=100>place</TEXT><TEXT>More</TEXT></DOC>
    <doc id='b'><title>T</title>Loose <b>words</b></doc>"""
    assert read("a.sgml", content).documents == [
        Document(
            "LA-1",
            "R&D & cut&copy, 3 < 4\n\nwell-known place\n\nMore",
            "Tides",
            {"docid": "1", "date": "May 1"},
        ),
        Document("b", "Loose\n\nwords", "T"),
    ]


def test_named_elements_can_be_the_fields(read):
    content = "<DOC><DOCNO>a</DOCNO><KEY>k</KEY><NOTE>kite</NOTE><TEXT>other</TEXT></DOC>"
    assert read("a.sgml", content, id_field="key", text_field="note").texts == {"k": "kite"}


def test_each_web_page_has_its_own_encoding_and_faults(read):
    def page(name, charset, body):
        head = f"<DOC>\n<DOCNO>{name}</DOCNO>\n<DOCHDR>\nhttp://a.test/\nContent-Type: text/html; "
        return f"{head}charset={charset}\n</DOCHDR>".encode() + body + b"\n</DOC>\n"

    pages = [
        page("a", "koi8-r", "<title>T</title><script>x</script>маяк".encode("koi8-r")),
        page("b", "", bytes(range(32)) * 9),
        page("c", "utf-8", "灯台".encode()).removesuffix(b"</DOC>\n"),
        page("d", "latin1", b"caf\xe9"),
        page("e", "", b"cut short")[:-9],
    ]
    found = read("a.trecweb", b"".join(pages))

    assert found.texts == {"a": "маяк", "c": "灯台", "d": "café"}
    assert found.documents[0] == Document("a", "маяк", "T", {"url": "http://a.test/"})
    assert "a.trecweb:8: this is binary" in found.skipped[0]
    assert "ends before </DOC>" in found.skipped[1]


def test_records_are_found_across_the_edges_of_reads(read):
    texts = {f"d{n}": "k" * (n * 37 % 900 + 1) for n in range(900)}
    sgml = "".join(f"<DOC><DOCNO>{n}</DOCNO><TEXT>{t}</TEXT></DOC>" for n, t in texts.items())
    warc = b"".join(clueweb(n, t.encode(), error=len(t) % 3) for n, t in texts.items())
    assert read("a.sgml", sgml).texts == read("a.warc", warc).texts == texts


@pytest.mark.parametrize(
    "quirk",
    [
        {},
        {"error": -5},
        {"error": 2},
        {"error": 150},
        {"url": "http://a.test/\xe9\r\n\nx y"},
        {"http": "Transfer-Encoding: chunked\nContent-Encoding: gzip"},
        {"http": "Content-Encoding: deflate\nContent-Type: text/html; charset=nonsense"},
        {"http": "Content-Type: application/octet-stream"},
    ],
)
def test_no_quirk_of_clueweb09_loses_a_page(read, quirk):
    content = b"".join(
        clueweb(f"clueweb09-{n}", f"<html>page {n}</html>\n".encode(), **(quirk if n < 3 else {}))
        for n in range(4)
    )
    found = read("00.warc.gz", zipped(content))
    assert (found.texts, found.skipped) == ({f"clueweb09-{n}": f"page {n}" for n in range(4)}, [])


def test_a_damaged_record_is_named_and_its_neighbours_survive(read):
    a, b, c, d = (clueweb(name, b"some more words\n") for name in "abcd")
    found = read("a.warc", a + b.replace(b"Content-Length", b"Size") + c + d[:-9])
    assert list(found.texts) == ["a", "c"]
    assert "(record 2): the header is damaged" in found.skipped[0]
    assert "(record 4, d): the file ends inside" in found.skipped[1]


def test_what_warcio_writes_is_read(read):
    html = ("Content-Type", "text/html; charset=windows-1251")
    packed = zipped("<p>маяк".encode("cp1251"))
    chunked = b"".join(b"%x\r\n%s\r\n" % (len(c), c) for c in (packed[:9], packed[9:], b""))
    quoted = b"WARC/1.0\r\nWARC-Type: response"
    captures = {
        "packed": (
            200,
            [html, ("Content-Encoding", "gzip"), ("Transfer-Encoding", "chunked")],
            chunked,
        ),
        "deflated": (200, [html, ("Content-Encoding", "deflate")], zlib.compress(b"kite")[2:-4]),
        "moved": (301, [html], b"Moved"),
        "photo": (200, [("Content-Type", "image/png")], b"\x89PNG"),
        "paper": (200, [("Content-Type", "application/pdf")], pdf("one", "two")),
        "quoting": (200, [("Content-Type", "text/plain")], quoted),
    }
    data = io.BytesIO()
    writer = WARCWriter(data, gzip=True)
    for name, (status, headers, body) in captures.items():
        http = StatusAndHeaders(f"{status} X", headers, protocol="HTTP/1.1")
        writer.write_record(
            writer.create_warc_record(
                f"http://{name}/", "response", io.BytesIO(body), len(body), http_headers=http
            )
        )

    found = read("a.warc.gz", data.getvalue())

    assert not found.skipped
    assert found.texts == {
        "http://packed/": "маяк",
        "http://deflated/": "kite",
        "http://paper/": "one\n\ntwo",
        "http://quoting/": "WARC/1.0\nWARC-Type: response",
    }
    assert found.documents[2].page_starts == (0, 5)


@pytest.mark.parametrize(
    ("name", "document", "words"),
    [
        ("clueweb09-style.warc.gz", "clueweb09-az0000-00-00000", "whatever here will be included"),
        ("clueweb12-style.warc.gz", "clueweb09-az0000-00-00000", "whatever here will be included"),
        ("commoncrawl-style.warc.wet.gz", "https://www.commoncrawl.test.com", "hello"),
        ("example-iana.org-chunked.warc", "http://www.iana.org/", "Internet Assigned Numbers"),
        ("example-resource.warc.gz", "http://example.com/", "Example Domain"),
        ("example.warc", "http://example.com/", "Example Domain"),
        ("example.warc.gz", "http://example.com/", "Example Domain"),
    ],
)
def test_real_captures(shared_data, name, document, words):
    (found,) = read_corpus(shared_data / "formats" / "warc" / name)
    assert (found.id, found.text[: len(words)]) == (document, words)


def test_real_trec_files(shared_data):
    skipped = []
    folder = shared_data / "formats" / "trec-sgml"
    found = list(read_corpus(folder, include="*.sgml", on_skip=skipped.append))

    assert [d.id for d in found] == [
        "AP-0001",
        "doc2",
        "TREC_DOC_1",
        "DOC222",
        "WEB-0001",
        "WEB-0003",
    ]
    assert not any("NOT" in d.title + d.text for d in found)
    assert ["trecweb.sgml:10: the record has no id" in str(error) for error in skipped] == [True]


def test_cranfield_as_sgml_has_the_words_of_its_json_edition(shared_data):
    lines = (shared_data / "cranfield" / "corpus.jsonl").read_bytes().splitlines()
    found = read_corpus(shared_data / "formats" / "cranfield" / "cran.all.1400.xml")
    for record, document in zip(map(json.loads, lines), found, strict=True):
        assert (document.id, document.title) == (record["_id"], record["title"])
        assert " ".join(document.text.split()).endswith(record["text"])
