"""reStructuredText, AsciiDoc, TeX, notebooks and subtitles."""

import json
import random
from bisect import bisect_right

import pytest

RST = """\
.. _guide:

=================
The :mod:`ferry`
=================

.. toctree::

   fares

Use
---

Like this::

   Not one
   -------

.. function:: sail(when)

   Leaves the quay.

----

``Dogs``
--------
"""
ASCIIDOC = """\
= Guide
:author: Ada
:keywords: ferry, winter
:boat: Kittiwake

// a comment
[[use]]
== Using {boat}

[source]
----
== not one
----

Fares
~~~~~
The {boat} leaves the quay.
"""
TEX = r"""\documentclass{article}
\usepackage[utf8]{inputenc}
\newcommand{\boat}{Kitti\-wake}
\title{The \emph{Ferry}}
\begin{document}
\maketitle
\section{Use of the \boat}\label{use}
The caf\'e and Stra\ss e % a comment
cost 5\% of $x_{1}$~\cite{ada}.
% \section{Old}
\subsection[Short]{Steps}
\begin{enumerate}
\item Board \textbf{ear}ly
\item Wait on the quay
\end{enumerate}
\begin{tabular}{ll}
a&b\\
\end{tabular}
\begin{verbatim}
\section{Code} 100%
\end{verbatim}
\section*{Thanks}
\end{document}
Scraps
"""
SRT = """\
1
00:00:01,000 --> 00:00:02,000
<i>The ferry leaves</i>

2
00:00:02,000 --> 00:00:03,000
{\\an8}the quay in
1999

3
00:00:03,000 --> 00:00:04,000
Good.
"""
VTT = """\
WEBVTT

NOTE not said

intro
00:01.000 --> 00:02.000 align:start
<v Ada>Fish &amp; <00:01.500><c>chips</c>

00:02.000 --> 00:03.000
Fish &amp; chips
on the quay.

00:09.000 --> 00:10.000
<v Ben>Yes
"""
OUTPUTS = [
    {"output_type": "stream", "text": ["10%\r", "\x1b[32mdone\x1b[0m\n"]},
    {"output_type": "display_data", "data": {"image/png": "iVBOR", "text/plain": "<Figure>"}},
    {"output_type": "execute_result", "data": {"text/html": "<table><tr><th><th>a<tr><td>0<td>7"}},
]
CELLS = [
    {"cell_type": "markdown", "source": ["# Tides\n", "High *at* noon."]},
    {"cell_type": "code", "source": "# plot\nplot()", "outputs": OUTPUTS},
]
SAMPLES = {
    "a.rst": RST,
    "a.adoc": ASCIIDOC,
    "a.tex": TEX,
    "a.srt": SRT,
    "a.vtt": VTT,
    "a.ipynb": json.dumps({"cells": CELLS, "nbformat": 4}),
}


def outline(document):
    return [(section.level, section.heading) for section in document.sections]


def test_restructured_text_has_sections_and_terms(read):
    document = read("a.rst", RST).only
    assert outline(document) == [(1, "The ferry"), (2, "Use"), (3, "sail(when)"), (2, "Dogs")]
    assert (document.title, document.metadata["type"]) == ("The ferry", "rst")
    assert "toctree" not in document.text and "_guide" not in document.text


def test_restructured_text_loses_comments_but_not_notes(read):
    kept = ".. note:: Dogs too\n\n.. [1] On a lead\n\n.. |x| replace:: Ferry\n\n::\n\n  .. code\n"
    assert read("a.rst", f".. not yet\n   agreed\n\n{kept}").only.text == kept


def test_asciidoc_attributes_become_words_and_metadata(read):
    document = read("a.adoc", ASCIIDOC).only
    assert outline(document) == [(1, "Guide"), (2, "Using Kittiwake"), (3, "Fares")]
    assert (document.title, document.metadata["keywords"]) == ("Guide", ["ferry", "winter"])
    assert "The Kittiwake leaves" in document.text and "comment" not in document.text


def test_tex_reads_as_it_is_typeset(read):
    document = read("a.tex", TEX).only
    assert document.title == "The Ferry"
    assert outline(document) == [(1, "1 Use of the Kittiwake"), (2, "1.1 Steps"), (1, "Thanks")]
    assert [line.strip() for line in document.text.split("\n") if line] == [
        "1 Use of the Kittiwake",
        "The café and Straße",
        "cost 5% of $x_{1}$ [ada].",
        "1.1 Steps",
        "1. Board early",
        "2. Wait on the quay",
        "a\tb",
        r"\section{Code} 100%",
        "Thanks",
    ]


def test_subtitles_read_as_what_is_said(read):
    assert read("a.srt", SRT).only.text == "The ferry leaves\nthe quay in\n1999\nGood.\n"
    assert read("a.vtt", VTT).only.text == "Ada: Fish & chips\non the quay.\n\nBen: Yes\n"


