"""Pinned memory against transformers, the fixed bias, parts, and encoding only what changed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import VOCABULARY, random_xlnet

from xlnet_retrieval import ConfigError, Document, Section
from xlnet_retrieval.devices import CPU
from xlnet_retrieval.encoder.backends import cpu
from xlnet_retrieval.encoder.backends.relations import FIXING_SCALE, has_fixed_bias
from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.bundle import load_bundle
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.encoder.head import calibration_texts, quantise
from xlnet_retrieval.encoder.parts import restarts
from xlnet_retrieval.encoder.walk import Walker
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import load_tokenizer
from xlnet_retrieval.model.weights import Weights

CLAMP, SEP, CLS = 20, 4, 3
PROSE = "\n\n".join(calibration_texts())


@torch.no_grad()
def pinned_in_transformers(model, text, walk):
    """Pins are rows of `mems`, which a masked gap keeps as far back as distances are told."""

    def read(ids, mems=None):
        row = torch.tensor([[*ids, SEP, CLS]])
        segments = torch.tensor([[walk.text_segment] * (len(ids) + 1) + [2]])
        output = model(row, token_type_ids=segments, mems=mems, output_hidden_states=True)
        return [states[0, :-2, None] for states in output.hidden_states]

    def hide_gap(_, given, named):
        queries = len(given[0])
        mask = torch.zeros(queries, len(named["mems"]) + queries, 1, 1)
        mask[:, len(text.pins) : len(text.pins) + CLAMP] = 1
        return given, named | {"attn_mask_h": mask}

    pins = read(text.pins)
    gap, memory, states = (
        torch.zeros(CLAMP, 1, 32),
        [rows[:0] for rows in pins],
        [torch.empty(0, 32)],
    )
    hooks = [layer.register_forward_pre_hook(hide_gap, with_kwargs=True) for layer in model.layer]
    for start in range(0, len(text.ids), walk.segment_length):
        mems = [torch.cat([p, gap, m]) for p, m in zip(pins, memory, strict=True)]
        layers = read(text.ids[start : start + walk.segment_length], mems[:-1])
        memory = [
            torch.cat(pair)[-walk.memory_length :] for pair in zip(memory, layers, strict=True)
        ]
        states.append(layers[-1][:, 0])
    for hook in hooks:
        hook.remove()
    return torch.cat(states)


@torch.no_grad()
def fix_bias(model):
    for layer in model.layer:
        attention = layer.rel_attn
        for keys, bias in (
            (attention.r, attention.r_r_bias),
            (attention.seg_embed, attention.r_s_bias),
        ):
            keys /= FIXING_SCALE
            bias *= FIXING_SCALE
            bias[:, 0] = FIXING_SCALE


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_pins_are_more_rows_of_mems_in_transformers(
    tiny_folder, tmp_path, monkeypatch, backend, fixed, seed
):
    if backend == "torch":
        monkeypatch.setattr(cpu, "PRECISIONS", ())
    rng, theirs = np.random.default_rng(seed), random_xlnet(clamp_len=CLAMP)
    if fixed:
        fix_bias(theirs.transformer)
    theirs.save_pretrained(tmp_path)
    weights = Weights.of(load_model(tmp_path))
    lengths = {"segment_length": rng.integers(1, 10), "memory_length": [1, 3, 8, 30][seed]}
    walk = WalkSettings(layer=3, text_segment=1, pinned_length=12, part_length=99, **lengths)
    walker = Walker(weights, load_tokenizer(tiny_folder), walk, CPU, "fp32")
    pins = [rng.integers(9, VOCABULARY, size) for size in (5, 0, 12, 5)]
    texts = [
        Pinned(rng.integers(9, VOCABULARY, size), pins[which])
        for size, which in [(21, 0), (9, 0), (11, 1), (4, 0), (0, 2), (30, 2), (1, 3), (17, 3)]
    ]
    expected = torch.cat([pinned_in_transformers(theirs.transformer, t, walk) for t in texts])

    assert has_fixed_bias(weights.arrays) == fixed
    for walker.loop.padded in {False, backend == "torch"}:
        for walker.loop.block_tokens in (1, 37, 1000):
            ours = torch.cat(
                [torch.from_numpy(chunk.states) for chunk in walker.walk(enumerate(texts))]
            )
            torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def engine(tiny_folder):
    bundle = load_bundle(tiny_folder).rewalked(
        layer=2,
        segment_length=16,
        memory_length=8,
        passage_length=16,
        pinned_length=24,
        part_length=200,
    )
    weights = Weights(replace(bundle.weights.config, clamp_len=40), bundle.weights.arrays)
    return Engine(replace(bundle, weights=weights), CPU, "fp32")


def pins_of(engine, document):
    return [pins.tolist() for pins in engine.plan(document).pins]


def test_each_part_pins_the_title_and_its_own_heading_path(engine):
    headings = [(1, "the"), (2, "a"), (3, "of"), (2, "in"), (1, "to")]
    text, sections = "", []
    for level, heading in headings:
        sections.append(Section(len(text), level, heading))
        text += f"{heading}\n\nSome words follow.\n\n"

    def ids(*names):
        parts = [[engine.tokenizer.sep_id, *engine.tokenizer.encode(name).ids] for name in names]
        return [token for part in parts for token in part][1:]

    assert pins_of(engine, Document("d", text, "the", sections=sections)) == [
        ids("the"),  # and not twice
        ids("the", "a"),
        ids("the", "a", "of"),
        ids("the", "in"),
        ids("the", "to"),
    ]


def test_a_document_with_no_title_pins_its_opening_and_a_short_text_nothing(engine):
    opening = engine.tokenizer.encode(PROSE).ids[:24].tolist()

    assert set(map(tuple, pins_of(engine, Document("d", PROSE)))) == {tuple(opening)}
    assert pins_of(engine, Document("d", "a tide")) == [[]]


def test_long_titles_and_headings_share_the_pins(engine):
    text = f"{PROSE[500:900]}\n\n{PROSE[:200]}"
    document = Document("d", text, PROSE[1000:1500], sections=[Section(0, 1, PROSE[500:900])])
    title, heading = (engine.tokenizer.encode(t).ids.tolist() for t in (document.title, text))

    assert pins_of(engine, document)[0] == [*title[:11], engine.tokenizer.sep_id, *heading[:12]]


def test_the_title_reaches_the_last_passage_unless_memory_is_off(engine):
    documents = [Document("d", PROSE[:3000], title) for title in ("the sea", "a wall")]
    forgetful = Engine(engine.bundle.rewalked(memory_length=0), CPU, "fp32")

    first, second = (pooled.vectors[-1] for pooled in engine.read(documents))
    assert np.abs(first - second).max() > 1e-3
    np.testing.assert_array_equal(*(pooled.vectors[-1] for pooled in forgetful.read(documents)))


def test_pins_need_a_model_that_clamps_distances(tiny_folder):
    with pytest.raises(ConfigError, match="clamp_len"):
        Engine(load_bundle(tiny_folder).rewalked(pinned_length=8, part_length=99), CPU, "fp32")


@pytest.mark.parametrize("seed", range(10))
def test_parts_are_near_their_length_and_an_insertion_moves_only_the_cuts_beside_it(seed):
    rng = np.random.default_rng(seed)
    ids, cut_scores = (
        rng.integers(30000, size=20000),
        rng.choice(4, 20000, p=[0.2, 0.7, 0.05, 0.05]),
    )
    at = rng.integers(20000)

    cuts = np.array(restarts(ids, cut_scores, 200))
    later = np.array(restarts(np.insert(ids, at, 7), np.insert(cut_scores, at, 3), 200))

    assert np.diff(cuts).min() >= 100 and 160 < np.diff(cuts).mean() < 240
    assert all(abs(cut - at) <= 110 for cut in np.setxor1d(cuts, later - (later > at)))


@pytest.mark.parametrize("seed", range(8))
def test_an_edit_encodes_little_and_gives_what_a_clean_pass_gives(engine, seed):
    rng = np.random.default_rng(seed)
    at = int(rng.integers(500, len(PROSE))) if seed else len(PROSE)
    old = Document("d", PROSE)
    new = Document("d", f"{PROSE[:at]} kittiwake {PROSE[at + 40 * (seed % 3) :]}")
    (stored, clean), read = engine.encode_documents([old, new]), []

    (again,) = engine.encode_documents([new], lambda n, _: read.append(n), [(old, stored)])

    assert 0 < sum(read) < clean.tokens / 4
    assert again.codes == clean.codes
    for name in ("vector", "offsets", "vectors"):
        np.testing.assert_array_equal(getattr(again, name), getattr(clean, name))


def test_a_new_title_encodes_everything_again(engine):
    old, new = (Document("d", PROSE[:4000], title) for title in ("the sea", "a wall"))
    (stored,), read = engine.encode_documents([old]), []

    (again,) = engine.encode_documents([new], lambda n, _: read.append(n), [(old, stored)])

    assert sum(read) == again.tokens


def test_embed_and_embed_tokens_read_a_long_text_as_an_index_does(engine):
    text = PROSE[:4000]
    (pooled,), plan = engine.read([Document("d", text)]), engine.plan(Document("d", text))
    first = engine.token_states(*plan.texts())[: plan.bounds[1]].mean(axis=0)

    assert len(plan.pins) > 2
    np.testing.assert_allclose(engine.text_vectors(["", text])[1], pooled.vector, atol=1e-5)
    np.testing.assert_allclose(first / np.linalg.norm(first), pooled.vectors[0], atol=1e-5)


def test_a_later_model_s_embed_gives_the_vector_that_an_index_keeps(engine):
    later = Engine(engine.bundle.rewalked(embed_as_indexed=True), engine.device, "fp32")
    texts = [PROSE[:4000], "", "High tide", " "]

    vectors = later.text_vectors(texts)

    for at in (0, 2):
        (stored,) = later.encode_documents([Document("d", texts[at])])
        assert np.array_equal(quantise(vectors[at]), stored.vector)
    np.testing.assert_allclose(vectors[[1, 3]], engine.text_vectors(["", ""]), atol=1e-5)
    assert later.text_vectors([]).shape == (0, vectors.shape[1])
