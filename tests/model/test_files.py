"""A library of the wrong version is named, and no file is blamed for it."""

import pytest
import safetensors.numpy
import safetensors.torch
import sentencepiece
import tokenizers
from tiny_models import write_wordpiece

from xlnet_retrieval import Document, Encoder, Index, ModelError
from xlnet_retrieval.model.tokenizer import load_tokenizer

pytestmark = pytest.mark.usefixtures("empty_cache")


def raising(error):
    def call(*args, **options):
        raise error

    return call


def test_tokenizers_without_offsets_is_named(tmp_path, monkeypatch):
    write_wordpiece(tmp_path)
    monkeypatch.delattr(tokenizers.Encoding, "offsets")

    with pytest.raises(ModelError, match=rf"^tokenizers \({tokenizers.__version__}\) does not"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("library", "owner", "name", "error"),
    [
        ("sentencepiece", sentencepiece.SentencePieceProcessor, "encode", RuntimeError("out_type")),
        ("safetensors", safetensors.numpy, "load", TypeError("unexpected argument")),
    ],
)
def test_an_index_s_copy_is_not_blamed(index, folder, monkeypatch, library, owner, name, error):
    index.add([Document("a", "red kite")])
    monkeypatch.setattr(owner, name, raising(error))

    with (
        pytest.raises(ModelError, match=f"^{library} .* does not work"),
        Index.open(folder) as opened,
    ):
        opened.search("kite", mode="dense")


def test_a_file_with_the_right_checksum_is_never_called_damaged(encoder, monkeypatch):
    monkeypatch.setattr(tokenizers.Tokenizer, "from_str", raising(Exception("unknown variant")))

    with pytest.raises(ModelError, match=r"libraries cannot read .*tokenizer\.json") as caught:
        Encoder.load()
    assert "damaged" not in str(caught.value)


def test_a_lack_of_memory_is_not_damage(tiny_folder, monkeypatch):
    monkeypatch.setattr(safetensors.torch, "load", raising(RuntimeError("can't allocate memory")))

    with pytest.raises(RuntimeError, match="allocate"):
        Encoder.load(tiny_folder)
