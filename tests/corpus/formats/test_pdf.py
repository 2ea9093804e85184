import random
import re
import shutil
import subprocess
import textwrap

import pytest
from sample_files import pdf
from sample_pdfs import at, lines, picture_of, typeset

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.errors import ConfigError

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="needs tesseract")


def pages_of(document):
    ends = [*document.page_starts[1:], None]
    return [document.text[a:b].strip() for a, b in zip(document.page_starts, ends, strict=True)]


def headings_of(document):
    assert all(document.text.startswith(s.heading, s.start) for s in document.sections)
    return [(section.level, section.heading) for section in document.sections]


def test_a_pdf_knows_where_its_pages_begin(read):
    document = read("a.pdf", pdf("Café one\nline two", "", "third", title="Tides")).only
    ends = [*document.page_starts[1:], None]
    pages = [document.text[a:b].strip() for a, b in zip(document.page_starts, ends, strict=True)]
    assert (document.title, pages) == ("Tides", ["Café one line two", "", "third"])


def test_words_broken_at_a_lines_end_are_whole_again(read):
    content = pdf("the light-\nhouse is well-\nknown, and well-known", title="draft.docx")
    document = read("a.pdf", content).only
    assert (document.title, document.text) == ("", "the lighthouse is well-known, and well-known")


def test_real_pdfs_have_their_pages_and_columns_in_order(shared_data):
    found = {d.id: d for d in read_corpus(shared_data / "formats" / "pdf")}
    long = found["pdflatex-4-pages.pdf"]
    assert len(long.page_starts) == 4
    assert not re.search(r"\d", long.text)  # its only digits are the page numbers
    assert "consectetuer adipiscing elit. Ut purus elit" in found["multicolumn.pdf"].text
    assert found["google-doc-document.pdf"].title == "PDF Example Document"
    assert found["libre-office-writer.pdf"].text.startswith("Lorem ipsum dolor sit amet")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pdf("", ""), "no text, run OCR"),
        (pdf("secret", password=True), "it needs a password"),
        (pdf("kite")[:60], "the PDF is damaged"),
        (b"<html>Please log in</html>", "this is not a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pdf_without_text_is_skipped_with_its_reason(read, content, cause):
    assert read("a.pdf", content).fault.startswith(f"a.pdf: {cause}")


def test_sentences_run_past_headers_page_numbers_and_footnotes(read):
    bodies = [
        lines("The landlord must return the security") + at(72, 90, "1 See the schedule.", 8),
        lines("deposit, or else go to an arbi-"),
        lines("trator chosen by both sides."),
    ]
    pages = [
        at(72, 760, "Quay lease", 9) + body + at(290, 40, f"Page {n} of 3", 9)
        for n, body in enumerate(bodies, 1)
    ]
    document = read("a.pdf", typeset(*pages)).only
    assert pages_of(document) == [
        "1 See the schedule.\n\nThe landlord must return the security",
        "deposit, or else go to an arbitrator",
        "chosen by both sides.",
    ]
    assert "security deposit" in document.text
    assert document.title == "Quay lease"


def test_numbers_that_only_look_like_page_numbers_stay(read):
    pages = [at(72, 750, f"Invoice {4471 + n}") + lines("Rope and tar.", y=500) for n in range(4)]
    assert read("a.pdf", typeset(*pages)).only.text.count("Invoice 447") == 4


@pytest.mark.parametrize("seed", range(10))
def test_every_word_comes_once_in_order_and_on_its_page(read, seed):
    rng = random.Random(seed)
    texts = [
        " ".join(
            "".join(rng.choices("abdeghknop", k=rng.randint(2, 9))) + rng.choice([*[""] * 6, "."])
            for _ in range(rng.choice([0, 40, 150]) if number else 40)
        )
        for number in range(6)
    ]
    pages = [lines(textwrap.fill(t, 70)) + at(300, 40, n) for n, t in enumerate(texts, 1)]
    found = pages_of(read("a.pdf", typeset(*pages)).only)
    assert [page.split() for page in found] == [text.split() for text in texts]


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("water-\nresistant", "water-resistant"),
        ("photo-\nsynthesis", "photosynthesis"),
        ("in-\ndependent", "independent"),
        ("Anglo-\nSaxon", "Anglo-Saxon"),
        ("state-of-the-\nart", "state-of-the-art"),
        ("pre-\nand post-war", "pre- and post-war"),
        ("COVID-\n19", "COVID-19"),
    ],
)
def test_a_compound_keeps_its_hyphen_and_a_broken_word_loses_it(read, broken, whole):
    assert read("a.pdf", pdf(f"it is {broken} stuff")).only.text == f"it is {whole} stuff"


