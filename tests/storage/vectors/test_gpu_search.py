"""Vectors on a GPU. Without one, our logic runs against a stand-in with FAISS's stated limits."""

import weakref
from functools import cache
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
import torch
from stored_vectors import Stored, compress_early

from xlnet_retrieval.encoder.head import quantise
from xlnet_retrieval.storage.vectors import gpu as faiss_gpu
from xlnet_retrieval.storage.vectors import ivf_files, ivf_training, stores, torch_exact
from xlnet_retrieval.storage.vectors.int8 import as_unit

CUDA = torch.device("cuda", 0)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_faiss_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() and faiss.get_num_gpus()),
    reason="needs a CUDA GPU and faiss-gpu",
)


@pytest.fixture
def stored(tmp_path, monkeypatch, caplog):
    caplog.set_level("WARNING", "xlnet_retrieval")
    compress_early(monkeypatch)
    caches = (faiss_gpu.gpu_numbered, stores.gpu_for)
    for cached in caches:
        cached.cache_clear()
    with Stored(tmp_path) as made:
        made.views.device = lambda: CUDA
        yield made
    for cached in caches:
        cached.cache_clear()


@pytest.fixture
def like_a_gpu(monkeypatch):
    """A list of the kinds of index searched there, each with its number of queries."""
    searched = []

    def to_gpu(_resources, _number, index, options):
        if isinstance(index, faiss.IndexIVFPQ):
            sizes = (1, 2, 3, 4, *range(8, 33, 4), 40, 48, *((56, 64, 96) * options.useFloat16))
            assert (index.pq.nbits, index.pq.M in sizes) == (8, True)
        else:
            assert isinstance(index, faiss.IndexFlat | faiss.IndexIVFScalarQuantizer)
            assert options.useFloat16 == isinstance(index, faiss.IndexFlat)
        copy = faiss.deserialize_index(faiss.serialize_index(index))
        search = copy.search

        def limited(queries, k):  # takes no selector
            assert max(k, getattr(copy, "nprobe", 1)) <= 2048
            searched.append(f"{type(copy).__name__} {len(queries)}")
            return search(queries, k)

        object.__setattr__(copy, "search", limited)
        return copy

    for name, value in {
        "get_num_gpus": lambda: 1,
        "StandardGpuResources": lambda: SimpleNamespace(setTempMemory=int),
        "GpuClonerOptions": getattr(faiss, "GpuClonerOptions", SimpleNamespace),
        "index_cpu_to_gpu": to_gpu,
        "index_gpu_to_cpu": faiss.clone_index,
    }.items():
        monkeypatch.setattr(faiss, name, value, raising=False)
    monkeypatch.setattr(torch_exact.TorchGpu, "free_bytes", lambda _: 8 << 30)
    monkeypatch.setattr(torch_exact, "on_cuda", lambda _: torch_exact.TorchGpu(torch.device("cpu")))
    return searched


def exercise(stored):
    """Saved and unsaved rows, deletes, a filter, a deep list, and then a reader on the CPU."""
    stored.add(2000)
    stored.add(55)
    stored.delete(range(1, 2055, 7))
    assert stored.part_sizes() == [10_000, 235]
    assert stored.recall() >= 0.95
    assert stored.recall(among=list(range(1, 2055, 2))) >= 0.95
    assert stored.recall(150) >= 0.95
    with Stored(stored.folder) as reader:
        assert stored.recall(reader=reader) >= 0.95


def test_a_gpu_gets_only_what_it_supports(stored, like_a_gpu, caplog):
    exercise(stored)

    assert sorted(like_a_gpu) == ["IndexFlatIP 1", "IndexFlatIP 5", "IndexIVFPQ 1", "IndexIVFPQ 5"]
    assert not caplog.messages


def test_a_saved_exact_part_is_searched_on_the_gpu_too(stored, like_a_gpu, monkeypatch):
    monkeypatch.setattr(ivf_files, "MEMORY_PASSAGES", 300)
    stored.add(180)

    assert stored.part_sizes() == [900, 0]
    assert stored.recall(3) == 1
    assert like_a_gpu == ["IndexFlatIP 5", "IndexFlatIP 1"]


@pytest.mark.parametrize("asked", [{"among": list(range(1, 2055, 2))}, {"count": 150}])
def test_torch_takes_the_filters_and_long_lists_that_faiss_cannot(
    stored, like_a_gpu, monkeypatch, caplog, asked
):
    monkeypatch.setattr(torch_exact, "_ROWS_AT_ONCE", 3000)
    stored.add(2000)
    stored.add(55)
    stored.part_sizes()
    monkeypatch.setattr(faiss.IndexIVFPQ, "search", None)

    assert stored.recall(**asked) == 1
    assert not like_a_gpu and not caplog.messages


