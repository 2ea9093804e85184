"""Check that the package works outside the checkout, from a wheel and from a git URL.

Run it with the development environment's Python. It borrows from there only what the base install
would bring, so the extras are truly missing. The git URL installs the last commit, not the working
tree.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "xlnet_retrieval"
QUERY, TOP_HIT = "how do I restart the pump after a power cut", "pump-manual.md"
EMBED = """
from xlnet_retrieval import Encoder
vector = Encoder.load().embed("The ferry leaves at noon.")
print(float(vector @ vector))
"""
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# For each extra, Python's arguments for something that needs it.
USES = {
    "ir-datasets": ("-m", PACKAGE, "index", "irds:absent"),
    "langchain": ("-c", f"import {PACKAGE}.integrations.langchain"),
    "milvus": ("-m", PACKAGE, "index", ROOT / "demo" / "corpus", "--vectors", "milvus:absent.db"),
    "pyterrier": ("-c", f"import {PACKAGE}.integrations.pyterrier"),
    "ray": ("-m", PACKAGE, "index", ROOT / "demo" / "corpus", "--ray", "auto"),
    "server": ("-m", PACKAGE, "serve"),
    "sklearn": ("-c", f"import {PACKAGE}.integrations.sklearn"),
    "transplant": ("-c", f"from {PACKAGE}.train.transplant import Transplant; Transplant('', 1)"),
}


def require(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(f"Install check failed: {fault}")


def attempt(*command: str | Path, cwd: Path) -> subprocess.CompletedProcess[str]:
    # PYTHONPATH could lead back into the checkout.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, encoding="utf-8", timeout=600
    )


def run(*command: str | Path, cwd: Path) -> str:
    done = attempt(*command, cwd=cwd)
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def pulled_in(requirements: Iterable[str]) -> dict[str, metadata.Distribution]:
    """All that pip would install for them on this machine, at the versions that are here."""
    found: dict[str, metadata.Distribution] = {}
    pending, seen = [(Requirement(line), "") for line in requirements], set()
    while pending:
        requirement, asked_by = pending.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": asked_by}):
            continue
        name = canonicalize_name(requirement.name)
        # make swaps in faiss-gpu where there is a GPU.
        swapped = name == "faiss-cpu" and any(metadata.distributions(name="faiss-gpu"))
        found[name] = metadata.distribution("faiss-gpu" if swapped else name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                pending += [(Requirement(line), extra) for line in found[name].requires or ()]
    return found


def base_install(dependencies: Iterable[str]) -> list[metadata.Distribution]:
    base = pulled_in(dependencies)
    for extra, lines in PROJECT["optional-dependencies"].items():
        shared = base.keys() & {canonicalize_name(Requirement(line).name) for line in lines}
        require(not shared, f"the base install pulls in {sorted(shared)}, of the extra {extra}")
    return list(base.values())


def borrow_base(site: Path) -> None:
    """Link the base install's libraries, and no others, into a folder of packages."""
    for library in base_install(PROJECT["dependencies"]):
        for top in {file.parts[0] for file in library.files or ()} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(str(library.locate_file(top)))


def check_missing_extra(extra: str, python: Sequence[str | Path], folder: Path) -> None:
    done = attempt(*python, *USES[extra], cwd=folder)
    named = done.returncode == 1 and done.stderr.strip().endswith(f'pip install ".[{extra}]"')
    require(named, f"without the extra {extra}, no install command is given:\n{done.stderr}")
    quiet = USES[extra][0] == "-c" or "Traceback" not in done.stderr
    require(quiet, f"without the extra {extra}, a command ends in a traceback:\n{done.stderr}")


def build_wheel(folder: Path) -> Path:
    # By way of an sdist, so that stale files under build/ cannot get in.
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    tops = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    require(tops == {PACKAGE}, f"the wheel holds {sorted(tops)}, not {PACKAGE} alone")
    missing = set(run("git", "ls-files", PACKAGE, cwd=ROOT).splitlines()) - names
    require(not missing, f"the wheel lacks {sorted(missing)}")
    return wheel


def install(source: str | Path, folder: Path) -> Path:
    """Install into a new environment under `folder`, and return its folder of programs."""
    environment = folder / "venv"
    venv.create(environment, with_pip=True, symlinks=os.name != "nt")
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    python = programs / "python"
    run(python, "-m", "pip", "install", "--quiet", "--no-deps", source, cwd=folder)

    site = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=folder)
    borrow_base(Path(site))

    origin = Path(run(python, "-c", f"import {PACKAGE}; print({PACKAGE}.__file__)", cwd=folder))
    require(origin.resolve().is_relative_to(environment), f"the package came from {origin}")
    return programs


def exercise(programs: Path, folder: Path) -> None:
    shutil.copytree(ROOT / "demo" / "corpus", folder / "corpus")
    run(programs / "xlnet-retrieve", "index", "corpus", cwd=folder)
    hits = json.loads(run(programs / "xlnet-retrieve", "search", QUERY, "--json", cwd=folder))
    ids = [hit["id"] for hit in hits]
    require(ids[:1] == [TOP_HIT], f"{QUERY!r} found {ids}, not {TOP_HIT} first")
    square = float(run(programs / "python", "-c", EMBED, cwd=folder))
    require(abs(square - 1) < 1e-3, f"an embedding's squared length is {square}, not 1")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        sources = {"wheel": build_wheel(scratch), "git": f"git+{ROOT.as_uri()}"}
        for label, source in sources.items():
            folder = scratch / label
            programs = install(source, folder)
            exercise(programs, folder)
            print(f"Installed from {label}: index, search and embed work.", flush=True)
        for extra in USES:
            check_missing_extra(extra, [programs / "python"], folder)
        print(f"The base install has no extra, and names these when needed: {', '.join(USES)}.")


if __name__ == "__main__":
    main()
