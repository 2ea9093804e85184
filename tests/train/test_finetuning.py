import json
import logging
import os
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tiny_models import DEMO, PROSE
from torch.func import functional_call

from xlnet_retrieval import ConfigError, Document, Encoder, InputError, finetune
from xlnet_retrieval.cli import main
from xlnet_retrieval.encoder.backends import packed
from xlnet_retrieval.encoder.bundle import load_bundle, save_bundle
from xlnet_retrieval.model.donor import with_changes
from xlnet_retrieval.ranking import fusion
from xlnet_retrieval.train.finetuning import walk as walking
from xlnet_retrieval.train.finetuning.batches import Batches
from xlnet_retrieval.train.finetuning.models import starting_model
from xlnet_retrieval.train.finetuning.objective import ContrastiveLoss
from xlnet_retrieval.train.finetuning.questions import Question, Tokenised, TokenSpan
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings

CORPUS, QUERIES, QRELS = DEMO / "corpus", DEMO / "queries.tsv", DEMO / "qrels.txt"
QUICK = {"steps": 4, "batch_size": 4, "window_passages": 2, "checkpoint_every": 2}
QUICK["held_out_queries"] = 0  # judging the result has tests of its own


def walk_of(encoder, int8=False):
    bundle = encoder.engine.bundle
    ending = (bundle.tokenizer.sep_id, bundle.tokenizer.cls_id)
    return walking.TrainableWalk(starting_model(bundle), bundle.walk, ending, int8)


@pytest.mark.parametrize("memory", [0, 10, 40])
def test_training_sees_the_vectors_that_the_encoder_gives(tiny_folder, monkeypatch, memory):
    monkeypatch.setattr(packed, "CPU_BLOCK_TOKENS", 60)  # so that memory crosses blocks
    encoder = Encoder.load(tiny_folder, segment_length=16, memory_length=memory, layer=2)
    engine = encoder.engine
    texts = [engine.tokenizer.encode(text).ids for text in (PROSE[:400], "tide", PROSE[500:620])]

    states = walk_of(encoder).reader({})(texts)

    expected = torch.cat([torch.from_numpy(engine.token_states(ids)) for ids in texts])
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)


def test_gradients_reach_the_segment_before_through_memory(tiny_encoder):
    walk = walk_of(tiny_encoder)
    shift = torch.zeros_like(walk.model.word_embedding.weight, requires_grad=True)

    read = walk.reader({"word_embedding.weight:shift": shift})
    read([np.arange(20, 52)])[16:, 0].sum().backward()

    assert shift.grad[20:36].abs().sum(dim=1).min() > 0


@pytest.mark.parametrize(("int8", "least"), [(False, 0.9999), (True, 0.98)])
def test_low_rank_changes_beside_their_maps_act_and_learn_as_merged_ones(tiny_encoder, int8, least):
    torch.manual_seed(0)
    contrast = ContrastiveLoss(
        walk_of(tiny_encoder, int8), FinetuneSettings(weights="lora", rank=2)
    )
    for value in contrast.values:
        value.data += 0.02 * torch.randn_like(value)
    ids, model = np.arange(20, 34), contrast.walk.model
    bundle, pull = tiny_encoder.engine.bundle, torch.randn(14, model.config.d_model)
    row = torch.tensor([[*ids, bundle.tokenizer.sep_id, bundle.tokenizer.cls_id]])
    segments = torch.tensor([[bundle.walk.text_segment] * 15 + [2]])
    weights = with_changes(model.state_dict(), contrast.changes())

    beside = contrast.walk.reader(contrast.changes())([ids])
    merged = functional_call(model.eval(), weights, (row,), {"segments": segments}).content[0, :-2]

    gradients = [
        torch.cat([g.flatten() for g in torch.autograd.grad((s * pull).sum(), [*contrast.values])])
        for s in (beside, merged)
    ]
    assert torch.cosine_similarity(beside, merged).min() > least
    assert torch.cosine_similarity(*gradients, dim=0) > least


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_rates_fall_layer_by_layer(tiny_encoder, weights):
    settings = FinetuneSettings(weights=weights, learning_rate=1.0, layer_decay=0.5)
    contrast = ContrastiveLoss(walk_of(tiny_encoder), settings)

    rates = {id(p): group["lr"] for group in contrast.parameter_groups() for p in group["params"]}

    rate = {key: rates[id(value)] for key, value in contrast.changes().items()}
    assert [rate[f"layer.{n}.ff.layer_1.bias:shift"] for n in range(3)] == [0.25, 0.5, 1]
    assert rate["layer.2.rel_attn.seg_embed:shift"] == 10
    assert rate.get("word_embedding.weight:shift") == (0.125 if weights == "full" else None)


