"""The usual ways of writing one number, date or name find the same text."""

import itertools
import random
from datetime import date, timedelta

import pytest

from xlnet_retrieval import Document, Index
from xlnet_retrieval.server.matches import word_matches
from xlnet_retrieval.storage.lexical.analysis import query_words, words

MODES = ("bm25", "hybrid", "knrm")
ALIKE = [
    ("english", "1250", "1,250", "£1,250.00", "1'250", "1\u202f250", "$1.25k", "1250.00"),
    ("english", "1250", "one thousand two hundred and fifty", "twelve hundred fifty"),
    ("english", "1,500,000", "1.5 million", "€1.5m", "15,00,000", "1.500.000"),
    ("english", "£1,250.50", "1250.5", "$1250.50"),
    ("english", "44", "forty-four", "Forty four", "44th"),
    ("english", "2024-03-05", "5 March 2024", "Mar. 5th, 2024", "the 5th of March, 2024"),
    (
        "english",
        "2024-03-05",
        "05/03/2024",
        "3/5/24",
        "05-Mar-2024",
        "2024-03-05T10:00",
        "2024/3/5",
    ),
    ("english", "USA", "U.S.A.", "usa"),
    ("english", "e-mail", "email", "E-Mail"),
    ("english", "O'Brien", "O’Brien", "OBrien"),
    ("german", "1.250,50", "1250,5", "1 250,50"),
    ("german", "1.250", "1250"),
    ("german", "5. März 2024", "05.03.2024", "2024-03-05"),
    ("french", "1er août 2024", "01/08/2024", "2024-08-01"),
    ("spanish", "5 de marzo de 2024", "2024-03-05"),
    ("japanese", "2024年3月5日", "2024-03-05"),
]
DATE_FORMATS = ("%Y-%m-%d", "%d %B %Y", "%B %d, %Y", "%d %b %Y")


@pytest.fixture
def index(folder, ranking_encoder):
    with Index.create(folder, ranking_encoder) as created:
        yield created


def asked(query, language="english"):
    return {word.term for word in query_words(query, language)}


def held(text, language="english"):
    return {word.term for word in words(text, language)}


def firsts(index, queries, mode):
    return [hits[0].id for hits in index.search_many(queries, 1, mode=mode, passages=0)]


@pytest.mark.parametrize("row", ALIKE, ids=str)
def test_all_spellings_share_one_term_for_the_whole(row):
    language, *spellings = row
    shared = set.intersection(
        *(asked(one, language) & held(f"It was {one} then.", language) for one in spellings)
    )

    assert shared - {"2024"}


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("1250", "version 1.250"),
        ("3.1", "3.10"),
        ("5000000", "5m of rope"),
        ("192168100200", "192.168.100.200"),
        ("6", "one two three"),
        ("2024-03-05", "5 May 2024, or 15 March 2024"),
        ("IT", "it is"),
    ],
)
def test_what_only_looks_alike_stays_apart(query, text):
    assert query_words(query)[-1].term not in held(text)


@pytest.mark.parametrize("query", ["March 2024", "5 March", "2024-03", "Mar 2024"])
def test_a_part_of_a_date_finds_the_whole(query):
    assert asked(query) - {"mar"} <= held("2024-03-05")


@pytest.mark.parametrize(("stored", "typed"), [("£{:,}", "{}"), ("{}", "£{:,}")])
def test_each_amount_finds_its_own_invoice(index, stored, typed):
    amounts = [1000 * a + b for a, b in itertools.product((1, 2, 12), (250, 500, 750, 0))]
    index.add(Document(str(n), f"Invoice. The sum due is {stored.format(n)}.") for n in amounts)

    for mode in MODES:
        queries = [f"invoice for {typed.format(n)}" for n in amounts]
        assert firsts(index, queries, mode) == list(map(str, amounts))


@pytest.mark.parametrize("stored", DATE_FORMATS[:3])
def test_each_date_finds_its_own_minutes(index, stored):
    days = [date(2024, 3, 1) + timedelta(n) for n in random.Random(0).sample(range(70), 12)]
    index.add(Document(str(day), f"Minutes of the meeting of {day:{stored}}.") for day in days)

    for mode, typed in itertools.product(MODES, DATE_FORMATS):
        assert firsts(index, [f"meeting {day:{typed}}" for day in days], mode) == [*map(str, days)]


def test_a_stop_word_that_is_meant_as_a_word_counts(index):
    texts = {
        "it": "The IT budget pays for two new servers and the help desk.",
        "will": "Her will leaves the house to her nephew, and the boat to the club.",
        "vitamin": "Carrots are rich in vitamin A, which the eyes need.",
        "budget": "The budget: it is the budget.",
        "future": "We will go, and they will stay.",
        "other": "Vitamin C is a vitamin.",
    }
    index.add(Document(name, text) for name, text in texts.items())
    queries = {"IT budget": "it", "it budget": "it", "will": "will", "vitamin A": "vitamin"}

    assert firsts(index, list(queries), "bm25") == list(queries.values())
    assert asked("will it rain") == {"rain"}
    assert asked("WHAT IS THE BUDGET") == {"budget"}
    assert asked("cats AND dogs") == {"cat", "dog"}


@pytest.mark.parametrize(
    ("query", "text", "marked"),
    [
        ("2024-03-05", "Due on 5 March 2024.", "5 March 2024"),
        ("1250", "A ﬁne of £1,250 or more", "1,250"),
        ("IT", "it is for IT", "IT"),
    ],
)
def test_another_spelling_is_highlighted(index, query, text, marked):
    for spans in (index.highlight(query, text), word_matches(query, text, "english")):
        assert [marked in text[start:end] for start, end in spans] == [True]
