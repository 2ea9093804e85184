"""Phrases, whole listings, pages, limits and spreadsheets."""

import csv
import io
from dataclasses import replace
from itertools import accumulate
from unicodedata import normalize

import pytest
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Document, Encoder, Hit, Index, InputError, hits_to_csv
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.records import RankerWeights

MODES = ("bm25", "dense", "hybrid", "knrm")


@pytest.fixture
def index(folder, tiny_encoder):
    """With a ranker, so that `knrm` is a mode of its own."""
    engine = tiny_encoder.engine
    bundle = replace(engine.bundle, ranker=RankerWeights({"best_match": (1.0, 1.0)}))
    with Index.create(folder, Encoder(Engine(bundle, engine.device, "fp32"))) as created:
        yield created


def ids(hits):
    return sorted(hit.id for hit in hits)


def paged(id, *pages):
    starts = (0, *accumulate(len(page) + 2 for page in pages[:-1]))
    return Document(id, "\n\n".join(pages), page_starts=starts)


def test_a_filter_that_matches_5_of_10_000_gives_all_5(index):
    rare = {"7", "2007", "4007", "6007", "8007"}
    index.add(
        Document(id, f"red {id} cold wall" if id in rare else f"red kite {id}", "", {"n": int(id)})
        for id in map(str, range(10_000))
    )

    for mode in MODES:
        for selection in ({"where": f"n in ({', '.join(rare)})"}, {"phrase": "cold wall"}):
            assert set(ids(index.search("red kite", 5, mode=mode, **selection))) == rare


def test_a_phrase_keeps_only_documents_with_those_words_in_every_mode(index):
    index.add(
        [
            Document("wrapped", f"{PROSE[:700]}\nIt is the Old\r\n  Quarry that floods."),
            Document("title", "Floods.", "The old quarry"),
            Document("stem", "The old quarries flood."),
            Document("order", "The quarry, old as it is, floods."),
            Document("inside", "The bold quarry floods an old road."),
        ]
    )

    for mode in MODES:
        assert ids(index.search("flood", phrase="old quarry", mode=mode)) == ["title", "wrapped"]
    (hit,) = index.search(phrase=["old quarry", "it is the"], passages=1)
    assert hit.passages[0].text.endswith("It is the Old\r\n  Quarry that floods.")
    assert ids(index.search(phrase="as it is")) == ["order"]  # stop words only
    assert index.search(phrase="old quarry", where="id = 'stem'") == []


def test_all_lists_every_document_that_passes(index):
    index.add(
        Document(f"{n:03}", f"{'kite' if n % 3 else 'owl'} {n}", metadata={"n": n})
        for n in range(330)
    )
    passing = [f"{n:03}" for n in range(30, 330)]

    for mode in MODES:
        hits = index.search("kite", None, where="n >= 30", mode=mode, passages=0)
        assert ids(hits) == passing
        assert hits == sorted(hits, key=lambda hit: -hit.score)
    assert [hit.id for hit in index.search(k=None, where="n >= 30")] == passing
    assert len(index.search("owl", None, mode="bm25")) == 110
    assert len(index.search(k=None)) == 330


def test_a_passage_lies_on_the_page_that_it_names(index):
    pages = ["Kites nest", "", "Ferries sail", PROSE[:600], "Owls hunt by night."]
    index.add([paged("p", *pages), Document("plain", "Owls")])

    for word, page in (("kites", 1), ("ferries", 3), ("owls", 5)):
        for options in ({"query": word, "mode": "bm25"}, {"phrase": word}):
            (hit,) = index.search(**options, where="id = 'p'", passages=1, context=30)
            assert [passage.page for passage in hit.passages] == [page]
    for mode in MODES:
        (hit,) = index.search("harbour owls", mode=mode, where="id = 'p'", passages=50)
        assert all(passage.text in pages[passage.page - 1] for passage in hit.passages)
    assert {passage.page for passage in hit.passages} == {1, 3, 4, 5}
    assert index.search("owls", where="id = 'plain'")[0].passages[0].page is None


