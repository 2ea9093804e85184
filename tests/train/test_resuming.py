import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from tiny_runs import CORPUS, Stopped, arguments, checkpoints, contents, logged, run, stop_after

from xlnet_retrieval import ConfigError, StorageError, pretrain
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.train.loop import checkpoints as checkpoint_module

# With dropout, so that random state counts.
NOISY = {"steps": 8, "dropout": 0.1}
SAMPLE = Path(__file__).parent / "run-format-1"
# Dies without any clean-up, between the files of the checkpoint of step 6.
DIES = """
import os
from xlnet_retrieval.cli import main
from xlnet_retrieval.train.loop import checkpoints

def write(path, tensors, whole=checkpoints._write):
    whole(path, tensors)
    if path.match("step-00000006/shared.*"):
        os.truncate(path, 1000)
        os._exit(9)

checkpoints._write = write
main()
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, **NOISY)
    return folder


@pytest.fixture(scope="module")
def stopped_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with pytest.raises(Stopped):
        run(folder, progress=stop_after(5), **NOISY)
    return folder


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """After step 5, with checkpoints of steps 2 and 4, and moved to another place."""
    return shutil.copytree(stopped_once, tmp_path / "my módel")


def resume(folder, **changes):
    """The steps that it did."""
    steps = []
    run(folder, progress=lambda metrics: steps.append(metrics["step"]), **NOISY | changes)
    return steps


def assert_same_run(folder, unbroken):
    assert logged(folder, "step") == list(range(1, 9))
    for name in ("loss", "held_out_loss"):
        assert logged(folder, name) == pytest.approx(logged(unbroken, name), abs=1e-6)
    torch.testing.assert_close(load_model(folder).state_dict(), load_model(unbroken).state_dict())


def test_a_run_killed_while_it_writes_a_checkpoint_resumes_to_the_same_loss(unbroken, tmp_path):
    command = [sys.executable, "-c", DIES, *arguments(tmp_path, **NOISY)]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 9

    assert resume(tmp_path) == [5, 6, 7, 8]
    assert_same_run(tmp_path, unbroken)
    assert [path.name for path in checkpoints(tmp_path)] == ["step-00000006", "step-00000008"]


@pytest.mark.parametrize(
    "switches", [{"objective": "denoising", "next_sentence": True}, {"memory_length": 0}]
)
def test_the_ablations_resume_too(tmp_path, switches):
    run(tmp_path / "whole", **NOISY | switches)
    with pytest.raises(Stopped):
        run(tmp_path / "broken", progress=stop_after(3), **NOISY | switches)

    assert resume(tmp_path / "broken", **switches) == [3, 4, 5, 6, 7, 8]
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_finished_run_does_nothing_more_and_gives_its_last_metrics(unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "copy")

    assert run(folder, progress=pytest.fail, **NOISY)["loss"] == logged(unbroken)[-1]
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize("name", ["shared.safetensors", "process-0.safetensors", "state.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(stopped, unbroken, name, caplog):
    os.truncate(checkpoints(stopped)[-1] / name, 100)

    assert resume(stopped)[0] == 3
    assert "step-00000004 is damaged; going back to step 2" in caplog.text
    assert_same_run(stopped, unbroken)


def test_a_draft_that_a_kill_left_does_not_keep_an_old_checkpoint(stopped):
    oldest = min(stopped.glob("training/checkpoints/step-*"))
    (oldest / f".{'0' * 16}.tmp").write_text('{"format_')

    resume(stopped)

    assert not oldest.exists()


def test_lost_tokens_are_made_again_and_a_torn_log_line_is_dropped(stopped, unbroken):
    shutil.rmtree(stopped / "training" / "tokens")
    log = stopped / "training" / "log.jsonl"
    os.truncate(log, log.stat().st_size - 20)

    assert resume(stopped)[0] == 5
    assert_same_run(stopped, unbroken)


def test_settings_that_only_cost_time_or_memory_may_change(stopped, unbroken):
    assert resume(stopped, recompute=True, checkpoint_every=5)[0] == 5
    assert_same_run(stopped, unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.1}, "learning_rate was 0.003 and is now 0.1"),
        ({"steps": 9, "seed": 1}, "steps was 8 and is now 9; seed was 0 and is now 1"),
        ({"vocab_size": 300}, "vocab_size was 400 and is now 300"),
        ({"corpus": CORPUS / "pump-manual.md"}, "corpus was"),
    ],
)
def test_changed_settings_are_named_and_nothing_is_touched(stopped, change, message):
    before = contents(stopped)

    with pytest.raises(ConfigError, match=f"cannot resume from step 4 .*{message}"):
        resume(stopped, **change)

    assert contents(stopped) == before


def test_only_damaged_checkpoints_are_reported(stopped):
    for folder in checkpoints(stopped):
        (folder / "shared.safetensors").unlink()

    with pytest.raises(StorageError, match=r"every checkpoint in .* is damaged"):
        resume(stopped)


def test_a_checkpoint_of_other_tensors_is_reported(stopped):
    newest = checkpoints(stopped)[-1]
    shutil.copy(newest / "process-0.safetensors", newest / "shared.safetensors")

    with pytest.raises(StorageError, match="step 4 does not fit this model"):
        resume(stopped)


def test_a_model_whose_checkpoints_were_deleted_is_not_overwritten(stopped):
    shutil.rmtree(stopped / "training" / "checkpoints")

    with pytest.raises(StorageError, match="holds a model but no checkpoint"):
        resume(stopped)


def test_a_newer_format_is_refused(stopped):
    (checkpoints(stopped)[-1] / "state.json").write_text('{"format_version": 2}')

    with pytest.raises(StorageError, match="newer xlnet-retrieval"):
        resume(stopped)


def test_a_full_disk_is_named_and_costs_no_checkpoint(stopped, unbroken, monkeypatch):
    def fail(path, tensors):
        path.write_bytes(b"part")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_module, "_write", fail)
        with pytest.raises(StorageError, match="step-00000006: cannot write: No space left"):
            resume(stopped)

    assert resume(stopped)[0] == 5
    assert_same_run(stopped, unbroken)


def test_a_run_of_format_1_resumes_to_the_losses_that_it_had_unbroken(tmp_path):
    """The sample was stopped just after its first checkpoint. Never write it again."""
    folder = shutil.copytree(SAMPLE / "output", tmp_path / "output")
    saved = safetensors.torch.load_file(checkpoints(folder)[0] / "shared.safetensors")
    biases = []

    pretrain(
        SAMPLE / "corpus.txt",
        folder,
        config=folder / "training" / "settings.toml",
        device="cpu",
        precision="fp32",
        progress=lambda _: biases.append(load_model(folder).lm_bias),
    )

    assert len(biases) == 3
    assert torch.equal(biases[0], saved["weight/model.lm_bias"])
    expected = json.loads((SAMPLE / "losses.json").read_text())
    assert logged(folder) == pytest.approx(expected, abs=1e-3)
