"""Several processes on this machine's CPU, which talk over the loopback interface."""

import os
import socket
import subprocess
import sys

import pytest
from tiny_models import DEMO
from tiny_runs import CORPUS, arguments, logged, run

from xlnet_retrieval import ConfigError, finetune

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

# Three rows a process, in micro-batches of two and one.
SETTINGS = {"batch_size": 6, "micro_batch": 2, "next_sentence": True}
TUNING = {"settings": {"steps": 2, "batch_size": 2}, "device": "cpu", "precision": "fp32"}
# One launch, since starting processes is slow: two errors, a run that stops and resumes, and
# fine-tuning of its result.
SCRIPT = f"""
import sys
from pathlib import Path
from tiny_models import DEMO
from tiny_runs import CORPUS, arguments, run
from xlnet_retrieval import RetrievalError, finetune
from xlnet_retrieval.cli import main
from xlnet_retrieval.train.pretraining.task import PretrainTask

def micro_batches(task, step, usual=PretrainTask.micro_batches):
    if step == 3:
        PretrainTask.micro_batches = usual
        raise RetrievalError("stopped")
    return usual(task, step)

PretrainTask.micro_batches = micro_batches
for change in ({{"vocab_size": 9000}}, {{"batch_size": 1, "bidirectional": False}}, {{}}):
    try:
        run(Path(sys.argv[1]), **{SETTINGS} | change)
    except RetrievalError as error:
        print(f"{{error}}\\n", end="", flush=True)
main(arguments(sys.argv[1], **{SETTINGS}), standalone_mode=False)
labels = {{"queries": DEMO / "queries.tsv", "qrels": DEMO / "qrels.txt"}}
finetune(CORPUS, f"{{sys.argv[1]}}-tuned", model=sys.argv[1], **labels, **{TUNING})
"""


def launch(*command):
    path = os.pathsep.join(sys.path)
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "-m", *map(str, command)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    (folder / "script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = launch("torch.distributed.run", *options, folder / "script.py", folder / "model")
    return folder / "model", done


def test_two_processes_that_stop_and_resume_give_the_losses_of_one(two, tmp_path):
    folder, done = two
    run(tmp_path, **SETTINGS | {"micro_batch": 6})

    assert "with 2 processes" in done.stderr
    assert done.stderr.count("Resuming from step 2") == done.stderr.count("The model is in") == 1
    for name in ("loss", "held_out_loss", "gradient_norm"):
        assert logged(folder, name) == pytest.approx(logged(tmp_path, name), abs=1e-4)


def test_two_processes_fine_tune_on_batches_of_their_own(two, tmp_path):
    folder, done = two
    labels = {"queries": DEMO / "queries.tsv", "qrels": DEMO / "qrels.txt"}
    finetune(CORPUS, tmp_path, model=folder, **labels, **TUNING)

    together, alone = logged(folder.with_name("model-tuned")), logged(tmp_path)
    assert done.stderr.count("mine negatives") == 1
    assert len(together) == 2
    assert together[0] != pytest.approx(alone[0], abs=1e-4)


def test_every_process_gets_the_message_of_an_error(two):
    assert two[1].stdout.count("too small for a vocabulary") == 2
    assert two[1].stdout.count("at least a row for each of the 2 processes") == 2


def test_another_number_of_processes_cannot_resume(two):
    with pytest.raises(ConfigError, match="processes was 2 and is now 1"):
        run(two[0], **SETTINGS)


def test_accelerate_launch_starts_the_command_and_chooses_its_precision(tmp_path):
    options = ["--cpu", "--num_processes=1", "--mixed_precision=bf16", "-m", "xlnet_retrieval"]

    done = launch("accelerate.commands.launch", *options, *arguments(tmp_path), "--precision=auto")

    assert "on cpu in bf16" in done.stderr
    assert len(logged(tmp_path)) == 6
