import io

from office_files import pptx, rewritten, saved, xlsx
from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.shapes import PROG_ID

BOX = (0, 0, 900, 900)


def slide_of(deck, title="", layout=1):
    slide = deck.slides.add_slide(deck.slide_layouts[layout])
    slide.shapes.title.text = title
    return slide


def test_slides_are_pages_under_their_titles_with_their_notes(read):
    deck = Presentation()
    slide_of(deck, "Harbour\vplan", layout=0).placeholders[1].text = "Spring"
    slide = slide_of(deck, "Dredging")
    slide.placeholders[1].text = "Survey\nNorth quay"
    slide.placeholders[1].text_frame.paragraphs[1].level = 1
    slide.notes_slide.notes_text_frame.text = "Mention the silt"
    slide_of(deck)
    slide_of(deck).shapes.add_group_shape().shapes.add_textbox(*BOX).text = "Grouped"

    document = read("a.pptx", saved(deck)).only

    ends = [*document.page_starts[1:], None]
    assert [
        document.text[a:b].strip() for a, b in zip(document.page_starts, ends, strict=True)
    ] == [
        "Harbour plan\n\nSpring",
        "Dredging\n\n- Survey\n  - North quay\n\nMention the silt",
        "",
        "Slide 4\n\nGrouped",
    ]
    assert [s.heading for s in document.sections] == ["Harbour plan", "Dredging", "Slide 4"]
    assert document.title == "Harbour plan"


def test_automatic_numbers_are_written(read):
    numbered = b'<a:p><a:pPr><a:buAutoNum type="alphaLcParenR" startAt="2"/></a:pPr>'
    content = rewritten(pptx("Close\nWait"), lambda _, xml: xml.replace(b"<a:p>", numbered))
    assert read("a.pptx", content).only.text == "b) Close\nc) Wait"


def test_tables_and_charts_are_read_and_embedded_files_are_named(read, caplog):
    deck = Presentation()
    shapes = slide_of(deck, "Costs").shapes
    table = shapes.add_table(2, 3, *BOX).table
    table.cell(0, 0).merge(table.cell(1, 1))
    table.cell(0, 0).text, table.cell(0, 2).text, table.cell(1, 2).text = "Tank", "1", "2"
    data = CategoryChartData()
    data.categories = ["North", "South"]
    data.add_series("Silt", [1, 2])
    shapes.add_chart(XL_CHART_TYPE.PIE, *BOX, data)
    shapes.add_ole_object(io.BytesIO(xlsx(["x"])), PROG_ID.XLSX, 0, 0)

    text = read("a.pptx", saved(deck)).only.text

    assert text == "Costs\n\nTank\t\t1\nTank\t\t2\n\nSilt\n\nNorth, South"
    assert "a.pptx: embedded objects were left out: Microsoft_Excel_Sheet" in caplog.text


def test_a_slide_show_is_read_like_a_presentation(read):
    show = rewritten(pptx("Kite"), lambda _, x: x.replace(b"presentation.main", b"slideshow.main"))
    assert read("a.ppsx", show).only.text == "Kite"


def test_a_placeholder_with_no_text_body_is_passed_over(read):
    deck = Presentation()
    shape = slide_of(deck, "Kite").placeholders[1].element
    shape.remove(shape.txBody)
    assert read("a.pptx", saved(deck)).only.text == "Kite"
