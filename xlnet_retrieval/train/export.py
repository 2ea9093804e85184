"""Writing a trained model as a Hugging Face folder that the encoder also takes."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from xlnet_retrieval.encoder.bundle import Bundle, write_profile
from xlnet_retrieval.encoder.engine import with_fitted_head
from xlnet_retrieval.files import staged_folder
from xlnet_retrieval.model.weights import Weights

HEAD_CHARACTERS = 50_000


def head_sample(excerpts: Sequence[str]) -> list[str]:
    """Take as many of the first excerpts as fitting the encoder's head needs."""
    starts = accumulate(map(len, excerpts), initial=0)
    return [text for text, start in zip(excerpts, starts, strict=False) if start < HEAD_CHARACTERS]


def write_model_folder(output: Path, bundle: Bundle, sample: Sequence[str]) -> None:
    """Write the model, its tokenizer, and a head that is fitted to `sample`."""
    with staged_folder(output) as scratch:
        Weights.of(bundle.model).save(scratch)
        bundle.tokenizer.save(scratch)
        write_profile(with_fitted_head(bundle, sample), scratch)
