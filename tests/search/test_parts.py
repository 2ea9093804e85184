"""Parts of a stored document, and `get`."""

import json
import random

import pytest

from xlnet_retrieval import Document, Index, InputError, read_corpus
from xlnet_retrieval.search.parts import cut_short, span_of

MANUAL = """\
---
tags: [pumps]
---
# Pump manual

## Setup

Bolt it down.

### Linux

Load the driver.

## Removal

### Linux

Unload it\x1b[0m, café.

## In > out

Mind the arrow.
"""


@pytest.fixture
def manual(tmp_path):
    (tmp_path / "manual.md").write_bytes(MANUAL.encode())
    (document,) = read_corpus(tmp_path / "manual.md")
    return document


def lines(first, last):
    return "".join(MANUAL.splitlines(keepends=True)[first - 1 : last])


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"lines": "6:8"}, lines(6, 8)),
        ({"lines": "8"}, lines(8, 8)),
        ({"lines": "20-99"}, lines(20, 22)),
        ({"lines": "20:"}, lines(20, 22)),
        ({"lines": ":4"}, lines(4, 4)),  # front matter is metadata, and not text
        ({"section": "SETUP"}, lines(6, 13)),
        ({"section": "remov"}, lines(14, 19)),
        ({"section": "Setup > Linux"}, lines(10, 13)),
        ({"section": "pump › remov › linux"}, lines(16, 19)),
        ({"section": "Pump manual > In > out"}, lines(20, 22)),
        ({"section": "In > out"}, lines(20, 22)),
        ({"start": 2, "end": 6}, "Pump"),
        ({"end": 10**30}, lines(4, 22)),
    ],
)
def test_a_part_is_those_lines_of_the_file(manual, wanted, expected):
    assert manual.text[slice(*span_of(manual, **wanted))] == expected


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"section": "Linux"}, r"2 sections .* 'Pump manual > Setup > Linux' \(start \d+, end"),
        ({"section": "Setpu"}, "Did you mean: 'Pump manual > Setup'"),
        ({"section": "zebra"}, "Its sections are: 'Pump manual'"),
        ({"section": " "}, "empty"),
        ({"lines": "23"}, "ends at line 22"),
        ({"lines": "1:3"}, "only markup or metadata"),
        *(({"lines": bad}, "FIRST:LAST") for bad in ("", "0:3", "9:3", "a", "1:2:3", "9" * 5000)),
        ({"start": 999}, "search again"),
        ({"start": 9, "end": 3}, "before the start"),
        ({"start": 0, "lines": "1"}, "only one"),
    ],
)
def test_a_part_that_is_not_there_says_what_is(manual, wanted, message):
    with pytest.raises(InputError, match=message):
        span_of(manual, **wanted)


@pytest.mark.parametrize("seed", range(5))
def test_parts_that_are_cut_short_join_into_the_whole(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["word", " ", "\n", "\n\n", ". ", "東" * 70], k=400))
    start, most, parts = 0, rng.randint(1, 90), []
    while start < len(text):
        parts.append(text[start : (start := cut_short(text, start, len(text), most))])
        assert 0 < len(parts[-1]) <= most

    assert "".join(parts) == text


def test_get_prints_the_stored_text_and_the_place_of_a_hit(cli, manual, tiny_encoder, tmp_path):
    for name, document in (("a", manual), ("b", Document("note", "One.\r\nTwo."))):
        with Index.create(tmp_path / name, tiny_encoder) as index:
            index.add([document])
    both = ("--index", "a", "--index", "b")
    (hit,) = json.loads(cli("search", "driver", "--mode=bm25", "--json", *both).stdout)
    passage = hit["passages"][0]
    span = ("--start", passage["start"], "--end", passage["end"])

    part = json.loads(cli("get", "manual.md", *span, "--json", *both).stdout)

    assert all(part[key] == hit[key] for key in ("id", "title", "metadata", "source", "index"))
    of_a_search = {"score", "confidence", "prompt_text", "copies"}
    assert all(part[key] == passage[key] for key in passage.keys() - of_a_search)
    assert cli("get", "manual.md", "--index=a").stdout_bytes == manual.text.encode()
    assert cli("get", "note", "--lines=1", *both).stdout_bytes == b"One.\r\n"
    assert "no sections" in cli("get", "note", "--section=One", *both, status=1).stderr
    assert "no index has" in cli("get", tmp_path / "manual.md", *both, status=1).stderr
    assert "only one" in cli("get", "note", "--lines=1", "--end=3", *both, status=2).stderr
