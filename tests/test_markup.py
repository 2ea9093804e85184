import random
import re

import pytest
from markdown_it import MarkdownIt

from xlnet_retrieval.server.matches import typed_matches
from xlnet_retrieval.storage.lexical.phrases import Phrase

WRAPPERS = ["{}", "**{}**", "*{}*", "_{}_", "__{}__", "`{}`", "~~{}~~", "<b>{}</b>", "***{}***"]
WRAPPERS += ["[{}](a_(b).md)", '[**{}**](a.md "A title")', "[{}][ref]", "**`{}`**", "{}\\*"]


@pytest.mark.parametrize("seed", range(30))
def test_what_commonmark_shows_can_be_found(seed):
    rng = random.Random(seed)
    source = " ".join(
        rng.choice(WRAPPERS).format(f"w{n}") + rng.choice(["", ","]) for n in range(9)
    )
    page = MarkdownIt().enable("strikethrough").render(f"{source}\n\n[ref]: a.md")
    sought = " ".join(re.sub("<[^>]*>", "", page).split()[2:6]).rstrip("*,")
    span = (source.index("w2"), source.index("w5") + 2)

    assert Phrase(sought, "english").is_in(source)
    assert list(Phrase(sought, "english").spans(source)) == typed_matches(sought, source) == [span]


@pytest.mark.parametrize(
    "text", ["the ``notice`` period", "the :term:`notice` period", "the `notice <a.html>`_ period"]
)
def test_restructured_text_can_be_found(text):
    assert list(Phrase("the notice period", "english").spans(text)) == [(0, len(text))]


@pytest.mark.parametrize(
    ("phrase", "text"),
    [("a b", "a * b * c"), ("char p", "char *p, *q"), ("234", "2*3*4"), ("abc", "a_b_c")],
)
def test_signs_that_are_no_markup_still_part_words(phrase, text):
    assert not Phrase(phrase, "english").is_in(text)


def test_a_match_is_given_once_and_markup_itself_can_be_found():
    assert typed_matches("fee", "**fee** fee") == [(2, 5), (8, 11)]
    assert typed_matches("**fee", "**fee** fee") == [(0, 5)]
