import numpy as np
import pytest
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Document, Index, InputError, read_corpus
from xlnet_retrieval.ranking import knrm, plain
from xlnet_retrieval.search.explain import MOST_GRID_ROWS

QUERY = "why did the ferry lose power, and the pumps lose power"


def assert_signals_sum_to_scores(index, query, **options):
    hits = index.search(query, **options)
    found = [index.explain(query, hit.id, **options) for hit in hits]

    assert len(hits) > 1
    scores = pytest.approx([hit.score for hit in hits], abs=1e-4)
    assert [sum(signal.added for signal in one.signals) for one in found] == scores
    assert [one.score for one in found] == scores
    return found


@pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])
@pytest.mark.parametrize("options", [{"k": 3}, {"where": "type = 'md'", "phrase": "the"}])
def test_signals_sum_to_the_score_that_search_gives(demo, mode, options):
    found = assert_signals_sum_to_scores(demo, QUERY, mode=mode, **options)

    added = np.array([[signal.added for signal in one.signals] for one in found])
    assert [signal.typical for signal in found[0].signals] == pytest.approx(added.mean(axis=0))


@pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])
def test_a_passage_is_explained_by_its_start(demo, mode):
    hits = demo.search(QUERY, 6, mode=mode, unit="passage")

    for hit in hits:
        (passage,) = hit.passages
        found = demo.explain(QUERY, hit.id, k=6, mode=mode, start=passage.start)
        assert sum(signal.added for signal in found.signals) == pytest.approx(hit.score)
        assert found.signals[-1].name == "passage" and found.signals[-1].added < 1e-4
        assert found.grids
        assert all(g.start < passage.end and passage.start < g.end for g in found.grids)
    with pytest.raises(InputError, match="no passage"):
        demo.explain(QUERY, hits[0].id, mode=mode, start=1)


def test_hits_below_the_reranked_ones_say_so(demo):
    found = assert_signals_sum_to_scores(demo, QUERY, k=4, rerank_depth=2)

    assert tuple(signal.name for signal in found[1].signals) == knrm.FEATURES
    assert found[2].signals[-1].name == "not_reranked"


def test_the_plain_ranker_is_explained(with_ranker, tmp_path):
    with Index.create(tmp_path, with_ranker(plain.FEATURES)) as index:
        index.add(Document(d.id, d.text[:200]) for d in read_corpus(DEMO / "corpus"))
        found = assert_signals_sum_to_scores(index, QUERY, k=2)

    assert tuple(signal.name for signal in found[0].signals) == plain.FEATURES


def test_in_bm25_each_word_is_a_signal(demo):
    found = demo.explain("the Ferries of Mars", "ferry-inquiry.txt", mode="bm25", passages=1)

    (alone,) = demo.search("ferry", mode="bm25", among=["ferry-inquiry.txt"])
    added = {signal.name: signal.added for signal in found.signals}
    assert added == {"word:Ferries": pytest.approx(alone.score), "word:Mars": 0}
    (grid,) = found.grids
    assert grid.matches[0] == [float(word == "ferry") for word in grid.passage_tokens]
    assert any(grid.matches[0]) and not any(grid.matches[1])


def test_a_token_read_in_the_same_context_matches_itself(empty):
    text = "ferry harbour lighthouse"
    empty.add([Document("a", text)])

    (grid,) = empty.explain(text, "a").grids

    assert grid.query_tokens == grid.passage_tokens
    assert np.diag(grid.matches) == pytest.approx(1, abs=1e-3)


def test_every_column_of_a_grid_has_its_token(empty):
    text = "🙂 İzmir… ﬁne 東京 " + PROSE[:900]
    empty.add([Document("a", text, "Title"), Document("b", "", "Title")])

    grids = empty.explain(PROSE[:3000], "a", passages=100).grids
    (titled,) = empty.explain("?!", "b").grids

    assert len(grids) > 3
    for grid in grids:
        assert np.shape(grid.matches) == (MOST_GRID_ROWS, len(grid.passage_tokens))
        said = ("Title" if grid.start == 0 else "") + text[grid.start : grid.end]
        assert set("".join(grid.passage_tokens)) - {" "} == set("".join(said.split()))
    assert "".join(titled.passage_tokens) == "Title"


@pytest.mark.parametrize(
    ("id", "cause"), [("none", "no document 'none'"), ("ferry-inquiry.txt", "does not reach")]
)
def test_a_document_that_is_no_hit_is_named(demo, id, cause):
    with pytest.raises(InputError, match=cause):
        demo.explain(QUERY, id, where="type = 'md'")
