import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from tiny_models import random_xlnet

from xlnet_retrieval import Encoder, ModelError
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.weights import Weights

IDS = torch.arange(10, 30)[None]


def save_pickled(model, folder):
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    "save",
    [
        save_pickled,
        lambda model, folder: model.transformer.save_pretrained(folder),
        lambda model, folder: model.save_pretrained(folder, max_shard_size="40KB"),
    ],
    ids=["bin", "without a head", "sharded"],
)
def test_folders_from_transformers_load(tmp_path, save):
    theirs = random_xlnet()
    save(theirs, tmp_path)

    expected = theirs.transformer(IDS).last_hidden_state
    torch.testing.assert_close(load_model(tmp_path)(IDS).content, expected, atol=1e-4, rtol=0)


def test_our_folder_loads_in_transformers_with_no_weight_left_over(tiny_folder, tmp_path):
    ours = load_model(tiny_folder)
    Weights.of(ours).save(tmp_path)

    theirs, report = transformers.XLNetLMHeadModel.from_pretrained(
        tmp_path, output_loading_info=True
    )

    assert not any(report.values())
    torch.testing.assert_close(
        ours.logits(ours(IDS).content), theirs(IDS).logits, atol=1e-4, rtol=0
    )


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_no_code(tiny_folder, tmp_path):
    shutil.copy(tiny_folder / "config.json", tmp_path)
    torch.save({"weight": Toucher(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")

    with pytest.raises(ModelError, match=r"pytorch_model\.bin"):
        load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name",
    ["config.json", "model.safetensors", "spiece.model", "retrieval.json", "retrieval.safetensors"],
)
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_cut_file_is_named(tiny_encoder, tmp_path, name, share):
    tiny_encoder.save(tmp_path)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * share)])

    with pytest.raises(ModelError, match=name) as caught:
        Encoder.load(tmp_path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "spiece.model", "retrieval.safetensors"]
)
def test_a_missing_file_is_named(tiny_encoder, tmp_path, name):
    tiny_encoder.save(tmp_path)
    (tmp_path / name).unlink()

    with pytest.raises(ModelError, match=name):
        Encoder.load(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "bert"}, "model_type is 'bert'"),
        ({"attn_type": "uni"}, "attn_type is 'uni'"),
        ({"d_inner": 64}, r"has shape \(48, 32\)"),
        ({"n_layer": 4}, "layer.3.* is missing"),
        ({"n_head": "four"}, "n_head is 'four'"),
    ],
)
def test_a_config_that_does_not_fit_is_explained(tiny_folder, tmp_path, change, cause):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))

    with pytest.raises(ModelError, match=cause):
        Encoder.load(folder)


def test_weights_that_are_not_numbers_are_refused(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    weights = safetensors.torch.load_file(tiny_folder / "model.safetensors")
    weights["transformer.layer.0.rel_attn.q"][0, 0, 0] = torch.nan
    safetensors.torch.save_file(weights, folder / "model.safetensors")

    with pytest.raises(ModelError, match="NaN"):
        Encoder.load(folder)
