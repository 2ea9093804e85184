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
