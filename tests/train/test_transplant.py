import json

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import DEMO, PROSE, VOCABULARY, write_bert, write_wordpiece
from tiny_runs import Stopped, stop_after

from xlnet_retrieval import (
    ConfigError,
    Document,
    Encoder,
    Index,
    InputError,
    ModelError,
    StorageError,
    rerank,
    transplant,
)
from xlnet_retrieval.encoder.head import unit
from xlnet_retrieval.model.xlnet import next_memory
from xlnet_retrieval.train.transplant import changes, run
from xlnet_retrieval.train.transplant.embedder import read_embedder
from xlnet_retrieval.train.transplant.fit import Donor, Transplant
from xlnet_retrieval.train.transplant.windows import Batch

TEXT = DEMO / "corpus"
SENTENCES = [line[:90] for line in PROSE.splitlines() if len(line) > 90][::5]
FAST = {"device": "cpu", "precision": "fp32"}
SHAPE = {"vocab_size": VOCABULARY, "initializer_range": 0.1, "pad_token_id": 1}
BERT_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


def write_donor(folder):
    transformers.BertTokenizer.from_pretrained(write_bert(folder)).save_pretrained(folder)
    return folder


@pytest.fixture
def donor(tmp_path):
    return write_donor(tmp_path / "donor")


def embedder_of(donor, pooling="mean", dense=(), include_prompt=True, **settings):
    """Save the donor with sentence-transformers' modules. `dense` has widths and activations."""
    torch.manual_seed(0)
    parts, width = (
        [modules.Transformer(str(donor)), modules.Pooling(32, pooling, include_prompt)],
        32,
    )
    for wider, activation in dense:
        parts.append(modules.Dense(width, width := wider, activation_function=activation))
    model = SentenceTransformer(modules=[*parts, modules.Normalize()], device="cpu", **settings)
    model.save(str(donor.with_name("embedder")), create_model_card=False)
    return model, donor.with_name("embedder")


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("bert", BERT_SHAPE),
        ("roberta", BERT_SHAPE),
        ("xlm-roberta", BERT_SHAPE),
        ("camembert", BERT_SHAPE),
        ("mpnet", BERT_SHAPE),
        ("distilbert", {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}),
    ],
)
def test_but_for_positions_the_conversion_is_exact(kind, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_OFFSET_RIDGE", 0)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE, **shape)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if "position_embeddings" in name:  # the rows before RoBERTa's first must not count
            parameter.data[2 * (kind not in ("bert", "distilbert")) :] = parameter.data[5].clone()
        elif "relative_attention_bias" in name:
            parameter.data.zero_()
        elif name.endswith(".bias"):
            parameter.data.normal_(std=0.1)
    model.save_pretrained(tmp_path)
    write_wordpiece(tmp_path)
    ids = torch.randint(5, VOCABULARY, (2, 9))
    cls, sep = torch.full((2, 1), 2), torch.full((2, 1), 3)

    fit = Transplant(read_embedder(tmp_path), rank=2)

    expected = model.base_model(torch.cat([cls, ids, sep], dim=1)).last_hidden_state
    ours = fit.merged()(torch.cat([ids, sep, cls], dim=1)).content
    torch.testing.assert_close(ours, expected.roll(-1, 1), atol=1e-3, rtol=0)
    loss = fit(Batch(ids, []))
    assert max(abs(loss[term]) for term in ("attention", "states", "last_states")) < 1e-4


def test_the_student_walks_as_the_merged_model_does(donor):
    fit, ids, memory = (
        Transplant(read_embedder(donor), rank=4),
        torch.randint(5, 400, (2, 20)),
        None,
    )
    for change in fit.changes.values:
        change.data += 0.05 * torch.randn_like(change)

    reading = fit.student(ids, [7, 11], fit.changes.tensors(), unpooled=2)

    states = []
    for start, end in ((0, 7), (7, 11), (11, 20)):
        row = torch.cat([ids[:, start:end], torch.tensor([[3, 2]] * 2)], dim=1)
        output = fit.merged()(row, segments=1 + (row == 2), memory=memory)
        memory = next_memory(output, memory, reuse=end - start, length=end)
        states.append(output.content[:, :-2])
    torch.testing.assert_close(reading.states[-1], output.content)
    torch.testing.assert_close(reading.mean, torch.cat(states, dim=1)[:, 2:].mean(dim=1))


@pytest.mark.parametrize(
    "made",
    [
        {},
        {"pooling": "cls", "prompts": {"query": "find the: ", "passage": "a text: "}},
        {"include_prompt": False, "prompts": {"query": "find the: "}},
        {"dense": [(48, torch.nn.Identity()), (20, torch.nn.Tanh())]},
        {"prompts": {"usual": "a text: "}, "default_prompt_name": "usual"},
    ],
)
def test_the_donor_is_read_as_sentence_transformers_reads_it(donor, made):
    model, folder = embedder_of(donor, **made)
    embedder = read_embedder(folder)
    ours, encode = Donor(embedder), embedder.tokenizer.encode
    names = [n if made.get("prompts", {}).get(n) else None for n in ("query", "passage")]

    for prefix, name in zip((embedder.query_prefix, embedder.document_prefix), names, strict=True):
        ids = torch.from_numpy(encode(prefix + SENTENCES[0]).ids)
        vector = unit(ours.dense(ours(ids[None], len(encode(prefix)))[1])[0].numpy())
        np.testing.assert_allclose(vector, model.encode(SENTENCES[0], prompt_name=name), atol=1e-5)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A donor with [CLS] pooling, two prompts and a dense layer, and its transplant."""
    work, prompts = tmp_path_factory.mktemp("pair"), {"query": "find the: ", "document": "a text: "}
    donor = write_donor(work / "donor")
    model, folder = embedder_of(donor, "cls", [(24, torch.nn.Tanh())], prompts=prompts)
    transplant(folder, work / "model", text=TEXT, steps=100, **FAST)
    return model, Encoder.load(work / "model", **FAST)


def test_the_vectors_are_those_of_the_donors_pooling_and_projection(pair):
    model, encoder = pair

    ours, theirs = encoder.embed(SENTENCES), model.encode_document(SENTENCES)

    assert encoder.dimension == 24
    assert np.vecdot(ours, theirs).min() > 0.99
    # A random donor puts all texts close together, so what tells them apart is checked too.
    centre = theirs.mean(axis=0)
    assert np.vecdot(unit(ours - centre), unit(theirs - centre)).mean() > 0.4


def test_the_query_prefix_moves_a_vector_as_it_does_the_donors(pair):
    model, encoder = pair

    ours = encoder.embed_queries(SENTENCES) - encoder.embed(SENTENCES)

    theirs = model.encode_query(SENTENCES) - model.encode_document(SENTENCES)
    ours, theirs = ours.mean(axis=0), theirs.mean(axis=0)
    assert unit(ours) @ unit(theirs) > 0.5


@pytest.mark.xfail(
    reason="after 100 steps on a [CLS] donor, the query prefix has too weak an effect"
)
def test_a_query_is_nearer_the_donors_query_than_its_document(pair):
    model, encoder = pair
    ours = encoder.embed_queries(SENTENCES)

    nearness = [
        np.vecdot(ours, e(SENTENCES)).mean() for e in (model.encode_query, model.encode_document)
    ]

    assert nearness[0] > nearness[1]


def test_a_projected_model_indexes_and_reranks(pair, tmp_path):
    encoder = pair[1]
    cosines = encoder.embed(SENTENCES) @ encoder.embed_queries(SENTENCES[0])

    with Index.create(tmp_path, encoder) as index:
        index.add(Document(str(number), text) for number, text in enumerate(SENTENCES))
        best = index.search(SENTENCES[0], mode="dense")[0]
    with Index.open(tmp_path, **FAST) as index:  # with its own copy of the model
        assert index.search(SENTENCES[0], mode="dense")[0] == best

    assert cosines[int(best.id)] > cosines.max() - 0.005
    (passage,) = encoder.embed_passages("The tide.").vectors
    np.testing.assert_allclose(passage, encoder.embed("The tide."), atol=1e-5)
    assert len(rerank(SENTENCES[0], SENTENCES[:3], encoder=encoder)) == 3


def test_the_command_needs_only_a_donor_and_reports_what_the_fit_gained(donor, cli):
    def closeness(steps):
        options = ("--output", f"after-{steps}", "--steps", steps, "--precision", "fp32")
        return json.loads(cli("transplant", donor, *options, "--json").stdout)

    before, after = closeness(1), closeness(20)

    assert after["passage_centred_cosine"] > before["passage_centred_cosine"]
    again = cli("transplant", donor, "--output", "after-20", "--steps", 20, "--precision", "fp32")
    assert f"{after['passage_centred_cosine']:.3f}" in again.stdout
    assert "All 20 steps were done already" in again.stderr


def test_a_fit_that_is_stopped_resumes_to_the_same_model(donor, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_CHECKPOINT_EVERY", 2)
    options, steps = {"text": TEXT, "steps": 5, "pooling": "cls", **FAST}, []
    with pytest.raises(Stopped):
        transplant(donor, tmp_path / "a", progress=stop_after(3), **options)
    with pytest.raises(ConfigError, match="query_prefix was '' and is now 'q'"):
        transplant(donor, tmp_path / "a", query_prefix="q", **options)

    resumed = transplant(
        donor, tmp_path / "a", progress=lambda m: steps.append(m["step"]), **options
    )

    assert steps == [3, 4, 5]
    assert resumed == pytest.approx(transplant(donor, tmp_path / "b", **options), abs=1e-5)
    record = json.loads((tmp_path / "a" / "training" / "provenance.json").read_text())
    assert record["inputs"].keys() >= {"donor", "text", "pooling"}


def test_a_donor_with_only_a_word_list_and_lower_casing(donor):
    vocabulary = tokenizers.Tokenizer.from_file(str(donor / "tokenizer.json")).get_vocab()
    expected = read_embedder(donor).tokenizer.encode("the harbour").ids
    (donor / "tokenizer.json").unlink()
    (donor / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), "utf-8")
    (donor / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (donor / "sentence_bert_config.json").write_text('{"do_lower_case": true}')

    assert list(read_embedder(donor).tokenizer.encode("The Harbour").ids) == list(expected)


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        ({"pooling": "max"}, "pools by max"),
        ({"pooling": ("cls", "mean")}, "pools by cls and mean"),
        ({"dense": [(8, torch.nn.ReLU())]}, "a dense layer with ReLU"),
        ({"dense": [(8, torch.nn.Tanh()), (8, torch.nn.Tanh())]}, "a dense layer with Tanh"),
    ],
)
def test_what_cannot_be_copied_is_refused(donor, tmp_path, made, cause):
    with pytest.raises(ModelError, match=cause):
        transplant(embedder_of(donor, **made)[1], tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_bad_arguments_are_explained(donor, tiny_folder, tmp_path):
    (short := tmp_path / "short.txt").write_text("Too short.")

    with pytest.raises(InputError, match="needs at least"):
        transplant(donor, tmp_path / "model", text=short)
    with pytest.raises(ModelError, match="needs no transplant"):
        transplant(tiny_folder, tmp_path / "model")
    with pytest.raises(ModelError, match="no such donor"):
        transplant(str(tmp_path / "absent"), tmp_path / "model")
    with pytest.raises(StorageError, match="is not empty"):
        transplant(donor, donor)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("name", "given", "prefixes"),
    [
        ("intfloat/e5-small-v2", {}, ("query: ", "passage: ")),
        ("intfloat/multilingual-e5-base", {"document_prefix": ""}, ("query: ", "")),
        ("someone/else", {}, ("", "")),
    ],
)
def test_e5_gets_the_prefixes_that_it_needs_but_does_not_declare(
    donor, monkeypatch, name, given, prefixes
):
    monkeypatch.setattr("xlnet_retrieval.train.transplant.embedder._downloaded", lambda *_: donor)

    embedder = read_embedder(name, **given)

    assert (embedder.query_prefix, embedder.document_prefix) == prefixes
