import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, Encoder

TEXTS = [PROSE[:3000], "High tide.", PROSE[4000:4300]]


@pytest.fixture
def saved(tiny_encoder, tmp_path):
    tiny_encoder.save(folder := tmp_path / "model")
    profile = json.loads((folder / "retrieval.json").read_text())
    profile["walk"]["query_prefix"] = "find:"
    (folder / "retrieval.json").write_text(json.dumps(profile))
    return str(folder)


def test_a_saved_folder_gives_our_vectors(saved, tmp_path):
    ours = Encoder.load(saved)

    model = SentenceTransformer(saved, trust_remote_code=True)

    np.testing.assert_allclose(model.encode(TEXTS), ours.embed(TEXTS), atol=1e-5)
    np.testing.assert_allclose(model.encode_query(TEXTS), ours.embed_queries(TEXTS), atol=1e-5)
    np.testing.assert_array_equal(
        model.encode(TEXTS, prompt_name="query"), model.encode_query(TEXTS)
    )
    assert not np.allclose(ours.embed(TEXTS), ours.embed_queries(TEXTS), atol=1e-3)
    assert model.get_embedding_dimension() == ours.dimension
    model.save(str(tmp_path / "again"), create_model_card=False)
    assert Encoder.load(tmp_path / "again").fingerprint == ours.fingerprint
    with pytest.raises(ConfigError, match="cannot train"):
        model.train()(model.preprocess(TEXTS))


def test_it_is_refused_where_our_module_may_not_run(saved):
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        SentenceTransformer(saved)
