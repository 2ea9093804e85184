"""Search with the default model, in all four modes."""

import math
import random
from itertools import pairwise

import pytest
from tiny_models import DEMO, PROSE

from xlnet_retrieval import (
    ConfigError,
    Document,
    Index,
    InputError,
    evaluate,
    read_corpus,
    read_queries,
)
from xlnet_retrieval.search import pipeline
from xlnet_retrieval.storage import connections

every_mode = pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])
FACT = "The spare key to the observatory is buried under the third sundial."


@pytest.fixture(scope="module")
def demo(encoder, tmp_path_factory):
    with Index.create(tmp_path_factory.mktemp("demo"), encoder) as index:
        index.add(read_corpus(DEMO / "corpus"))
        yield index


@pytest.fixture(scope="module")
def haystack(encoder, tmp_path_factory):
    sentences = [line.strip() + "." for line in PROSE.split(".") if len(line.split()) > 5]
    others = list(read_corpus(DEMO / "corpus"))  # one tells of a pump station's spare key
    filler = " ".join(random.Random(0).choices(sentences, k=8000)).split()
    assert len(filler) > 100_000
    text = f"İzmir… ﬁne 🙂 {' '.join(filler[:100_000])}.\n{FACT}\nThat is all."
    with Index.create(tmp_path_factory.mktemp("haystack"), encoder) as index:
        index.add([Document("long", text), *others])
        yield index, text


@every_mode
def test_a_fact_at_the_end_of_100_000_words_is_found_with_its_offsets(haystack, mode):
    index, text = haystack

    hit = index.search("where is the spare key to the observatory?", mode=mode)[0]

    best = hit.passages[0]
    assert hit.id == "long"
    assert best.start <= text.index(FACT) < text.index(FACT) + len(FACT) <= best.end
    assert best.text == text[best.start : best.end]
    assert len(best.text) < 1000


@pytest.mark.parametrize("mode", ["dense", "hybrid", "knrm"])
def test_one_long_document_does_not_crowd_out_the_rest(haystack, mode):
    assert len(haystack[0].search("the harbour wall", k=9, mode=mode)) == 9


def test_the_default_mode_ranks_the_demo_better_than_bm25(demo):
    queries = read_queries(DEMO / "queries.tsv")

    def ndcg(**options):
        run = {q: {h.id: h.score for h in demo.search(t, **options)} for q, t in queries.items()}
        return evaluate(run, DEMO / "qrels.txt")["ndcg@20"]

    assert ndcg() > max(0.9, ndcg(mode="bm25"))


@every_mode
def test_an_index_smaller_than_k_gives_each_document_once(encoder, tmp_path, mode):
    with Index.create(tmp_path, encoder) as index:
        assert index.search("kite", mode=mode) == []
        for count, document in enumerate([Document("a", "red kite"), Document("b", "tax law")], 1):
            index.add([document])
            hits = index.search("kite", k=50, mode=mode)

            assert [hit.id for hit in hits] == ["a", "b"][: 1 if mode == "bm25" else count]
            assert all(math.isfinite(hit.score) for hit in hits)


def test_a_filter_applies_before_the_cut(encoder, tmp_path):
    close = [Document(f"old{n}", f"red kite {n}", metadata={"year": 2019}) for n in range(300)]
    weak = [
        Document(f"new{n}", f"{PROSE[:300]} red {n}", metadata={"year": 2024}) for n in range(3)
    ]
    with Index.create(tmp_path, encoder) as index:
        index.add(close + weak)
        for mode in ("bm25", "dense", "hybrid", "knrm"):
            hits = index.search("red kite", k=3, where="year = 2024", mode=mode)

            assert {hit.id for hit in hits} == {"new0", "new1", "new2"}
            assert index.search("red kite", where="year = 1999", mode=mode) == []
            assert len({hit.id for hit in index.search("red", k=999, mode=mode, passages=0)}) == 303


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("R&D: cost (net", "r d cost net"),
        ("salt AND", "salt"),
        ("pump -valve", "pump valve"),
        ("it's 5\" {wide}", "5 wide"),
        ("fe\u0301rry ﬁlters", "ferry filter"),
    ],
)
def test_a_query_is_words_and_never_syntax(demo, typed, plain):
    assert demo.search(typed, mode="bm25") == demo.search(plain, mode="bm25") != []


@pytest.mark.parametrize("query", ["to be or not to be", "?!", "zzyzx", "\x00", "\ud800", PROSE])
def test_odd_queries_get_finite_scores_in_order(demo, query):
    for mode in ("dense", "hybrid", "knrm"):
        scores = [hit.score for hit in demo.search(query, mode=mode)]

        assert len(scores) == 8
        assert all(map(math.isfinite, scores))
        assert scores == sorted(scores, reverse=True)


def test_below_the_rerank_depth_the_hybrid_order_holds(demo):
    hybrid = demo.search("flood damage", mode="hybrid")

    hits = demo.search("flood damage", rerank_depth=3)

    assert [hit.id for hit in hits[3:]] == [hit.id for hit in hybrid[3:]]
    assert {hit.id for hit in hits[:3]} == {hit.id for hit in hybrid[:3]}
    assert hits[2].score > hits[3].score


@every_mode
@pytest.mark.parametrize("context", [0, 150, 10**6])
def test_passages_are_the_text_at_their_offsets_and_never_overlap(demo, mode, context):
    for hit in demo.search("water in the pump", mode=mode, passages=5, context=context):
        text = demo.get(hit.id).text
        spans = sorted((passage.start, passage.end) for passage in hit.passages)

        assert 1 <= len(spans) <= 5
        assert all(text[p.start : p.end] == p.text == p.text.strip() for p in hit.passages)
        assert all(a[1] <= b[0] for a, b in pairwise(spans))
        assert all(end - start >= min(context, len(text.strip())) for start, end in spans)


def test_highlights_are_the_words_that_match(demo):
    text = "🙂 The PUMPS were pumping; a pumpkin was not."

    spans = demo.highlight("what does the pump do", text)

    assert [text[start:end] for start, end in spans] == ["PUMPS", "pumping"]


def test_bad_arguments_are_named(demo):
    with pytest.raises(InputError, match="query is empty"):
        demo.search(" \n")
    with pytest.raises(ConfigError, match="mode is 'fast'"):
        demo.search("pump", mode="fast")
    with pytest.raises(ConfigError, match="k is 0"):
        demo.search("pump", k=0)


@pytest.mark.parametrize("overlaps", [1, 2])
def test_a_search_that_a_write_overlapped_is_tried_once_more(index, monkeypatch, overlaps):
    index.add([Document("ferry", "Water in the fuel stopped both engines.")])
    errors = [connections.ChangedError("it was changed")] * overlaps
    unseen, tries, search = [], [], pipeline.search

    def overlapped(*arguments):
        tries.append(arguments)
        if errors:
            unseen.append(errors.pop())
        return search(*arguments)

    def require_unchanged(*_):
        if unseen:
            raise unseen.pop()

    monkeypatch.setattr(pipeline, "search", overlapped)
    monkeypatch.setattr(connections, "require_unchanged", require_unchanged)

    if overlaps == 1:
        assert [[hit.id for hit in hits] for hits in index.search_many(["fuel"])] == [["ferry"]]
    else:
        with pytest.raises(connections.ChangedError):
            index.search("fuel")
    assert not errors and not unseen
    assert len(tries) == 2
