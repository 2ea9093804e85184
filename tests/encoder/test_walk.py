"""Each back end's walk against transformers going one segment at a time."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from tiny_models import VOCABULARY, random_xlnet

from benchmarks.reference import walk_in_transformers
from xlnet_retrieval import ConfigError
from xlnet_retrieval.devices import CPU, Device
from xlnet_retrieval.encoder.backends import cpu
from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.encoder.head import Head, unit
from xlnet_retrieval.encoder.pool import spread
from xlnet_retrieval.encoder.walk import Walker
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.config import ACTIVATIONS
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import load_tokenizer
from xlnet_retrieval.model.weights import Weights

PINNING = {"pinned_length": 4, "part_length": 99}


def walked(walkers, texts):
    states = [[torch.empty(0, 32)] for _ in texts]
    for chunk in spread(walkers if isinstance(walkers, list) else [walkers], texts, Walker.walk):
        assert chunk.start == sum(map(len, states[chunk.text]))
        states[chunk.text].append(torch.from_numpy(chunk.states))
    return [torch.cat(parts) for parts in states]


@pytest.fixture
def make(tiny_folder, tmp_path):
    def build(clamp=-1, activation="gelu", **settings):
        theirs = random_xlnet(clamp_len=clamp, ff_activation=activation)
        theirs.save_pretrained(tmp_path)
        walk = WalkSettings(**{"layer": 3, **settings})
        tokenizer = load_tokenizer(tiny_folder)
        return Walker(Weights.of(load_model(tmp_path)), tokenizer, walk, CPU, "fp32"), theirs

    return build


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_any_walk_in_any_blocks_agrees_with_transformers(make, monkeypatch, backend, seed):
    if backend == "torch":
        monkeypatch.setattr(cpu, "PRECISIONS", ())
    rng = np.random.default_rng(seed)
    walker, theirs = make(
        clamp=int(rng.choice([-1, 6])),
        activation=ACTIVATIONS[seed % len(ACTIVATIONS)],
        layer=rng.integers(1, 4),
        segment_length=rng.integers(1, 13),
        memory_length=[0, 3, 12, 30][seed % 4],
        text_segment=rng.integers(2),
    )
    texts = [rng.integers(9, VOCABULARY, size) for size in rng.permutation([0, 1, 7, 24, 55])]
    expected = [
        walk_in_transformers(theirs.transformer, ids, walker.loop.settings, 4, 3) for ids in texts
    ]

    results = []
    for walker.loop.padded in {False, backend == "torch"}:  # a GPU pads
        for walker.loop.block_tokens in (1, 37, 1000):  # 1: a segment at a time
            results.append(walked(walker, texts))

    torch.testing.assert_close(results[0], expected, atol=1e-4, rtol=0)
    for blocked in results[1:]:
        torch.testing.assert_close(blocked, results[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_the_back_end_pools_as_numpy_pools_its_states(make, monkeypatch, backend):
    if backend == "torch":
        monkeypatch.setattr(cpu, "PRECISIONS", ())
    rng, (walker, _) = np.random.default_rng(0), make(6, segment_length=8, **PINNING)
    texts = [
        Pinned(rng.integers(9, VOCABULARY, n), np.arange(9, 9 + n % 5)) for n in (1, 70, 8, 33)
    ]
    starts = [np.unique([0, *rng.integers(len(text.ids), size=6)]) for text in texts]
    states = [each.numpy() for each in walked(walker, texts)]
    head = Head.fit(np.concatenate(states), standardise=True)

    for walker.loop.padded in {False, backend == "torch"}:
        for walker.loop.block_tokens in (1, 37, 1000):
            sums, codes = [np.zeros((len(each), 32)) for each in starts], []
            for chunk in walker.pool(enumerate(texts), head, starts.__getitem__):
                sums[chunk.text][chunk.passage :][: len(chunk.sums)] += chunk.sums
                codes.append(chunk.codes)

            for own, each, firsts in zip(sums, states, starts, strict=True):
                expected = np.add.reduceat(head.standardise(each), firsts)
                np.testing.assert_allclose(own, expected, atol=1e-3)
            values = (
                unit(head.standardise(np.concatenate(states))) - head.code_mean
            ) @ head.projection
            differs = np.unpackbits(np.concatenate(codes), axis=1) != (values > 0)
            assert (np.abs(values[differs]) < 1e-4).all()


@pytest.mark.parametrize("memory", [3, 8, 30])
def test_any_number_of_threads_gives_the_same_bits(make, monkeypatch, memory):
    rng, found = np.random.default_rng(memory), []
    sizes = rng.integers(1, 200, 30)
    texts = [Pinned(rng.integers(9, VOCABULARY, n), np.arange(9, 9 + n % 3)) for n in sizes]

    for threads in (1, 7):
        monkeypatch.setattr(cpu, "thread_count", lambda count=threads: count)
        walker, _ = make(6, segment_length=8, memory_length=memory, **PINNING)
        walker.loop.block_tokens = 30
        found.append(walked(walker, texts))

    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_the_blocks_of_one_text_run_at_once_on_the_threads_allowed(make, monkeypatch):
    monkeypatch.setattr(cpu, "thread_count", lambda: 2)
    (walker, _), run, running, counts = make(segment_length=8), cpu.Session.__call__, [], []

    def watched(session, inputs):
        running.append(session)
        time.sleep(0.01)
        counts.append(len(running))
        running.pop()
        return run(session, inputs)

    monkeypatch.setattr(cpu.Session, "__call__", watched)
    walker.loop.block_tokens = 10
    walked(walker, [np.arange(9, 99)])

    assert max(counts) == 2


def test_an_error_in_one_block_ends_the_walk(make, monkeypatch):
    (walker, _), run, calls = make(segment_length=8), cpu.Session.__call__, itertools.count()

    def failing(session, inputs):
        if next(calls) == 4:
            raise MemoryError
        return run(session, inputs)

    monkeypatch.setattr(cpu.Session, "__call__", failing)
    walker.loop.block_tokens = 10

    with pytest.raises(MemoryError):
        walked(walker, [np.arange(9, 299)])


def test_layer_0_is_the_embeddings(make):
    (walker, theirs), ids = make(layer=0, segment_length=8), np.arange(9, 40)

    expected = theirs.transformer.word_embedding.weight[ids]

    torch.testing.assert_close(walked(walker, [ids])[0], expected)


def change_by_segment(walker):
    """How much each segment of 8 tokens moves when the first is changed."""
    first = np.random.default_rng(0).integers(9, VOCABULARY, 48)
    second = np.concatenate([first[:8][::-1], first[8:]])
    before, after = (walked(walker, [ids])[0] for ids in (first, second))
    return (before - after).abs().view(6, -1).amax(dim=1)


def test_memory_carries_a_change_one_segment_further_with_each_layer(make):
    change = change_by_segment(make(segment_length=8, memory_length=8)[0])

    assert (change[:4] > 1e-3).all()
    assert (change[4:] == 0).all()


def test_without_memory_a_change_stays_in_its_segment(make):
    change = change_by_segment(make(segment_length=8, memory_length=0)[0])

    assert change[0] > 1e-3
    assert (change[1:] == 0).all()


def test_the_walk_reads_its_input_as_it_goes(make):
    walker, _ = make(segment_length=8)
    texts = iter([np.arange(9, 300)] * 100)

    next(walker.walk(enumerate(texts)))

    assert len(list(texts)) > 90


def with_room_for(walker, tokens):
    model = walker.loop.backend

    def limited(block, carried):
        if len(block.ids) > tokens:
            raise torch.OutOfMemoryError
        return model(block, carried)

    walker.loop.backend = limited
    return walker


def test_a_block_that_runs_out_of_memory_is_done_in_smaller_ones(make, caplog):
    walker, _ = make(segment_length=8, memory_length=12)
    texts = [np.arange(9, 200), np.arange(30, 35), np.arange(50, 290)]
    expected = walked(walker, texts)

    found = walked(with_room_for(walker, 45), texts)

    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    assert walker.loop.block_tokens <= 45
    assert "ran out of memory" in caplog.text


def test_no_room_for_one_segment_is_said_plainly(make):
    walker = with_room_for(make(segment_length=8)[0], 5)

    with pytest.raises(ConfigError, match="too little free memory for one segment of 10 tokens"):
        walked(walker, [np.arange(9, 200)])


@pytest.fixture
def pool(make):
    walkers = [make(segment_length=8)[0] for _ in range(3)]
    for walker in walkers:
        walker.loop.block_tokens = 20
    return walkers


def test_several_devices_give_what_one_does(pool):
    rng = np.random.default_rng(0)
    texts = [rng.integers(9, VOCABULARY, size) for size in rng.integers(0, 70, 25)]

    torch.testing.assert_close(walked(pool, texts), walked(pool[0], texts), atol=1e-5, rtol=0)


def test_an_error_on_one_device_reaches_the_caller(pool):
    with_room_for(pool[1], 5)

    with pytest.raises(ConfigError, match="too little free memory"):
        list(spread(pool, itertools.repeat(np.arange(9, 60)), Walker.walk))


def test_the_devices_stop_when_the_caller_does(pool):
    before = set(threading.enumerate())
    chunks = spread(pool, itertools.repeat(np.arange(9, 60)), Walker.walk)

    next(chunks)
    threads = set(threading.enumerate()) - before
    chunks.close()

    for thread in threads:
        thread.join(10)
    assert len(threads) >= 3
    assert not any(thread.is_alive() for thread in threads)


def test_a_device_with_no_room_for_the_model_is_left_out(tiny_encoder, monkeypatch, caplog):
    def walker(model, tokenizer, walk, device, precision):
        if device.type == "cuda":
            raise torch.OutOfMemoryError
        return Walker(model, tokenizer, walk, device, precision)

    monkeypatch.setattr("xlnet_retrieval.encoder.pool.Walker", walker)
    bundle, full, free = tiny_encoder.engine.bundle, Device("cuda", 0), CPU

    assert Engine(bundle, full, "fp32", [free]).devices == [free]
    assert "cuda:0 has no room" in caplog.text
    with pytest.raises(ConfigError, match="cuda:0 has no room"):
        Engine(bundle, full, "fp32")


@pytest.mark.parametrize(("device", "overlaps"), [("mps", False), ("cpu", True)])
def test_threads_take_turns_on_mps_only(make, device, overlaps):
    walker, _ = make(segment_length=8)
    backend, running, counts = walker.loop.backend, [], []

    def watched(block, memory):
        running.append(block)
        time.sleep(0.05)
        counts.append(len(running))
        running.pop()
        return backend(block, memory)

    walker.device, walker.loop.backend = Device(device), watched
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda ids: walked(walker, [ids]), [np.arange(9, 40)] * 8))

    assert (max(counts) > 1) == overlaps
