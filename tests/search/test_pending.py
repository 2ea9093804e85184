"""Searching while some documents have words but no vectors yet."""

import json

import numpy as np
import pytest
from tiny_models import DEMO

from xlnet_retrieval import Document, Index, InputError, read_corpus
from xlnet_retrieval.ranking import fusion, pending

every_mode = pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])
FILLER = "The parties shall keep the yard tidy and the gates closed at night. " * 6
LEASE = Document(
    "lease",
    "\n\n".join(
        [
            "The Harrow Mills lease, between Harrow Mills Limited and Quay Street Traders.",
            *[FILLER] * 4,
            "This agreement will expire on 30 June 2031.",
            *[FILLER] * 4,
        ]
    ),
)
FERRY = "why did the ferry lose power"


@pytest.fixture(scope="module", params=["none encoded", "half encoded"])
def meanwhile(request, encoder, tmp_path_factory):
    """The demo's documents and a lease. The ferry's and the lease are pending."""
    documents = sorted(read_corpus(DEMO / "corpus"), key=lambda document: "ferry" in document.id)
    done = 4 if request.param == "half encoded" else 0
    with Index.create(tmp_path_factory.mktemp("meanwhile"), encoder) as index:
        index.add(documents[:done])
        index.add([*documents[done:], LEASE], words_only=True)
        assert index.info()["pending"] == len(index) - done
        yield index


@every_mode
@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_pending_document_is_first_where_it_answers(meanwhile, mode, unit):
    hits = meanwhile.search(FERRY, mode=mode, unit=unit, budget=2000)

    assert hits[0].id == "ferry-inquiry.txt"
    assert "power" in hits[0].passages[0].text
    assert np.isfinite([hit.score for hit in hits]).all()


@every_mode
def test_every_document_can_be_found_and_explained(meanwhile, mode):
    hits = meanwhile.search(FERRY, None, mode=mode)

    assert len(hits) == len(meanwhile) or mode == "bm25"
    for hit in (hits[0], hits[-1]):
        explained = meanwhile.explain(FERRY, hit.id, k=len(hits), mode=mode)
        assert explained.grids
    first = meanwhile.explain(FERRY, hits[0].id, mode=mode)
    assert first.score == pytest.approx(meanwhile.search(FERRY, mode=mode)[0].score)
    assert ("not_encoded" in [signal.name for signal in first.signals]) == (mode != "bm25")


def test_words_that_name_a_pending_document_do_not_choose_its_passage(meanwhile):
    query = "Harrow Mills lease: when does it expire?"

    assert "2031" not in meanwhile.search(query, mode="bm25")[0].passages[0].text
    assert "2031" in meanwhile.search(query)[0].passages[0].text


@every_mode
def test_what_needs_a_vector_leaves_pending_documents_out(meanwhile, mode):
    hits = meanwhile.search(FERRY, mode=mode, min_similarity=-1)

    assert "ferry-inquiry.txt" not in [hit.id for hit in hits]
    with pytest.raises(InputError, match="'lease' is not encoded yet"):
        meanwhile.similar("lease")


def test_the_command_says_how_many_are_pending(cli, ranking_encoder):
    with Index.create("xlnet-index", ranking_encoder) as index:
        index.add([LEASE], words_only=True)
        result = cli("search", "lease", "--json")
        assert json.loads(result.stdout)[0]["id"] == "lease"
        assert "1 document pending" in result.stderr
        index.add([LEASE])
    assert "pending" not in cli("search", "lease").stderr


FAR_FROM_FUSION = pytest.mark.xfail(
    strict=True, reason="under a ranker that ignores the fused signals, they take about a fifth"
)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stage", ["fusion", pytest.param("ranker", marks=FAR_FROM_FUSION)])
def test_pending_candidates_take_their_share_of_the_first_places(stage, seed):
    rng, firsts = np.random.default_rng(seed), []
    for _ in range(300):
        merit, hidden = rng.normal(size=40), rng.random(40) < 0.5
        words, windows, dense, ranker = merit + rng.normal(size=(4, 40))
        signals = fusion.Signals(words, windows, np.where(hidden, np.nan, 0.3 + 0.05 * dense))
        estimated = pending.with_dense_estimates(signals, np.ones(40, bool))
        fused = fusion.standardise(estimated) @ fusion.weights(0.0)[:-1]
        scores = pending.with_estimates(fused, np.where(hidden, np.nan, 3 * ranker - 7))
        firsts.append(hidden[(fused if stage == "fusion" else scores).argmax()])

    assert np.mean(firsts) == pytest.approx(0.5, abs=0.1)
