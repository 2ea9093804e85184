"""Embed and search long documents without cutting them short.

The names in `__all__` are the public interface. The modules behind them may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from xlnet_retrieval.errors import ConfigError, InputError, ModelError, RetrievalError, StorageError
from xlnet_retrieval.records import Document, FieldValue, Hit, Passage, Section

if TYPE_CHECKING:
    from xlnet_retrieval.corpus import read_corpus, read_queries
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.export import write_embeddings
    from xlnet_retrieval.evaluation import evaluate, evaluate_per_query, write_run
    from xlnet_retrieval.evaluation.comparison import compare
    from xlnet_retrieval.index.index import Index
    from xlnet_retrieval.search.spreadsheet import hits_to_csv
    from xlnet_retrieval.search.texts import rerank
    from xlnet_retrieval.train.finetuning.run import finetune
    from xlnet_retrieval.train.pretraining.run import pretrain
    from xlnet_retrieval.train.ranker.run import train_ranker
    from xlnet_retrieval.train.transplant.run import transplant

__all__ = [
    "ConfigError",
    "Document",
    "Encoder",
    "FieldValue",
    "Hit",
    "Index",
    "InputError",
    "ModelError",
    "Passage",
    "RetrievalError",
    "Section",
    "StorageError",
    "compare",
    "evaluate",
    "evaluate_per_query",
    "finetune",
    "hits_to_csv",
    "pretrain",
    "read_corpus",
    "read_queries",
    "rerank",
    "train_ranker",
    "transplant",
    "write_embeddings",
    "write_run",
]

# Imported on first use, so that a program that needs no model does not wait for torch.
_HOMES = {
    "Encoder": "encoder.encoder",
    "Index": "index.index",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation",
    "evaluate_per_query": "evaluation",
    "finetune": "train.finetuning.run",
    "hits_to_csv": "search.spreadsheet",
    "pretrain": "train.pretraining.run",
    "read_corpus": "corpus",
    "read_queries": "corpus",
    "rerank": "search.texts",
    "train_ranker": "train.ranker.run",
    "transplant": "train.transplant.run",
    "write_embeddings": "encoder.export",
    "write_run": "evaluation",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