def test_new_page_breaks_are_stored_without_encoding(index, encoded):
    index.add([paged("p", "Kites\n\nOwls")])
    index.add([again := paged("p", "Kites", "Owls")])

    assert (index.get("p"), encoded) == (again, ["p"])


@pytest.mark.parametrize(("stored", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_composed_or_not(index, stored, typed):
    words = "Crème brûlée", "ガイド", "한국어", "йод"
    index.add([Document(normalize(stored, word), normalize(stored, f"1 {word}")) for word in words])

    for word in words:
        query, expected = normalize(typed, word), [normalize(stored, word)]
        assert ids(index.search(query, mode="bm25")) == ids(index.search(phrase=query)) == expected
        assert index.search(query) == index.search(normalize(stored, word))
        assert query in index
    assert index.delete([normalize(typed, word) for word in words]) == 4


def test_limits_refuse_before_the_model_is_loaded_and_can_be_raised(index, folder):
    index.add([Document("a", "kite", metadata={"n": 1})])
    long, deep = "kite " * 50_001, "(" * 33 + "n = 1" + ")" * 33

    with Index.open(folder) as light:
        for options in ({"query": long}, {"phrase": long}, {"query": "kite", "where": deep}):
            with pytest.raises(InputError, match="--max-"):
                light.search(**options)
        assert light.shards.head.encoders.loaded is None
    assert index.search(long, mode="bm25", where=deep, max_query_length=10**6, max_filter_depth=33)
    with pytest.raises(ConfigError, match="at most 100"):
        index.search("kite", where=deep, max_filter_depth=101)
    with pytest.raises(InputError, match="phrase is empty"):
        index.search("kite", phrase=" ")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", "\r\n =1", "＝1"])
def test_text_never_becomes_a_formula(text):
    hit = Hit(text, -0.5, text, {text: text, "score": -3, "tags": ["é", 1]}, [])

    header, row = csv.reader(io.StringIO(hits_to_csv([hit]), newline=""))

    safe = f"'{text}"
    assert header[6:] == [safe, "metadata.score", "tags"]
    assert row == ["1", safe, "-0.5", safe, "", "", safe, "-3", '["é", 1]']


def test_a_field_that_no_document_has_is_warned_of(index, caplog):
    metadata = {"Year": 2021, "author": "Ng", "place": {"town": "Ayr"}}
    index.add([Document("a", "tide", metadata=metadata)])

    def ids(where):
        return [hit.id for hit in index.search("tide", where=where, mode="bm25")]

    assert ids("year > 0 and place.town = 'Ayr' and place is not null and id = 'a'") == ["a"]
    assert ids("title = 'x'") == []
    assert not caplog.records
    assert (ids("yaer >= 2020"), ids("auther not in ('Ng')"), ids("zzz = 1")) == ([], ["a"], [])
    assert [message.partition(" field ")[2] for message in caplog.messages] == [
        "'yaer'. Did you mean 'Year'?",
        "'auther'. Did you mean 'author'?",
        "'zzz'. The fields are 'id', 'title', 'Year', 'author', 'place', 'place.town'",
    ]


def test_the_title_can_be_filtered_unless_the_metadata_has_one(index):
    index.add(
        [
            Document("plain", "tide", "Routine Vacuuming"),
            Document("own", "tide", "Vacuum", {"Title": "Dr"}),
            Document("none", "tide"),
        ]
    )

    def ids(where):
        return [hit.id for hit in index.search(where=where, k=None)]

    assert ids("title like '%vacuum%'") == ids("TITLE = 'Routine Vacuuming'") == ["plain"]
    assert (ids("title = 'Dr'"), ids("title is null")) == (["own"], ["none"])
    nested = "title = 'Dr'"
    for depth in range(15):
        nested = f"not ({nested} {'and' if depth % 2 else 'or'} title = 'x')"
        assert len(ids(nested)) <= 3  # SQLite's parser has room for it at every depth
