import gzip
import os
import random
import re
import shutil
import subprocess
from collections import Counter

import pytest

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.search.parts import span_of

MAN = r"""'\" t
.\" A comment that nobody sees.
.TH FERRY 1 2024-03-01 "Ferry 2"
.ds Bo Kittiwake
.de Opt
.TP
\\fB\\-\\-\\$1\\fR
..
.SH NAME
ferry \- book a crossing on the \*(Bo
.SH OPTIONS
.TP
.BR \-b ", " \-\-bike
Take a bicycle, which travels uncovered on the afterdeck beside the caf\('e, notwithstanding
thunderstorms, so bring a waterproof tarpaulin.
.TP
.B \-v
Say more.
.Opt dog
.ie n Take a dog.
.el Typeset only.
.PP
All options can be joined.
.SH "EXIT STATUS"
.TS
tab(;);
l l.
0;Booked
23;T{
The boat is full
T}
.TE
.SS Example
.nf
ferry \e
  \-\-dog
.fi
"""
MDOC = """.Dd March 1, 2024
.Dt FERRY 1
.Os
.Sh NAME
.Nm ferry
.Nd book a crossing
.Sh SYNOPSIS
.Nm
.Op Fl b Ar count
.Sh OPTIONS
.Bl -tag -width Ds
.It Fl b Ar count
Take bicycles; see
.Xr tide 5 .
.It Fl v
Say
.Dq more .
.El
.Sh EXIT STATUS
It is 23 if the boat is full.
"""
OUTLINES = {
    MAN: ["NAME", "OPTIONS", "-b, --bike", "-v", "--dog", "OPTIONS", "EXIT STATUS", "Example"],
    MDOC: ["NAME", "SYNOPSIS", "OPTIONS", "-b count", "-v", "EXIT STATUS"],
}
pages = pytest.mark.parametrize("page", OUTLINES, ids=["man", "mdoc"])


def words(text):
    return Counter(re.findall(r"\w+", text))


def printed(page, *options, **settings):
    """Render a page with the system's `man`."""
    command = [shutil.which("man") or pytest.skip("needs man"), *options, "-l", "-"]
    settings = {**os.environ, "LC_ALL": "C.UTF-8", "MANWIDTH": "80", **settings}
    done = subprocess.run(command, input=page.encode(), capture_output=True, env=settings)
    if b"NAME" not in re.sub(rb".\x08", b"", done.stdout):
        pytest.skip("needs man-db and groff")
    return done.stdout.decode()


@pages
@pytest.mark.parametrize("name", ["ferry.1", "ferry.3pm.gz", "ferry.man"])
def test_sections_and_options_are_headings(tmp_path, page, name):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(page.encode()))
    (document,) = read_corpus(tmp_path)
    assert (document.title, document.metadata["type"]) == ("FERRY(1)", "man")
    assert [section.heading for section in document.sections] == OUTLINES[page]
    assert all(s.level == 2 for s in document.sections if s.heading.startswith("-"))


def test_tables_and_code_keep_their_layout(read):
    text = read("ferry.1", MAN).only.text
    assert text.endswith("0\tBooked\n23\tThe boat is full\n\nExample\n\n    ferry \\\n      --dog")


@pages
def test_roff_has_the_words_that_man_prints(read, page):
    _, *body, _ = printed(page, "--nh").strip().split("\n")
    assert words(read("ferry.1", page).only.text) == words("\n".join(body))


@pages
@pytest.mark.parametrize("keeps_bold", ["", "1"])
@pytest.mark.parametrize("width", ["60", "80", "200"])
def test_a_rendered_page_reads_like_its_source(read, page, keeps_bold, width):
    text = printed(page, MANWIDTH=width, MAN_KEEP_FORMATTING=keeps_bold)
    document = read("ferry.txt", text).only
    assert [section.heading for section in document.sections] == OUTLINES[page]
    assert words(document.text) == words(read("ferry.1", page).only.text)


@pytest.mark.parametrize(("old", "new"), [("\n", "\r\n"), ("\n", "\r"), (" ", "\xa0")])
def test_a_rendered_page_may_be_pasted_from_elsewhere(read, old, new):
    text = "FERRY(1)   Boats   FERRY(1)\n\nEXIT STATUS\n       It is 23.\n"
    document = read("ferry.txt", text.replace(old, new)).only
    assert (document.title, document.sections[0].heading) == ("FERRY(1)", "EXIT STATUS")


@pytest.mark.parametrize("name", ["EXIT STATUS", "-b", "--bike"])
def test_a_section_or_an_option_can_be_asked_for_by_name(read, name):
    document = read("ferry.1", MAN.replace(".Opt dog", ".Opt bike-rack")).only
    start, _ = span_of(document, section=name)
    assert document.text.startswith("-b, --bike" if name[0] == "-" else name, start)


def test_a_summary_of_options_has_no_headings(read):
    rows = "       --bike      take a bicycle\n       --dog       take a dog, if it is\n"
    text = f"FERRY(1)   Boats   FERRY(1)\n\nSUMMARY\n{rows}                   on a lead\n"
    assert [section.heading for section in read("a.txt", text).only.sections] == ["SUMMARY"]


def test_a_link_to_another_page_opens_no_file(read):
    assert read("boat.1", ".so man1/ferry.1\n").only.text == "See ferry(1)."


def test_a_numbered_file_that_is_no_man_page_is_passed_over(tmp_path):
    (tmp_path / "syslog.1").write_text("Mar 1 12:00:00 ferry(1) left\n")
    assert list(read_corpus(tmp_path)) == []


@pytest.mark.parametrize(
    "bomb", [".de a\n.a\n.a\n.a\n..\n.a\n", ".ds a boat\n" + ".as a \\*a\\*a\n" * 60]
)
def test_macros_cannot_make_a_vast_text(read, bomb):
    assert "macros make a text over" in read("a.1", f".TH A 1\n{bomb}").fault


def test_shuffled_pieces_never_trip_the_reader(read):
    rng, text = random.Random(0), MAN + MDOC
    for _ in range(200):
        starts = rng.choices(range(len(text)), k=20)
        pieces = "".join(text[start : start + rng.randrange(60)] for start in starts)
        found = read("a.man", rng.choice([".TH A 1\n", ".Dd\n", ""]) + pieces)
        assert len(found.documents) + len(found.skipped) == 1  # `read` raises what was unforeseen
