"""Several indexes as one, against one index of all their documents."""

import csv
import json
import pickle
import random
from dataclasses import replace
from pathlib import Path

import pytest

from xlnet_retrieval import ConfigError, Document, Encoder, Index, InputError, ModelError
from xlnet_retrieval.index import shard_list as group
from xlnet_retrieval.options import SearchOptions
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.search import candidates, pipeline
from xlnet_retrieval.search.searcher import ViewShard
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.storage.schema import Setting

WORDS = ["harbour", "pump", "ferry", "tide", "lamp", "wall", "rope", "crane", "fog", "bell"]
QUERY = "harbour pump in fog"
every_mode = pytest.mark.parametrize("mode", ["bm25", "dense", "hybrid", "knrm"])


def documents_of(part):
    """Each part has its own common words. All are of one length, which BM25 takes by index."""
    rng = random.Random(part)
    weights = [8 if at % 3 == part else 1 for at in range(len(WORDS))]
    return [
        Document(f"{part}-{n}", " ".join(rng.choices(WORDS, weights, k=7)), "", {f"f{part}": n % 2})
        for n in range(8 + 4 * part)
    ]


@pytest.fixture(scope="module")
def folders(ranking_encoder, tmp_path_factory):
    """The whole, and then its parts. The last is empty, and one has a deleted document."""
    root, parts = tmp_path_factory.mktemp("parts"), [*map(documents_of, range(3)), []]
    for name, documents in zip("wabcd", [sum(parts, []), *parts], strict=True):  # noqa: RUF017
        with Index.create(root / name, ranking_encoder) as index:
            index.add(documents)
            index.delete("2-3")
    return [str(root / name) for name in "wabcd"]


@pytest.fixture(scope="module")
def whole(folders, ranking_encoder):
    with Index.open(folders[0], ranking_encoder) as index:
        yield index


@pytest.fixture(scope="module")
def split(folders, ranking_encoder):
    with Index.open(folders[1:], ranking_encoder) as index:
        yield index


@pytest.fixture
def twins(tmp_path, ranking_encoder, monkeypatch):
    """The indexes a and b, which both have a document called news."""
    monkeypatch.chdir(tmp_path)
    for name, text in (("a", "The ferry lost power."), ("b", "The ferry fare goes up.")):
        with Index.create(name, ranking_encoder) as index:
            index.add([Document("news", text), Document(f"only-{name}", "A pump.")])
    with Index.open(["a", "./b", "a/"], ranking_encoder) as index:
        yield index


def assert_alike(ours, theirs, tolerance=1e-3):
    assert ours
    assert [hit.score for hit in ours] == pytest.approx([h.score for h in theirs], abs=tolerance)
    ours, theirs = ([h for h in hits if h.score > hits[-1].score + 0.01] for hits in (ours, theirs))
    assert {hit.id: [p.text for p in hit.passages] for hit in ours} == {
        hit.id: [p.text for p in hit.passages] for hit in theirs
    }


@every_mode
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": None},
        {"unit": "passage", "budget": 150},
        {"where": "f1 = 1 or f2 = 0"},
        {"phrase": "pump", "among": [f"{part}-{n}" for part in range(3) for n in range(6)]},
        {"min_similarity": 0.0},
    ],
)
def test_the_parts_give_the_hits_of_the_whole(whole, split, folders, mode, options):
    hits = split.search(QUERY, mode=mode, **options)

    # The rankers' IDF counts a deleted document only where there are several indexes.
    tolerance = 0.1 if mode == "knrm" else 1e-3
    assert_alike(hits, whole.search(QUERY, mode=mode, **options), tolerance)
    assert all(hit.index == folders[1 + int(hit.id[0])] for hit in hits)


def test_listings_likeness_and_facts_are_those_of_the_whole(whole, split):
    assert [hit.id for hit in split.search(k=None)] == [hit.id for hit in whole.search(k=None)]
    assert_alike(split.similar("1-2"), whole.similar("1-2"))
    assert (len(split), "2-5" in split, split.get("2-3")) == (len(whole), True, None)
    assert split.get("2-5") == whole.get("2-5")
    assert set(split.field_values("f1")) == set(whole.field_values("f1"))
    for name in ("documents", "passages", "tokens", "fields", "pending"):
        assert split.info()[name] == whole.info()[name]
    assert whole.search(QUERY)[0].index is None


@every_mode
def test_an_explanation_adds_up_to_the_score(split, mode):
    for hit in split.search(QUERY, 3, mode=mode):
        assert split.explain(QUERY, hit.id, mode=mode).score == pytest.approx(hit.score, abs=1e-4)


def test_more_indexes_bring_no_more_candidates(split, monkeypatch):
    monkeypatch.setattr(candidates, "LIST_DEPTH", 2)
    options = SearchOptions(k=1, mode="hybrid")
    with split.shards.searching([QUERY], Selection.of(options), dense=True) as (shards, asked):
        request, ranked = pipeline.rank(shards, asked[0], options, None)
        assert len(shards.candidates(request)) > len(ranked)
    assert ranked.listed.sum(axis=0).tolist() == [2, 2, 2]