@pytest.mark.parametrize("width", [38, 384, 512, 768, 1024])
def test_every_width_gets_codes_that_a_gpu_takes(like_a_gpu, width):
    index = faiss.index_factory(width, f"IVF4,{ivf_training._codes(width)}")

    assert faiss_gpu.FaissGpu(0).copy_of(index).d == width


def test_a_full_gpu_leaves_the_work_to_the_cpu(stored, like_a_gpu, monkeypatch, caplog):
    def full(*_):
        raise RuntimeError("cudaMalloc error out of memory")

    monkeypatch.setattr(faiss, "index_cpu_to_gpu", full)
    stored.add(300)

    assert stored.recall() >= 0.95
    assert "Using the CPU" in caplog.text


def test_faiss_is_not_called_on_a_card_so_full_that_it_would_abort(
    stored, like_a_gpu, monkeypatch, caplog
):
    monkeypatch.setattr(torch_exact.TorchGpu, "free_bytes", lambda _: 20 << 20)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda *_: pytest.fail("aborted"))
    stored.add(300)

    assert stored.recall() >= 0.95
    assert "only 20 MB of its memory are free" in caplog.text


def test_resources_that_failed_to_start_are_never_used_again(like_a_gpu, monkeypatch):
    given, gpu = [], faiss_gpu.FaissGpu(0)

    def full_at_first(resources, _number, index, _options):
        given.append(resources)
        if len(given) == 1:
            raise RuntimeError("cudaMalloc error out of memory")
        return index

    monkeypatch.setattr(faiss, "index_cpu_to_gpu", full_at_first)
    with pytest.raises(RuntimeError):
        gpu.exact(8)
    gpu.exact(8)
    gpu.exact(8)

    assert given[0] is not given[1] and given[1] is given[2]


def test_a_gpu_that_fills_up_later_leaves_searches_to_the_cpu(
    stored, like_a_gpu, monkeypatch, caplog
):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    stored.add(2000)
    stored.add(55)
    monkeypatch.setattr(faiss_gpu._FaissCopy, "nearest", full)

    assert stored.recall() >= 0.95
    assert caplog.text.count("Using the CPU") == 2  # once for each part, not for each search


def test_gpu_memory_is_given_back_in_turn_too(stored, like_a_gpu, monkeypatch):
    to_gpu, gpu, in_turn = faiss.index_cpu_to_gpu, faiss_gpu.gpu_numbered(0), []

    def watched(*arguments):
        copy = to_gpu(*arguments)
        del copy.search  # it refers to the copy, which would then wait for the collector
        weakref.finalize(copy, lambda: in_turn.append(gpu.lock._is_owned()))
        return copy

    monkeypatch.setattr(faiss, "index_cpu_to_gpu", watched)
    stored.add(200)
    stored.part_sizes()
    stored.views.close()

    assert in_turn == [True] * 4  # for clustering, for filling, and for each part


def test_with_a_cpu_faiss_torch_searches_exactly_and_it_is_said_once(stored, monkeypatch, caplog):
    on_the_cpu = cache(lambda _, real=torch_exact.TorchGpu: real(torch.device("cpu")))
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    monkeypatch.setattr(torch_exact, "TorchGpu", on_the_cpu)
    monkeypatch.setattr(torch_exact, "_ROWS_AT_ONCE", 250)
    stored.add(400)
    for _ in range(3):
        stored.add(19)
        monkeypatch.setattr(faiss.IndexIVFPQ, "search", None)
        assert stored.recall(3) == 1

    assert caplog.text.count("exactly, with torch") == caplog.text.count("install faiss-gpu") == 1


@needs_faiss_gpu
def test_faiss_on_a_real_gpu(stored, caplog):
    exercise(stored)

    assert not caplog.messages


@needs_faiss_gpu
@pytest.mark.parametrize("width", [38, 384, 768, 1024])
def test_a_real_gpu_trains_and_searches_as_the_cpu_does(width, caplog):
    rng = np.random.default_rng(0)
    rows = quantise(rng.normal(size=(12_000, 24)) @ rng.normal(size=(24, width)))
    gpu, queries = faiss_gpu.FaissGpu(0), as_unit(rows[:20])

    index = ivf_training.trained(rows, gpu)
    copy = gpu.compressed(index, rows)

    assert not caplog.messages
    for row, on_cpu in enumerate(index.search(queries, 100)[1]):
        assert row in on_cpu[:3]
        assert np.isin(on_cpu, copy.nearest(queries, 2048, None)[row]).mean() >= 0.95


@needs_cuda
def test_torch_on_a_real_gpu(stored, monkeypatch, caplog):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)

    exercise(stored)

    assert stored.recall() == 1
    assert len(caplog.messages) == 1
