import json
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest

from xlnet_retrieval import Encoder, ModelError
from xlnet_retrieval.index.model_record import ModelRecord
from xlnet_retrieval.model import folder as folder_module
from xlnet_retrieval.model.folder import WalkSettings


@dataclass(frozen=True, kw_only=True)
class LaterSettings(WalkSettings):
    overlap: int = 0


def test_a_new_setting_counts_only_when_it_is_not_at_its_default(tiny_encoder):
    bundle = tiny_encoder.engine.bundle
    stored = bundle.walk.to_json()

    same, changed = (replace(bundle, walk=LaterSettings(**stored, overlap=n)) for n in (0, 8))

    assert same.fingerprint == bundle.fingerprint != changed.fingerprint
    assert same.walk.to_json() == stored
    assert changed.walk.to_json() == stored | {"overlap": 8}


def test_an_index_that_lacks_a_new_setting_has_its_default(tiny_encoder, tmp_path, monkeypatch):
    record = ModelRecord.of(tiny_encoder)
    monkeypatch.setattr(folder_module, "WalkSettings", LaterSettings)

    record.require_walk(tmp_path, overlap=0)
    with pytest.raises(ModelError, match="built with overlap 0, not 8"):
        record.require_walk(tmp_path, overlap=8)


def test_a_fingerprint_is_read_without_torch(tiny_encoder, tmp_path):
    tiny_encoder.save(tmp_path)
    script = (
        "import pathlib, sys; from xlnet_retrieval.model.folder import read_facts; "
        "print(read_facts(pathlib.Path(sys.argv[1])).fingerprint, 'torch' in sys.modules)"
    )

    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)

    assert output.split() == [tiny_encoder.fingerprint, "False"]


def test_a_newer_profile_is_refused(tiny_encoder, tmp_path):
    tiny_encoder.save(tmp_path)
    path = tmp_path / "retrieval.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))

    with pytest.raises(ModelError, match="newer xlnet-retrieval"):
        Encoder.load(tmp_path)
