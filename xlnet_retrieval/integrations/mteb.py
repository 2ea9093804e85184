"""MTEB: our vectors for any text task, and our whole search for retrieval and reranking."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.errors import ConfigError, require_extra
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.runs import rerank_candidates
from xlnet_retrieval.integrations.opening import add_and_warn
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.options import RERANK_DEPTH, SearchOptions
from xlnet_retrieval.records import Document

require_extra("mteb", "The MTEB adapter", "mteb")

from mteb.models import ModelMeta
from mteb.models.abs_encoder import AbsEncoder
from mteb.models.model_meta import ScoringFunction
from mteb.types import PromptType

__all__ = ["XLNetEncoder", "XLNetSearch"]

Model = Encoder | str | os.PathLike[str] | None
Dataset = Iterable[Mapping[str, Any]]


class XLNetEncoder(AbsEncoder):
    """One vector for all of a text, for `mteb.evaluate`. Give an `Encoder`, or a model's name."""

    def __init__(self, model: Model = None) -> None:
        self.model = model if isinstance(model, Encoder) else Encoder.load(model)
        self.mteb_model_meta = _description(self.model)

    def encode(self, inputs: Dataset, *, prompt_type: Any = None, **_: Any) -> np.ndarray:
        """Embed the texts of MTEB's batches."""
        embed = self.model.embed_queries if prompt_type == PromptType.query else self.model.embed
        return embed(text for batch in inputs for text in batch["text"])


class XLNetSearch:
    """An index and its search, for `mteb.evaluate` on retrieval and reranking tasks.

    Each corpus gets a temporary index, in `language`. The last is removed by `close`, or on
    leaving a `with` block. `mode` and `rerank_depth` are as for `Index.search`.
    """

    def __init__(
        self,
        model: Model = None,
        *,
        mode: str = "knrm",
        rerank_depth: int = RERANK_DEPTH,
        language: str | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"mode": mode, "rerank_depth": rerank_depth, "passages": 0}
        SearchOptions(**self._options)  # refuses a bad one before a corpus is encoded
        self._language, self._stack = language, ExitStack()
        self._index: Index | None = None
        self.model = model if isinstance(model, Encoder) else Encoder.load(model)
        ranker = self.model.engine.bundle.ranker
        settings = (self._options, language, ranker and ranker.to_json())
        self.mteb_model_meta = _description(self.model, f"-{mode}", settings)

    def index(self, corpus: Dataset, **_: Any) -> None:
        """Index a task's corpus, in place of the one before."""
        self.close()
        folder = self._stack.enter_context(TemporaryDirectory(prefix="xlnet-mteb-"))
        created = Index.create(folder, self.model, language=self._language)
        self._index = self._stack.enter_context(created)
        documents = (Document(r["id"], r["text"] or "", r.get("title") or "") for r in corpus)
        add_and_warn(created, documents)

    def search(
        self,
        queries: Dataset,
        *,
        top_k: int,
        top_ranked: Mapping[str, list[str]] | None = None,
        **_: Any,
    ) -> dict[str, dict[str, float]]:
        """Score each query's best `top_k` documents, or else all of its `top_ranked`."""
        if self._index is None:
            raise ConfigError("no corpus is indexed; call index first")
        texts = {row["id"]: _query_text(row) for row in queries}
        asked = {name: text for name, text in texts.items() if text}
        found: dict[str, dict[str, float]] = {name: {} for name in texts}
        if top_ranked is None:
            results = self._index.search_many(asked.values(), top_k, **self._options)
            for name, hits in zip(asked, results, strict=True):
                found[name] = {hit.id: hit.score for hit in hits}
        else:
            options = {key: value for key, value in self._options.items() if key != "passages"}
            for name, text in asked.items():
                if given := top_ranked.get(name):
                    found[name] = dict(rerank_candidates(self._index, text, given, **options))
        return found

    def close(self) -> None:
        """Remove the temporary index."""
        self._index = None
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _query_text(row: Mapping[str, Any]) -> str:
    """Join a query's text, or the turns of its conversation, with its instruction."""
    turns = row["text"] if isinstance(row["text"], list) else [row["text"]]
    said = (turn["content"] if isinstance(turn, Mapping) else turn for turn in turns)
    return " ".join(filter(None, (*said, row.get("instruction")))).strip()


def _description(encoder: Encoder, suffix: str = "", settings: object = None) -> ModelMeta:
    """Describe the model. MTEB caches results by revision, so that must cover every setting."""
    return ModelMeta.create_empty(
        {
            "name": f"xlnet-retrieval/{Path(encoder.name).name}{suffix}",
            "revision": digest(encoder.fingerprint, encoder.precision, settings)[:16],
            "embed_dim": encoder.dimension,
            "similarity_fn_name": ScoringFunction.COSINE,
        }
    )