@every_mode
def test_all_that_passes_to_and_from_a_shard_is_plain_data(split, mode, monkeypatch):
    def copied(value):
        return pickle.loads(pickle.dumps(value))

    class Distant:
        def __init__(self, *arguments):
            self.shard = ViewShard(*arguments)

        def __getattr__(self, name):
            return lambda *arguments: copied(getattr(self.shard, name)(*copied(arguments)))

    def ask():
        hits = split.search(QUERY, mode=mode)
        return hits, split.explain(QUERY, hits[0].id, mode=mode), split.similar("0-1")

    expected = ask()
    monkeypatch.setattr(group, "ViewShard", Distant)

    assert ask() == expected


def test_a_field_is_unknown_only_if_no_index_has_it(split, caplog):
    assert split.search(QUERY, where="f1 = 1")
    assert not caplog.text
    assert not split.search(QUERY, where="f11 = 1")
    assert caplog.messages == split.shards.filter_warnings("f11 = 1")
    assert "Did you mean 'f1'" in caplog.text


def test_an_id_in_two_indexes_is_two_documents(twins):
    hits = twins.search("ferry", mode="bm25")

    assert sorted((hit.id, hit.index) for hit in hits) == [("news", "./b"), ("news", "a")]
    for hit in hits:
        assert twins.get("news", index=hit.index).text == hit.passages[0].text
        explained = twins.explain("ferry", "news", mode="bm25", index=hit.index)
        assert explained.score == pytest.approx(hit.score)
    assert [hit.index for hit in twins.similar("news", index="a") if hit.id == "news"] == ["./b"]
    assert twins.get("only-a", index="./b") is None
    with pytest.raises(InputError, match=r"'a' and '\./b' each have a document 'news'"):
        twins.get("news")
    with pytest.raises(InputError, match="no open index is named 'c'"):
        twins.get("news", index="c")


def test_several_indexes_are_for_searching_only(twins):
    for change in (lambda: twins.add([Document("new", "text")]), lambda: twins.delete("news")):
        with pytest.raises(ConfigError, match="can only be searched"):
            change()
    for folders in ([], [3], None):
        with pytest.raises(InputError, match="a list of such folders"):
            Index.open(folders)


def test_a_trained_ranker_counts_only_if_every_index_has_it(twins):
    def train(folder):
        with Index.open(folder) as index, index.shards.head.store.transaction() as transaction:
            transaction.set(Setting.TRAINED_RANKER, fusion.as_ranker().to_json())

    before = twins.search("ferry")
    train("a")
    assert twins.search("ferry") == before
    train("b")
    fused = [pytest.approx(hit.score) for hit in twins.search("ferry", mode="hybrid")]
    assert [hit.score for hit in twins.search("ferry")] == fused


def test_indexes_that_cannot_be_compared_are_refused_by_name(twins, ranking_folder):
    Index.create("walked", Encoder.load(ranking_folder, device="cpu", memory_length=8)).close()
    with pytest.raises(ModelError, match=r"^walked cannot .* with a: .* memory_length 8, not 16"):
        Index.open(["a", "b", "walked"])

    Index.create("b", language="french").close()
    for attempt in (lambda: Index.open(["a", "./b"]), lambda: twins.search("ferry")):
        with pytest.raises(InputError, match=r"^\./b cannot .* with a: its language is french"):
            attempt()

    model = Index.open("a").shards.head.model
    other = replace(model, name="other", identity="1", fingerprint="2")
    with pytest.raises(ModelError, match=r"^c cannot .* built with the model other"):
        group.require_one_model({"a": model, "c": other})


def test_the_commands_search_every_index_that_is_named(twins, cli):
    both = ("--index", "a", "--index", "./b", "--mode", "bm25")
    Path("queries.tsv").write_text("q1\tferry fare\n")

    assert cli("search", "fare", *both).stdout.startswith("1. [./b] news")
    hits = json.loads(cli("search", "ferry power", *both, "--json").stdout)
    assert [hit["index"] for hit in hits] == ["a", "./b"]
    rows = csv.DictReader(cli("search", "ferry power", *both, "--csv").stdout.splitlines())
    assert [row["index"] for row in rows] == ["a", "./b"]
    assert "[./b] news" in cli("search", "--like", "news", *both[:4]).stdout
    cli("run", "queries.tsv", "--output", "run", *both)
    assert [line.split()[2] for line in Path("run").read_text().splitlines()] == ["news"]
    assert (
        "missing holds no index" in cli("search", "x", *both, "--index", "missing", status=1).stderr
    )


def test_a_run_has_k_documents_though_indexes_share_ids(cli, tiny_encoder):
    for folder in "ab":
        with Index.create(folder, tiny_encoder) as index:
            index.add([Document(f"{n}", "ferry " + "fare " * n) for n in range(6)], words_only=True)
    Path("queries.tsv").write_text("q1\tferry\n")

    cli("run", "queries.tsv", "--output=run", "--index=a", "--index=b", "--mode=bm25", "-k", "4")

    assert [line.split()[2] for line in Path("run").read_text().splitlines()] == list("0123")


def test_a_command_for_one_index_refuses_two(twins, cli):
    said = cli("delete", "news", "--index", "a", "--index", "b", status=2).stderr

    assert "delete takes one --index" in said
    with Index.open("a") as a, Index.open("b") as b:
        assert ("news" in a, "news" in b) == (True, True)
