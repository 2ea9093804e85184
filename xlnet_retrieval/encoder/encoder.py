"""The public `Encoder`."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from xlnet_retrieval.devices import choose_devices
from xlnet_retrieval.encoder.bundle import load_bundle, save_bundle
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.encoder.head import unit
from xlnet_retrieval.encoder.precision import check_precision
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.options import refuse_keyed
from xlnet_retrieval.records import Document

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PassageEmbeddings:
    vectors: np.ndarray  # (passages, dimension) float32, unit length
    offsets: np.ndarray  # (passages, 2) start and end, in code points


@dataclass(frozen=True)
class TokenEmbeddings:
    vectors: np.ndarray  # (tokens, the model's width) float32, unit length
    offsets: np.ndarray  # (tokens, 2) start and end, in code points
    ids: np.ndarray  # (tokens,)


class Encoder:
    """Embeds texts of any length. Make one with `Encoder.load`; threads may share it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine  # shared with the index and with training
        # The walk settings that `load` was given, if it was given no model.
        self._unnamed_walk: dict[str, int | None] | None = None

    @classmethod
    def load(
        cls,
        name_or_dir: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        segment_length: int | None = None,
        memory_length: int | None = None,
        layer: int | None = None,
    ) -> Self:
        """Load the default model, or another by its name or its Hugging Face XLNet folder.

        Lengths count tokens of text, and `memory_length=0` turns memory off. What is left as
        None takes the model's own setting. `auto` and `cuda` use every visible GPU, `cuda:N` one.

        >>> encoder = Encoder.load("xlnet-mini-v4", memory_length=0)
        >>> encoder.dimension, encoder.segment_length, encoder.memory_length
        (384, 64, 0)
        """
        place, *others = choose_devices(str(device))
        check_precision(precision, place)
        walk = {"segment_length": segment_length, "memory_length": memory_length, "layer": layer}
        bundle = load_bundle(DEFAULT_MODEL if name_or_dir is None else name_or_dir).rewalked(**walk)
        engine = Engine(bundle, place, precision, others)
        places = ", ".join(map(str, engine.devices))
        logger.info("Model %s on %s, in %s", bundle.name, places, engine.precision)
        encoder = cls(engine)
        encoder._unnamed_walk = walk if name_or_dir is None else None
        return encoder

    @property
    def name(self) -> str:
        return self.engine.bundle.name

    @property
    def dimension(self) -> int:
        return self.engine.head.dimension

    @property
    def device(self) -> str:
        return str(self.engine.device)

    @property
    def precision(self) -> str:
        return self.engine.precision

    @property
    def segment_length(self) -> int:
        return self.engine.bundle.walk.segment_length

    @property
    def memory_length(self) -> int:
        return self.engine.bundle.walk.memory_length

    @property
    def fingerprint(self) -> str:
        """A digest of the model and its settings. Vectors compare only if theirs are equal."""
        return self.engine.bundle.fingerprint

    def embed(self, texts: str | Iterable[str]) -> np.ndarray:
        """Embed the whole of a text as a float32 unit vector: (d,), or (n, d) for n texts.

        It is read as a document, whose opening a model may pin. Give queries to `embed_queries`.

        >>> boat, ship, tax = Encoder.load().embed(["a small boat", "a ship", "income tax"])
        >>> bool(boat @ ship > boat @ tax)
        True
        """
        return self._vectors(texts, queries=False)

    def embed_queries(self, queries: str | Iterable[str]) -> np.ndarray:
        """Embed queries, to compare with the vectors of `embed` or `embed_passages`.

        >>> Encoder.load().embed_queries(["when does the ferry leave?"]).shape
        (1, 384)
        """
        return self._vectors(queries, queries=True)

    def _vectors(self, texts: str | Iterable[str], *, queries: bool) -> np.ndarray:
        refuse_keyed("queries" if queries else "texts", texts)
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            return self.engine.text_vectors([_text(texts, "the text")], queries=queries)[0]
        checked = [_text(text, f"text {number}") for number, text in enumerate(texts)]
        return self.engine.text_vectors(checked, queries=queries)

    def embed_passages(self, text: str) -> PassageEmbeddings:
        """Embed each passage (a few sentences) of a text, in the context of what came before.

        >>> passages = Encoder.load().embed_passages("The ferry leaves at six. " * 20)
        >>> passages.vectors.shape, passages.offsets.tolist()
        ((2, 384), [[0, 249], [250, 499]])
        """
        (pooled,) = self.engine.read([Document("text", _text(text, "the text"))])
        return PassageEmbeddings(pooled.vectors, pooled.offsets)

    def embed_tokens(self, text: str) -> TokenEmbeddings:
        """Embed each token of a text, and give its id and its place in the text.

        >>> tokens = Encoder.load().embed_tokens("High tide")
        >>> tokens.vectors.shape, tokens.offsets.tolist()
        ((2, 384), [[0, 4], [5, 9]])
        """
        plan = self.engine.plan(Document("text", _text(text, "the text")))
        vectors = unit(self.engine.token_states(*plan.texts()))
        return TokenEmbeddings(vectors, plan.token_offsets, plan.ids)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face XLNet folder, from which `load` gives this encoder again.

        >>> encoder = Encoder.load()
        >>> encoder.save("my-model")
        >>> Encoder.load("my-model").fingerprint == encoder.fingerprint
        True
        """
        save_bundle(self.engine.bundle, Path(folder).expanduser())

    def __repr__(self) -> str:
        return f"Encoder({self.name!r}, device={self.device!r}, precision={self.precision!r})"


def unnamed_walk(encoder: Encoder) -> dict[str, int | None] | None:
    """The walk settings that `load` was given, if it was given no model. Not public."""
    return encoder._unnamed_walk  # noqa: SLF001


def _text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place} is {type(value).__name__}; give it as a string")
    return value
