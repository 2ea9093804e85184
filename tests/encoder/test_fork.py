import subprocess
import sys

import pytest

PROGRAM = """
import numpy, os, signal, sys
from xlnet_retrieval import Encoder
from xlnet_retrieval.encoder.backends import cpu, int8, session

cpu.thread_count = session.thread_count = lambda: 2  # with one thread there is no pool to lose
rows = numpy.eye(256, dtype="float32")
product = int8.multiply(rows, int8.Matrix.of(rows))  # as fine-tuning does
encoder = Encoder.load(sys.argv[1], device="cpu", precision="fp32")
before = encoder.embed("High tide.")
if not (child := os.fork()):
    signal.alarm(120)  # so that a hang fails the test, and leaves no process behind
    assert abs(encoder.embed("High tide.") - before).max() < 1e-6
    assert (int8.multiply(rows, int8.Matrix.of(rows)) == product).all()
    if sys.argv[2] == "drop":
        del encoder
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
assert (encoder.embed("High tide.") == before).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("ending", ["drop", "exit"])
def test_a_forked_child_embeds_and_ends(tiny_encoder, tmp_path, ending):
    tiny_encoder.save(tmp_path / "model")

    child = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "model", ending])

    assert child.returncode == 0
