import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Public collections and format samples, which are kept outside the project."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("XLNET_RETRIEVAL_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the public test data: set XLNET_RETRIEVAL_TEST_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A random XLNet with a SentencePiece tokenizer. Copy it before changing it."""
    from tiny_models import write_xlnet

    return write_xlnet(tmp_path_factory.mktemp("tiny"), mem_len=None)


@pytest.fixture(scope="session")
def tiny_encoder(tiny_folder):
    from xlnet_retrieval import Encoder

    return Encoder.load(tiny_folder, device="cpu", segment_length=16, memory_length=16, layer=3)


@pytest.fixture(scope="session")
def encoder():
    """The default model."""
    from xlnet_retrieval import Encoder, ModelError

    try:
        return Encoder.load(device="cpu", precision="fp32")
    except ModelError as error:
        if "cannot download" not in str(error) or os.environ.get("CI"):
            raise
        pytest.skip("needs the default model's donor, which cannot be downloaded here")
