import pytest


def outline(document):
    return [(section.level, section.heading) for section in document.sections]


def test_a_term_with_an_anchor_heads_its_description(read):
    page = """<h2>Checkpoints<a class="headerlink" href="#c">¶</a></h2><dl>
    <dt id="t"><code>checkpoint_timeout</code></dt><dd><p>Five minutes.
    <dl><dt><span><a name="u"></a>unit</span><dd>Seconds.</dl><dt>plain<dd>No anchor.</dl>"""
    document = read("a.html", page).only
    *headed, plain = document.sections
    assert outline(document)[:-1] == [(2, "Checkpoints"), (3, "checkpoint_timeout"), (4, "unit")]
    assert all(document.text.startswith(s.heading, s.start) for s in headed)
    assert (plain.heading, document.text[plain.start :]) == ("Checkpoints", "plain\n\nNo anchor.")


def test_text_after_a_definition_list_is_in_the_section_around_it(read):
    page = """<h2>Boats</h2><dl><dt id=f>Ferry<dt>Ferry(name)<dd>Floats.
    <dl><dt id=s>sail<dd>Leaves.</dl>Is slow.</dl><p>All are blue.<dl><dt>Plain<dd>Term.</dl>
    <dl><dt id=t>Tug<dd>Pulls.</dl><h2>Fares</h2><dl><dt id=a>Adult<dd><h2>Dogs</h2></dl>Free."""
    document = read("a.html", page).only
    assert [(s.level, s.heading, document.text[s.start :][:3]) for s in document.sections] == [
        *((2, "Boats", "Boa"), (3, "Ferry", "Fer"), (4, "sail", "sai")),
        *((3, "Ferry", "Is "), (2, "Boats", "All"), (3, "Tug", "Tug")),
        *((2, "Fares", "Far"), (3, "Adult", "Adu"), (2, "Dogs", "Dog")),
    ]


def test_a_note_begins_no_section(read):
    document = read("a.html", "<h3>Fog</h3><div class=note><h3>Note</h3>Rare.</div>Thick.").only
    assert (document.text, outline(document)) == ("Fog\n\nNote\n\nRare.\nThick.", [(3, "Fog")])


def test_lists_have_the_numbers_that_the_page_shows(read):
    page = """<ol start=7><li><p>Drain<ol type=a><li>Tank<li value=27>Pipe</ol><li>Fill</ol>
    <ol type=I reversed><li>Two<li>One</ol>"""
    assert (
        read("a.html", page).only.text
        == "7. Drain\n  a. Tank\n  aa. Pipe\n8. Fill\n\nII. Two\nI. One"
    )


def test_every_cell_stands_in_its_column(read):
    page = """<table><caption>Pressure</caption><tr><th><th colspan=2>Bar<th>Note
    <tr><td rowspan=2>Cold<td>1.2<td rowspan=2>1.5<td><p>Check<p>daily<tr><td>1.3<td>None</table>"""
    assert read("a.html", page).only.text.split("\n") == [
        *("Pressure", ""),
        *("\tBar\t\tNote", "Cold\t1.2\t1.5\tCheck daily", "Cold\t1.3\t1.5\tNone"),
    ]


def test_spans_cannot_make_a_vast_table(read):
    page = "<table><tr>" + "<td colspan=999 rowspan=0>x" * 500 + "<tr><td>y" * 500
    assert "over 50 times its own size" in read("a.html", page).fault


def test_a_table_that_lays_out_the_page_keeps_its_blocks(read):
    page = "<table><tr><td>Side<td><h1>Tides</h1><table><tr><td>a<td>b</table></table>"
    document = read("a.html", page).only
    assert (document.text, outline(document)) == ("Side\n\nTides\n\na\tb", [(1, "Tides")])


