"""Queries that are taken out of the text, and the verdict on those that are held out."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Document, Encoder, Index, evaluate, finetune, read_corpus, read_queries
from xlnet_retrieval.devices import CPU
from xlnet_retrieval.encoder.backends.relations import FIXING_SCALE
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.encoder.head import Output
from xlnet_retrieval.evaluation import read_qrels
from xlnet_retrieval.model.checkpoint import assemble
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.train.finetuning.batches import PairBatch
from xlnet_retrieval.train.finetuning.data import training_data
from xlnet_retrieval.train.finetuning.models import contrastive_loss
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.finetuning.verdict import announce
from xlnet_retrieval.train.judgments import Judged

CORPUS = DEMO / "corpus"
QUICK = {"steps": 1, "batch_size": 4, "window_passages": 1, "held_out_queries": 8}
MACHINE = {"device": "cpu", "precision": "fp32"}


@pytest.fixture(autouse=True)
def _log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("xlnet_retrieval"), "handlers", [])
    caplog.set_level(logging.INFO, "xlnet_retrieval")


@pytest.fixture(scope="module")
def source(tiny_encoder):
    """A model with pins, a fixed attention bias, a query prefix and an output projection."""
    bundle, rng = tiny_encoder.engine.bundle, np.random.default_rng(0)
    weights = dict(bundle.model.state_dict())
    for name, weight in weights.items():
        if name.endswith(("r_r_bias", "r_s_bias")):
            weights[name] = FIXING_SCALE * (1 + weight.abs())
        elif name.endswith(("rel_attn.r", "seg_embed")):
            weights[name] = weight / FIXING_SCALE
    model = assemble(replace(bundle.model.config, clamp_len=20), weights, DEMO)
    output = Output(*(0.1 * rng.normal(size=s).astype("f4") for s in ((32, 8), 8)), np.array(True))
    return replace(
        bundle,
        weights=Weights.of(model),
        weights_digest="a model of this test",
        walk=replace(bundle.walk, pinned_length=8, part_length=400, query_prefix="ask:"),
        head=replace(bundle.head, output=output),
    )


def holds(text, part):
    return f" {' '.join(map(str, part))} " in f" {' '.join(map(str, text))} "


@pytest.mark.parametrize("count", [1, 3, 30])
def test_no_held_out_sentence_is_trained_on_or_left_in_what_is_searched(source, count):
    text = " ".join(dict.fromkeys(PROSE[:9000].split()))  # so that no run of words comes twice
    step = len(text) // count
    documents = [Document(str(n), text[n * step : (n + 1) * step]) for n in range(count)]
    settings = FinetuneSettings(window_passages=2)

    data = training_data(documents, None, source, settings)
    batches, _ = data.batches({}, source, settings)

    drawn = [batches.draw(np.random.default_rng(seed)) for seed in range(8)]
    seen = np.concatenate([ids for b in drawn for ids in (*b.windows, *b.queries, *b.pins)])
    held = [window.held_out.ids for window in data.windows if window.held_out]
    assert len(held) == len(data.held_out.queries) >= 10
    assert not any(holds(seen, ids) for ids in held)
    assert not any(q in d.text for q in data.held_out.queries.values() for d in data.searched)
    assert all(b.positive.any(axis=1).all() and not (b.positive | b.ignored).all() for b in drawn)


def test_a_title_that_is_asked_is_neither_read_nor_pinned(source):
    title = "zz qq zz qq"
    documents = [Document(str(n), PROSE[300 * n :][:300], title=title) for n in range(8)]
    settings, ids = FinetuneSettings(window_queries=1), source.tokenizer.encode(title).ids
    batches, _ = training_data(documents, None, source, settings).batches({}, source, settings)

    outcomes = set()
    for batch in (batches.draw(np.random.default_rng(seed)) for seed in range(5)):
        ends = np.cumsum(list(map(len, batch.windows)))
        for query, positive in zip(batch.queries, batch.positive, strict=True):
            at = np.searchsorted(ends, np.cumsum(batch.passage_lengths)[positive.argmax()])
            shown = (holds(batch.windows[at], ids), holds(batch.pins[at], ids[:4]))
            outcomes.add((np.array_equal(query, ids), *shown))

    assert outcomes == {(True, False, False), (False, True, True)}


def test_the_loss_is_that_of_the_vectors_that_the_changed_model_gives(source):
    torch.manual_seed(0)
    documents = [Document(str(n), PROSE[900 * n :][:120], title="The tide") for n in range(2)]
    plans = [Engine(source, CPU, "fp32").plan(document) for document in documents]
    queries = [source.tokenizer.encode("the ferry").ids]
    lengths = [length for plan in plans for length in np.diff(plan.bounds).tolist()]
    first = np.arange(len(lengths))[None] == 0
    windows, pins = [plan.ids for plan in plans], [plan.pins[0] for plan in plans]
    batch = PairBatch(windows, lengths, queries, first, first & False, pins=pins)
    words = np.concatenate([*windows, *queries])
    contrast = contrastive_loss(source, FinetuneSettings(weights="lora", rank=2), words)
    for value in contrast.values:
        value.data += 0.02 * torch.randn_like(value)

    (loss,) = contrast.query_losses(batch).tolist()

    weights = {name: weight.detach() for name, weight in contrast.weights().items()}
    plain = replace(source.head, mean=0 * source.head.mean, deviation=source.head.deviation**0)
    changed = Weights.of(assemble(source.model.config, weights, DEMO))
    bundle = replace(source, weights=changed, weights_digest="changed by this test", head=plain)
    engine = Engine(bundle, CPU, "fp32")
    passages = np.concatenate([pooled.vectors for pooled in engine.read(documents)])
    scores = torch.tensor(20 * passages @ engine.encode_query("the ferry").vector)
    assert loss == pytest.approx(-float(scores.log_softmax(0)[0]), abs=1e-3)
    assert not [key for key in contrast.changes() if "r_r_bias" in key or "seg_embed" in key]


def test_one_query_under_two_ids_is_never_on_both_sides(source):
    queries = {f"q{n}": f"word {n % 10}" for n in range(20)}
    judged = Judged(queries, {name: {"a": 1} for name in queries})
    mined = {name: {"answers": [("a", 0, 50)], "negatives": []} for name in queries}
    settings = FinetuneSettings(own_share=0)

    data = training_data([Document("a", PROSE[:3000])], judged, source, settings)
    batch = data.batches(mined, source, settings)[0].draw(np.random.default_rng(0))

    held = {tuple(source.tokenizer.encode(text).ids) for text in data.held_out.queries.values()}
    assert (len(data.held_out.queries), len(held)) == (4, 2)
    assert not held & set(map(tuple, batch.queries))


def test_before_and_after_are_what_a_user_would_measure(tiny_folder, tmp_path):
    queries, qrels = read_queries(DEMO / "queries.tsv"), read_qrels(DEMO / "qrels.txt")
    labels = {"queries": queries, "qrels": qrels}
    settings = QUICK | {"steps": 3, "learning_rate": 0.05}

    metrics = finetune(CORPUS, tmp_path / "m", model=tiny_folder, settings=settings, **labels)

    held = json.loads((tmp_path / "m" / "training" / "mined.json").read_text())["before"]
    assert metrics["held_out_queries"] == len(held) == 3
    assert metrics["ndcg_before"] != metrics["ndcg_after"]
    for name, model in (("before", tiny_folder), ("after", tmp_path / "m")):
        with Index.create(tmp_path / name, Encoder.load(model)) as index:
            index.add(read_corpus(CORPUS))
            run = {q: {h.id: h.score for h in index.search(queries[q], mode="dense")} for q in held}
        measured = evaluate(run, {q: qrels[q] for q in held})["ndcg@20"]
        assert metrics[f"ndcg_{name}"] == pytest.approx(measured)


def test_a_run_on_one_document_that_learns_nothing_is_warned_of(tiny_folder, tmp_path, caplog):
    options = {"model": tiny_folder, "settings": QUICK | {"learning_rate": 1e-12}, **MACHINE}

    first = finetune(CORPUS / "ferry-inquiry.txt", tmp_path, **options)
    again = finetune(CORPUS / "ferry-inquiry.txt", tmp_path, **options)

    assert first == again
    assert first["ndcg_after"] == first["ndcg_before"] < 1
    assert caplog.text.count("the tuned model is no better") == 2
    assert caplog.text.count("Searching with the tuned model") == 1
    assert not list(tmp_path.glob("training/index-*"))


@pytest.mark.parametrize(
    ("after", "p", "shown", "warning"),
    [
        (0.4, 0.01, "p = 0.010", "no better"),
        (0.6, 0.3, "p = 0.300", "chance"),
        (0.6, 0.01, "p = 0.010", None),
        (0.6, 0.0001, "p < 0.001", None),
    ],
)
def test_only_a_clear_gain_goes_without_a_warning(caplog, after, p, shown, warning):
    metrics = {"held_out_queries": 9, "ndcg_before": 0.5, "ndcg_after": after, "ndcg_p": p}

    announce(metrics, "old", judged=True)

    assert f"9 held-out queries: 0.500 before, {after:.3f} after ({shown})" in caplog.text
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in message for message in warnings] == ([True] if warning else [])
