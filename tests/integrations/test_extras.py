"""The base install, as scripts/check_install.py lays it out: no extra's library is there."""

import json
import runpy
import venv

import pytest
from tiny_models import ROOT

CHECK = runpy.run_path(str(ROOT / "scripts" / "check_install.py"))


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    CHECK["borrow_base"](site)
    (site / "xlnet_retrieval").symlink_to(ROOT / "xlnet_retrieval")
    return folder / "bin" / "python"


def test_the_base_install_pulls_in_no_extra_even_by_way_of_another_library():
    dependencies = CHECK["PROJECT"]["dependencies"]

    assert {"torch", "sympy"} <= {library.name for library in CHECK["base_install"](dependencies)}
    with pytest.raises(SystemExit, match=r"pulls in \['scikit-learn'\], of the extra sklearn"):
        CHECK["base_install"]([*dependencies, "sentence-transformers"])


def test_every_public_name_imports_without_the_extras(python, tmp_path):
    program = (
        "import importlib.util, json, xlnet_retrieval.cli; from xlnet_retrieval import *;"
        "print(json.dumps([bool(importlib.util.find_spec(n)) for n in ('torch', 'pandas')]))"
    )

    assert json.loads(CHECK["run"](python, "-c", program, cwd=tmp_path)) == [True, False]


@pytest.mark.parametrize("extra", CHECK["PROJECT"]["optional-dependencies"])
def test_a_missing_extra_is_named_with_its_install_command(python, extra, tmp_path):
    CHECK["check_missing_extra"](extra, [python], tmp_path)
