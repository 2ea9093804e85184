"""The embedder whose rankings a model learns. It has another tokenizer, so it reads text."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.devices import CPU, has_fast_bf16


class Teacher:
    """Gives texts' unit vectors, and embeds no text twice."""

    NAME = "ibm-granite/granite-embedding-small-english-r2"
    SCALE = 50.0  # makes logits of its cosines, which lie closer together than ours

    def __init__(self) -> None:
        self._known: dict[str, Tensor] = {}

    def __call__(self, texts: Sequence[str]) -> Tensor:
        if new := sorted(set(texts) - self._known.keys()):
            vectors = torch.tensor(self._model.encode(new, batch_size=12)).float()
            self._known.update(zip(new, functional.normalize(vectors), strict=True))
        return torch.stack([self._known[text] for text in texts])

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        dtype = "bfloat16" if has_fast_bf16(CPU) else "float32"
        return SentenceTransformer(self.NAME, model_kwargs={"dtype": dtype})
