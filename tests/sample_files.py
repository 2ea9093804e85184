"""Small files of each format, built in memory."""

import gzip
import io
import json
import zipfile
import zlib

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:mc="urn:mc"'


def pdf(*pages, title="", password=False, content=None):
    """Each page is its lines, parted by line feeds. `content` is a packed stream for page 1."""
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>".encode(),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        f"<< /Title ({title}) >>".encode(),
    ]
    for page in pages:
        lines = " ".join(f"({line}) Tj T*" for line in page.splitlines())
        packed = content or zlib.compress(f"BT /F 12 Tf 14 TL 9 700 Td {lines} ET".encode("cp1252"))
        objects += [
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents %d 0 R "
            b"/Resources << /Font << /F 3 0 R >> >> >>" % (len(objects) + 2),
            b"<< /Filter /FlateDecode /Length %d >>\nstream\n%s\nendstream" % (len(packed), packed),
        ]
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    key = "<" + "ab" * 32 + ">"
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O {key} /U {key} >>" if password else ""
    count = len(objects) + 1
    trailer = f"trailer\n<< /Size {count} /Root 1 0 R /Info 4 0 R {lock} >>\nstartxref\n{len(data)}"
    return data + b"xref\n0 %d\n" % count + table + trailer.encode() + b"\n%%EOF\n"


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def docx(body, prologue="", **parts):
    """`parts` are further stories, such as footnotes, by their kind."""
    links = "".join(f'<Relationship Type="urn:/{kind}" Target="{kind}.xml"/>' for kind in parts)
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        main = f"{prologue}<w:document {WORD}><w:body>{body}</w:body></w:document>"
        archive.writestr(zipfile.ZipInfo("word/document.xml"), main, zipfile.ZIP_DEFLATED)
        related = f"<Relationships>{links}</Relationships>"
        archive.writestr(zipfile.ZipInfo("word/_rels/document.xml.rels"), related)
        for kind, story in parts.items():
            archive.writestr(zipfile.ZipInfo(f"word/{kind}.xml"), f"<w:x {WORD}>{story}</w:x>")
    return data.getvalue()


def parquet(columns, **options):
    import pyarrow.parquet

    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), data, **options)
    return data.getvalue()


def clueweb(name, page, http="Content-Type: text/html", url="http://a.test/", error=0):
    """A record in ClueWeb09's manner, whose stated length is off by `error`."""
    block = f"HTTP/1.1 200 OK\n{http}\n\n".encode() + page
    head = (
        f"WARC/0.18\nWARC-Type: response\nWARC-Target-URI: {url}\nWARC-Date: 2009-03-65T08:43:19\n"
        f"WARC-TREC-ID: {name}\nContent-Length: {len(block) + error}\n\n"
    )
    return head.encode("latin-1") + block


def every_format(text):
    """By file name, a file of each format that holds one document with this text."""
    record = {"id": "x", "text": text}
    return {
        "a.txt": text.encode(),
        "a.md": text.encode(),
        "a.html": f"<html><p>{text}</p>".encode(),
        "a.pdf": pdf(text),
        "a.docx": docx(paragraph(text)),
        "a.jsonl": json.dumps(record).encode(),
        "a.json": json.dumps([record], indent=1).encode(),
        "a.csv": f'id,text\nx,"{text}"\n'.encode(),
        "a.tsv": f"x1\t{text}\n".encode(),
        "a.parquet": parquet({"id": ["x"], "text": [text]}),
        "a.sgml": f"<DOC>\n<DOCNO>x</DOCNO>\n<TEXT>{text}</TEXT>\n</DOC>\n".encode(),
        "a.warc": clueweb("x", f"<p>{text}".encode()),
    }


def zipped(data):
    return gzip.compress(data, mtime=0)
