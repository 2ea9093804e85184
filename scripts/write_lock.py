"""Write constraints.txt: the newest versions that pyproject.toml allows, for every platform.

It also checks that the floors, the lowest versions declared, can be installed together.

Example: make lock
"""

import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from install import LOCK, OLDEST_PYTHON, TORCH_VERSION, dependency_group, read_pyproject
from packaging.requirements import Requirement

HEADER = "# The versions that `make` installs. Do not edit: `make lock` writes this file.\n"


def declared() -> list[Requirement]:
    """The dependencies and those of every extra."""
    project = read_pyproject()["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return [Requirement(line) for group in groups for line in group]


def floors() -> dict[str, str]:
    """The lowest version of each declared library but torch, whose old builds take several GB."""
    return {
        requirement.name: bound.version
        for requirement in declared()
        for bound in requirement.specifier
        if bound.operator == ">=" and requirement.name != "torch"
    }


def pinned(versions: dict[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def resolve(requirements: list[str]) -> list[str]:
    """Pin `requirements` and all that they bring, for every platform and supported Python.

    torch stays out, since reading what it requires can download its CUDA libraries. It pins those
    itself, and its other requirements are read from the torch that is installed.
    """
    for_torch = [line for line in metadata.requires("torch") or () if ";" not in line]
    with tempfile.TemporaryDirectory() as folder:
        excluded = Path(folder, "excluded.txt")
        excluded.write_text("torch\n")
        command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--excludes", str(excluded)]
        command += ["--universal", "--python-version", ".".join(map(str, OLDEST_PYTHON))]
        command += ["--fork-strategy", "fewest", "--no-header", "--no-annotate"]
        wanted = "\n".join([*requirements, *for_torch])
        done = subprocess.run(command, input=wanted, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit("These versions cannot be resolved; uv's own message is above.")
    return done.stdout.splitlines()


def main() -> None:
    pins = resolve([*map(str, declared()), *dependency_group("dev")])
    pins = sorted([*pins, f"torch=={TORCH_VERSION}"], key=lambda pin: pin.partition("==")[0])
    LOCK.write_text(HEADER + "\n".join(pins) + "\n", encoding="utf-8", newline="\n")
    print(f"Wrote {len(pins)} pins to {LOCK.name}.", flush=True)
    # A newer Python needs newer libraries, so the floors are those of the oldest.
    oldest = ".".join(map(str, OLDEST_PYTHON))
    resolve([f"{pin}; python_version == '{oldest}'" for pin in pinned(floors())])
    print("The floors fit together. `make check-install` installs and runs them.")


if __name__ == "__main__":
    main()
