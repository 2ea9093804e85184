import random
import re
from bisect import bisect_right

import pytest
from markdown_it import MarkdownIt

BASE64 = "iVBORw0KGgo+/" * 40
BLOCKS = [
    "# One",
    "## Two ##",
    "  ### C#",
    "#hashtag",
    "####### Seven",
    "Title\n===",
    "Two lines\nof title\n---",
    "Some prose.",
    "---",
    "***",
    "```sh\n# comment\n\nx\n---\n```",
    "````\n```\n# inner\n```\n````",
    "~~~\n# tilde\n```\n~~~",
    "``` not a fence ```",
    "- item\n---",
    "- ```\n  # in a list\n  ```",
    "1. step\n\n    ```\n    # deep\n    ```",
    "    # indented",
    "> quote\n---",
    "<!--\n# hidden\n-->",
    "<pre>\n\n# shell\n</pre>",
    "a | b\n--|--\n1 | 2",
]


def line_of(document, word):
    return bisect_right(document.line_starts, document.text.index(word))


@pytest.mark.parametrize("seed", range(30))
def test_headings_agree_with_commonmark(read, seed):
    blocks = random.Random(seed).choices(BLOCKS, k=25)
    text = "Start\n\n" + "\n\nProse.\n\n".join(blocks)
    tokens = MarkdownIt().parse(text)
    expected = [
        (token.map[0] + 1, int(token.tag[1]), " ".join(tokens[n + 1].content.split()))
        for n, token in enumerate(tokens)
        if token.type == "heading_open"
    ]

    document = read("a.md", text).only

    lines = document.line_starts
    assert [
        (bisect_right(lines, s.start), s.level, s.heading) for s in document.sections
    ] == expected
    assert document.text == re.sub(r"<!--\n# hidden\n-->\n?", "", text)


def test_comments_are_left_out_but_not_from_code(read):
    code = "`<!-- a -->`\n\n```\n<!-- b -->\n```\n\n<!-- never closed"
    document = read("a.md", f"<!-- old\n\nfee -->\nIt is <!-- not -->free. {code}").only
    assert (document.text, line_of(document, "It is")) == (f"It is free. {code}", 4)


def test_a_heading_is_named_without_its_markup(read):
    text = "# The `max_size` *of* [a &amp; b](x.md) {#size}\n\n<h2 align='center'>Use</h2>\n"
    document = read("a.md", text).only
    assert [s.heading for s in document.sections] == [document.title, "Use"]
    assert document.title == "The max_size of a & b"


@pytest.mark.parametrize(
    "front",
    [
        "---\ntitle: Winter timetable\ndate: 2024-11-02\ntags: [ferry, no]\nboats: 2\n---",
        '+++\ntitle = "Winter timetable"\ndate=2024-11-02\ntags = ["ferry", "no"]\nboats = 2\n+++',
    ],
)
def test_front_matter_gives_title_and_metadata(read, front):
    document = read("a.md", f"{front}\n\nBoats leave at nine.\n\n## Fares\n").only
    assert (document.title, document.text) == (
        "Winter timetable",
        "Boats leave at nine.\n\n## Fares\n",
    )
    fields = {"date": "2024-11-02", "tags": ["ferry", "no"], "boats": 2, "type": "md"}
    assert fields.items() <= document.metadata.items()
    assert (line_of(document, "Boats"), line_of(document, "## Fares")) == (8, 10)
    assert document.sections[0].start == document.text.index("## Fares")


def test_a_description_in_front_matter_can_be_found(read):
    document = read("a.md", "---\ndescription: All the sailings\n---\n# Times\n").only
    assert (document.title, document.text) == ("Times", "All the sailings\n\n# Times\n")


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "front", ["title: a: b\n", ALIASES, "a: " + "[" * 1500 + "]" * 1500 + "\n"], ids=len
)
def test_bad_front_matter_stays_as_text_with_a_warning(read, caplog, front):
    assert read("a.md", f"---\n{front}---\nBody").only.text == f"---\n{front}---\nBody"
    assert "a.md: the front matter is not" in caplog.text


@pytest.mark.parametrize("name", ["a.md", "a.rst", "a.adoc"])
@pytest.mark.parametrize(
    "image",
    [
        f"![photo](data:image/png;base64,{BASE64}==)",
        f"[photo]: <data:image/jpeg;charset=utf-8;base64,{BASE64}>",
        f'<img src="data:image/png;base64,\n{BASE64}\n{BASE64}\niVBOR==" alt="photo">',
        f"![photo](data:image/svg+xml,%3Csvg%20{BASE64})",
        f".. image:: data:image/png;base64,{BASE64}",
    ],
    ids=lambda image: image[:25],
)
def test_the_bytes_of_an_image_are_left_out(read, name, image):
    document = read(name, f"Slipway\n\n{image}\n\nRepairs start in May.\n").only
    assert "iVBOR" not in document.text
    assert line_of(document, "Repairs start") == 5 + image.count("\n")


def test_a_table_of_contents_is_left_out_but_not_from_code(read):
    entries = "- [A](#a)\n  - [B](#b)\n- [C](#c)\n"
    rest = f"\n```\n{entries}```\n- [One](#a)\n"
    assert read("a.md", f"# T\n{entries}{rest}").only.text == f"# T\n{rest}"


def test_mdx_loses_its_imports(read):
    text = "import T from 't'\nexport const a = 1\n\n# Use\n\n```js\n\nimport x from 'x'\n```\n"
    document = read("a.mdx", text).only
    assert (document.title, document.text) == ("Use", text[text.index("# Use") :])


def test_quoted_front_matter_is_text(read):
    front = "zip: \"12345\"\nflag: 'true'\nrooms: [1, '2']\nfloor: 3"
    metadata = read("a.md", f"---\n{front}\n---\nBody").only.metadata
    assert {
        "zip": "12345",
        "flag": "true",
        "rooms": [1, "2"],
        "floor": 3,
    }.items() <= metadata.items()


def test_entities_are_decoded_outside_code(read):
    code = "`&amp;` ?a&copy=1 &notit;\n\n    &amp;\n\n```\n&amp;\n```\n"
    document = read("a.md", f"R&amp;D caf&eacute; &#124;\n{code}&#163;5").only
    assert document.text == f"R&D café \\|\n{code}£5"


def test_an_html_table_becomes_a_markdown_table(read):
    table = "<table>\n<tr><th>Boat<th>Fare\n<tr><td>A|B<td>\n\n**R&amp;D**\n\n</table>\n"
    document = read("a.md", f"# Fares\n\n{table}\n## Dogs\n\n```\n{table}```").only
    rows = "| Boat | Fare |\n| --- | --- |\n| A\\|B | R&D |\n"
    assert document.text == f"# Fares\n\n{rows}\n## Dogs\n\n```\n{table}```"
    assert line_of(document, "## Dogs") == 11
    assert document.sections[1].start == document.text.index("## Dogs")
