"""Slips of the keyboard."""

import random

import pytest

from xlnet_retrieval import Document, Index

THINGS = """warranty turbine diesel insurance mortgage passport dentist receipt thermostat gearbox
    scaffolding prescription compressor invoice calendar chimney antenna harvest plumber
    luggage house""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def notes(encoder, tmp_path_factory):
    with Index.create(tmp_path_factory.mktemp("spelling") / "index", encoder) as index:
        index.add(Document(thing, f"Ask about the {thing} before Friday.") for thing in THINGS)
        index.add([Document("odd", "The turbyne is a mill, as the old deeds spell it.")])
        yield index


def slipped(word, rng):
    at = rng.randrange(1, len(word) - 2)
    head, first, second, tail = word[:at], word[at], word[at + 1], word[at + 2 :]
    middles = (second + first, second, first * 2 + second, "x" + second)
    return rng.choice([s for middle in middles if (s := head + middle + tail) != word])


@pytest.mark.parametrize("mode", ["bm25", "dense", "knrm"])
def test_a_slip_finds_its_word_and_says_so(notes, mode):
    rng = random.Random(0)
    slips = {slipped(thing, rng): thing for thing in THINGS[:-1] for _ in range(2)}
    slips |= {"waranty": "warranty", "trubine": "turbine", "Deisel": "Diesel"}

    found = notes.search_many(list(slips), 1, mode=mode)

    assert [(hit.id, hit.corrections) for (hit,) in found] == [
        (word.lower(), {slip: word}) for slip, word in slips.items()
    ]


def test_words_that_were_run_together_are_parted(notes):
    assert notes.search("dieselturbine")[0].corrections == {"dieselturbine": "diesel turbine"}


@pytest.mark.parametrize("query", ["turbyne", "horse", "warrantee", "my DEISEL", "deisel_pump"])
def test_a_word_of_the_index_or_the_language_and_a_code_stay(notes, query):
    assert notes.search(query)[0].corrections == {}


def test_a_correction_is_a_word_that_is_really_written(index):
    index.add([Document("a", "They customize the Owenee, on their own.")])
    queries = ["customise", "Ownee", "horse wendwood"]

    found = index.search_many(queries, mode="bm25")

    assert [[hit.corrections for hit in hits] for hits in found] == [
        [{"customise": "customize"}],
        [{"Ownee": "Owenee"}],
        [],
    ]


def test_no_correction_comes_from_a_document_that_is_filtered_out(notes):
    assert notes.search("waranty", where="id != 'warranty'")[0].corrections == {}


def test_the_command_says_what_it_searched_for(notes, cli):
    result = cli("search", "the waranty", "-k", 1, "--index", notes.shards.head.folder)

    assert "Searched with 'warranty' for 'waranty'" in result.stderr
    assert result.stdout.startswith("1. warranty")
