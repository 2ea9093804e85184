"""The set-up script's decisions. pip is replaced, so nothing is downloaded."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[1]


def load(root):
    return SimpleNamespace(**runpy.run_path(str(root / "scripts" / "install.py")))


script = load(ROOT)
CPU, GPU = script.Plan(gpu_faiss=False, torch="cpu"), script.Plan(gpu_faiss=True, torch="cuda")
CPU_BUILD, PLAIN_BUILD = f"{script.TORCH_VERSION}+cpu", script.TORCH_VERSION


class FakeEnvironment(script.Environment):
    """Keeps a table of packages, and fails if both FAISS packages are ever in it."""

    def __init__(self, folder, unreachable=()):
        super().__init__(folder)
        self.unreachable, self.packages, self.calls = set(unreachable), {}, []

    def create(self):
        pass

    def version(self, package):
        return self.packages.get(package, "")

    def pip(self, verb, *arguments, optional=False):
        self.calls.append(" ".join((verb, *arguments)))
        if self.unreachable & set(arguments):
            if optional:
                return False
            raise script.SetupError("pip failed")
        if verb == "uninstall":
            self.packages = {n: v for n, v in self.packages.items() if n not in arguments}
        elif "-e" in arguments:
            self.packages = {"torch": PLAIN_BUILD, "faiss-cpu": "1"} | self.packages
            self.packages |= {"pytest": "1"} if "pytest" in arguments else {}
        elif any(argument.startswith("faiss-gpu") for argument in arguments):
            self.packages["faiss-gpu"] = "1"
        elif script.CUDA_12_TORCH_INDEX in arguments:
            self.packages["torch"] = f"{PLAIN_BUILD}+cu126"
        else:
            self.packages["torch"] = CPU_BUILD
        assert not {"faiss-cpu", "faiss-gpu"} <= self.packages.keys()
        return True


@pytest.mark.parametrize(
    ("gpu", "card", "system", "machine", "gpu_faiss", "torch"),
    [
        ("auto", None, "Linux", "x86_64", False, "cpu"),
        ("auto", "cuda", "Linux", "x86_64", True, "cuda"),
        ("1", None, "Linux", "x86_64", True, "cpu"),
        ("0", "cuda", "Linux", "x86_64", False, "cpu"),
        ("auto", "cuda", "Linux", "aarch64", False, "cuda"),
        ("auto", "cuda", "Windows", "AMD64", False, "plain"),
        ("auto", None, "Darwin", "arm64", False, "plain"),
    ],
)
def test_the_builds_suit_the_machine(gpu, card, system, machine, gpu_faiss, torch):
    assert script.choose(gpu, card, system, machine) == script.Plan(gpu_faiss, torch)


def test_faiss_gpu_is_refused_where_it_is_not_built():
    with pytest.raises(script.SetupError, match="only for Linux"):
        script.choose("1", None, "Darwin", "arm64")


@pytest.mark.parametrize(
    ("status", "listing", "build"),
    [
        (0, "580.65.06, 8.9\n", "cuda"),
        (0, "550.54.15, 9.0\n", "cuda12"),  # too old a driver for CUDA 13
        (0, "580.65.06, 7.0\n", "cuda12"),  # Volta
        (0, "580.65.06, 6.1\n580.65.06, 12.0\n", "cuda"),
        (0, "520.61.05, 8.0\n", None),
        (0, "No devices found.", None),
        (9, "no driver", None),
    ],
)
def test_torch_s_build_suits_the_driver_and_the_card(monkeypatch, status, listing, build):
    answer = SimpleNamespace(returncode=status, stdout=listing)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)

    assert script.cuda_build() == build


def test_a_card_that_needs_cuda_12_never_gets_the_default_build(tmp_path):
    plan = script.Plan(gpu_faiss=True, torch="cuda12")
    environment, offline = (
        FakeEnvironment(tmp_path, u) for u in ([], [script.CUDA_12_TORCH_INDEX])
    )

    with pytest.raises(script.SetupError):
        script.set_up(offline, plan, dev=False)
    script.set_up(environment, plan, dev=False)

    assert offline.packages == {}
    assert environment.packages["torch"] == f"{PLAIN_BUILD}+cu126"
    script.set_up(environment, GPU, dev=False)  # after a new driver
    assert environment.packages["torch"] == PLAIN_BUILD


@pytest.mark.parametrize(
    ("unreachable", "torch", "index_calls"),
    [
        ([], CPU_BUILD, 0),
        ([script.CPU_TORCH], CPU_BUILD, 1),
        ([script.CPU_TORCH, script.CPU_TORCH_INDEX], PLAIN_BUILD, 1),
    ],
)
def test_torch_sources_are_tried_in_order(tmp_path, unreachable, torch, index_calls):
    environment = FakeEnvironment(tmp_path, unreachable)

    script.set_up(environment, CPU, dev=False)

    asked = [call for call in environment.calls if script.CPU_TORCH_INDEX in call]
    assert environment.packages == {"torch": torch, "faiss-cpu": "1"}
    assert len(asked) == index_calls
    assert all("--retries 0 --timeout" in call for call in asked)


@pytest.mark.parametrize("dev", [False, True])
def test_everything_is_installed_under_the_lock(tmp_path, dev):
    environment = FakeEnvironment(tmp_path)

    script.set_up(environment, GPU, dev)

    installs = [call for call in environment.calls if call.startswith("install")]
    assert len(installs) == 2
    assert all(f"--constraint {ROOT / 'constraints.txt'}" in call for call in installs)
    assert (",server," in installs[0]) is dev


def test_a_torch_that_the_lock_would_replace_stays_a_cpu_build(tmp_path):
    environment = FakeEnvironment(tmp_path)
    environment.packages["torch"] = "2.6.0+cpu"

    script.set_up(environment, CPU, dev=False)

    assert environment.packages["torch"] == CPU_BUILD


def test_faiss_swaps_both_ways_and_a_new_card_gets_cuda_torch(tmp_path):
    environment = FakeEnvironment(tmp_path)
    for plan, packages in [
        (CPU, {"torch": CPU_BUILD, "faiss-cpu": "1"}),
        (GPU, {"torch": PLAIN_BUILD, "faiss-gpu": "1"}),
        (CPU, {"torch": PLAIN_BUILD, "faiss-cpu": "1"}),
        (GPU, {"torch": PLAIN_BUILD, "faiss-gpu": "1"}),
    ]:
        script.set_up(environment, plan, dev=False)

        assert environment.packages == packages


def test_faiss_gpu_outlives_the_packages_that_bring_faiss_cpu(tmp_path):
    environment = FakeEnvironment(tmp_path)
    script.set_up(environment, GPU, dev=True)
    (brings_it,) = (call for call in environment.calls if "milvus-lite" in call)
    assert environment.calls.index(brings_it) < len(environment.calls) - 2
    assert environment.packages.keys() == {"torch", "pytest", "faiss-gpu"}

    environment.packages["faiss-cpu"] = "1"  # as pip install ".[milvus]" leaves it
    script.set_up(environment, GPU, dev=True)

    assert environment.packages.keys() == {"torch", "pytest", "faiss-gpu"}


def test_set_up_reruns_only_when_something_has_changed(tmp_path):
    (tmp_path / "scripts").mkdir()
    inputs = ["pyproject.toml", "constraints.txt", "scripts/install.py"]
    for name in inputs:
        shutil.copy(ROOT / name, tmp_path / name)
    copy, environment = load(tmp_path), FakeEnvironment(tmp_path)

    def installs(dev):
        environment.calls.clear()
        copy.set_up(environment, CPU, dev)
        return bool(environment.calls)

    runs = [installs(dev) for dev in (False, False, True, True, False)]
    assert runs == [True, False, True, False, False]
    assert "pytest" in environment.packages
    for name in inputs:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"\n")
        assert installs(dev=True)


def test_an_interrupted_swap_is_mended_by_the_next_run(tmp_path):
    environment = FakeEnvironment(tmp_path, script.dependency_group("gpu"))
    script.set_up(environment, CPU, dev=False)
    with pytest.raises(script.SetupError):
        script.set_up(environment, GPU, dev=False)

    script.set_up(environment, CPU, dev=False)

    assert "faiss-cpu" in environment.packages


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    with pytest.raises(script.SetupError, match="not a virtual environment"):
        script.Environment(tmp_path).create()

    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_an_old_python_gets_one_clear_message(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"needs 3\.11 or newer"):
        patch.setattr(sys, "version_info", (3, 10, 12))
        script.main(["--help"])