@pytest.mark.parametrize("note", ["If the tide allows.", "2020 estimate"])
def test_a_footnotes_label_stays_apart_from_its_text(read, note):
    page = f"BT /plain 7 Tf 72 703 Td (16) Tj /plain 11 Tf 7.8 -3 Td ({note}) Tj ET"
    assert read("a.pdf", typeset(page)).only.text == f"16 {note}"


def test_a_space_written_as_letter_spacing_parts_words(read):
    page = "BT /plain 11 Tf 72 700 Td (read an) Tj 3 Tc (yr) Tj 0 Tc [273 (emaining)] TJ "
    page += "-3.2 Tw [-300 (lev els)] TJ ET"  # and a space that only kerns parts none
    assert read("a.pdf", typeset(page)).only.text == "read any remaining levels"


@pytest.mark.parametrize("count", [2, 3])
def test_columns_written_across_the_page_are_read_downwards(read, count):
    columns = [
        ["The trustees met in March and", "agreed to replace the rotten", "timbers of the stage."],
        ["Ticket sales rose again last", "summer because the second", "boat ran on Sundays too."],
        ["Nobody could say when the", "harbour would be dredged or", "who would pay for it all."],
    ][:count]
    page = "".join(
        at(40 + 190 * n, 700 - 14 * row, column[row])
        for row in range(3)
        for n, column in enumerate(columns)
    )
    assert read("a.pdf", typeset(page)).only.text.split("\n\n") == [" ".join(c) for c in columns]


def test_lists_tables_and_code_keep_their_lines(read):
    rows = [("Valve", "Least bar", "Most bar"), ("Inlet", "", "1.2"), ("Drain", "0.5", "2.0")]
    page = (
        lines("Before you begin:\n\n• Close the inlet\n• Open the drain\n\n1. Wait\n2. Look")
        + "".join(
            at(72 + 150 * n, 560 - 14 * row, cell)
            for row, cells in enumerate(rows)
            for n, cell in enumerate(cells)
        )
        + at(72, 480, "if hot:", 10, "code")
        + at(96, 468, "stop", 10, "code")
    )
    assert read("a.pdf", typeset(page)).only.text == (
        "Before you begin:\n\n- Close the inlet\n- Open the drain\n1. Wait\n2. Look\n\n"
        "Valve\tLeast bar\tMost bar\nInlet\t\t1.2\nDrain\t0.5\t2.0\n\n    if hot:\n        stop"
    )


def test_a_turned_page_reads_like_an_upright_one(read):
    page = at(72, 500, "Tides", 20) + lines("High water is at noon on most\nof the days.", y=470)
    turned = typeset(f"0 1 -1 0 612 0 cm {page}", rotate=90)
    assert read("a.pdf", turned).only.text == read("a.pdf", typeset(page)).only.text


def test_the_outline_gives_sections_at_the_headings_own_text(read):
    pages = (
        lines("Read on.\n\n1 Safety\n\nTake care.\n\n1.1 Gloves\n\nWear them."),
        lines("Oil it."),
    )
    outline = [("Safety", 0, [("Gloves", 0, [])]), ("Upkeep", 1, [])]
    document = read("a.pdf", typeset(*pages, outline=outline)).only
    assert headings_of(document) == [(1, "1 Safety"), (2, "1.1 Gloves"), (1, "Upkeep")]
    assert pages_of(document)[1] == "Upkeep\n\nOil it."


def test_without_an_outline_large_and_bold_lines_are_headings(read):
    prose = "The pump must be stopped before any work is done on it."
    page = at(72, 720, "Safety", 18) + at(72, 690, prose) + at(72, 660, "Gloves", 14)
    page += at(72, 630, prose) + at(72, 600, "Sizes", font="bold") + at(72, 586, prose)
    assert headings_of(read("a.pdf", typeset(page)).only) == [
        (1, "Safety"),
        (2, "Gloves"),
        (3, "Sizes"),
    ]


def test_a_table_of_contents_goes_and_a_price_list_stays(read):
    contents = lines("Contents\n\nSoup . . . . . . 2\nFish . . . . . . 2\nCake . . . . . . 3")
    prices = lines("Tea ........ 2\nCoffee ........ 3\nCocoa ........ 3")
    document = read("a.pdf", typeset(contents, lines("Soup, fish and cake."), prices)).only
    assert pages_of(document) == ["", "Soup, fish and cake.", "Tea … 2\nCoffee … 3\nCocoa … 3"]


