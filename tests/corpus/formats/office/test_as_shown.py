"""An office file's text is what its program shows."""

import io
import re

import pytest
import xlsxwriter
from docx import Document
from docx.enum.style import WD_STYLE_TYPE
from office_files import odt, pptx, rewritten, saved, xlsx
from pptx import Presentation
from sample_files import docx, paragraph

FONTS = {
    "hide": 'text:display="none"',
    "up": 'style:text-position="super 58%"',
    "down": 'style:text-position="-33% 58%"',
}
ODT_STYLES = "".join(
    f'<style:style style:name="{name}" style:family="text"><style:text-properties {font}/>'
    "</style:style>"
    for name, font in FONTS.items()
)


def word_with_hidden_text():
    document = Document()
    document.styles.add_style("Secret", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.styles.add_style("Draft", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    line = document.add_paragraph("Shown ")
    line.add_run("one ").font.hidden = True
    line.add_run("two", "Secret")
    document.add_paragraph("three", "Draft")
    return saved(document)


def workbook_with_hidden_text():
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet, secret = book.add_worksheet("Shown"), book.add_worksheet("Secret")
        sheet.write_row("A1", ["Shown", "one"])
        sheet.write("A2", "two")
        sheet.set_column("B:C", options={"hidden": True})
        sheet.set_row(1, options={"hidden": True})
        secret.write("A1", "three")
        secret.hide()
    return data.getvalue()


def slides_with_hidden_text():
    deck = Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[1]) for _ in "ab")
    first.shapes.title.text = "one two"
    first.element.set("show", "0")
    second.shapes.title.text, second.placeholders[1].text = "Shown", "three"
    second.placeholders[1].element.find(".//{*}cNvPr").set("hidden", "1")
    return saved(deck)


def open_document_with_hidden_text():
    return odt(
        '<text:p>Shown <text:span text:style-name="hide">one</text:span></text:p>'
        '<text:section text:display="none"><text:p>two</text:p></text:section>'
        '<text:p><text:hidden-paragraph text:is-hidden="true"/>three</text:p>',
        ODT_STYLES,
    )


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("a.docx", word_with_hidden_text),
        ("a.xlsx", workbook_with_hidden_text),
        ("a.pptx", slides_with_hidden_text),
        ("a.odt", open_document_with_hidden_text),
    ],
)
def test_hidden_text_is_counted_and_read_on_request(read, caplog, name, build):
    assert {"one", "two", "three"} < set(read(name, build(), hidden_text=True).only.text.split())
    assert not caplog.text
    document = read(name, build()).only
    assert set(f"{document.title} {document.text}".split()) == {"Shown"}
    assert f"{name}: hidden text was left out: 3 words" in caplog.text


def test_a_hidden_slide_keeps_its_number(read):
    assert read("a.pptx", slides_with_hidden_text()).only.page_starts == (0, 0)


def test_a_power_is_not_fused_with_its_base(read):
    document = Document()
    line = document.add_paragraph("2")
    for digit in "31":
        line.add_run(digit).font.superscript = True
    assert read("a.docx", saved(document)).only.text == "2^31"

    equation = "<w:p><w:sSup><w:e><w:t>2</w:t></w:e><w:sup><w:t>31</w:t></w:sup></w:sSup></w:p>"
    assert read("a.docx", docx(equation)).only.text == "2^31"

    spans = '2<text:span text:style-name="up">31</text:span> 1<text:span text:style-name="down">2'
    assert (
        read("a.odt", odt(f"<text:p>{spans}</text:span></text:p>", ODT_STYLES)).only.text
        == "2^31 1_2"
    )

    run = b'</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>'
    slides = rewritten(pptx("2^31"), lambda _, xml: xml.replace(b"2^31", b"2" + run + b"31"))
    assert read("a.pptx", slides).only.text == "2^31"

    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        book.add_worksheet("S").write_rich_string(
            "A1", "2", book.add_format({"font_script": 1}), "31"
        )
    assert read("a.xlsx", data.getvalue()).only.text == "S\n\n2^31"


def test_code_keeps_its_indentation(read):
    document = Document()
    document.styles.add_style("Source Code", WD_STYLE_TYPE.PARAGRAPH)
    for lines in ("if x:\n  y()", "\tz()"):
        document.add_paragraph(lines, "Source Code")
    assert read("a.docx", saved(document)).only.text == "    if x:\n      y()\n        z()"

    style = '<style:style style:name="Preformatted_20_Text" style:family="paragraph"/>'
    body = '<text:p text:style-name="Preformatted_20_Text"><text:s text:c="2"/>y()</text:p>'
    assert read("a.odt", odt(body, style)).only.text == "      y()"


def test_the_description_of_a_picture_is_kept(read):
    picture = (
        '<w:p><w:drawing><w:docPr descr="A dredger"/><w:docPr descr="a.png"/></w:drawing></w:p>'
    )
    frame = "<text:p><draw:frame><draw:desc>A dredger</draw:desc></draw:frame></text:p>"
    slides = rewritten(
        pptx(""), lambda _, xml: xml.replace(b'name="TextBox 1"', b'name="" descr="A dredger"')
    )
    for name, content in {"a.docx": docx(picture), "a.odt": odt(frame), "a.pptx": slides}.items():
        assert read(name, content).only.text == "A dredger"


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.xlsx", xlsx(["Kite"])), ("a.pptx", pptx("Kite"))],
    ids=["xlsx", "pptx"],
)
def test_the_strict_variant_reads_the_same(read, name, content):
    usual = rb"http://schemas.openxmlformats.org/(officeDocument|\w+ml)/2006/"
    strict = rewritten(
        content, lambda _, xml: re.sub(usual, rb"http://purl.oclc.org/ooxml/\1/", xml)
    )
    assert read(name, strict).only.text == read(name, content).only.text


@pytest.mark.parametrize("code", [31, 57, 58])
def test_east_asian_dates_are_dates(read, code):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        book.add_worksheet("S").write("A1", 45352, book.add_format({"num_format": code}))
    assert read("a.xlsx", data.getvalue()).only.text == "S\n\n2024-03-01"


def test_millions_of_empty_paragraphs_meet_the_default_limit_unparsed(read):
    body = "<not-parsed " + paragraph("x") + "<w:p/>" * 5_000_000
    assert "--max-unpacked-size" in read("a.docx", docx(body)).fault


def test_one_shared_string_cannot_make_a_vast_text(read):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        book.add_worksheet().write_column("A1", ["x" * 30_000] * 200)
    assert "times its own size" in read("a.xlsx", data.getvalue()).fault
