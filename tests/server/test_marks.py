"""Matches, marks and counts: what the page is told beside the hits."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlnet_retrieval import Document, Index
from xlnet_retrieval.server import marks
from xlnet_retrieval.server.matches import typed_matches, word_matches
from xlnet_retrieval.storage.lexical.analysis import matching_spans

PIECES = [
    "Ferries",
    "ferry",
    "the",
    "C++",
    "3.11.7",
    "max_wal",
    "東京都",
    "🙂",
    "é",
    "-",
    " ",
    "\n",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


def marks_of(client, **body):
    return [
        hit["marks"] for hit in client.post("/search", json=body | {"marks": True}).json()["hits"]
    ]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(TEXTS, TEXTS)
def test_word_matches_cover_what_a_scan_of_the_whole_text_does(query, text):
    def covered(spans):
        return [at for start, end in spans for at in range(start, end) if text[at] != " "]

    assert covered(word_matches(query, text, "english")) == covered(matching_spans(query, text))


def test_a_full_name_is_one_match_and_a_repeated_word_is_two():
    text = "Ann Lee, Ann Ann"

    assert word_matches("ann lee", text, "english") == [(0, 7), (9, 12), (13, 16)]


def test_typed_text_is_found_as_it_is_but_for_case_quotes_and_white_space():
    text = "It’s A.*\nB, its a.. b"

    assert typed_matches("t's a.* b", text) == [(1, 10)]
    assert typed_matches(" ", text) == []


@pytest.mark.parametrize("body", [{"query": "otters"}, {"phrase": "an otter"}])
def test_places_leave_out_no_match_however_many(start, empty, monkeypatch, body):
    lines = (
        f"Here is {'an otter' if n < 30 or n > 50 else 'an owl'} again, {n}." for n in range(400)
    )
    empty.add([Document("a", text := " ".join(lines))])
    client = start()

    for most in (400, 10):
        monkeypatch.setattr(marks, "MOST_PLACES", most)
        (found,) = marks_of(client, **body)

        held = [text[place["start"] : place["end"]].count("otter") for place in found["places"]]
        assert len(held) <= most and min(held) > 0 and sum(held) == text.count("otter")


def test_a_phrase_is_marked_whole_and_the_words_that_a_hit_lacks_are_named(start, empty):
    empty.add([Document("a", text := "The sea wall is a wall of stone.")])

    (found,) = marks_of(start(), query="sea wall Stones brick", phrase="sea wall")

    assert [text[a:b] for a, b in found["passages"][0]] == ["sea wall", "stone"]
    assert found["words"] == {"sea": True, "wall": True, "Stones": True, "brick": False}


def test_a_hit_that_changed_before_it_was_marked_gets_no_version_of_the_new_text(empty):
    empty.add([Document("a", "The key is here."), Document("b", "A key.")])
    hits = empty.search("key")
    empty.add([Document("a", "Another text, with a key.")])
    empty.delete("b")

    found = [hit["marks"] for hit in marks.marked(empty, "key", [], hits)]

    assert [(one["version"], one["places"]) for one in found] == [("gone", [])] * 2


def test_offsets_of_an_older_version_are_refused(start, empty, refused):
    empty.add([document := Document("a", "One key, two keys.")])
    client = start()
    version = client.get("/documents/outline", params={"id": "a"}).json()["version"]
    named = {"id": "a", "version": version}

    def ask():
        part = client.get("/documents/part", params=named | {"start": 4, "end": 99})
        return part, client.post("/documents/matches", json=named | {"query": "key"})

    empty.add([replace(document, metadata={"year": 2021})])
    part, found = ask()
    assert [one["version"] for one in marks_of(client, query="key")] == [version]
    assert part.json()["elements"][0]["children"][0]["text"] == "key, two keys."
    assert found.json() == {"matches": [[4, 7], [13, 17]]}
    empty.add([replace(document, text="Two keys.")])
    assert list(map(refused, ask())) == [(409, "version")] * 2
    empty.delete("a")
    assert list(map(refused, ask())) == [(404, "id")] * 2


def test_counts_agree_with_the_texts(client, start, demo):
    texts = {hit.id: demo.get(hit.id).text for hit in demo.search(k=None)}
    holding = sum(bool(re.search(r"\bferr(y|ies)\b", text, re.I)) for text in texts.values())
    phrased = sum("sea wall" in " ".join(text.lower().split()) for text in texts.values())

    def count(server=client, **body):
        return server.post("/count", json=body).json()

    assert count(query="ferry").items() >= {"documents": 8, "holding": holding}.items()
    assert count(query="zzzqqq", phrase="sea wall").items() >= {
        ("documents", phrased),
        ("holding", 0),
    }
    assert count(query="the")["holding"] is None
    assert count(start(demo, max_k=2), query="ferry")["holding_is_cut"]
    assert "Did you mean 'type'" in count(where="tpye = 'md'")["warnings"][0]


@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_filter_with_no_query_lists_its_documents(client, demo, unit):
    every = demo.search(where="type = 'md'", k=None)

    hits = client.post("/search", json={"where": "type = 'md'", "k": 3, "unit": unit}).json()[
        "hits"
    ]

    assert [(hit["id"], len(hit["passages"])) for hit in hits] == [(h.id, 1) for h in every[:3]]


def test_each_offered_value_finds_as_many_documents_as_it_says(start, empty):
    metadata = {"a.b": "x = 'y'", "c": {"d e": True}, "in": [1.5, 2**62]}
    empty.add([Document("a", "One", metadata=metadata), Document("b", "Two", metadata={"in": 1.5})])
    client = start()

    fields = client.get("/fields").json()["fields"]

    assert [field["name"] for field in fields] == ["in", "a.b", "c.d e"]
    for field in fields:
        for value in field["values"]:
            where = f"{field['spelling']} = {value['spelling']}"
            assert len(empty.search(where=where, k=None)) == value["count"]


def test_the_page_shows_a_sharded_index_as_a_plain_one(start, with_ranker, tmp_path):
    def shown(client):
        asked = {"query": "pump 4", "mode": "bm25", "k": 1, "marks": True}
        (hit,) = client.post("/search", json=asked).json()["hits"]
        answers = [
            client.get("/fields"),
            client.post("/count", json={"query": "pump", "where": "n > 1"}),
            client.post("/documents/matches", json={"id": "n4", "query": "pump"}),
            client.get("/documents/part", params={"id": "n4", "start": 0, "end": 10}),
            *(client.get(f"/documents{to}?id=n4") for to in ("", "/outline", "/status")),
        ]
        del hit["marks"]["places"]  # whose scores depend on each shard's mean length
        return hit["id"], hit["marks"], [answer.raise_for_status().json() for answer in answers]

    results = []
    for shards in (None, 2):
        with Index.create(tmp_path / str(shards), with_ranker(), shards=shards) as index:
            index.add(Document(f"n{n}", f"Pump {n} was mended.", "", {"n": n}) for n in range(6))
            results.append(shown(start(index)))

    assert results[0] == results[1]
    assert results[1][0] == "n4"
