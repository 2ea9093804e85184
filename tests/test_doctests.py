"""The examples in docstrings. Each docstring runs in an empty folder of its own."""

import doctest
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import pytest

from xlnet_retrieval import ModelError

ROOT = Path(__file__).resolve().parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "xlnet_retrieval").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_run(module, tmp_path_factory, request):
    docstrings = [d for d in doctest.DocTestFinder().find(import_module(module)) if d.examples]
    assert docstrings, "doctest does not find this module's examples"
    runner = doctest.DebugRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for docstring in docstrings:
        try:
            with chdir(tmp_path_factory.mktemp("doctest")):
                runner.run(docstring)
        except doctest.DocTestFailure as failure:
            example = failure.example
            pytest.fail(f"{docstring.name}: {example.source}want: {example.want}got: {failure.got}")
        except doctest.UnexpectedException as failure:
            error = failure.exc_info[1]
            if isinstance(error, ModelError):
                request.getfixturevalue("encoder")  # skips if the default model cannot be had
            error.add_note(f"in {docstring.name}: {failure.example.source}")
            raise error from None
