"""A model's weights as numpy arrays, which encoding on a CPU can use without torch."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import safetensors.numpy

from xlnet_retrieval.model.cache import Arrays, cached
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.model.files import digest, write_json
from xlnet_retrieval.model.folder import CONFIG, OUTPUT_BIAS, WEIGHTS, ModelFacts

if TYPE_CHECKING:
    from xlnet_retrieval.model.xlnet import XLNet

# Without this, sentence-transformers would cut a text short, read it with no memory, and so give
# other vectors in silence.
_MODULE = "xlnet_retrieval.integrations.sentence_transformers.XLNetModule"
_MODULES = [{"idx": 0, "name": "0", "path": "", "type": _MODULE}]
# It tells a module of a prompt's text, not its name. The module takes this one for a query's mark.
QUERY_PROMPT = "<query>"
_PROMPTS = {"prompts": {"query": QUERY_PROMPT, "document": ""}}


@dataclass(frozen=True, eq=False)
class Weights:
    """Float32 arrays, by the names of `XLNet`'s parameters."""

    config: XLNetConfig
    arrays: Arrays
    key: str | None = None  # names them in the cache; None for weights that are in no file

    @classmethod
    def of(cls, model: "XLNet") -> Self:
        arrays = {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
        return cls(model.config, arrays)

    @cached_property
    def model(self) -> "XLNet":
        """A copy in torch, on the CPU."""
        import torch

        from xlnet_retrieval.model.checkpoint import assemble

        tensors = {name: torch.from_numpy(array.copy()) for name, array in self.arrays.items()}
        return assemble(self.config, tensors, Path())

    def save(self, folder: Path) -> None:
        """Write the config and the weights of a Hugging Face XLNet folder."""
        arrays = {f"transformer.{n}": np.ascontiguousarray(a) for n, a in self.arrays.items()}
        arrays[OUTPUT_BIAS] = arrays.pop("transformer.lm_bias")
        write_json(folder / CONFIG, self.config.to_json())
        (folder / "modules.json").write_bytes(json.dumps(_MODULES).encode())
        write_json(folder / "config_sentence_transformers.json", _PROMPTS)
        (folder / WEIGHTS).write_bytes(safetensors.numpy.save(arrays, metadata={"format": "pt"}))

    def key_with(self, *more: object) -> object:
        """The cache's key for what is made from these weights and `more`."""
        return self.key and (self.key, *more)


def load_weights(folder: Path, facts: ModelFacts) -> Weights:
    """Load a Hugging Face XLNet folder's weights. Only the first load needs torch."""

    def read() -> Arrays:
        from xlnet_retrieval.model.checkpoint import load_model

        return Weights.of(load_model(folder)).arrays

    key = digest("folder", facts.weights_digest, facts.config.to_json())
    return Weights(facts.config, cached(key, read), key)
