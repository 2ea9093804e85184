"""`search_many`, `similar` and `min_similarity`."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Document, Index, InputError
from xlnet_retrieval.cli import main
from xlnet_retrieval.index import search_workers
from xlnet_retrieval.search import candidates

DOCUMENTS = [
    Document(f"d{n}", f"{PROSE[300 * n :][:600]} harbour", metadata={"odd": n % 2})
    for n in range(40)
]
QUERIES = ["the harbour wall", "pump", "zzyzx", "pump", PROSE[900:1400]]
every_mode = pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid"])


@pytest.fixture(scope="module")
def filled(tiny_encoder, tmp_path_factory):
    with Index.create(tmp_path_factory.mktemp("filled"), tiny_encoder) as index:
        index.add([*DOCUMENTS, Document("copy", DOCUMENTS[3].text, metadata={"odd": 0})])
        yield index


def shown(hits):
    return [(hit.id, [passage.text for passage in hit.passages]) for hit in hits]


@every_mode
@pytest.mark.parametrize("options", [{}, {"where": "odd = 1", "among": ["d1", "d2", "d5"]}])
def test_many_queries_get_what_each_gets_alone(filled, monkeypatch, mode, options):
    monkeypatch.setattr(search_workers, "QUERY_BATCH", 2)

    together = filled.search_many(iter(QUERIES), 5, mode=mode, **options)

    for query, hits in zip(QUERIES, together, strict=True):
        alone = filled.search(query, 5, mode=mode, **options)
        assert shown(hits) == shown(alone)
        assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in alone], abs=1e-4)


def test_bad_queries_among_many_are_named(filled):
    assert filled.search_many([]) == []
    assert [len(hits) for hits in filled.search_many(["", "pump"], None)] == [41, 41]
    with pytest.raises(InputError, match="list of strings"):
        filled.search_many("pump")
    with pytest.raises(InputError, match="query is empty"):
        filled.search_many(["pump", " "])


@every_mode
@pytest.mark.parametrize("passing", [0, 2, 20])
def test_min_similarity_applies_before_the_cut(filled, monkeypatch, mode, passing):
    query, encoder = "harbour wall", filled.encoder
    vector = encoder.embed_queries(query)
    best = {d.id: (encoder.embed_passages(d.text).vectors @ vector).max() for d in DOCUMENTS}
    cosines = [1.0, *sorted(best.values(), reverse=True)]
    # Stored vectors are rounded, so the threshold goes into a wide gap.
    at = passing and passing + int(np.argmin(np.diff(cosines[passing : passing + 6])))
    least, among = float(cosines[at] + cosines[at + 1]) / 2, list(best)
    everything = [hit.id for hit in filled.search(query, None, mode=mode, among=among)]
    near = [name for name in everything if best[name] >= least]

    hits = filled.search(query, None, mode=mode, among=among, min_similarity=least)
    monkeypatch.setattr(candidates, "LIST_DEPTH", 1)
    few = filled.search(query, 3, mode=mode, among=among, min_similarity=least)

    assert [hit.id for hit in hits] == near
    assert len(near) == at
    assert len(few) == min(3, at)
    assert {hit.id for hit in few} <= set(near)


@pytest.mark.parametrize("bad", [1.5, float("nan"), "0.5", True])
def test_min_similarity_is_a_cosine(filled, bad):
    with pytest.raises(ConfigError, match="min_similarity"):
        filled.search("pump", min_similarity=bad)


def test_similar_documents_rank_by_the_cosine_of_their_vectors(filled):
    vectors = filled.encoder.embed([document.text for document in DOCUMENTS])
    cosines = dict(zip((d.id for d in DOCUMENTS), vectors @ vectors[3], strict=True))
    cosines["copy"] = cosines.pop("d3")

    hits = filled.similar("d3", None)

    assert {hit.id: hit.score for hit in hits} == pytest.approx(cosines, abs=0.01)
    assert hits[0].id == "copy"
    assert filled.similar("d3", 4) == hits[:4]
    assert filled.similar("d3", 4, where="odd = 1") == [h for h in hits if h.metadata["odd"]][:4]
    assert filled.similar("d3", among=["d3"]) == filled.similar("d3", min_similarity=1) == []
    assert filled.similar("d3", where="odd = 7") == filled.similar("d3", phrase="wombat") == []
    with pytest.raises(InputError, match="no document 'd99'"):
        filled.similar("d99")


def test_the_command_finds_similar_documents_without_the_model(index, folder):
    index.add(DOCUMENTS[:4])
    shutil.rmtree(folder / "model")

    def search(*arguments):
        return CliRunner().invoke(main, ["search", "--index", str(folder), *arguments])

    found = json.loads(search("--like", "d1", "--json").stdout)
    assert [hit["id"] for hit in found] == [hit.id for hit in index.similar("d1")]
    assert "Nothing found" in search("--like", "d1", "--min-similarity", "1").stderr
    assert search("--like", "d9").exit_code == 1
    for wrong in (["pump", "--like", "d1"], ["--like", "d1", "--mode", "bm25"]):
        assert search(*wrong).exit_code == 2
    assert search("--all", "--min-similarity", "0.5").exit_code == 2
