import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from tiny_models import PROSE, write_xlnet

from xlnet_retrieval import ConfigError, Encoder, InputError, ModelError, StorageError


@pytest.fixture(params=["tiny_encoder", "encoder"])
def either(request):
    return request.getfixturevalue(request.param)


def test_a_vector_does_not_depend_on_its_neighbours(either):
    texts = ["red kite", PROSE[:9000], "red kite", "", "The tide turned at four."]

    together = either.embed(texts)

    np.testing.assert_allclose(together, [either.embed(text) for text in texts], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    assert together.dtype == np.float32


def test_shapes_follow_the_input(tiny_encoder):
    assert tiny_encoder.embed("one").shape == tiny_encoder.embed_queries("one").shape == (32,)
    assert tiny_encoder.embed(text for text in ["one"]).shape == (1, 32)
    assert tiny_encoder.embed([]).shape == (0, 32)
    assert tiny_encoder.embed_passages(" ").vectors.shape == (0, 32)
    assert tiny_encoder.embed_passages(" ").offsets.shape == (0, 2)
    assert tiny_encoder.embed_tokens("").vectors.shape == (0, 32)


def test_the_end_of_a_long_text_counts(tiny_encoder):
    first, second = tiny_encoder.embed([PROSE + " harbour" * 9, PROSE + " engine" * 9])

    assert np.abs(first - second).max() > 1e-3


def test_passages_cover_the_text_and_end_at_sentence_ends(either):
    text = PROSE[:5000].rstrip()

    passages = either.embed_passages(text)

    pieces = [text[start:end] for start, end in passages.offsets]
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert passages.vectors.shape == (len(pieces), either.dimension)
    assert sum(piece.endswith(".") for piece in pieces) > 0.4 * len(pieces)


def test_a_model_whose_config_has_no_memory_length_still_remembers(tiny_folder):
    tail = " ".join(["harbour"] * 40)
    for memory, moved in ((None, True), (0, False)):
        encoder = Encoder.load(tiny_folder, segment_length=8, memory_length=memory)
        first, second = (encoder.embed_tokens(f"{word} {tail}") for word in ("the", "a"))

        assert len(first.ids) == len(second.ids)
        assert (np.abs(first.vectors - second.vectors)[8:16].max() > 1e-3) == moved


def test_a_saved_encoder_is_the_same_encoder(either, tmp_path):
    either.save(tmp_path / "model")

    again = Encoder.load(tmp_path / "model", device="cpu", precision="fp32")

    assert again.fingerprint == either.fingerprint
    np.testing.assert_allclose(again.embed(PROSE[:900]), either.embed(PROSE[:900]), atol=1e-6)


def test_the_fingerprint_follows_weights_and_walk_but_not_precision(tiny_folder, tmp_path):
    plain = Encoder.load(tiny_folder)
    others = [
        Encoder.load(tiny_folder, **{name: 2})
        for name in ("segment_length", "memory_length", "layer")
    ]
    plain.save(tmp_path / "saved")
    shutil.copy(write_xlnet(tmp_path / "other", seed=1) / "model.safetensors", tmp_path / "saved")
    others.append(Encoder.load(tmp_path / "saved"))

    assert len({encoder.fingerprint for encoder in [plain, *others]}) == 5
    assert Encoder.load(tiny_folder, precision="bf16").fingerprint == plain.fingerprint


def test_save_leaves_a_folder_of_other_files_alone(tiny_encoder, tmp_path):
    (tmp_path / "config.json").write_text("mine")

    with pytest.raises(StorageError, match="not empty"):
        tiny_encoder.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_threads_may_share_an_encoder(tiny_encoder):
    texts = [PROSE[start : start + 2000] for start in range(0, 16000, 1000)]

    with ThreadPoolExecutor(4) as pool:
        shared = list(pool.map(tiny_encoder.embed, texts))

    np.testing.assert_allclose(shared, tiny_encoder.embed(texts), atol=1e-5)


@pytest.mark.parametrize("value", [None, 7, b"bytes", ["fine", None]])
def test_what_is_not_text_is_refused(tiny_encoder, value):
    with pytest.raises(InputError, match="give it as a string"):
        tiny_encoder.embed(value)


@pytest.mark.parametrize(
    "setting",
    [
        {"segment_length": 0},
        {"memory_length": -1},
        {"layer": 4},
        {"precision": "fp8"},
        {"device": "tpu"},
    ],
)
def test_a_bad_setting_is_named(tiny_folder, setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        Encoder.load(tiny_folder, **setting)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ModelError, match="nowhere: no such model folder"):
        Encoder.load(tmp_path / "nowhere")


def test_a_gpu_that_is_not_there_is_never_replaced_by_the_cpu(tiny_folder):
    with pytest.raises(ConfigError, match="CUDA devices"):
        Encoder.load(tiny_folder, device=f"cuda:{torch.cuda.device_count()}")


def test_a_saved_model_that_has_lost_its_settings_is_refused(tiny_encoder, tmp_path):
    tiny_encoder.save(tmp_path)
    (tmp_path / "retrieval.json").unlink()

    with pytest.raises(ModelError, match=r"retrieval\.json is missing"):
        Encoder.load(tmp_path)


def test_an_empty_name_and_absurd_lengths_are_refused(tiny_folder):
    with pytest.raises(ModelError, match="name is empty"):
        Encoder.load("")
    for name in ("segment_length", "memory_length"):
        with pytest.raises(ConfigError, match=f"{name} is 1000000000000; use at most"):
            Encoder.load(tiny_folder, **{name: 10**12})
