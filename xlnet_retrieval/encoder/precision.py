"""What `precision="auto"` means on this machine, for this model."""

import torch
from torch.nn import functional

from xlnet_retrieval.devices import PRECISIONS, has_fast_bf16
from xlnet_retrieval.encoder.backends.linear import has_fast_int8
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.head import calibration_texts
from xlnet_retrieval.encoder.walk import Walker
from xlnet_retrieval.errors import ConfigError, require_choice
from xlnet_retrieval.model import builtin

LEAST_COSINE = 0.995  # of each trial passage with its float32 vector
# A narrower model's products are too small to repay the rounding.
_LEAST_WIDTH = 256
_TRIAL_PASSAGES, _TRIAL_TOKENS = 4, 64


def choose_precision(name: str, device: torch.device, bundle: Bundle) -> str:
    """Resolve `auto` to the fastest precision on `device` that keeps the model's vectors."""
    if name != "auto":
        return name
    if bundle.model.config.d_model < _LEAST_WIDTH:
        return "fp32"
    # The built-in models are measured at every precision, and a trial slows each start.
    measured = bundle.name in builtin.NAMES and bundle.tuned
    passing = (p for p in fast_precisions(device) if measured or _keeps_vectors(bundle, device, p))
    return next(passing, "fp32")


def check_precision(name: str, device: torch.device) -> None:
    require_choice("precision", name, PRECISIONS)
    if name == "int8" and device.type != "cpu":
        raise ConfigError(f"precision int8 runs on the CPU only; on {device} use fp16 or bf16")


def fast_precisions(device: torch.device) -> list[str]:
    """The precisions that are faster than fp32 on `device`, best first."""
    if device.type == "mps":
        return ["fp16"]
    if device.type == "cuda":
        # As fast as bf16 and finer, but a model may overflow it.
        generation, _ = torch.cuda.get_device_capability(device)
        return ["fp16"] * (generation >= 7) + ["bf16"] * has_fast_bf16(device)
    return ["int8"] * has_fast_int8() + ["bf16"] * has_fast_bf16(device)


def _keeps_vectors(bundle: Bundle, device: torch.device, precision: str) -> bool:
    """Whether a few trial passages get nearly their fp32 vectors at `precision`."""
    ids = bundle.tokenizer.encode(" ".join(calibration_texts()[:2])).ids
    vectors = []
    for each in ("fp32", precision):
        walker = Walker(bundle.model, bundle.tokenizer, bundle.walk, device, each)
        states = torch.cat(
            [s.states for s in walker.walk([ids[: _TRIAL_PASSAGES * _TRIAL_TOKENS]])]
        )
        if bundle.head:
            states = bundle.head.standardise(states)
        vectors.append(torch.stack([part.sum(dim=0) for part in states.split(_TRIAL_TOKENS)]))
    return bool(functional.cosine_similarity(vectors[0], vectors[1]).min() >= LEAST_COSINE)
