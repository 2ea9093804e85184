"""Files in, documents and queries out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xlnet_retrieval.corpus.corpus import Corpus, read_corpus
    from xlnet_retrieval.corpus.queries import read_queries

__all__ = ["Corpus", "read_corpus", "read_queries"]


def __getattr__(name: str) -> object:
    """Import on first use, so that a search starts faster."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "queries" if name == "read_queries" else "corpus"
    return getattr(import_module(f"{__name__}.{module}"), name)
