import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits
from tiny_models import PROSE, random_xlnet, write_sentencepiece

from xlnet_retrieval import Encoder, ModelError
from xlnet_retrieval.devices import CPU
from xlnet_retrieval.encoder import precision
from xlnet_retrieval.encoder.backends import int8
from xlnet_retrieval.encoder.head import calibration_texts
from xlnet_retrieval.encoder.walk import Walker


@pytest.fixture(scope="module")
def rounded(encoder):
    return Encoder.load(device="cpu", precision="int8")


@pytest.mark.parametrize("seed", range(3))
def test_int8_vectors_do_not_depend_on_the_batch(rounded, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([9, 40, 41, 200, 330, 900, 2500], 7)
    texts = [
        PROSE[at : at + size] for at, size in zip(rng.integers(300, size=7), sizes, strict=True)
    ]

    alone = np.stack([rounded.embed(text) for text in texts])

    np.testing.assert_allclose(rounded.embed(texts), alone, atol=1e-5)


def test_auto_keeps_each_passage_s_vector(encoder):
    exact = encoder.embed_passages(PROSE[:2500]).vectors

    fast = Encoder.load(device="cpu").embed_passages(PROSE[:2500]).vectors

    assert (exact * fast).sum(axis=1).mean() >= precision.LEAST_COSINE


def test_the_largest_int8_products_are_exact():
    """Without VNNI they would saturate, if weights filled their range."""
    signs = np.sign(np.random.default_rng(0).normal(size=(64, 256)), dtype=np.float32)

    found = int8.multiply(signs, int8.Matrix.of(signs.T))

    np.testing.assert_allclose(found, signs @ signs.T, atol=1e-3)


def test_int8_gives_back_what_rounding_takes_from_an_average_token(tiny_encoder, monkeypatch):
    bundle, ids = tiny_encoder.engine.bundle, tiny_encoder.embed_tokens(PROSE[:3000]).ids
    weights = replace(bundle.weights, key=None)

    def mean_state(precision):
        walker = Walker(weights, bundle.tokenizer, bundle.walk, CPU, precision)
        return np.concatenate([chunk.states for chunk in walker.walk([(0, ids)])]).mean(axis=0)

    exact, corrected = mean_state("fp32"), mean_state("int8")
    monkeypatch.setattr(int8, "_lost", lambda *_: np.float32(0))

    assert np.linalg.norm(corrected - exact) < 0.7 * np.linalg.norm(mean_state("int8") - exact)


def test_int8_is_calibrated_alike_on_any_number_of_threads(encoder, monkeypatch):
    bundle, ids = encoder.engine.bundle, encoder.embed_tokens(PROSE[:600]).ids
    weights, walk = replace(bundle.weights, key=None), replace(bundle.walk, layer=2)

    def states(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        with threadpool_limits(threads):
            walker = Walker(weights, bundle.tokenizer, walk, CPU, "int8")
        return np.concatenate([chunk.states for chunk in walker.walk([(0, ids)])])

    np.testing.assert_array_equal(states(1), states(3))


def test_a_row_of_zeros_stays_zero_in_int8():
    matrix = int8.Matrix.of(np.eye(8, dtype=np.float32))

    assert not int8.multiply(np.zeros((2, 8), np.float32), matrix).any()


def test_auto_tries_another_model_once_before_it_rounds_it(encoder, monkeypatch):
    bundle = replace(encoder.engine.bundle, name="mine")
    # A trial vector is then a small difference of large numbers, as in an untuned model.
    centre = encoder.engine.token_states(encoder.embed_tokens(calibration_texts()[0]).ids[:64])
    delicate = replace(bundle, head=replace(bundle.head, mean=0.99 * centre.mean(axis=0)))

    for _ in range(2):
        assert precision.choose_precision("auto", CPU, bundle) == "int8"
        assert precision.choose_precision("auto", CPU, delicate) == "fp32"
        monkeypatch.setattr(precision, "Walker", None)


def test_auto_leaves_a_narrow_model_in_fp32(tiny_folder):
    assert Encoder.load(tiny_folder, device="cpu").precision == "fp32"


def test_an_overflow_is_refused_and_never_stored(tmp_path):
    model = random_xlnet()
    model.transformer.layer[0].ff.layer_1.weight.data *= 1e6
    model.save_pretrained(tmp_path)
    write_sentencepiece(tmp_path)

    assert np.isfinite(Encoder.load(tmp_path, device="cpu", precision="fp32").embed("tide")).all()
    with pytest.raises(ModelError, match="overflows in precision fp16; use bf16"):
        Encoder.load(tmp_path, device="cpu", precision="fp16").embed("tide")


def test_a_thread_that_outlives_the_main_one_can_encode(tiny_folder):
    script = f"""
import threading
from xlnet_retrieval import Encoder, ModelError
encoder = Encoder.load({str(tiny_folder)!r}, device="cpu")
def late():
    threading.main_thread().join()
    print(len(encoder.embed_passages("high tide").vectors))
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"
