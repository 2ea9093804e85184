"""A missing extra is named. scripts/check_install.py shows it where the extra is truly absent."""

import runpy
import sys

import pytest
from tiny_models import DEMO

from xlnet_retrieval import RetrievalError


@pytest.mark.parametrize(
    ("extra", "library"),
    [
        ("langchain", "langchain_core"),
        ("llamaindex", "llama_index"),
        ("mteb", "mteb"),
        ("pyterrier", "pyterrier"),
    ],
)
def test_an_adapter_names_its_missing_extra(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"xlnet_retrieval.integrations.{extra}", raising=False)

    with pytest.raises(RetrievalError, match=rf'pip install "\.\[{extra}\]"'):
        runpy.run_module(f"xlnet_retrieval.integrations.{extra}")


@pytest.mark.parametrize(
    ("extra", "library", "arguments"),
    [
        ("ir-datasets", "ir_datasets", ["irds:absent"]),
        ("milvus", "pymilvus", [DEMO / "corpus", "--vectors", "milvus:absent.db"]),
        ("ray", "ray", [DEMO / "corpus", "--ray", "auto"]),
    ],
)
def test_index_names_a_missing_extra(extra, library, arguments, cli, tiny_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)

    result = cli("index", *arguments, "--model", tiny_folder, status=1)

    assert result.stderr.strip().endswith(f'pip install ".[{extra}]"')


def test_serve_names_its_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)

    assert cli("serve", status=1).stderr.strip().endswith('pip install ".[server]"')
