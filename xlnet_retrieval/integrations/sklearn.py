"""scikit-learn: long documents as features, for clustering and classifying."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from xlnet_retrieval.encoder.cache import shared_encoder
from xlnet_retrieval.errors import InputError, ModelError
from xlnet_retrieval.model import builtin

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

__all__ = ["XLNetVectorizer"]


class XLNetVectorizer(TransformerMixin, BaseEstimator):
    """Turns texts of any length into float32 unit vectors. The parameters are `Encoder.load`'s.

    It holds no weights: clones and pickles are small, and each process loads the model once.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        segment_length: int | None = None,
        memory_length: int | None = None,
        layer: int | None = None,
    ) -> None:
        self.model, self.device, self.precision = model, device, precision
        self.segment_length, self.memory_length, self.layer = segment_length, memory_length, layer

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learns nothing, but pins the model, so that a saved pipeline never gets other vectors."""
        encoder = self._load(self.model)
        self.model_, self.fingerprint_ = encoder.name, encoder.fingerprint
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Takes strings: a list, a series or a table of one column. A missing one is empty."""
        texts = _texts(X)
        return self._encoder().embed(texts)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns `xlnet0`, `xlnet1` and so on."""
        return np.array([f"xlnet{n}" for n in range(self._encoder().dimension)], dtype=object)

    def _encoder(self) -> "Encoder":
        if not hasattr(self, "fingerprint_"):
            return self._load(self.model)
        encoder = self._load(self.model_ if self.model is None else self.model)
        if encoder.fingerprint != self.fingerprint_:
            raise ModelError(
                f"this was fitted with {self.model_}, and the model or its settings have changed "
                "since, so the vectors would differ. Fit it again."
            )
        return encoder

    def _load(self, model: object) -> "Encoder":
        if not isinstance(model, str | os.PathLike | None):
            raise ModelError(f"model is {type(model).__name__}; give a model's name or folder")
        options = {name: value for name, value in self.get_params().items() if name != "model"}
        return shared_encoder(builtin.DEFAULT_MODEL if model is None else model, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.input_tags.allow_nan, tags.requires_fit = True, False
        tags.transformer_tags.preserves_dtype = []
        return tags


def _texts(X: Any) -> list[Any]:
    is_several = isinstance(X, Iterable) or hasattr(X, "__array__")
    if isinstance(X, str | bytes | Mapping) or not is_several:
        raise InputError(f"X is {type(X).__name__}; give a list of texts")
    table = np.asarray(X if hasattr(X, "__array__") else list(X), dtype=object)
    if table.shape[1:] not in ((), (1,)):
        raise InputError(f"X has the shape {table.shape}; choose the one column that holds text")
    return ["" if _is_missing(text) else text for text in table.ravel()]


def _is_missing(value: object) -> bool:
    """Whether a value is one of pandas' marks for a gap: None, NaN or NA."""
    is_nan = isinstance(value, float) and np.isnan(value)
    return bool(value is None or is_nan or type(value).__name__ == "NAType")
