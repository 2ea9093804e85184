import json
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from xlnet_retrieval import (
    Document,
    Index,
    InputError,
    StorageError,
    evaluate,
    train_ranker,
    write_run,
)
from xlnet_retrieval.cli import main
from xlnet_retrieval.evaluation import read_run
from xlnet_retrieval.evaluation.runs import ranking
from xlnet_retrieval.index.folder import write_lock
from xlnet_retrieval.index.runs import only_in
from xlnet_retrieval.records import RankerWeights
from xlnet_retrieval.search.plain_features import plain_features, query_vectors
from xlnet_retrieval.search.rankers import Training
from xlnet_retrieval.storage.store import STORE_FILE
from xlnet_retrieval.train.ranker.fit import CandidateList, balanced, fit_ranker, hinge_loss

NAMES = [f"f{n}" for n in range(12)]
WORDS = "ferry pump wall tide lamp bread harbour engine council keeper storm valve".split()  # noqa: SIM905
# These judges want the document that names a word once, not the one that dwells on it.
DOCUMENTS = [
    Document(id=f"{word} {kind}", text=" ".join([word] * times + ["on the quay"] * (7 - times)))
    for word in WORDS
    for kind, times in (("once", 1), ("often", 6))
]
QUERIES = {f"q{n}": word for n, word in enumerate(WORDS)}
QRELS = {name: {f"{word} once": 1} for name, word in QUERIES.items()}
# A trained ranker as format 1 stores it. Never change it. It turns the fused order round.
# The keys are those of "ferry" and "pump".
FORMAT_1 = {
    "trained_ranker": """{"format_version": 1, "features": {"document_bm25": [-0.25, -0.4],
        "window_bm25": [-0.25, -0.4], "dense": [-0.5, -0.2]}}""",
    "ranker_training": """{"format_version": 1, "folds": [
        {"format_version": 1, "features": {"document_bm25": [-1.0, -1.0]}},
        {"format_version": 1, "features": {"document_bm25": [1.0, 1.0]}}],
        "held_out_in": {"e9087d0b20d80d3e": 0, "0b203c464bb32a27": 1}}""",
}


@pytest.fixture
def index(tiny_encoder, tmp_path):
    with Index.create(tmp_path / "xlnet-index", tiny_encoder) as index:
        index.add(DOCUMENTS)
        yield index


@pytest.fixture
def command(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.tsv").write_text("".join(f"{n}\t{text}\n" for n, text in QUERIES.items()))
    (tmp_path / "qrels").write_text("".join(f"{n} 0 {w}%20once 1\n" for n, w in QUERIES.items()))
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def searched(index):
    return {n: {hit.id: hit.score for hit in index.search(text)} for n, text in QUERIES.items()}


def store_settings(folder, settings):
    with closing(sqlite3.connect(folder / "xlnet-index" / STORE_FILE)) as store, store:
        store.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", settings.items())


def test_a_trained_ranker_of_format_1_scores_warns_and_keeps_its_folds(index, command, tmp_path):
    fused = index.search("ferry", 20, mode="hybrid")
    # It negates the three signals that there were, and knows nothing of the fourth.
    feedback = {h.id: index.explain("ferry", h.id, mode="hybrid").signals[3].added for h in fused}
    store_settings(tmp_path, FORMAT_1)

    assert {hit.id: hit.score for hit in index.search("ferry", 20)} == pytest.approx(
        {hit.id: feedback[hit.id] - hit.score for hit in fused}
    )
    assert (index.info()["default_mode"], index.info()["ranker_queries"]) == ("knrm", 2)
    assert "trained on 2 of these 12 queries" in command("run q.tsv --output a.run").stderr
    with index.shards.head.store.snapshot() as snapshot:
        training = Training.read(snapshot)
    assert training.blind_to(" Pump").features == {"document_bm25": (1.0, 1.0)}
    assert training.blind_to("wall") is None


@pytest.mark.parametrize("newer", ['{"format_version": 1, "folds"', '{"format_version": 1, "feat'])
def test_a_ranker_of_a_newer_format_is_refused(command, tmp_path, newer):
    stored = FORMAT_1["ranker_training"].replace(newer, newer.replace("1", "2"))
    store_settings(tmp_path, {"ranker_training": stored})

    result = command("run q.tsv --output a.run")

    assert (result.exit_code, "newer xlnet-retrieval" in result.stderr) == (1, True)


def test_a_better_ranker_is_stored_and_other_readers_take_it_up(index, tiny_encoder, tmp_path):
    with Index.open(tmp_path / "xlnet-index", tiny_encoder) as reader:
        before = evaluate(searched(reader), QRELS)["ndcg@20"]

        report = train_ranker(index, QUERIES, QRELS, folds=3)

        assert report.stored
        assert '"judgments": "' in (tmp_path / "xlnet-index" / "ranker-provenance.json").read_text()
        assert report.before == pytest.approx(before)
        assert report.after == pytest.approx(evaluate(report.run, QRELS)["ndcg@20"])
        assert min(report.after, evaluate(searched(reader), QRELS)["ndcg@20"]) > before + 0.15
        assert reader.info()["ranker_queries"] == len(QUERIES)


def test_a_sharded_index_is_trained_as_one(tiny_encoder, tmp_path):
    with Index.create(tmp_path / "sharded", tiny_encoder, shards=2) as sharded:
        sharded.add(DOCUMENTS)
        before = evaluate(searched(sharded), QRELS)["ndcg@20"]

        report = train_ranker(sharded, QUERIES, QRELS, folds=3)

        assert (report.stored, report.queries) == (True, len(QUERIES))
        assert evaluate(searched(sharded), QRELS)["ndcg@20"] > before + 0.15
        assert sharded.info()["ranker_queries"] == len(QUERIES)


def test_training_again_is_measured_against_folds_that_never_saw_the_query(index):
    first = train_ranker(index, QUERIES, QRELS, folds=3)
    ranked = searched(index)

    again = train_ranker(index, QUERIES, QRELS, folds=3)

    assert (again.before, again.stored) == (first.after, False)
    assert searched(index) == ranked


def test_a_query_s_own_judgments_do_not_shape_its_held_out_ranking(index):
    options = {"folds": 3, "store": False}

    run = train_ranker(index, QUERIES, QRELS, **options).run
    other = train_ranker(index, QUERIES, QRELS | {"q0": {"ferry often": 3}}, **options).run

    assert other["q0"] == run["q0"]
    assert other != run
    assert index.info()["ranker_queries"] == 0


def lists_with(signal, feature=3, count=200):
    rng, grades = np.random.default_rng(0), (np.arange(10) < 2).astype(int)
    hint = signal * np.outer(grades, np.arange(len(NAMES)) == feature)
    return [CandidateList(rng.normal(size=hint.shape) + hint, grades, 0.5) for _ in range(count)]


@pytest.mark.parametrize(("signal", "learned"), [(2.0, True), (0.0, False)])
def test_the_fit_learns_a_signal_and_stays_put_on_noise(signal, learned):
    weights = fit_ranker(lists_with(signal), NAMES).matrix(NAMES)[:, 0]

    assert (weights[3] > 1) == learned
    assert abs(np.delete(weights, 3)).max() < 0.35


def test_on_pairs_the_fit_is_scikit_learn_s_logistic_regression():
    rng = np.random.default_rng(0)
    gaps = rng.normal(size=(300, len(NAMES))) + 0.3
    lists = [CandidateList(np.stack([gap, 0 * gap]), np.array([1, 0]), 0.5) for gap in gaps]
    theirs = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8)
    theirs.fit(np.concatenate([gaps, -gaps]), [1] * 300 + [0] * 300)

    ours = fit_ranker(lists, NAMES, penalty=0).matrix(NAMES)

    np.testing.assert_allclose(ours.mean(axis=1), theirs.coef_[0], atol=2e-3)


