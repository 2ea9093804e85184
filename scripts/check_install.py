"""Check what users get: a wheel, a git URL, and the lowest versions that we declare.

The three take turns in one new environment, which has no lock and no development tools. The git URL
installs the last commit, and the others the working tree's tracked files.

Example: make check-install
"""

import json
import os
import platform
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from install import ROOT, Environment, choose, prepare_torch, read_pyproject, with_every_extra
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from smoke_test import (
    PACKAGE,
    USES,
    check_extras,
    check_main_job,
    check_missing_extra,
    require,
    run,
)
from write_lock import floors, pinned


def build_wheel(scratch: Path) -> Path:
    # From a copy, so that untracked files cannot get in and the checkout is not written to.
    source, tracked = scratch / "source", run("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]
    for name in tracked:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    run(sys.executable, "-m", "build", "--installer=uv", "--outdir", scratch, source, cwd=scratch)
    (wheel,) = scratch.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    tops = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    require(tops == {PACKAGE}, f"the wheel holds {sorted(tops)}, not {PACKAGE} alone")
    missing = {name for name in tracked if name.startswith(f"{PACKAGE}/")} - names
    require(not missing, f"the wheel lacks {sorted(missing)}")
    return wheel


def new_environment(folder: Path) -> Environment:
    """An environment with nothing in it but pip and, on Linux, torch's CPU build."""
    environment = Environment(folder)
    environment.create()
    prepare_torch(environment, choose("0", False, platform.system(), platform.machine()).torch)
    return environment


def installed(environment: Environment) -> dict[str, Version]:
    listing = run(environment.python, "-m", "pip", "list", "--format=json", cwd=environment.folder)
    return {canonicalize_name(row["name"]): Version(row["version"]) for row in json.loads(listing)}


def check_wheel(environment: Environment, wheel: Path, folder: Path) -> None:
    environment.install("--quiet", str(wheel))
    check_main_job(environment.python, folder)
    print("From a wheel, with the newest versions allowed: the main job works.", flush=True)

    present = installed(environment)
    for extra, lines in read_pyproject()["project"]["optional-dependencies"].items():
        brought = present.keys() & {canonicalize_name(Requirement(line).name) for line in lines}
        require(not brought, f"the base install brings {sorted(brought)}, of the extra {extra}")
    for extra in USES:
        check_missing_extra(extra, environment.python, folder)
    print(f"Each missing extra is named when needed: {', '.join(USES)}.", flush=True)


def check_git_url(environment: Environment, folder: Path) -> None:
    environment.pip("uninstall", "--quiet", "--yes", PACKAGE)
    environment.install("--quiet", f"git+{ROOT.as_uri()}")
    check_main_job(environment.python, folder)
    print("From a git URL: the main job works.", flush=True)


def check_floors(environment: Environment, wheel: Path, folder: Path) -> None:
    kept = {name: environment.version(name) for name in ("pip", "torch")}
    # --exact removes what only the newer versions brought.
    uv = (sys.executable, "-m", "uv", "pip", "install", "--exact", "--python", environment.python)
    run(*uv, with_every_extra(wheel), *pinned(floors() | kept), cwd=environment.folder)
    present = installed(environment)
    for name, floor in floors().items():
        version = present.get(canonicalize_name(name))
        require(version == Version(floor), f"{name} is at {version}, not at its floor {floor}")
    check_main_job(environment.python, folder)
    check_extras(environment.python, folder)
    print(
        f"At all {len(floors())} floors, with torch {kept['torch']}: "
        "the main job works, every extra imports, and the server answers."
    )


def main() -> None:
    os.environ.pop("PYTHONPATH", None)  # which could lead back into the checkout
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        wheel = build_wheel(scratch)
        environment = new_environment(scratch / "venv")
        check_wheel(environment, wheel, scratch / "wheel")
        check_git_url(environment, scratch / "git")
        check_floors(environment, wheel, scratch / "floors")


if __name__ == "__main__":
    main()
