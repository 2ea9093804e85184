"""sentence-transformers: the module by which `SentenceTransformer` runs a saved model folder."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch

from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.errors import ConfigError, require_extra
from xlnet_retrieval.model import hub
from xlnet_retrieval.model.weights import QUERY_PROMPT

require_extra("sentence-transformers", "SentenceTransformer", "sentence_transformers")

from sentence_transformers.base.modules import InputModule

__all__ = ["XLNetModule"]


class XLNetModule(InputModule):
    """Gives `SentenceTransformer` the vectors of `encoder`, for whole texts. It cannot be trained.

    A saved folder names this class in its `modules.json`.
    """

    save_in_root = True
    max_seq_length = None

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.place = torch.nn.Buffer(torch.empty(0))  # follows the model to its device

    @classmethod
    def load(
        cls,
        model_name_or_path: str,
        subfolder: str = "",
        token: bool | str | None = None,
        cache_folder: str | None = None,
        revision: str | None = None,
        local_files_only: bool = False,
        model_kwargs: Any = None,
        **_: Any,
    ) -> Self:
        """Load a folder or a hub name. `model_kwargs` are the keywords of `Encoder.load`."""
        if not (folder := Path(model_name_or_path)).is_dir():
            folder = hub.fetch(
                model_name_or_path,
                revision,
                cache_dir=cache_folder,
                token=token,
                local_files_only=local_files_only,
            )
        return cls(Encoder.load(folder / subfolder, **(model_kwargs or {})))

    def save(self, output_path: str, *_: Any, **__: Any) -> None:
        """Write the model's folder."""
        # By way of a scratch folder, since `save` refuses one that holds another's files.
        with TemporaryDirectory() as scratch:
            self.encoder.save(scratch)
            shutil.copytree(scratch, output_path, dirs_exist_ok=True)

    def preprocess(
        self, inputs: Sequence[str], prompt: str | None = None, **options: Any
    ) -> dict[str, Any]:
        """Pass the texts on. The encoder tokenises them as it reads."""
        if prompt == QUERY_PROMPT:
            return {"texts": list(inputs), "are_queries": True}
        texts = [(prompt or "") + text for text in inputs]
        return {"texts": texts, "are_queries": options.get("task") == "query"}

    def forward(self, features: dict[str, Any], **_: Any) -> dict[str, Any]:
        """Add each text's vector to `features`."""
        if self.training and torch.is_grad_enabled():
            raise ConfigError("sentence-transformers cannot train this model; use `finetune`")
        embed = self.encoder.embed_queries if features["are_queries"] else self.encoder.embed
        vectors = torch.from_numpy(embed(features["texts"])).to(self.place.device)
        return features | {"sentence_embedding": vectors}

    def get_embedding_dimension(self) -> int:
        """The length of a vector."""
        return self.encoder.dimension
