from functools import partial

import numpy as np
import pytest
import torch
import transformers
from tiny_models import PROSE, write_bert
from tiny_runs import Stopped, stop_after

from xlnet_retrieval import InputError
from xlnet_retrieval.model.checkpoint import assemble
from xlnet_retrieval.train.transplant import changes, run
from xlnet_retrieval.train.transplant.fit import Batch, Transplant, TransplantConfig, Windows
from xlnet_retrieval.train.transplant.run import fit_changes


@pytest.fixture
def donor(tmp_path):
    return write_bert(tmp_path)


@pytest.fixture
def donor_without_positions(donor):
    model = transformers.BertModel.from_pretrained(donor)
    model.embeddings.position_embeddings.weight.data.zero_()
    model.save_pretrained(donor)
    return model


def test_but_for_positions_the_conversion_is_exact(donor, donor_without_positions, monkeypatch):
    monkeypatch.setattr(changes, "_OFFSET_RIDGE", 0)
    transplant = Transplant(donor, rank=2)
    ids = torch.randint(5, 400, (2, 9))
    cls, sep = torch.full((2, 1), 2), torch.full((2, 1), 3)

    student = assemble(transplant.student.config, transplant.weights(), donor)

    expected = donor_without_positions(torch.cat([cls, ids, sep], dim=1)).last_hidden_state
    ours = student(torch.cat([ids, sep, cls], dim=1)).content
    torch.testing.assert_close(ours, expected.roll(-1, 1), atol=1e-4, rtol=0)
    loss = transplant(Batch(ids, []))
    assert max(abs(loss[term]) for term in ("attention", "states", "tokens")) < 1e-4


def test_the_fit_lowers_the_loss_on_text_it_has_not_seen(donor):
    transplant = Transplant(donor, rank=16)
    windows = Windows([[PROSE[-4000:]]], transplant.tokenizer)
    batches = [windows.batch(np.random.default_rng(seed), 512) for seed in range(6)]

    def loss():
        return sum(sum(transplant(batch).values()).item() for batch in batches)

    before = loss()
    fitted = fit_changes(donor, [[PROSE[:-4000]]], TransplantConfig(steps=40, batch_tokens=256))
    for name, parameter in zip(transplant.changes.keys, transplant.changes.values, strict=True):
        parameter.data = fitted[name]

    assert loss() < 0.95 * before


def test_too_little_text_is_explained(donor):
    with pytest.raises(InputError, match="needs at least"):
        fit_changes(donor, [["Too short."]], TransplantConfig(steps=1))


def test_a_fit_that_is_stopped_resumes_to_the_same_changes(donor, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(run, "_CHECKPOINT_EVERY", 2)
    fit = partial(fit_changes, donor, [[PROSE[:4000]]], TransplantConfig(steps=5, batch_tokens=64))
    output, steps = tmp_path_factory.mktemp("fit"), []
    with pytest.raises(Stopped):
        fit(output, progress=stop_after(3))

    resumed = fit(output, progress=lambda metrics: steps.append(metrics["step"]))

    assert steps == [3, 4, 5]
    torch.testing.assert_close(resumed, fit())
