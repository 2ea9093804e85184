"""Make a virtual environment and install the project in it, with the right torch and FAISS.

Versions come from the lock, constraints.txt. This file uses the standard library alone.

Example: python scripts/install.py --dev
"""

from __future__ import annotations

import argparse
import hashlib
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 11)
LOCK = ROOT / "constraints.txt"
# `make lock` copies this into the lock. Choose a version that has CPU and CUDA 12.6 builds.
TORCH_VERSION = "2.13.0"
CPU_TORCH = f"torch=={TORCH_VERSION}+cpu"
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
CUDA_12_TORCH_INDEX = "https://download.pytorch.org/whl/cu126"
# The oldest driver and compute capability that each of torch's builds runs on, newest build first.
CUDA_BUILDS = {"cuda": (580, 7.5), "cuda12": (525, 5.0)}


class SetupError(Exception):
    """A fault that the user can mend."""


@dataclass(frozen=True)
class Plan:
    gpu_faiss: bool
    torch: str  # "cpu", one of CUDA_BUILDS, or "plain" where the platform has one usual build


class Environment:
    """A virtual environment, driven through its own interpreter."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    def create(self) -> None:
        ours = (self.folder / "pyvenv.cfg").exists()
        if not ours and self.folder.exists() and any(self.folder.iterdir()):
            raise SetupError(f"{self.folder} is not a virtual environment; name another folder")
        if self.python.exists() and self.version("pip"):
            return
        if subprocess.run([sys.executable, "-m", "venv", self.folder]).returncode:
            raise SetupError(
                f"cannot make {self.folder}; on Debian or Ubuntu, install python3-venv first"
            )

    def version(self, package: str) -> str:
        """The installed version, or "" if there is none."""
        code = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
        command = [str(self.python), "-I", "-c", code, package]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def pip(self, *arguments: str, optional: bool = False) -> bool:
        """Run pip. An optional step fails quietly, since another source will be tried."""
        print("pip", *arguments, flush=True)
        command = [str(self.python), "-m", "pip", *arguments]
        failed = subprocess.run(command, capture_output=optional).returncode
        if failed and not optional:
            raise SetupError(f"pip {' '.join(arguments)} failed; its own message is above")
        return not failed

    def install(self, *arguments: str, optional: bool = False) -> bool:
        # Most modules are never imported, and Python compiles the others on first use.
        return self.pip("install", "--no-compile", *arguments, optional=optional)


def cuda_build() -> str | None:
    """Name the newest of CUDA_BUILDS that runs on this machine's best card, if any does."""
    # The program can be present with no card or no working driver.
    program = shutil.which("nvidia-smi")
    if program is None:
        return None
    query = ("--query-gpu=driver_version,compute_cap", "--format=csv,noheader")
    try:
        listing = subprocess.run([program, *query], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    cards = re.findall(r"^(\d+)[\d.]*, (\d+\.\d+)", listing.stdout, re.MULTILINE)
    if listing.returncode or not cards:
        return None
    driver, capability = max((int(driver), float(capability)) for driver, capability in cards)
    for build, (least_driver, least_capability) in CUDA_BUILDS.items():
        if driver >= least_driver and capability >= least_capability:
            return build
    print(
        f"No build of torch runs on this NVIDIA card (driver {driver}, compute capability "
        f"{capability}), so the CPU will be used.",
        flush=True,
    )
    return None


def choose(gpu: str, cuda: str | None, system: str, machine: str) -> Plan:
    supported = (system, machine) == ("Linux", "x86_64")
    if gpu == "1" and not supported:
        raise SetupError(
            f"faiss-gpu is built only for Linux on x86-64, not {system} on {machine}; drop GPU=1"
        )
    cuda = None if gpu == "0" else cuda
    torch = "plain" if system != "Linux" else cuda or "cpu"
    return Plan(gpu_faiss=gpu == "1" or (cuda is not None and supported), torch=torch)


def read_pyproject() -> dict:
    import tomllib  # after the version check: older Pythons lack it

    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def dependency_group(name: str) -> list[str]:
    # Read here because `pip install --group` needs a newer pip than many Pythons bring.
    return read_pyproject()["dependency-groups"][name]


def with_every_extra(source: Path) -> str:
    return f"{source}[{','.join(read_pyproject()['project']['optional-dependencies'])}]"


def prepare_torch(environment: Environment, build: str) -> None:
    """Install torch's CPU or CUDA 12 build where wanted. Otherwise the project brings torch."""
    installed = environment.version("torch")
    if build == "cuda" and installed.endswith(("+cpu", "+cu126")):
        environment.pip("uninstall", "-y", "torch")
    if build == "cuda12" and installed != (wanted := f"{TORCH_VERSION}+cu126"):
        # No fallback: the default build would take gigabytes, and leave this card unused.
        environment.install("--no-deps", f"torch=={wanted}", "--index-url", CUDA_12_TORCH_INDEX)
    # Any other version would be replaced by plain torch, which on Linux brings several GB of CUDA.
    if build != "cpu" or installed.partition("+")[0] == TORCH_VERSION:
        return
    own_index = ("--index-url", CPU_TORCH_INDEX, "--retries", "0", "--timeout", "10")
    for source in ((CPU_TORCH,), (f"torch=={TORCH_VERSION}", *own_index)):
        if environment.install("--no-deps", *source, optional=True):
            return
    print("No CPU build of torch is in reach; taking the larger default build.", flush=True)


def install(environment: Environment, plan: Plan, dev: bool) -> None:
    prepare_torch(environment, plan.torch)
    # Both FAISS packages own the faiss/ folder: removing only one breaks the other.
    remove_faiss = ("uninstall", "-y", "faiss-cpu", "faiss-gpu")
    if environment.version("faiss-gpu"):
        environment.pip(*remove_faiss)
    locked = ("--constraint", str(LOCK))
    wanted = [with_every_extra(ROOT), *dependency_group("dev")] if dev else [str(ROOT)]
    environment.install("-e", *wanted, *locked)
    if plan.gpu_faiss:  # last, since the project and milvus-lite both bring faiss-cpu
        environment.pip(*remove_faiss)
        environment.install(*dependency_group("gpu"), *locked)


def set_up(environment: Environment, plan: Plan, dev: bool) -> None:
    """Install, unless the stamp says that the same thing is already installed."""
    inputs = b"".join(path.read_bytes() for path in (ROOT / "pyproject.toml", LOCK, Path(__file__)))
    digest = hashlib.sha256(inputs + ascii((ROOT, plan)).encode()).hexdigest()
    stamp = environment.folder / "setup.stamp"
    done = stamp.read_text().split() if stamp.exists() else []
    # A later pip install of an extra, or of milvus-lite, puts faiss-cpu back over faiss-gpu.
    overwritten = plan.gpu_faiss and environment.version("faiss-cpu")
    if digest in done and ("dev" in done or not dev) and not overwritten:
        return
    environment.create()
    stamp.unlink(missing_ok=True)  # an interrupted swap must not look finished
    install(environment, plan, dev)
    stamp.write_text(f"{digest} dev\n" if dev else f"{digest}\n")
    print(f"Installed. The command is {environment.python.with_name('xlnet-retrieve')}")


def main(arguments: list[str] | None = None) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"This is Python {platform.python_version()}; xlnet-retrieval needs 3.11 or newer. "
            "Name a newer one, such as: make setup PYTHON=python3.12"
        )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="the folder to make")
    parser.add_argument("--dev", action="store_true", help="add what the tests and linters need")
    parser.add_argument(
        "--gpu",
        choices=("auto", "0", "1"),
        default="auto",
        help="1 takes faiss-gpu, 0 takes faiss-cpu, auto looks for an NVIDIA card",
    )
    options = parser.parse_args(arguments)
    try:
        plan = choose(options.gpu, cuda_build(), platform.system(), platform.machine())
        set_up(Environment(options.venv.absolute()), plan, options.dev)
    except (SetupError, OSError) as error:
        sys.exit(f"Set-up failed: {error}")


if __name__ == "__main__":
    main()