@pytest.mark.parametrize(
    "boilerplate",
    [
        "<table><tr><th>Tides<tr><td><a accesskey=p href=a>Prev</a><td><a href=b>Up</a></table>",
        "<p><a href=a>Prev</a> <a href=b>Up</a> <a href=c>Home</a> <a href=d>Next »</a></p>",
        "<p>Next: <a rel=next href=a>Fog</a>, Previous: <a rel=prev href=b>Rain</a></p>",
        "<div class=toc><p>Table of Contents<dl><dt><a href=a>1. Tides of the world</a></dl></div>",
        "<div class='toctree-wrapper'><ul><li><a href=a>Fog</a></ul></div>",
        "<ul><li><a href=#a>Fog</a><li><a href=#b>Rain</a><li><a href=#c>Hail</a></ul>",
        "<h2>Contents</h2> <ol><li><a href=a>Fog</a></ol>",
    ],
)
def test_navigation_links_are_not_text(read, boilerplate):
    assert read("a.html", f"{boilerplate}<p>High at noon.</p>").only.text == "High at noon."


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (
            "<p>Go <a href=a>up</a> the hill to get <a href=b>home</a>.",
            "Go up the hill to get home.",
        ),
        ("<header><h1><a href=a>Tides</a></h1></header>", "Tides"),
        ("<div class=stock><a href=a>Rope</a></div>", "Rope"),
        ("<p>See ¶ 4", "See ¶ 4"),
        ("<div>One</div><div>Two</div><div><br></div><div>Three</div>", "One\nTwo\n\nThree"),
        (f"<p>url(data:image/png;base64,{'QUJD' * 40})", "url(data:image/png;base64,)"),
    ],
)
def test_what_only_looks_like_boilerplate_stays(read, page, text):
    assert read("a.html", page).only.text == text


@pytest.mark.parametrize(
    "page",
    [
        '<b style="color: red; DISPLAY : none">not</b>',
        '<b style="visibility:hidden">not</b>',
        "<b hidden>not</b>",
        "<style>/* a */ p::before, i { top: 0 } .x { display: none }</style><b class=x>not</b>",
    ],
)
def test_hidden_text_is_counted_and_read_on_request(read, caplog, page):
    page = f"<p>It is {page} free."
    assert read("a.html", page, hidden_text=True).only.text == "It is not free."
    assert not caplog.text
    assert read("a.html", page).only.text == "It is free."
    assert "a.html: hidden text was left out: 1 word. Add --hidden-text" in caplog.text


@pytest.mark.parametrize(
    "sheet",
    [
        "@media print { .x { display: none } }",
        ".x { display: none } .x.open { display: block }",
        ".x { display: none } @media (min-width: 600px) { .x { display: flex } }",
        "body { display: none }",
        ".x:::odd { display: none }",
    ],
)
def test_what_a_style_sheet_may_show_is_read(read, sheet):
    assert read("a.html", f"<style>{sheet}</style><p class='x open'>Tides").only.text == "Tides"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<del>100</del><ins>80</ins>", "80"),
        ("<s>100</s>80", "100 80"),
        ("2<sup>31</sup> 10<sup>-3</sup> x<sup>n+1</sup>", "2^31 10^-3 x^(n+1)"),
        ("tides<sup><a href=#n>4</a></sup> rise<sup>[5]</sup>", "tides^4 rise[5]"),
        ("1<sup>st</sup> Acme<sup>®</sup>", "1st Acme®"),
        ("H<sub>2</sub>O 101<sub>2</sub> log<sub>2</sub>8", "H2O 101_2 log2 8"),
        ("See<img alt='a dredger'>here<img alt=a.png>", "See a dredger here"),
    ],
)
@pytest.mark.parametrize("around", ["<p>{}", "<h1>{}</h1>", "<table><tr><th>{}</table>"])
def test_words_and_numbers_do_not_fuse(read, around, markup, text):
    assert read("a.html", around.format(markup)).only.text == text


def test_xhtml_is_read_as_xml(read):
    page = (
        "<?xml version='1.0'?><html><body><canvas/><p><![CDATA[a <b> & c]]><br/>d</p></body></html>"
    )
    assert read("a.xhtml", page).only.text == "a <b> & c\nd"
