"""Run the tests that need a GPU, then the benchmarks that use one.

    python scripts/check_gpu.py [CORPUS]

The benchmarks read CORPUS, which should have a long document, or else the demo's texts.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from xlnet_retrieval.devices import choose_devices

ROOT = Path(__file__).resolve().parents[1]
CHARACTERS = 400_000  # a GPU needs several blocks to show its speed
PARTS = ("encode", "base", "chunks", "search")


def long_demo(scratch: Path) -> Path:
    """The demo's texts, and one long document made of them all."""
    texts = [path.read_bytes() for path in sorted((ROOT / "demo" / "corpus").iterdir())]
    whole = b"\n\n".join(texts) + b"\n\n"
    for number, text in enumerate([*texts, whole * (CHARACTERS // len(whole) + 1)]):
        (scratch / f"{number}.txt").write_bytes(text)
    return scratch


def main() -> int:
    device = choose_devices()[0].type
    if device == "cpu":
        raise SystemExit("torch finds no GPU")
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(sys.argv[1]).resolve() if sys.argv[1:] else long_demo(Path(scratch))
        options = [f"--device={device}", f"--characters={CHARACTERS}", "--rounds=3"]
        steps = [
            ["-m", "pytest", "-k", "gpu"],
            ["benchmarks/speed.py", str(corpus), *options, *(f"--part={part}" for part in PARTS)],
        ]
        results = [subprocess.run([sys.executable, *step], cwd=ROOT) for step in steps]
    return int(any(result.returncode for result in results))


if __name__ == "__main__":
    sys.exit(main())
