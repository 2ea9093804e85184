"""Writing a pretrained model as a Hugging Face folder that the encoder also takes."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from xlnet_retrieval.encoder.bundle import Bundle, write_profile
from xlnet_retrieval.encoder.engine import with_fitted_head
from xlnet_retrieval.files import staged_folder
from xlnet_retrieval.model.checkpoint import assemble, save_model
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.model.xlnet import XLNet

HEAD_CHARACTERS = 50_000


def head_sample(excerpts: Sequence[str]) -> list[str]:
    """As many of the first excerpts as fitting a head takes."""
    starts = accumulate(map(len, excerpts), initial=0)
    return [text for text, start in zip(excerpts, starts, strict=False) if start < HEAD_CHARACTERS]


def export(
    output: Path, model: XLNet, tokenizer: Tokenizer, walk: WalkSettings, sample: Sequence[str]
) -> None:
    """Nothing of a continued model's name, head or ranker carries over to the new weights.

    The head is fitted to `sample`, since the built-in calibration text is English.
    """
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    on_cpu = assemble(model.config, weights, output)
    bundle = Bundle(name="", model=on_cpu, tokenizer=tokenizer, weights_digest="", walk=walk)
    write_trained(output, bundle, sample)


def write_trained(output: Path, bundle: Bundle, sample: Sequence[str]) -> None:
    """With a head fitted anew to `sample`."""
    with staged_folder(output) as scratch:
        save_model(bundle.model, scratch)
        bundle.tokenizer.save(scratch)
        write_profile(with_fitted_head(bundle, sample), scratch)