def test_a_forms_values_stand_by_their_labels_and_comments_follow(read):
    annotations = [
        "/Subtype /Widget /FT /Tx /T (a) /V (Kittiwake) /Rect [155 695 360 713]",
        "/Subtype /Widget /FT /Ch /Ff 131072 /T (b) /Opt [[(n) (North)] [(s) (South)]] /V (s) "
        "/Rect [105 665 360 683]",
        "/Subtype /Widget /FT /Tx /T (c) /V (unseen) /F 2 /Rect [155 595 360 613]",
        "/Subtype /Text /Contents (Ask the harbour master) /Rect [400 700 420 720]",
    ]
    page = at(72, 700, "Name of vessel:") + at(72, 670, "Quay:")
    text = read("a.pdf", typeset(page, annotations=annotations)).only.text
    assert text == "Name of vessel: Kittiwake\n\nQuay: South\n\nAsk the harbour master"


@pytest.fixture(scope="module")
def scanned():
    scan = picture_of(lines("The deed was signed at the harbour\noffice in June.", size=12))
    return typeset(lines("A cover note."), scan, scan + at(500, 20, "DOC-0003", 8), "")


def test_scanned_and_stamped_pages_are_named_in_a_warning(read, scanned, caplog):
    assert pages_of(read("a.pdf", scanned).only) == ["A cover note.", "", "DOC-0003", ""]
    (record,) = caplog.records
    assert record.name == "xlnet_retrieval.corpus"
    assert re.search(r"a\.pdf: .* pages 2-3\. Add --ocr", record.message)


@needs_tesseract
def test_ocr_reads_the_scanned_pages(read, scanned, caplog):
    cover, plain, stamped, blank = pages_of(read("a.pdf", scanned, ocr=True).only)
    assert (cover, blank, caplog.text) == ("A cover note.", "", "")
    assert plain == "The deed was signed at the harbour office in June."
    assert plain in stamped and "DOC-0003" in stamped


@needs_tesseract
def test_a_language_that_tesseract_lacks_is_refused_at_once(tmp_path):
    with pytest.raises(ConfigError, match=r"no language 'tlh'; it has .*eng"):
        read_corpus(tmp_path, ocr_language="eng+tlh")


def test_ocr_without_tesseract_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"Install it: \w+ install"):
        read_corpus(tmp_path, ocr=True)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_real_pdfs_hold_every_word_that_pdftotext_finds(shared_data):
    documents = list(read_corpus(shared_data / "formats" / "pdf", include="*.pdf"))
    assert len(documents) == 4
    for document in documents:
        theirs = subprocess.check_output(["pdftotext", document.source, "-"]).decode()
        words = set(re.findall("[a-z]{3,}", theirs))
        assert words - set(re.findall("[a-z]{3,}", document.text)) == set()


def test_figures_stand_under_their_headings_in_real_tables(shared_data):
    found = {d.id: d.text for d in read_corpus(shared_data / "formats" / "pdf")}
    for name, heading, figure in [
        ("multicolumn.pdf", "Population (millions)", "8.9"),
        ("multicolumn.pdf", "Area (km^2)", "83,879"),
        ("google-doc-document.pdf", "Germany", "83,190,556"),
        ("google-doc-document.pdf", "Austria", "8,935,112"),
    ]:
        rows = [line.split("\t") for line in found[name].split("\n") if "\t" in line]
        (column,) = (n for row in rows for n, cell in enumerate(row) if cell.startswith(figure))
        assert rows[0][column] == heading


def test_centred_cells_keep_their_columns_and_a_doubtful_row_claims_none(read):
    rows = [
        [(72, "Country"), (160, "Population"), (226, "Land area")],
        [(72, "Austria"), (180, "8.9"), (234, "83,879")],
        [(72, "Malta"), (242, "316")],
        [(72, "Atlantis"), (170, "11,500,000 30,689")],
    ]
    page = "".join(at(x, 700 - 14 * n, text) for n, row in enumerate(rows) for x, text in row)
    assert read("a.pdf", typeset(page)).only.text.split("\n") == [
        *("Country\tPopulation\tLand area", "Austria\t8.9\t83,879", "Malta\t\t316"),
        "Atlantis 11,500,000 30,689",
    ]


