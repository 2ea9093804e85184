import io

import docx as python_docx
import pytest
from office_files import saved, with_parts
from sample_files import WORD, docx, paragraph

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
        "The light is\non",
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
        "Tides\n\nwide\t\nleft\tright\n\nAfter & <more>",
    )


def test_real_word_files_hold_all_that_python_docx_finds(shared_data):
    folder = shared_data / "formats" / "docx"
    documents = list(read_corpus(folder, include="*.docx"))
    assert len(documents) == 3
    for document in documents:
        theirs = python_docx.Document(folder / document.id)
        cells = [cell for table in theirs.tables for row in table.rows for cell in row.cells]
        words = {word for block in [*theirs.paragraphs, *cells] for word in block.text.split()}
        assert words and words <= set(document.text.split())


def styled(text, style="", list_id=None, depth=0):
    listed = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{list_id}"/></w:numPr>'
    properties = f'<w:pStyle w:val="{style}"/>' + (listed if list_id is not None else "")
    return f"<w:p><w:pPr>{properties}</w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"


def level(depth, template, format="decimal", start=1, more=""):
    return (
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="{start}"/><w:numFmt w:val="{format}"/>'
        f'<w:lvlText w:val="{template}"/>{more}</w:lvl>'
    )


def numbering(*levels):
    """Lists 1 and 2 share their count, and list 3 restarts it."""
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    return f'<w:abstractNum w:abstractNumId="0">{"".join(levels)}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{n}"><w:abstractNumId w:val="0"/>{restart * (n == 3)}</w:num>'
        for n in (1, 2, 3)
    )


def test_numbers_are_those_that_the_page_shows(read):
    levels = numbering(
        level(0, "Article %1", "upperRoman", 7),
        level(1, "%1.%2", more="<w:isLgl/>"),
        level(2, "(%3)", "lowerLetter"),
        level(3, "o", "bullet"),
    )
    places = [
        (1, 0),
        (1, 1),
        (1, 2),
        (1, 2),
        (1, 3),
        (1, 1),
        (1, 2),
        (2, 0),
        (2, 1),
        (3, 0),
        (3, 0),
    ]
    body = "".join(styled("x", "", *place) for place in [*places, (0, 0)])

    text = read("a.docx", docx(body, numbering=levels)).only.text

    assert [line.strip().removesuffix(" x") for line in text.split("\n")] == [
        *("Article VII", "7.1", "(a)", "(b)", "-", "7.2", "(a)", "Article VIII", "8.1"),
        *("Article I", "Article II", "", "x"),
    ]


def test_headings_come_from_outline_levels_and_inherited_styles_in_any_language(read):
    styles = """
      <w:style w:styleId="Titel"><w:name w:val="Title"/></w:style>
      <w:style w:styleId="berschrift1"><w:name w:val="heading 1"/>
        <w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>
      <w:style w:styleId="Kapitel"><w:basedOn w:val="berschrift1"/></w:style>
      <w:style w:styleId="Klausel"><w:basedOn w:val="Kapitel"/>
        <w:pPr><w:outlineLvl w:val="1"/></w:pPr></w:style>
      <w:style w:styleId="Inhalt"><w:basedOn w:val="berschrift1"/>
        <w:pPr><w:numPr><w:numId w:val="0"/></w:numPr><w:outlineLvl w:val="9"/></w:pPr></w:style>
      <w:style w:styleId="Kreis"><w:basedOn w:val="Kreis"/></w:style>"""
    names = ["Titel", "Inhalt", "berschrift1", "Klausel", "Kapitel", "Kreis"]
    direct = '<w:p><w:pPr><w:outlineLvl w:val="2"/></w:pPr><w:r><w:t>Direkt</w:t></w:r></w:p>'
    levels = numbering(level(0, "%1"), level(1, "%1.%2", more='<w:pStyle w:val="Klausel"/>'))
    body = "".join(styled(name, name) for name in names) + direct

    document = read("a.docx", docx(body, styles=styles, numbering=levels)).only

    assert document.title == "Titel"
    assert [(s.level, s.heading) for s in document.sections] == [
        (1, "1 berschrift1"),
        (2, "1.1 Klausel"),
        (1, "2 Kapitel"),
        (3, "Direkt"),
    ]
    assert all(document.text.startswith(s.heading, s.start) for s in document.sections)


def test_every_cell_stands_in_its_column(read):
    written = python_docx.Document()
    table = written.add_table(4, 3)
    table.cell(0, 1).text, table.cell(0, 2).text = "Least", "Most"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "Boiler"
    table.cell(1, 2).text, table.cell(2, 1).text = "2.5", "1.2"
    table.cell(3, 0).merge(table.cell(3, 1)).text = "All"
    table.cell(3, 2).text = "4.0"

    assert read("a.docx", saved(written)).only.text.split("\n") == [
        "\tLeast\tMost",
        "Boiler\t\t2.5",
        "Boiler\t1.2\t",
        "All\t\t4.0",
    ]


def test_a_table_that_frames_the_page_keeps_its_headings(read):
    body = (
        f"<w:tbl><w:tr><w:tc>{styled('Tides', 'Heading1')}{paragraph('Noon')}</w:tc></w:tr></w:tbl>"
    )
    document = read("a.docx", docx(body)).only
    assert (document.text, document.sections[0].heading) == ("Tides\n\nNoon", "Tides")


@pytest.mark.parametrize("kind", ["footnote", "endnote", "comment"])
def test_a_note_follows_the_paragraph_that_cites_it(read, kind):
    citing = f'<w:p><w:r><w:t>High</w:t><w:{kind}Reference w:id="4"/><w:t> water</w:t></w:r></w:p>'
    notes = {f"{kind}s": f'<w:{kind} w:id="4">{paragraph("At the quay")}</w:{kind}>'}
    text = read("a.docx", docx(citing + paragraph("Next"), **notes)).only.text
    assert text == "High water\n\nAt the quay\n\nNext"


def test_the_table_of_contents_and_page_numbers_are_left_out(read):
    entry = """<w:p><w:pPr><w:pStyle w:val="TOC1"/></w:pPr>
      <w:hyperlink w:anchor="_Toc1"><w:r><w:t>Tides 3</w:t></w:r></w:hyperlink></w:p>"""
    footer = """<w:p><w:r><w:t>Page </w:t></w:r>
      <w:fldSimple w:instr="PAGE"><w:r><w:t>3</w:t></w:r></w:fldSimple></w:p>"""
    body = entry + styled("Tides", "Heading1") + styled("Typed", "TOC1")
    text = read("a.docx", docx(body, footer=footer + paragraph("Draft"))).only.text
    assert text == "Tides\n\nTyped\n\nDraft"


def test_a_diagram_is_read_and_an_embedded_file_is_named(read, caplog):
    content = docx(paragraph("Plan"), diagramData=paragraph("Dredge"), oleObject="")
    assert read("a.docx", content).only.text == "Plan\n\nDredge"
    assert "a.docx: embedded objects were left out: oleObject.xml" in caplog.text


def test_the_stored_title_serves_when_the_page_has_none(read):
    parts = {
        "_rels/.rels": '<R><Relationship Type="urn:/core-properties" Target="/core.xml"/></R>',
        "core.xml": f"<w:core {WORD}><w:title>Tide  tables</w:title></w:core>",
    }
    assert read("a.docx", with_parts(docx(paragraph("Noon")), parts)).only.title == "Tide tables"
