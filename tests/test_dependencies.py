"""pyproject.toml declares what the package imports, within bounds, and the lock agrees with it."""

import ast
import re
import runpy
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
GROUPS = [
    PYPROJECT["project"]["dependencies"],
    *PYPROJECT["project"]["optional-dependencies"].values(),
]
DECLARED = [Requirement(line) for group in GROUPS for line in group]
LOCK_LINES = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()[1:]
# Imported by us, but part of another library's interface, and installed with it.
BROUGHT_BY = {"grpc": "pymilvus", "pandas": "pyterrier", "starlette": "fastapi"}


def locked_versions(name):
    pins = [pin for pin in map(Requirement, LOCK_LINES) if pin.name == canonicalize_name(name)]
    assert pins, f"{name} is not in the lock; run: make lock"
    return [Version(bound.version) for pin in pins for bound in pin.specifier]


def imported_modules():
    for path in (ROOT / "xlnet_retrieval").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in DECLARED} | {"faiss-gpu"}
    owners = packages_distributions() | {module: [name] for module, name in BROUGHT_BY.items()}
    modules = set(imported_modules()) - sys.stdlib_module_names - {"xlnet_retrieval"}

    assert "torch" in modules
    for module in modules:
        assert declared & set(map(canonicalize_name, owners.get(module, ()))), module


@pytest.mark.parametrize("requirement", DECLARED, ids=lambda requirement: requirement.name)
def test_a_dependency_has_a_floor_and_stops_below_the_next_major_version(requirement):
    bounds = {bound.operator: Version(bound.version) for bound in requirement.specifier}

    assert ">=" in bounds and "<" in bounds
    assert bounds["<"] <= Version(str(max(locked_versions(requirement.name)).major + 1))


def test_the_lock_meets_every_requirement():
    for requirement in [*DECLARED, *map(Requirement, PYPROJECT["dependency-groups"]["dev"])]:
        for version in locked_versions(requirement.name):
            assert version in requirement.specifier, f"{requirement}; run: make lock"
    torch = runpy.run_path(str(ROOT / "scripts" / "install.py"))["TORCH_VERSION"]
    assert locked_versions("torch") == [Version(torch)]


def test_the_lock_holds_only_public_versions_and_no_address():
    for line in LOCK_LINES:
        assert re.fullmatch(r"[\w.-]+==[\w.]+( ;[^/]*)?", line)
