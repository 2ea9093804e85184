import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_models import PROSE, random_xlnet, write_sentencepiece

from xlnet_retrieval import Encoder, ModelError
from xlnet_retrieval.encoder import precision
from xlnet_retrieval.encoder.backends import linear
from xlnet_retrieval.encoder.encoder import engine_of

CPU = torch.device("cpu")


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


def test_auto_keeps_each_passage_s_vector(encoder, monkeypatch):
    monkeypatch.setattr(precision, "has_fast_int8", lambda: True)
    exact = encoder.embed_passages(PROSE[:2500]).vectors

    fast = Encoder.load(device="cpu").embed_passages(PROSE[:2500]).vectors

    assert (exact * fast).sum(axis=1).mean() >= precision.LEAST_COSINE


def test_int8_products_are_exact_without_vnni():
    script = """
import torch
from xlnet_retrieval.encoder.backends.linear import make_linear
signs = torch.randn(64, 256, generator=torch.Generator().manual_seed(0)).sign()
torch.testing.assert_close(make_linear(signs, None, "int8")(signs), signs @ signs.T)
"""
    env = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)


def test_auto_tries_another_model_before_it_rounds_it(encoder, monkeypatch):
    monkeypatch.setattr(precision, "has_fast_int8", lambda: True)
    bundle = replace(engine_of(encoder).bundle, name="mine")
    # Every vector is then a small difference of large numbers, as in an untuned model.
    centre = engine_of(encoder).token_states(encoder.embed_tokens(PROSE[:300]).ids).mean(dim=0)
    deviation = torch.ones_like(centre).index_fill_(0, torch.arange(2), 1e-4)
    delicate = replace(bundle, head=replace(bundle.head, mean=centre, deviation=deviation))

    assert precision.choose_precision("auto", CPU, bundle) == "int8"
    assert precision.choose_precision("auto", CPU, delicate) != "int8"


def test_auto_leaves_a_narrow_model_in_fp32(tiny_folder):
    assert Encoder.load(tiny_folder, device="cpu").precision == "fp32"


@pytest.mark.parametrize(
    ("vectors", "weight_limit", "features", "expected"),
    [
        pytest.param("AVX512", 127, {"avx512_bf16": True}, ["int8", "bf16"], id="VNNI and bf16"),
        pytest.param("AVX512", 127, {}, ["int8"], id="AVX-512 with VNNI"),
        pytest.param("AVX512", 63, {}, [], id="AVX-512 without VNNI"),
        pytest.param("AVX2", 63, {}, ["int8"], id="AVX2"),
        pytest.param("AVX2", None, {}, [], id="no int8 kernels"),
        pytest.param("DEFAULT", None, {"bf16": True}, ["bf16"], id="ARM"),
    ],
)
def test_auto_takes_only_what_is_faster(monkeypatch, vectors, weight_limit, features, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    monkeypatch.setattr(linear, "_exact_weight_limit", lambda: weight_limit)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)

    assert precision.fast_precisions(CPU) == expected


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
