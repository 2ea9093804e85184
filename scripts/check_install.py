"""Check that the package works outside the checkout, from a wheel and from a git URL.

Run it with the development environment's Python, whose dependencies it borrows. The git URL
installs the last commit, not the working tree.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "xlnet_retrieval"
QUERY, TOP_HIT = "how do I restart the pump after a power cut", "pump-manual.md"
EMBED = """
from xlnet_retrieval import Encoder
vector = Encoder.load().embed("The ferry leaves at noon.")
print(float(vector @ vector))
"""


def require(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(f"Install check failed: {fault}")


def run(*command: str | Path, cwd: Path) -> str:
    # PYTHONPATH could lead back into the checkout.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, stdout=subprocess.PIPE, encoding="utf-8")
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}")
    return done.stdout.strip()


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

    # Added after the install, or pip would take the editable copy as already installed.
    site = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=folder)
    borrowed = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    Path(site, "borrowed.pth").write_text("\n".join(borrowed) + "\n")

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
            exercise(install(source, folder), folder)
            print(f"Installed from {label}: index, search and embed work.", flush=True)


if __name__ == "__main__":
    main()
