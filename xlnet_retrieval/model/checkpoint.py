"""Reading and writing the weights of a Hugging Face XLNet folder."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.config import XLNetConfig
from xlnet_retrieval.model.files import reading, using
from xlnet_retrieval.model.folder import CONFIG, OUTPUT_BIAS, read_config, weight_files
from xlnet_retrieval.model.xlnet import XLNet


def read_tensors(path: Path) -> dict[str, Tensor]:
    with reading(path):
        if path.suffix == ".safetensors":
            # Not mapped: a model in use must not change when its file is overwritten.
            with using("safetensors"):
                return safetensors.torch.load(path.read_bytes())
        with using("torch"):
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        return dict(tensors)


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    path.write_bytes(safetensors.torch.save(plain, metadata=metadata or {"format": "pt"}))


def read_weights(folder: Path) -> dict[str, Tensor]:
    return {name: t for path in weight_files(folder) for name, t in read_tensors(path).items()}


def assemble(config: XLNetConfig, weights: dict[str, Tensor], origin: Path) -> XLNet:
    """Build a float32 model from `weights`, checking each. Extra ones (task heads) are ignored."""
    with torch.device("meta"):
        model = XLNet(config)
    checked = {}
    for name, slot in model.state_dict().items():
        if name not in weights:
            raise ModelError(f"{origin}: the weight {name} is missing")
        tensor = checked[name] = weights[name].float()
        if tensor.shape != slot.shape:
            raise ModelError(
                f"{origin}: the weight {name} has shape {tuple(tensor.shape)}, "
                f"but {CONFIG} calls for {tuple(slot.shape)}"
            )
        if not tensor.sum().isfinite():
            raise ModelError(f"{origin}: the weight {name} holds NaN or infinity")
    model.load_state_dict(checked, assign=True)
    return model.eval()


def load_model(folder: Path) -> XLNet:
    config = read_config(folder)
    weights = {name.removeprefix("transformer."): t for name, t in read_weights(folder).items()}
    weights["lm_bias"] = weights.get(OUTPUT_BIAS, torch.zeros(config.vocab_size))
    return assemble(config, weights, folder)
