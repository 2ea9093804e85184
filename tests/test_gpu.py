"""A GPU's results beside the CPU's. `make test-gpu` runs every test with gpu in its name."""

import numpy as np
import pytest
import torch
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Encoder, Index, finetune, read_corpus
from xlnet_retrieval.encoder.precision import LEAST_COSINE

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() or torch.backends.mps.is_available()),
    reason="needs a CUDA or Apple GPU",
)
TEXTS = [PROSE, "kite", "", PROSE[:700], PROSE[3000:9000]]


@pytest.mark.parametrize(
    ("precision", "least"),
    [("fp32", 0.99999), *((p, LEAST_COSINE) for p in ("auto", "fp16", "bf16"))],
)
def test_the_vectors_are_the_cpu_s(encoder, precision, least):
    on_gpu = Encoder.load(precision=precision)

    passages = on_gpu.embed_passages(PROSE).vectors * encoder.embed_passages(PROSE).vectors

    assert on_gpu.device != "cpu"
    assert passages.sum(axis=1).min() >= least
    assert (on_gpu.embed(TEXTS) * encoder.embed(TEXTS)).sum(axis=1).min() >= least


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_every_visible_one_is_used(encoder):
    everywhere = Encoder.load(precision="fp32")

    devices = {walker.device.index for walker in everywhere.engine.walkers}

    assert devices == set(range(torch.cuda.device_count()))
    np.testing.assert_allclose(everywhere.embed(TEXTS * 9), encoder.embed(TEXTS * 9), atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_little_free_memory_only_makes_the_batches_smaller(encoder):
    limited = Encoder.load(device="cuda:0", precision="fp32")
    walker, text = limited.engine.walkers[0], PROSE * 5
    usual, total = walker.loop.block_tokens, torch.cuda.get_device_properties(0).total_memory
    limited.embed("kite")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(0) + 2**27) / total, 0)
    try:
        vector = limited.embed(text)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)

    assert walker.loop.block_tokens < usual
    np.testing.assert_allclose(vector, encoder.embed(text), atol=1e-3)


@pytest.mark.parametrize("where", [None, "type = 'md'"])
@pytest.mark.parametrize("mode", ["dense", "knrm"])
def test_an_index_built_there_ranks_alike_on_the_cpu(encoder, tmp_path, mode, where):
    on_gpu = Encoder.load(precision="fp32")
    with Index.create(tmp_path, on_gpu) as built, Index.open(tmp_path, encoder) as opened:
        built.add(read_corpus(DEMO / "corpus"))
        first, second = (
            {hit.id: hit.score for hit in index.search("power cut", where=where, mode=mode)}
            for index in (built, opened)
        )

    assert first == pytest.approx(second, abs=1e-2)


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_fine_tuning_has_the_cpu_s_loss(tiny_folder, tmp_path, weights):
    options = {"model": tiny_folder, "settings": {"steps": 3, "weights": weights}}

    on_cpu, on_gpu = (
        finetune(DEMO / "corpus", tmp_path / device, device=device, precision="fp32", **options)
        for device in ("cpu", "auto")
    )

    assert on_gpu["loss"] == pytest.approx(on_cpu["loss"], rel=0.02)