@pytest.mark.parametrize(
    ("accent", "word"), list(zip("`´ˆ¨˜", ["ève", "éve", "êve", "ëve", "ẽve"], strict=True))
)
def test_an_accent_that_is_drawn_apart_joins_its_letter(read, accent, word):
    page = f"BT /plain 11 Tf 72 700 Td [(`echo` Gen) -110 ({accent}) 443 (eve)] TJ ET"
    assert read("a.pdf", typeset(page)).only.text == f"`echo` Gen{word}"


def test_a_power_is_not_fused_with_its_base(read):
    page = "BT /plain 11 Tf 72 700 Td (up to 2) Tj /plain 8 Tf 4 Ts (31) Tj /plain 11 Tf 0 Ts "
    assert read("a.pdf", typeset(f"{page} (, or 231) Tj ET")).only.text == "up to 2^31, or 231"


def test_text_off_the_page_is_hidden(read, caplog):
    content = typeset(at(72, 700, "Shown") + at(700, 600, "cropped away"))
    assert read("a.pdf", content).only.text == "Shown"
    assert "hidden text was left out: 2 words" in caplog.text
    assert "cropped away" in read("a.pdf", content, hidden_text=True).only.text


SENTENCE = at(72, 700, "The witness Jill Smith, who saw it, has left", font="code")
NAME = "151.2 697 66 12"  # Courier's letters are 6.6 points wide
WAYS_TO_HIDE = {
    "a black box": (f"{SENTENCE} {NAME} re f", ()),
    "a white box": (f"{SENTENCE} 1 g {NAME} re f", ()),
    "a black highlight": (f"{NAME} re f {SENTENCE}", ()),
    "a viewer's box": (SENTENCE, ["/Subtype /Square /Rect [151.2 697 217.2 709] /IC [0 0 0]"]),
    "white letters": (
        "BT /code 11 Tf 72 700 Td (The witness ) Tj 1 g (Jill Smith) Tj 0 g "
        "(, who saw it, has left) Tj ET",
        (),
    ),
    "tiny white letters": (
        "BT /code 11 Tf 72 700 Td (The witness ) Tj 1 g /plain 1 Tf (Jill Smith ) Tj 0 g "
        "/code 11 Tf ( , who saw it, has left) Tj ET",
        (),
    ),
}


@pytest.mark.parametrize("rotate", [0, 90])
@pytest.mark.parametrize("way", WAYS_TO_HIDE)
def test_white_or_covered_text_is_hidden(read, caplog, way, rotate):
    page, annotations = WAYS_TO_HIDE[way]
    content = typeset(page, annotations=annotations, rotate=rotate)
    assert read("a.pdf", content).only.text.split() == [
        *("The", "witness", ",", "who", "saw", "it,", "has", "left")
    ]
    assert "hidden text was left out: 2 words" in caplog.text
    assert "Jill Smith" in read("a.pdf", content, hidden_text=True).only.text


@pytest.mark.parametrize(
    "page",
    [
        f"0 0 612 792 re f 1 g {SENTENCE}",
        f"1 1 0 rg {NAME} re f 0 g {SENTENCE}",
        f"0 0.51 0 rg 0 0 612 792 re f 1 0 0 rg {SENTENCE}",
        f"1 g 0 0 612 792 re f 0.92 g {SENTENCE}",
        f"{SENTENCE} 0 0 612 792 re 36 36 540 720 re f*",
        f"1 g 0 0 612 792 re f 0 g {SENTENCE} {picture_of(SENTENCE.replace('700', '690'))}",
        f"q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI Q 1 g {SENTENCE}",
    ],
    ids=["on black", "marked", "red on green", "faint", "framed", "under its scan", "on a picture"],
)
def test_text_that_can_be_seen_is_not_hidden(read, caplog, page):
    assert read("a.pdf", typeset(page)).only.text == "The witness Jill Smith, who saw it, has left"
    assert "hidden" not in caplog.text


@pytest.mark.parametrize("seed", range(10))
def test_text_that_is_typed_over_covered_text_stays(read, seed):
    rng = random.Random(seed)
    typed = at(151 + 3 * rng.random(), 699 + 2 * rng.random(), "Ann O'Neill, Jr.", size=9)
    content = typeset(f"{SENTENCE} 1 g {NAME} re f 0 g {typed}")
    assert "Ann O'Neill, Jr." in read("a.pdf", content).only.text