def test_a_strong_penalty_keeps_the_starting_weights():
    start = RankerWeights({"f0": (2.0, -1.0)})

    fitted = fit_ranker(lists_with(2.0), NAMES, start, penalty=1000)

    np.testing.assert_allclose(fitted.matrix(NAMES), start.matrix(NAMES), atol=0.01)


def test_a_small_collection_counts_as_much_as_a_large_one():
    small, large = lists_with(2.0, feature=0, count=40), lists_with(2.0, feature=1, count=400)

    alike = fit_ranker(balanced([small, large]), NAMES, penalty=0.05).matrix(NAMES)[:, 0]
    pooled = fit_ranker(small + large, NAMES, penalty=0.05).matrix(NAMES)[:, 0]

    assert alike[0] == pytest.approx(alike[1], rel=0.25)
    assert pooled[0] < 0.3 * pooled[1]


def test_the_hinge_loss_is_torch_s_over_the_ordered_pairs():
    scores = torch.tensor([[0.3, -0.2, 2.0, 9.0]])
    better, worse = scores[0, [0, 0, 2]].tanh(), scores[0, [1, 2, 1]].tanh()

    ours = hinge_loss(scores, torch.tensor([[2, 0, 1, torch.nan]]))

    theirs = torch.nn.functional.margin_ranking_loss(better, worse, torch.ones(3), margin=1)
    torch.testing.assert_close(ours[0], theirs)


def test_plain_features_follow_the_paper_s_formula(tiny_encoder):
    text = " ".join(random.Random(0).choices(WORDS, k=400))  # several blocks
    query, document = (tiny_encoder.embed_tokens(t).vectors for t in ("ferry engine", text))
    means, widths = np.r_[1, np.arange(0.9, -1, -0.2)], np.r_[1e-3, [0.1] * 10]
    kernels = np.exp(-(((query @ document.T)[..., None] - means) ** 2) / (2 * widths**2))
    engine = tiny_encoder.engine

    vectors = [torch.ones(2, 32), query_vectors(engine, "ferry engine")]
    features = plain_features(engine, Document(id="d", text=text), vectors)

    expected = 0.01 * np.log(kernels.sum(axis=1).clip(1e-10)).sum(axis=0)
    np.testing.assert_allclose(features[1], expected, atol=1e-4)


