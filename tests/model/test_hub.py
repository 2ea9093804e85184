"""A first download, from a stand-in for the hub on loopback."""

import pytest
from hub_server import files_in, hub_server
from huggingface_hub import hf_hub_download

from xlnet_retrieval import Encoder, ModelError
from xlnet_retrieval.model.hub import fetch


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with hub_server(tmp_path / "cache", monkeypatch) as server:
        yield server


def test_a_hub_that_does_not_reply_is_asked_only_once(hub):
    hub.is_up = False

    with pytest.raises(ModelError, match="The first use needs a network"):
        fetch("someone/model", files=["config.json"])
    assert hub.requests == 1


def test_a_model_is_downloaded_once(hub):
    folder = fetch("someone/model", files=["config.json"])
    hub.requests = 0

    assert fetch("someone/model", files=["config.json"]) == folder
    assert (folder / "config.json").read_text() == "{}"
    assert hub.requests == 0


def test_a_model_of_which_another_library_cached_the_weights_is_loaded_whole(
    hub, tiny_encoder, tmp_path
):
    tiny_encoder.save(tmp_path / "model")
    hub.revisions["main"] = files_in(tmp_path / "model")
    for name in ("config.json", "model.safetensors", "spiece.model"):
        hf_hub_download("someone/model", name)

    assert Encoder.load("someone/model").fingerprint == tiny_encoder.fingerprint


def test_a_cached_second_choice_does_not_stand_in_for_the_first(hub):
    hub.revisions["main"] |= {"first": b"1", "second": b"2"}
    for name in ("config.json", "second"):
        hf_hub_download("someone/model", name)

    assert (fetch("someone/model", files=["config.json", ("first", "second")]) / "first").exists()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_files_that_a_model_lacks_are_asked_for_only_once(hub, tiny_folder, is_mirror):
    hub.revisions["main"], hub.is_mirror = files_in(tiny_folder), is_mirror
    folder = fetch("someone/model")
    hub.requests = 0

    assert (fetch("someone/model"), hub.requests) == (folder, 0)


def test_sentence_transformers_options_for_the_hub_are_obeyed(hub, tiny_folder, tmp_path):
    from sentence_transformers import SentenceTransformer

    from xlnet_retrieval.integrations.sentence_transformers import XLNetModule

    encoders = {
        "v1": Encoder.load(tiny_folder, layer=1),
        "main": Encoder.load(tiny_folder, layer=2),
    }
    for revision, encoder in encoders.items():
        encoder.save(tmp_path / revision)
        hub.revisions[revision] = files_in(tmp_path / revision)
    own = str(tmp_path / "own")
    options = {"revision": "v1", "cache_folder": own, "token": "made-up"}

    with pytest.raises(ModelError, match="local_files_only"):
        XLNetModule.load("someone/model", local_files_only=True, **options)
    assert hub.requests == 0
    fetched = XLNetModule.load("someone/model", **options)
    assert hub.tokens == {"Bearer made-up"}
    hf_hub_download("someone/model", "modules.json", revision="v1", cache_dir=own)
    model = SentenceTransformer(
        "someone/model", trust_remote_code=True, local_files_only=True, **options
    )

    assert model[0].encoder.fingerprint == fetched.encoder.fingerprint == encoders["v1"].fingerprint
    assert not (tmp_path / "cache").exists()
