"""Stored text as elements: nothing is lost or moved, and each thing is known for what it is."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser
from tiny_models import ROOT

from xlnet_retrieval.corpus.formats.builder import TextBuilder
from xlnet_retrieval.corpus.formats.text.headings import plain_sections
from xlnet_retrieval.corpus.formats.text.markdown import markdown_parser
from xlnet_retrieval.search.passages.context import Context
from xlnet_retrieval.server.structure.document import PART, Structure
from xlnet_retrieval.server.structure.elements import TextRun


def runs(nodes):
    for node in nodes:
        yield from [node] if isinstance(node, TextRun) else runs(node.children)


def sketch(nodes):
    """A tree in one line, as kind(children), without hidden markup."""
    shown = (node for node in nodes if not getattr(node, "hidden", False))
    return "".join(
        n.text if isinstance(n, TextRun) else f"{n.kind}{n.value or ''}({sketch(n.children)})"
        for n in shown
    )


def whole(text, syntax="plain", sections=()):
    return sketch(Structure(text, syntax, sections).elements(0, len(text)))


def rows(elements):
    (table,) = (element for element in elements if element.kind == "table")
    return [[sketch(cell.children) for cell in row.children] for row in table.children]


def test_what_the_builder_wrote_comes_back():
    builder = TextBuilder()
    builder.page()
    builder.heading("Boiler", 1)
    builder.paragraph("One line\nAnother")
    outer = builder.section
    builder.heading("Steps", 2)
    for text, marker, depth in (("Vent", "1.", 0), ("Slowly", "-", 1), ("Fill", "7.2", 0)):
        builder.item(text, marker, depth)
    builder.page()
    builder.row(["", "Least", "Most"])
    builder.row(["", "1.2", ""])
    builder.code("if hot:\n\n\tvent()")
    builder.resume(outer)
    builder.paragraph("The boiler again")
    content = builder.content()

    document = Structure(content.text, "plain", content.sections, content.page_starts)

    assert sketch(document.elements(0, len(content.text))) == (
        "page1()heading1(Boiler)paragraph(One line\nAnother)heading2(Steps)"
        "list(item(marker(1.)paragraph(Vent)list(item(marker(•)paragraph(Slowly))))"
        "item(marker(7.2)paragraph(Fill)))page2()"
        "table(row(cell()cell(Least)cell(Most))row(cell()cell(1.2)cell()))"
        "code(if hot:\n\n\tvent())paragraph(The boiler again)"
    )


WRAPPED = "The harbour master wrote to the council in the spring\nand nobody answered."
TURNS = "Ann: We should look at the figures for the ferry once more\nBob: I have, and they are bad"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tides\n=====\n\nHigh.", "heading1(Tides)paragraph(High.)"),
        ("=====\nTides\n=====\nHigh.", "heading1(Tides)paragraph(High.)"),
        (WRAPPED, f"paragraph({' '.join(WRAPPED.split())})"),
        (TURNS, f"paragraph({TURNS})"),
        (
            "Pack:\n* rope\n  and pegs",
            "paragraph(Pack:)list(item(marker(•)paragraph(rope and pegs)))",
        ),
        ("3.5 million came.", "paragraph(3.5 million came.)"),
        ("\tAn indented line.", "paragraph(\tAn indented line.)"),
        ("Boat    Berth\nTern    12", "code(Boat    Berth\nTern    12)"),
        ("One.\n\n* * *\n\nTwo.", "paragraph(One.)rule()paragraph(Two.)"),
    ],
)
def test_text_files(text, expected):
    assert whole(text, sections=plain_sections(text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# A *b*\nc\nd", "heading1(A emphasis(b))paragraph(c d)"),
        ("1. a\n1. b", "list(item(marker(1.)paragraph(a))item(marker(2.)paragraph(b)))"),
        ("> `x\n> y` &amp; \\*", "quote(paragraph(literal(x y) & *))"),
        ("[a](http://a/a) a ![b](c.png)", "paragraph(linkhttp://a/a(a) a image(b))"),
        ("```py\n# no heading\n```", "code(# no heading)"),
        ("<b>List</b><T> <script>x()</script>", "paragraph(List<T> <script>x()</script>)"),
        ("<h2 id=a>Dues</h2>", "heading2(Dues)paragraph()"),  # the last holds the hidden tag
        ("a|b\n-|-\n`c\\|d`|", "table(row(cell(a)cell(b))row(cell(literal(c|d))cell()))"),
    ],
)
def test_markdown(text, expected):
    assert whole(text, "markdown") == expected


@pytest.mark.parametrize("name", ["README.md", "docs/filters.md", "docs/architecture.md"])
def test_markdown_shows_the_words_that_commonmark_does_each_at_its_offset(name):
    text = re.sub(r"!\[.*?\]\(.*?\)", "", (ROOT / name).read_text(encoding="utf-8"))

    found = [
        run for run in runs(Structure(text, "markdown").elements(0, len(text))) if not run.hidden
    ]

    def letters(words):
        return re.sub(r"[\W\d]", "", words)

    expected = LexborHTMLParser(markdown_parser().render(text)).text()
    assert letters("".join(r.text for r in found if r.start is not None)) == letters(expected)


PIECES = "word|Zoë|🙂|7|1. |- |  |    |\t|\n|\n\n|\r\n|# |> |*|**|`|```|[|](url)|[a]: b|\\|<b>|<T>"
SOUP = st.lists(
    st.sampled_from([*PIECES.split("|"), "---", "===", "|", "a|b\n-|-\n"]), max_size=30
).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(SOUP, st.sampled_from(["plain", "markdown", "code"]), st.integers(0, 100))
def test_every_letter_is_there_once_at_its_offset_wherever_the_text_is_cut(text, syntax, cut):
    document, cut = Structure(text, syntax, plain_sections(text)), min(cut, len(text))

    elements = document.elements(0, cut) + document.elements(cut, len(text))

    placed = [run for run in runs(elements) if run.start is not None]
    letters = [(r.start + at, c) for r in placed for at, c in enumerate(r.text) if c.isalnum()]
    assert letters == [(at, c) for at, c in enumerate(text) if c.isalnum()]


@pytest.mark.parametrize(
    ("syntax", "header", "row"),
    [
        ("plain", "\tLeast\tMost", "\t{}\t"),
        ("markdown", "| | Least | Most |\n|-|-|-|", "| | {} | |"),
    ],
)
def test_a_figure_stays_under_its_heading_wherever_a_table_is_cut(syntax, header, row):
    text = "\n".join(["Above.\n", header, *(row.format(f"n{n}x") for n in range(6000))])
    document, at = Structure(text, syntax), text.index("n77x")
    _, second, *_ = document.part_starts()

    part, excerpt = document.elements(second, second + 100), document.elements(at, at + 4)

    assert rows(part)[0] == ["", "Least", "Most"]
    assert rows(excerpt) == [["", "Least", "Most"], ["", "n77x", ""]]
    assert [run.text for run in runs(excerpt) if run.start is not None] == ["n77x"]
    copied = Context(text, syntax).prompt_text("", (), at, text.index("\n", at))
    assert rows(Structure(copied, syntax).elements(0, len(copied))) == rows(excerpt)


def test_a_part_of_markdown_knows_its_open_fence_and_the_documents_links():
    text = "See [the tides][t].\n\n~~~\none\n\n# two\n~~~\n\n[t]: http://a/b"
    document = Structure(text, "markdown")

    assert sketch(document.elements(0, 19)) == "paragraph(See linkhttp://a/b(the tides).)"
    assert sketch(document.elements(text.index("# two"), text.index("[t]:"))) == "code(# two)"


@pytest.mark.parametrize("syntax", ["plain", "markdown"])
@pytest.mark.parametrize(
    "piece", ["x", "word ", "*", "> ", "[", "- a\n  ", "A line.\n\n", "|", "a\t"]
)
def test_any_text_has_parts_that_are_small_and_shallow(piece, syntax):
    text = "a " + piece * (5 * PART // len(piece))
    document = Structure(text, syntax)

    starts = [*document.part_starts(), len(text)]

    assert all(PART <= b - a <= 2 * PART for a, b in pairwise(starts))
    for start in (0, starts[-2]):
        assert len(json.dumps(document.elements(start, start + 2000), default=vars)) < 500_000


def test_one_wide_row_does_not_pad_all_the_others():
    text = "a\tb\n" * 2000 + "c\t" * 2000

    assert whole(text) == f"code({text})"
