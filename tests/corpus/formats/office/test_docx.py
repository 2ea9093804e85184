import io

import docx as python_docx
from sample_files import docx, paragraph

from xlnet_retrieval.corpus import read_corpus


def test_word_text_is_found_wherever_it_is_kept(read):
    box = f"<w:txbxContent>{paragraph('In a box')}</w:txbxContent>"
    body = f"""<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:r><w:t>The li</w:t></w:r>
      <w:r><mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>
      </mc:AlternateContent></w:r><w:r><w:t>ght</w:t><w:tab/></w:r>
      <w:del><w:r><w:delText>was</w:delText><w:tab/></w:r></w:del><w:ins><w:r><w:t>is</w:t></w:r>
      </w:ins><w:moveFrom><w:r><w:t>old</w:t></w:r></w:moveFrom><w:r><w:br/>
      <w:instrText>PAGE</w:instrText></w:r><w:moveTo><w:r><w:t>on</w:t></w:r></w:moveTo></w:p>
      <w:sdt><w:sdtContent>{paragraph("A form")}</w:sdtContent></w:sdt>"""
    parts = {kind: paragraph(kind) for kind in ("header", "footnotes", "endnotes")}

    assert read("a.docx", docx(body, **parts)).only.text.split("\n\n") == [
        "The light\tis\non",
        "In a box",
        "A form",
        "footnotes",
        "endnotes",
        "header",
    ]


def test_what_python_docx_writes_is_read_in_order(read):
    written, data = python_docx.Document(), io.BytesIO()
    written.add_heading("Tides", 0)
    table = written.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "wide"
    table.cell(1, 0).text, table.cell(1, 1).text = "left", "right"
    written.add_paragraph("After & <more>")
    written.save(data)

    document = read("a.docx", data.getvalue()).only

    assert (document.title, document.text) == (
        "Tides",
        "Tides\n\nwide\nleft\tright\n\nAfter & <more>",
    )


def test_real_word_files_hold_all_that_python_docx_finds(shared_data):
    folder = shared_data / "formats" / "docx"
    documents = list(read_corpus(folder))
    assert len(documents) == 3
    for document in documents:
        theirs = python_docx.Document(folder / document.id)
        cells = [cell for table in theirs.tables for row in table.rows for cell in row.cells]
        words = {word for block in [*theirs.paragraphs, *cells] for word in block.text.split()}
        assert words and words <= set(document.text.split())