def test_a_notebook_has_prose_code_and_output(read):
    document = read("a.ipynb", SAMPLES["a.ipynb"]).only
    assert (
        document.text == "Tides\n\nHigh at noon.\n\n    # plot\n    plot()\n\n    done\n\n\ta\n0\t7"
    )
    assert (document.title, outline(document)) == ("Tides", [(1, "Tides")])


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "a.ipynb"])
def test_a_word_keeps_its_line(read, name):
    document, text = read(name, SAMPLES[name].replace("\n", "\r\n")).only, SAMPLES[name]
    line = bisect_right(document.line_starts, document.text.index("quay"))
    assert line == text.count("\n", 0, text.index("quay")) + 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ipynb", '{"cells":\n[', "a.ipynb:2: the notebook's JSON is broken"),
        ("a.ipynb", "[1]", "a.ipynb: this is not a Jupyter notebook"),
        ("a.srt", "Just words", "a.srt: it has no line of times"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(read, name, content, cause):
    assert read(name, content).fault.startswith(cause)


@pytest.mark.parametrize("name", SAMPLES)
def test_each_obeys_the_size_limit(read, name):
    assert "--max-document-size" in read(name, SAMPLES[name], max_document_size=50).fault


@pytest.mark.parametrize("name", [*SAMPLES, "a.mdx", "a.txt"])
def test_shuffled_pieces_never_trip_a_reader(read, name):
    rng, text = random.Random(name), SAMPLES.get(name, "".join(SAMPLES.values()))
    for _ in range(40):
        starts = rng.choices(range(len(text)), k=12)
        found = read(name, "".join(text[start : start + rng.randrange(60)] for start in starts))
        assert len(found.documents) + len(found.skipped) == 1  # `read` raises what was unforeseen


def test_prose_after_a_term_s_description_is_in_the_section_around_it(read):
    text = (
        "Boats\n=====\n\n.. class:: Ferry\n\n   Floats.\n\n   .. method:: sail()\n\n"
        "      Leaves.\n\n   Is slow.\n\nAll are blue.\n\nOr red.\n\n"
        ".. function:: tow()\n\n   Pulls.\n\n.. _fares:\n\nFares\n=====\n\nFree.\n"
    )
    document = read("a.rst", text).only
    assert outline(document) == [
        *((1, "Boats"), (2, "Ferry"), (3, "sail()"), (2, "Ferry"), (1, "Boats")),
        *((2, "tow()"), (1, "Fares")),
    ]
    assert document.text.startswith("   Is slow.", document.sections[3].start)
    assert document.text.startswith("All are blue.", document.sections[4].start)


def test_a_per_cent_sign_in_a_tex_address_begins_no_comment(read):
    text = r"See \url{http://a.example/b%20c} and \href{http://a.example/%7Ed}{the pier} too. % no"
    assert read("a.tex", text).only.text == "See http://a.example/b%20c and the pier too. "


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r"\newcommand{\dose}[2]{#2: #1 mg}\dose{40}{\emph{salt}}", "salt: 40 mg"),
        (r"\newcommand{\aside}[1]{}Go.\aside{Check " + "this " * 200 + "}", "Go."),
        (r"\newcommand\boat[2][MV]{#1 #2}\boat{Ada}, \boat[SS]{Ben}", "MV Ada, SS Ben"),
        (r"\def\a#1{the \b{#1}}\def\b#1{{\bf#1} pier}\a{\a{old}}", "the the old pier pier"),
        (r"\def\loop{a\loop}\iffalse no \ifx b \fi no \else yes\fi", " yes"),
        (r"\let\ifdraft\iffalse Kept", " Kept"),
    ],
)
def test_tex_macros_read_as_they_are_typeset(read, source, text):
    assert read("a.tex", source).only.text == text


def test_a_tex_macro_may_begin_a_section(read):
    source = r"\def\topic#1{\section{On #1}}\section{Boats}\topic{dogs}"
    assert outline(read("a.tex", source).only) == [(1, "1 Boats"), (1, "2 On dogs")]


def test_tex_macros_cannot_make_a_vast_text(read):
    source = r"\def\a#1{#1#1#1#1#1#1#1#1\a{#1#1#1#1#1#1#1#1}}\a{boat}"
    assert "macros make a text over" in read("a.tex", source).fault


def test_every_tex_author_is_kept(read):
    names = [f"Author {n}, University of the Outer Isles" for n in range(30)]
    authors = r"\author{" + r" \and ".join(names) + r"}\author{Last}\affil{Harbour Board}"
    text = read("a.tex", authors + r"\begin{document}Tides").only.text
    assert text == " ".join(names) + "\nLast\nHarbour Board\nTides"


def test_each_voice_keeps_its_words(read):
    cues = ["<v Bob>Aye.</v>", "<v Cy>Aye.</v>", "<v Di>No.</v> <v.loud Ed>Yes.</v>"]
    text = "".join(f"\n00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n" for n, cue in enumerate(cues))
    said = read("a.vtt", f"WEBVTT\n{text}").only.text
    assert said == "Bob: Aye.\n\nCy: Aye.\n\nDi: No.\n\nEd: Yes.\n"


def test_a_notebook_keeps_formulas_and_latex_and_json_output(read):
    prose = r"So $a*b*c$ and $$x_1 \\ \{y_1\}<z$$ *hold*, as `$` and \$2 do."
    forms = [{"text/latex": [r"$\pi$"]}, {"application/json": {"port": "Genève"}}]
    outputs = [{"data": {**form, "text/plain": "<IPython object>"}} for form in forms]
    cells = [{"cell_type": "markdown", "source": prose}, {"cell_type": "code", "outputs": outputs}]
    assert read("a.ipynb", json.dumps({"cells": cells})).only.text.split("\n\n") == [
        r"So $a*b*c$ and $$x_1 \\ \{y_1\}<z$$ hold, as $ and $2 do.",
        r"$\pi$",
        '    {"port": "Genève"}',
    ]
