import numpy as np
import pytest
import torch
import transformers
from tiny_models import PROSE

from benchmarks.reference import walk_in_transformers
from xlnet_retrieval import Document, Encoder, Index, ModelError
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.files import read_json

SENTENCES = [
    "How do I restart the pump after a power cut?",
    "The dog bit the man.",
    "Interest rates rose for the third month running, the central bank said.",
    PROSE[300:520],
]


@pytest.mark.parametrize("name", ["xlnet-mini-v2", "xlnet-mini-v4"])
def test_the_saved_model_gives_the_same_states_in_transformers(encoder, tmp_path, name):
    encoder = Encoder.load(name, device="cpu", precision="fp32")
    encoder.save(tmp_path)
    theirs = transformers.XLNetModel.from_pretrained(tmp_path)
    *ids, sep, cls = transformers.AutoTokenizer.from_pretrained(tmp_path)(PROSE[:3000])["input_ids"]
    engine = encoder.engine

    expected = walk_in_transformers(theirs, np.array(ids), engine.bundle.walk, sep, cls)

    ours = engine.token_states(encoder.embed_tokens(PROSE[:3000]).ids)
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "least"), [("xlnet-mini-v1", 0.96), ("xlnet-mini-v2", 0.9), ("xlnet-mini-v3", 0.9)]
)
def test_short_texts_lie_where_the_donor_puts_them(encoder, name, least):
    encoder = Encoder.load(name, device="cpu", precision="fp32")
    record = read_json(builtin.folder_of(encoder.name) / builtin.DONOR)
    donor = transformers.BertModel.from_pretrained(
        record["repository"], revision=record["revision"]
    )
    tokenizer = encoder.engine.tokenizer

    for text in SENTENCES:
        ids = torch.tensor([[tokenizer.cls_id, *tokenizer.encode(text).ids, tokenizer.sep_id]])
        expected = donor(ids).last_hidden_state[0].mean(dim=0).detach()
        assert encoder.embed(text) @ (expected / expected.norm()).numpy() > least


@pytest.mark.parametrize(
    ("precision", "least"), [("int8", 0.99), ("bf16", 0.999), ("fp16", 0.9999)]
)
def test_the_weights_survive_lower_precision(encoder, precision, least):
    text = PROSE[:1200]

    rough = Encoder.load(device="cpu", precision=precision).embed_tokens(text).vectors

    assert (rough * encoder.embed_tokens(text).vectors).sum(axis=1).mean() > least


@pytest.mark.parametrize(
    ("name", "fingerprint", "start"),
    [
        (
            "xlnet-mini-v1",
            "75f05a4431bbc9e8e7c3c13d609b35116e223a155b7361be0449f53306256f01",
            [-0.00242, 0.07305, 0.05327, -0.00127],
        ),
        (
            "xlnet-mini-v2",
            "21eea5de724598d703f46f5ad340766a51570086370616a7ff0e02ed34dc07c4",
            [0.01895, 0.0511, 0.0514, -0.00138],
        ),
        (
            "xlnet-mini-v3",
            "33269de64730bdff1777d2a4f4b1251fe9ee8edc3cf64d061e01bc86009b8a08",
            [0.00162, 0.07978, 0.04635, 0.01901],
        ),
        (
            "xlnet-nano-v1",
            "e91ea00c755b5a31be28744f058e35c9814662cd2c6e0722da812b90484a90b7",
            [0.01376, 0.06532, 0.04113, 0.02233],
        ),
        (
            "xlnet-mini-v4",
            "8374062de628225550ca93ee76e36f95d1fff12ca4a367f260406792d5af80cf",
            [-0.05609, 0.08564, 0.0256, -0.00188],
        ),
        (
            "xlnet-nano-v2",
            "c4a54e03a0ae026e2e13f2bc075000b11acc605b5b7282eebceed3d36a9cf0ab",
            [-0.04142, 0.08426, -0.00423, 0.02131],
        ),
    ],
)
def test_a_released_name_keeps_its_meaning(encoder, name, fingerprint, start):
    """Indexes and stored vectors depend on this. New weights or settings need a new name."""
    released = Encoder.load(name, device="cpu", precision="fp32")

    assert released.fingerprint == fingerprint
    np.testing.assert_allclose(released.embed(PROSE[:900])[:4], start, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "memory"), [("xlnet-mini-v1", 64), ("xlnet-mini-v2", 64), ("xlnet-mini-v3", 32)]
)
def test_an_index_of_an_earlier_default_still_takes_the_default_encoder(
    encoder, tmp_path, name, memory
):
    old = Encoder.load(name, device="cpu", precision="fp32")
    with Index.create(tmp_path, old) as index:
        index.add(Document(str(n), text) for n, text in enumerate(SENTENCES))
        expected = index.search("power failure")

    with Index.create(tmp_path, encoder) as index:
        assert index.search("power failure") == expected
    with pytest.raises(ModelError, match=f"was built with the model {name}"):
        Index.open(tmp_path, Encoder.load(builtin.DEFAULT_MODEL))
    for length in {0, 32, 64} - {memory}:
        with pytest.raises(ModelError, match=f"memory_length {memory}, not {length}"):
            Index.open(tmp_path, Encoder.load(memory_length=length))


@pytest.mark.parametrize("walk", [{}, {"layer": 2}])
def test_so_does_an_index_that_holds_a_copy_of_one(encoder, tmp_path, walk):
    old = Encoder.load("xlnet-mini-v2", device="cpu", precision="fp32", **walk)
    if not walk:  # another layer is copied anyway
        old.save(tmp_path / "saved")
        old = Encoder.load(tmp_path / "saved", device="cpu", precision="fp32")
    Index.create(tmp_path / "index", old).close()

    with Index.create(tmp_path / "index", Encoder.load(precision="fp32", **walk)) as index:
        assert (tmp_path / "index" / "model").is_dir()
        assert index.encoder.fingerprint == old.fingerprint


@pytest.mark.parametrize(("name", "advised"), [("xlnet-mini-v2", True), ("xlnet-nano-v1", False)])
def test_only_an_earlier_default_is_advised_to_move(encoder, tmp_path, caplog, name, advised):
    Index.create(tmp_path, Encoder.load(name, precision="fp32")).close()

    Index.open(tmp_path, encoder).close()

    assert f"was built with {name} and keeps it." in caplog.text
    assert ("xlnet-retrieve reencode" in caplog.text) == advised


def test_an_index_of_the_users_own_model_refuses_the_default(encoder, tiny_encoder, tmp_path):
    Index.create(tmp_path, tiny_encoder).close()

    with pytest.raises(ModelError, match="their vectors cannot be mixed"):
        Index.open(tmp_path, encoder)
