import json
import shutil

import numpy as np
import pytest
import torch
from tiny_models import write_bert

from xlnet_retrieval.model import builtin, hub
from xlnet_retrieval.model.checkpoint import write_tensors
from xlnet_retrieval.model.files import file_digest, read_json, write_json
from xlnet_retrieval.model.folder import PROFILE


def test_the_manifest_lists_the_folders_that_ship():
    folders = {path.parent.name for path in builtin.folder_of("").glob(f"*/{builtin.DONOR}")}

    assert folders == set(builtin.NAMES)
    assert builtin.DEFAULT_MODEL in folders


@pytest.mark.parametrize("name", builtin.NAMES)
def test_each_ships_with_a_ranker(name):
    assert read_json(builtin.folder_of(name) / PROFILE)["ranker"]["features"]


def test_info_lists_the_models_without_an_index(cli, encoder):
    lines = cli("info", "--models").stdout.splitlines()
    listed = json.loads(cli("info", "--models", "--json").stdout)

    assert [line.split()[0] for line in lines] == ["name", *builtin.NAMES]
    (default,) = (model for model in listed if model["default"])
    assert (default["name"], default["dimension"]) == (encoder.name, encoder.dimension)


@pytest.fixture
def write_model(tmp_path, monkeypatch):
    """Writes changes to a tiny donor, where built-in models are looked for."""
    donor = write_bert(tmp_path / "donor")
    monkeypatch.setattr(hub, "fetch", lambda *_: donor)
    monkeypatch.setattr(builtin, "folder_of", lambda name: tmp_path / name)
    pinned = {"model.safetensors": file_digest(donor / "model.safetensors")}

    def write(name, changes, **more):
        shutil.rmtree(folder := tmp_path / name, ignore_errors=True)
        folder.mkdir()
        record = {"repository": "some/donor", "revision": "main", "sha256": pinned}
        write_json(folder / builtin.DONOR, record | more)
        write_tensors(folder / builtin.CHANGES, changes)
        weights, _, digest = builtin.merge(folder)
        return weights, digest

    return write


def test_a_model_may_keep_some_layers_and_replace_weights(write_model):
    whole, _ = write_model("whole", {"layer.1.ff.layer_2.bias:shift": torch.ones(32)})
    narrow = {
        "layer.0.ff.layer_1.weight:value": torch.full((8, 32), 0.5).half(),
        "layer.0.rel_attn.r_r_bias:value": torch.tensor(7.0),
        "layer.0.ff.layer_1.bias:value": torch.zeros(8),
        "layer.0.ff.layer_2.weight:value": torch.zeros(32, 8),
    }

    cut, digest = write_model("cut", narrow, after=["whole"], layers=[1], clamp_len=9)

    assert (cut.config.n_layer, cut.config.d_inner, cut.config.clamp_len) == (1, 8, 9)
    np.testing.assert_array_equal(cut.arrays["layer.0.rel_attn.r_r_bias"], np.full((4, 8), 7))
    assert (cut.arrays["layer.0.ff.layer_1.weight"] == 0.5).all()
    for name in ("ff.layer_2.bias", "rel_attn.q"):
        np.testing.assert_array_equal(
            cut.arrays[f"layer.0.{name}"], whole.arrays[f"layer.1.{name}"]
        )
    assert write_model("cut", narrow, after=["whole"], layers=[0], clamp_len=9)[1] != digest