def test_norms_and_biases_do_not_decay(tiny_encoder):
    contrast = ContrastiveLoss(
        walk_of(tiny_encoder), FinetuneSettings(weights="full", weight_decay=0.5)
    )

    decays = {id(p): g["weight_decay"] for g in contrast.parameter_groups() for p in g["params"]}

    names = ("ff.layer_1.weight", "ff.layer_1.bias", "ff.layer_norm.weight", "rel_attn.r_w_bias")
    assert [decays[id(contrast.changes()[f"layer.0.{n}:shift"])] for n in names] == [0.5, 0, 0, 0]


@pytest.mark.parametrize("seed", range(30))
def test_a_query_s_positives_hold_its_answer_and_its_documents_are_never_negatives(seed):
    rng = np.random.default_rng(seed)
    # A token's id says where it stands: document * 1000 + place.
    texts = [Tokenised(n * 1000 + np.arange(rng.integers(1, 90)), n % 2) for n in range(6)]

    def span(n):
        start = int(rng.integers(len(texts[n].ids)))
        return TokenSpan(n, start, min(len(texts[n].ids), start + int(rng.integers(1, 40))))

    judged = [
        Question(np.array([-n - 1]), span(n), frozenset([n, 3]), (span(5),)) for n in range(3)
    ]
    settings = FinetuneSettings(batch_size=12, window_passages=int(rng.integers(1, 4)))

    batch = Batches(texts, range(6), judged, settings, 8).draw(rng)

    passages = np.split(np.concatenate(batch.windows), np.cumsum(batch.passage_lengths)[:-1])
    owners = np.array([passage[0] // 1000 for passage in passages])
    for ids, positive, ignored in zip(batch.queries, batch.positive, batch.ignored, strict=True):
        question = judged[-ids[0] - 1] if ids[0] < 0 else None
        relevant = question.relevant if question else {ids[0] // 1000}
        assert positive.any()
        assert ((positive | ignored) == np.isin(owners, list(relevant))).all()
        if question:
            document, start, end = question.answer
            answer = texts[document].ids[start:end]
            assert all(np.isin(passages[at], answer).any() for at in np.flatnonzero(positive))


@pytest.mark.parametrize(("share", "times"), [(0.0, 2), (1.0, 1)])
def test_a_query_word_that_was_just_said_is_left_to_memory(share, times):
    name, other, filler = 900, 901, np.tile(np.arange(200), 3)
    ids = np.array([1, name, *range(2, 8), 8, 9, 10, name, other, 1, 11, 12])
    question = Question(np.array([name, other, 1]), TokenSpan(0, 11, 16), frozenset([0]))
    settings = FinetuneSettings(batch_size=2, window_passages=2, hidden_share=share)

    batches = Batches([Tokenised(ids, 0), Tokenised(filler, 0)], [], [question], settings, 8)
    batch = batches.draw(np.random.default_rng(0))

    window = batch.windows[0].tolist()
    # Common words stay, and so does a word that memory could not supply.
    assert [window.count(token) for token in (name, other, 1)] == [times, 1, 2]
    assert sum(batch.passage_lengths) == sum(map(len, batch.windows))


def test_int8_frozen_weights_train_in_bf16_too(tiny_folder, tmp_path):
    settings = QUICK | {"steps": 1, "weights": "lora", "int8": True}
    tune = partial(finetune, CORPUS, model=tiny_folder, settings=settings, device="cpu")

    losses = [tune(tmp_path / name, precision=name)["loss"] for name in ("bf16", "fp32")]

    assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_a_run_begun_with_an_earlier_default_model_resumes_with_that_one(encoder, tmp_path):
    settings = {"steps": 2, "batch_size": 2, "window_passages": 1, "checkpoint_every": 1}
    settings["held_out_queries"] = 0
    tune, steps = partial(finetune, CORPUS, tmp_path, settings=settings), []

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune(model="xlnet-mini-v1", progress=interrupt)
    tune(progress=lambda metrics: steps.append(metrics["step"]))

    assert steps == [2]


def test_an_interrupted_run_resumes_to_the_same_weights(tiny_folder, tmp_path):
    def tune(name, **more):
        options = {"queries": QUERIES, "qrels": QRELS, "settings": QUICK} | more
        return finetune(CORPUS, tmp_path / name, model=tiny_folder, **options)

    def interrupt(metrics):
        if metrics["step"] == 3:
            raise KeyboardInterrupt

    tune("whole")
    with pytest.raises(KeyboardInterrupt):
        tune("broken", progress=interrupt)
    with pytest.raises(ConfigError, match=r"scale was 20\.0 and is now 5\.0"):
        tune("broken", settings=QUICK | {"scale": 5})
    steps, half_written = [], tmp_path / "broken" / ".staging-0"
    half_written.mkdir()
    tune("broken", progress=lambda metrics: steps.append(metrics["step"]))

    assert steps == [3, 4]
    assert not half_written.exists()
    whole, broken = (
        Encoder.load(tmp_path / name).embed(PROSE[:300]) for name in ("whole", "broken")
    )
    np.testing.assert_allclose(broken, whole, atol=1e-5)


def test_the_default_model_keeps_its_walk_and_stays_near(encoder, tmp_path):
    settings = {"steps": 2, "batch_size": 2, "window_passages": 1, "window_queries": 1}
    (tmp_path / "a.txt").write_text(PROSE[:1500])
    (tmp_path / "b.txt").write_text(PROSE[-1500:])

    metrics = finetune(tmp_path, tmp_path / "tuned", settings=settings | {"memory": False})

    tuned = Encoder.load(tmp_path / "tuned")
    assert metrics["anchor"] > 0
    assert (tuned.segment_length, tuned.memory_length) == (encoder.segment_length, 0)
    assert 0.9 < tuned.embed("the tide is out") @ encoder.embed("the tide is out") < 0.99999


@pytest.mark.parametrize(("layer", "kept"), [(0, True), (2, False)])
def test_a_ranker_carries_over_unless_the_layer_changes(tiny_encoder, tmp_path, layer, kept):
    ranked = replace(tiny_encoder.engine.bundle, ranker=fusion.as_ranker())
    save_bundle(ranked, tmp_path / "a")
    settings = {"steps": 1, "batch_size": 2, "layer": layer}

    finetune(CORPUS, tmp_path / "b", model=tmp_path / "a", settings=settings)

    assert load_bundle(tmp_path / "b").ranker == (ranked.ranker if kept else None)


@pytest.mark.parametrize(("documents", "reported"), [(30, False), (100, True)])
def test_a_held_out_loss_needs_wrong_passages(tiny_folder, tmp_path, documents, reported):
    records = ({"id": n, "text": PROSE[60 * n : 60 * n + 60]} for n in range(documents))
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, records)))

    settings = QUICK | {"steps": 1, "cloze": False}
    metrics = finetune(tmp_path, tmp_path / "m", model=tiny_folder, settings=settings)

    assert ("held_out_loss" in metrics) == reported


