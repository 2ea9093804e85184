import random

import numpy as np
import pytest
import torch
from tiny_runs import examples, tokenizer

from benchmarks.pretraining_speed import twin, twin_inputs
from xlnet_retrieval.model.xlnet import XLNet
from xlnet_retrieval.train.pretraining.models import starting_model
from xlnet_retrieval.train.pretraining.objective import Memory, Objective


def objective_for(data, seed=0):
    torch.manual_seed(seed)
    return Objective(XLNet(data.settings.model_config()), data.settings)


def random_examples(seed, **changes):
    rng = random.Random(seed)
    reuse = rng.choice([4, 8, 16])
    settings = {
        "seed": seed,
        "initializer_range": 0.2,  # large, so that every term matters
        "n_layer": rng.choice([1, 2, 3]),
        "sequence_length": reuse + rng.choice([12, 16]),
        "reuse_length": reuse,
        "memory_length": rng.choice([0, 5, 24]),
        "permutation_size": rng.choice([0, 0, 4]),
        "predict_one_in": rng.choice([2, 3, 6]),
        "spans": rng.random() < 0.7,
        "bidirectional": rng.random() < 0.5,
        "next_sentence": rng.random() < 0.3,
    }
    return examples(**settings | changes)


@pytest.mark.parametrize("seed", range(24))
def test_a_prediction_depends_on_the_tokens_before_it_in_the_order_and_on_no_others(seed):
    data = random_examples(seed)
    objective = objective_for(data, seed)
    store, seen = objective.new_memory(4), []
    objective.model.register_forward_hook(lambda _model, _inputs, output: seen.append(output))
    for step in range(1 + seed % 3):
        batch = data.batch(step, range(4))
        objective((batch, Memory(store, step * data.settings.reuse_length)))
    embedded, logits = seen[-1].states[0], objective.model.logits(seen[-1].query)

    for slot, (targets, labels) in enumerate(zip(batch.targets.T, batch.labels.T, strict=True)):
        loss = torch.nn.functional.cross_entropy(logits[:, slot], labels)
        (gradient,) = torch.autograd.grad(loss, embedded, retain_graph=True)

        earlier = batch.order < batch.order.gather(1, targets[:, None])
        assert torch.equal(gradient.ne(0).any(dim=-1), earlier)


@pytest.mark.parametrize("kind", ["permutation", "denoising"])
@pytest.mark.parametrize("seed", range(4))
def test_memory_holds_nothing_of_the_text_that_the_next_step_predicts(kind, seed):
    data = random_examples(seed, objective=kind, memory_length=24, n_layer=3)
    objective, batch = objective_for(data), data.batch(0, range(4))

    def memory_with_other_text_from(place):
        ids, store = batch.ids.clone(), objective.new_memory(4)
        ids[:, place:] = 20
        objective((batch._replace(ids=ids), Memory(store, 0)))
        return store

    reuse, unchanged = data.settings.reuse_length, memory_with_other_text_from(99)
    assert torch.equal(memory_with_other_text_from(reuse), unchanged)
    assert not torch.equal(memory_with_other_text_from(reuse - 1), unchanged)


@pytest.mark.parametrize("seed", range(8))
def test_loss_and_gradients_agree_with_transformers_over_steps(seed):
    data = random_examples(seed, next_sentence=False, recompute=seed % 2 == 1)
    settings, objective = data.settings, objective_for(data, seed)
    theirs, store, mems = twin(objective.model, settings).train(), objective.new_memory(4), None

    for step in range(3):
        batch = data.batch(step, range(4))
        loss = objective((batch, Memory(store, step * settings.reuse_length)))["token_loss"]
        expected = theirs(**twin_inputs(batch), mems=mems, use_mems=settings.memory_length > 0)
        mems = expected.mems
        loss.backward()
        expected.loss.backward()

        assert loss.item() == pytest.approx(expected.loss.item(), abs=1e-4)
        gradients = {n: weight.grad for n, weight in theirs.transformer.named_parameters()}
        gradients["lm_bias"] = theirs.lm_loss.bias.grad
        ours = {name: weight.grad for name, weight in objective.model.named_parameters()}
        torch.testing.assert_close(ours, gradients, atol=1e-4, rtol=0)


def test_the_denoising_loss_agrees_with_transformers_content_stream():
    data = random_examples(0, objective="denoising", next_sentence=False)
    objective, batch = objective_for(data), data.batch(0, range(4))
    labels = torch.full_like(batch.ids, -100).scatter(1, batch.targets, batch.labels)
    inputs = twin_inputs(batch) | {"target_mapping": None, "labels": labels}

    loss = objective((batch, Memory(objective.new_memory(4), 0)))["token_loss"]

    expected = twin(objective.model, data.settings)(**inputs).loss
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)


def test_with_a_local_start_each_head_looks_at_one_neighbour():
    settings = examples(local_start=True, d_model=128, n_head=4).settings
    torch.manual_seed(0)
    model = starting_model(None, tokenizer(), settings, np.ones(settings.vocab_size))

    output = model(torch.randint(400, (1, 21)), keep_scores=True)

    assert [scores[0, :, 10].argmax(dim=-1).tolist() for scores in output.scores] == [
        [9, 11, 8, 12]
    ] * 2