def test_a_stored_plain_ranker_scores_a_search_as_it_was_trained(index):
    given = {name: {f"{w} often": 2.0, f"{w} once": 1.0} for name, w in QUERIES.items()}

    report = train_ranker(index, QUERIES, QRELS, folds=3, plain=True, rerank=given)

    assert report.stored
    firsts = [index.search(w, among=given[name])[0].id for name, w in QUERIES.items()]
    assert sum(name.endswith("once") for name in firsts) >= 10


@pytest.mark.parametrize("plain", [False, True])
def test_a_reranked_run_is_the_baseline(index, plain):
    given = {name: {f"{w} once": 2.0, f"{w} often": 1.0} for name, w in QUERIES.items()}

    report = train_ranker(index, QUERIES, QRELS, folds=3, plain=plain, rerank=given)

    assert report.before == evaluate(given, QRELS)["ndcg@20"] == 1
    assert report.current < report.after and report.p > 0.4 and not report.stored


def test_too_few_queries_for_the_folds_are_counted_and_named(index):
    with pytest.raises(
        InputError, match=r"only 3 judged queries .*'q0'.* 5 folds need at least 10"
    ):
        train_ranker(index, QUERIES, {name: QRELS[name] for name in ("q0", "q1", "q2")})


def test_one_text_under_many_ids_is_too_few_for_the_folds(index):
    texts = dict(zip(QUERIES, ["caf\u00e9 ferry", "Cafe\u0301  ferry"] * 6, strict=True))

    with pytest.raises(InputError, match="only 1 judged"):
        train_ranker(index, texts, QRELS, folds=2)


def test_an_index_that_cannot_take_the_ranker_is_refused_before_training(index, tmp_path):
    with write_lock(tmp_path / "xlnet-index"):
        with pytest.raises(StorageError, match="another program"):
            train_ranker(index, QUERIES, QRELS, progress=lambda *_: pytest.fail("it trained"))
        assert train_ranker(index, QUERIES, QRELS, folds=2, store=False).queries == len(QUERIES)


def test_the_command_reports_writes_the_run_and_makes_run_warn(command):
    quiet = command("run q.tsv --output a.run")

    result = command("train-ranker --queries q.tsv --qrels qrels --folds 3 --output-run cv --json")

    assert json.loads(result.stdout)["after"] == pytest.approx(evaluate("cv", "qrels")["ndcg@20"])
    assert "trained on" not in quiet.stderr
    assert "trained on 12 of these 12 queries" in command("run q.tsv --output a.run").stderr
    assert (
        "is an input"
        in command("train-ranker --queries q.tsv --qrels qrels --output-run qrels").stderr
    )


@pytest.mark.parametrize("mode", ["bm25", "dense", "knrm"])
def test_reranking_keeps_just_the_run_s_best_and_puts_unknown_ones_last(command, mode):
    order = ["lost", "pump once", "tide often", "ferry often", "ferry once"]
    write_run("given.run", {"q0": [(name, 9 - place) for place, name in enumerate(order)]})

    result = command(f"run q.tsv --rerank given.run -k 4 --mode {mode} --output new.run")

    (new,) = map(ranking, read_run("new.run").values())
    assert sorted(new) == sorted(order[:4])
    assert (new[0], new[-1]) == ("ferry often", "lost")
    assert "1 of its 4 candidates are not in the index (such as 'lost')" in result.stderr


@pytest.mark.parametrize("mode", ["bm25", "knrm"])
@pytest.mark.parametrize("kept", ["--phrase=pump", "--where=id>'p'"])
def test_reranking_leaves_out_what_a_filter_refuses(command, mode, kept):
    write_run("given.run", {"q0": {"lost": 4, "ferry once": 3, "pump once": 2, "pump often": 1}})

    command(f"run q.tsv --rerank given.run --mode {mode} {kept} --output new.run")

    assert read_run("new.run")["q0"].keys() == {"pump once", "pump often"}


def test_only_finds_an_id_that_the_run_did_not_encode(tmp_path):
    (tmp_path / "a.run").write_text("1 Q0 http://a.test/old%20pier 1 2.0 other\n")
    pages = [Document(f"http://a.test/{name}%20pier", "text") for name in ("old", "new")]

    assert list(only_in(tmp_path / "a.run", pages)) == pages[:1]
    with pytest.raises(InputError, match="lists no documents"):
        next(only_in({}, pages))


def test_index_only_encodes_a_run_s_documents(command, tiny_folder, tmp_path):
    lines = (json.dumps({"id": d.id, "text": d.text}) for d in DOCUMENTS)
    (tmp_path / "c.jsonl").write_text("\n".join(lines))
    write_run("given.run", {"q0": [("pump once", 3), ("lost", 2), ("tide once", 1)]})
    write_run("other.run", {"q0": [("lost", 1)]})

    result = command(
        f"index c.jsonl --only given.run --only-depth 2 --index i --model {tiny_folder}"
    )

    assert "1 of its 2 documents are not in the corpus (such as 'lost')" in result.stderr
    assert "i holds 1 document." in result.stderr
    assert "ids must match" in command("index c.jsonl --only other.run --index j").stderr
    assert not (tmp_path / "j").exists()
