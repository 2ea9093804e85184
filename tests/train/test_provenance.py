import json

import pytest
import torch
from tiny_runs import CORPUS, Stopped, run, stop_after


def record_of(folder):
    return json.loads((folder / "training" / "provenance.json").read_text())


def test_a_run_records_its_settings_its_data_and_each_start(tmp_path):
    with pytest.raises(Stopped):
        run(tmp_path / "a", progress=stop_after(3), seed=7)
    run(tmp_path / "a", seed=7, micro_batch=2)
    run(tmp_path / "b", sorted(CORPUS.iterdir())[1:], steps=1)

    record = record_of(tmp_path / "a")
    assert (record["settings"]["seed"], record["settings"]["micro_batch"]) == (7, 2)
    assert record["inputs"].keys() == {"corpus", "from_model"}
    assert record["inputs"]["corpus"] != record_of(tmp_path / "b")["inputs"]["corpus"]
    assert [start["after_step"] for start in record["starts"]] == [0, 2]
    assert torch.__version__.startswith(record["starts"][1]["versions"]["torch"])
