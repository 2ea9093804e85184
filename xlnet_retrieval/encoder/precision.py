"""What `precision="auto"` means on this machine, for this model."""

import numpy as np

from xlnet_retrieval.devices import PRECISIONS, Device, has_fast_bf16
from xlnet_retrieval.encoder.backends import int8
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.head import calibration_texts, unit
from xlnet_retrieval.encoder.walk import Walker
from xlnet_retrieval.errors import ConfigError, require_choice
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.cache import Arrays, cached

LEAST_COSINE = 0.995  # of each trial passage with its float32 vector
# A narrower model's products are too small to repay the rounding.
_LEAST_WIDTH = 256
_TRIAL_PASSAGES, _TRIAL_TOKENS = 4, 64


def choose_precision(name: str, device: Device, bundle: Bundle) -> str:
    """Resolve `auto` to the fastest precision on `device` that keeps the model's vectors."""
    if name != "auto":
        return name
    if bundle.weights.config.d_model < _LEAST_WIDTH:
        return "fp32"
    # The built-in models are measured at every precision, so they need no trial.
    measured = bundle.name in builtin.NAMES and bundle.tuned
    passing = (p for p in fast_precisions(device) if measured or _keeps_vectors(bundle, device, p))
    return next(passing, "fp32")


def check_precision(name: str, device: Device) -> None:
    require_choice("precision", name, PRECISIONS)
    if name == "int8" and device.type != "cpu":
        raise ConfigError(f"precision int8 runs on the CPU only; on {device} use fp16 or bf16")


def fast_precisions(device: Device) -> list[str]:
    """The precisions that are faster than fp32 on `device`, best first."""
    if device.type == "mps":
        return ["fp16"]
    if device.type == "cuda":
        import torch

        # As fast as bf16 and finer, but a model may overflow it.
        generation, _ = torch.cuda.get_device_capability(device.index)
        return ["fp16"] * (generation >= 7) + ["bf16"] * has_fast_bf16(device)
    # Not bf16, even where the CPU has it: it runs in torch, which takes seconds to start.
    return ["int8"]


def _keeps_vectors(bundle: Bundle, device: Device, precision: str) -> bool:
    """Whether a few trial passages get nearly their fp32 vectors at `precision`."""

    def trial() -> Arrays:
        exact, rough = (_trial_vectors(bundle, device, each) for each in ("fp32", precision))
        return {"cosines": np.vecdot(exact, rough)}

    key = None
    if device.type == "cpu":  # where a start is quick enough for the trial to be most of it
        head = bundle.head and [bundle.head.mean.tolist(), bundle.head.deviation.tolist()]
        arithmetic = (precision, int8.weight_limit(), int8.code_digest())
        key = bundle.weights.key_with("trial", bundle.fingerprint, head, arithmetic)
    return bool(cached(key, trial)["cosines"].min() >= LEAST_COSINE)


def _trial_vectors(bundle: Bundle, device: Device, precision: str) -> np.ndarray:
    ids = bundle.tokenizer.encode(" ".join(calibration_texts()[:2])).ids
    walker = Walker(bundle.weights, bundle.tokenizer, bundle.walk, device, precision)
    chunks = walker.walk([(0, ids[: _TRIAL_PASSAGES * _TRIAL_TOKENS])])
    states = np.concatenate([chunk.states for chunk in chunks])
    if bundle.head:
        states = bundle.head.standardise(states)
    return unit(np.add.reduceat(states, range(0, len(states), _TRIAL_TOKENS)))
