"""The packed, fused walk against transformers going one segment at a time."""

import numpy as np
import pytest
import torch
from tiny_models import VOCABULARY, random_xlnet

from benchmarks.reference import walk_in_transformers
from xlnet_retrieval.encoder.settings import WalkSettings
from xlnet_retrieval.encoder.walk import Walker
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.tokenizer import load_tokenizer


def walked(walker, texts):
    states = [[torch.empty(0, 32)] for _ in texts]
    for stretch in walker.walk(texts):
        assert stretch.start == sum(map(len, states[stretch.text]))
        states[stretch.text].append(stretch.states)
    return [torch.cat(parts) for parts in states]


@pytest.fixture
def make(tiny_folder, tmp_path):
    def build(clamp=-1, **settings):
        theirs = random_xlnet(clamp_len=clamp)
        theirs.save_pretrained(tmp_path)
        walk = WalkSettings(**{"layer": 3, **settings})
        tokenizer = load_tokenizer(tiny_folder)
        return Walker(load_model(tmp_path), tokenizer, walk, torch.device("cpu"), "fp32"), theirs

    return build


@pytest.mark.parametrize("seed", range(12))
def test_any_walk_in_any_blocks_agrees_with_transformers(make, seed):
    rng = np.random.default_rng(seed)
    walker, theirs = make(
        clamp=int(rng.choice([-1, 6])),
        layer=rng.integers(1, 4),
        segment_length=rng.integers(1, 13),
        memory_length=[0, 3, 12, 30][seed % 4],
        text_segment=rng.integers(2),
    )
    texts = [rng.integers(9, VOCABULARY, size) for size in rng.permutation([0, 1, 7, 24, 55])]
    expected = [
        walk_in_transformers(theirs.transformer, ids, walker.settings, 4, 3) for ids in texts
    ]

    results = []
    for walker.block_tokens in (1, 37, 1000):  # 1: a segment at a time
        results.append(walked(walker, texts))

    torch.testing.assert_close(results[0], expected, atol=1e-4, rtol=0)
    for blocked in results[1:]:
        torch.testing.assert_close(blocked, results[0], atol=1e-5, rtol=0)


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

    next(walker.walk(texts))

    assert len(list(texts)) > 90