def test_unknown_judgments_are_counted_with_examples(tiny_folder, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("xlnet_retrieval"), "handlers", [])
    queries = {"q1": "the pump", "q2": "the ferry"}
    qrels = {"q1": {"pump-manual.md": 1}, "q2": {"gone.txt": 1}, "q9": {"pump-manual.md": 1}}

    finetune(
        CORPUS, tmp_path / "m", model=tiny_folder, queries=queries, qrels=qrels, settings=QUICK
    )

    assert "1 of 3 judged queries are not among the queries (such as 'q9')" in caplog.text
    assert (
        "1 of 2 relevant documents are not among the documents (such as 'gone.txt')" in caplog.text
    )


def test_a_judged_id_means_the_document_that_an_index_would_keep(
    tiny_folder, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("xlnet_retrieval"), "handlers", [])
    files = [tmp_path / "first.jsonl", tmp_path / "second.jsonl"]
    texts = ([("a", "replaced"), ("b", PROSE[:900]), ("a", PROSE[-900:])], [("a", "refused")])
    for file, records in zip(files, texts, strict=True):
        file.write_text("\n".join(json.dumps({"id": name, "text": text}) for name, text in records))
    labels, seen = {"queries": {"q": "tide"}, "qrels": {"q": {"a": 1}}}, []

    def batches(texts, *arguments, **options):
        seen.append([len(text.ids) for text in texts])
        return Batches(texts, *arguments, **options)

    monkeypatch.setattr("xlnet_retrieval.train.finetuning.data.Batches", batches)
    finetune(files, tmp_path / "m", model=tiny_folder, settings=QUICK | {"steps": 1}, **labels)

    assert [length > 100 for length in seen[0]] == [True, True]
    assert "1 of the ids have several documents (such as 'a')" in caplog.text


