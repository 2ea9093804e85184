"""The GPU paths. With no GPU, only our own routing between FAISS's two copies is tested."""

import faiss
import numpy as np
import pytest
import torch
from tiny_models import DEMO, PROSE

from xlnet_retrieval import Encoder, Index, read_corpus
from xlnet_retrieval.storage import vectors

needs_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() or torch.backends.mps.is_available()),
    reason="needs a CUDA or Apple GPU",
)


@needs_gpu
def test_a_gpu_gives_the_cpu_s_vectors(encoder):
    on_gpu = Encoder.load(precision="fp32")

    assert on_gpu.device != "cpu"
    np.testing.assert_allclose(
        on_gpu.embed([PROSE, "kite"]), encoder.embed([PROSE, "kite"]), atol=1e-3
    )


@needs_gpu
@pytest.mark.parametrize("where", [None, "type = 'md'"])
def test_an_index_built_on_a_gpu_ranks_alike_on_the_cpu(encoder, tmp_path, where):
    with Index.create(tmp_path, Encoder.load()) as built, Index.open(tmp_path, encoder) as opened:
        built.add(read_corpus(DEMO / "corpus"))
        first, second = (index.search("power cut", k=3, where=where) for index in (built, opened))

    assert [hit.id for hit in first] == [hit.id for hit in second]


class LikeAGpuIndex:
    """With the limits that FAISS documents for a GPU: no selectors, and a cap on k."""

    def __init__(self, width):
        self.flat, self.searches = faiss.IndexFlatIP(width), 0
        self.add = self.flat.add

    def search(self, queries, k, params=None):
        assert k <= 2048
        self.searches += 1
        return self.flat.search(queries, k)


def test_filters_and_deep_lists_go_to_the_cpu_copy(monkeypatch):
    on_gpu = LikeAGpuIndex(8)
    monkeypatch.setattr(vectors, "_faiss_has_gpu", lambda: True)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda *_: on_gpu, raising=False)
    rows = np.random.default_rng(0).normal(size=(3000, 8)).astype(np.float32)
    order = np.argsort(-rows @ rows[0])
    index = vectors.FlatIndex(8, gpu=0)
    index.add(rows)

    assert list(index.nearest(rows[0], 5, None)) == list(order[:5])
    assert list(index.nearest(rows[0], 5, np.arange(3000) % 2 == 1)) == list(
        order[order % 2 == 1][:5]
    )
    assert len(index.nearest(rows[0], 2500, None)) == 2500
    assert on_gpu.searches == 1
