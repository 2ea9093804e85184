"""Our model against transformers', on the same random weights."""

import pytest
import torch
from tiny_models import VOCABULARY, random_xlnet

from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.xlnet import next_memory

ROWS, LENGTH = 4, 12


def both(tmp_path, seed, **settings):
    theirs = random_xlnet(seed, **settings)
    theirs.save_pretrained(tmp_path)
    return load_model(tmp_path), theirs


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def random_inputs():
    ids = torch.randint(VOCABULARY, (ROWS, LENGTH))
    padding = torch.arange(LENGTH) < torch.randint(4, (ROWS, 1))
    return ids, torch.randint(3, (ROWS, LENGTH)), padding


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu", "silu"])
def test_plain_states_agree(tmp_path, activation):
    ours, theirs = both(tmp_path, 0, ff_activation=activation)
    ids, _, _ = random_inputs()

    assert_near(ours(ids).content, theirs.transformer(ids).last_hidden_state)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("clamp", [-1, 5])
def test_states_agree_over_steps_with_memory_segments_and_padding(tmp_path, seed, clamp):
    ours, theirs = both(tmp_path, seed, mem_len=14, reuse_len=9, clamp_len=clamp)
    memory = mems = None
    for _ in range(3):
        ids, segments, padding = random_inputs()

        output = ours(ids, segments=segments, padding=padding, memory=memory)
        expected = theirs.transformer(
            ids,
            token_type_ids=segments,
            attention_mask=(~padding).float(),
            mems=mems,
            output_hidden_states=True,
        )

        assert_near(output.states, list(expected.hidden_states))
        memory, mems = next_memory(output, memory, reuse=9, length=14), expected.mems
        assert_near(memory, [rows.transpose(0, 1) for rows in mems])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bi_data", [False, True])
def test_query_stream_logits_agree(tmp_path, seed, bi_data):
    ours, theirs = both(tmp_path, seed, bi_data=bi_data)
    ids, segments, padding = random_inputs()
    memory = [torch.randn(ROWS, 5, 32) for _ in range(3)]
    order = torch.rand(ROWS, LENGTH)
    blocked = order[:, :, None] <= order[:, None, :]
    targets = 4 + torch.rand(ROWS, LENGTH - 4).argsort()[:, :3]

    output = ours(
        ids,
        segments=segments,
        padding=padding,
        memory=memory,
        blocked=blocked,
        targets=targets,
        backward_rows=torch.arange(ROWS) >= ROWS // 2 if bi_data else None,
    )
    expected = theirs(
        ids,
        token_type_ids=segments,
        attention_mask=(~padding).float(),
        mems=[rows.transpose(0, 1) for rows in memory],
        perm_mask=blocked.float(),
        target_mapping=torch.nn.functional.one_hot(targets, LENGTH).float(),
    )

    assert_near(ours.logits(output.query), expected.logits)