def test_judged_queries_without_tokens_do_not_pass_for_training_without_labels(
    tiny_folder, tmp_path
):
    labels = {"queries": {"q": "\u0301"}, "qrels": {"q": {"pump-manual.md": 1}}}

    with pytest.raises(InputError, match=r"nothing to train on.*'q'.*lacks tokens"):
        finetune(CORPUS, tmp_path / "m", model=tiny_folder, settings=QUICK, **labels)


def test_running_out_of_memory_says_what_to_lower(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(
        ContrastiveLoss, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )

    with pytest.raises(ConfigError, match=r"out of memory\. Lower batch_size"):
        finetune(CORPUS, tmp_path / "m", model=tiny_folder, settings=QUICK, device="cpu")


@pytest.mark.skipif(os.name != "posix", reason="names a pipe by its descriptor")
def test_settings_may_come_through_a_pipe(tiny_folder, tmp_path):
    reader, writer = os.pipe()
    os.write(writer, b"batch_size = 2\nscale = 7.0\n")
    os.close(writer)
    options = ["--model", tiny_folder, "--output", tmp_path, "--config", f"/dev/fd/{reader}"]

    result = CliRunner().invoke(main, list(map(str, ["finetune", CORPUS, "--steps=1", *options])))

    os.close(reader)
    assert result.exit_code == 0, result.output
    assert "scale = 7.0" in (tmp_path / "training" / "settings.toml").read_text()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"queries": QUERIES}, ConfigError, "both queries and qrels"),
        ({"queries": {"q": "x"}, "qrels": {"q": {"no": 1}}}, InputError, "nothing to train on"),
        ({"queries": ["x"], "qrels": QRELS}, InputError, "the queries are a list"),
        ({"settings": {"rnak": 4}}, ConfigError, "Did you mean rank"),
        ({"settings": {"weights": "half"}}, ConfigError, "use one of auto, lora, full"),
        ({"settings": {"layer": 7}}, ConfigError, "layers 1 to 3"),
        ({"settings": {"seed": 2**64}}, ConfigError, "use an integer below"),
        ({"corpus": [Document("a", PROSE)]}, InputError, "holds a Document; give paths"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(
    tiny_folder, tmp_path, options, error, message
):
    with pytest.raises(error, match=message):
        finetune(output=tmp_path / "m", model=tiny_folder, **{"corpus": CORPUS} | options)

    assert not (tmp_path / "m").exists()


def test_the_command_tunes_a_model_that_index_takes(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tuning = ["finetune", CORPUS, "--model", tiny_folder, "--output", "m", "--set", "batch_size=2"]
    said = ""
    for arguments in ([*tuning, "--steps", 2], ["index", CORPUS, "--model", "m"]):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        said += result.stderr

    assert re.search(
        r"Step 1/2: .* held-out sentences: 0\.\d+ before.*holds 8 doc", said, re.DOTALL
    )
