"""Choosing a device and capping threads. torch is imported only when a device is asked for."""

import os
import re
import sys
from typing import TYPE_CHECKING

from xlnet_retrieval.errors import ConfigError, require_integer

if TYPE_CHECKING:
    import torch

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
# Only CUDA's own allocator has an error type for it. The rest raise a plain RuntimeError.
_NO_MEMORY = re.compile(
    "out of memory|not enough memory|can.t allocate memory|CU(BLAS|DNN)_STATUS_\\w*ALLOC\\w*_FAILED"
)

if sys.platform == "darwin":
    # torch and FAISS each bundle libomp, and the second to load would abort the process.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", name):
        raise ConfigError(f"device is {name!r}; use auto, cpu, mps, cuda or cuda:N")


def choose_device(name: str = "auto") -> "torch.device":
    """`auto` takes CUDA, then MPS, then the CPU. A device named outright must be there."""
    import torch

    check_device_name(name)
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    has_mps = torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if cards else "mps" if has_mps else "cpu"
    kind, _, number = name.partition(":")
    if kind == "cuda" and int(number or 0) >= cards:
        raise ConfigError(
            f"device is {name!r}, but torch {torch.__version__} finds {cards} CUDA devices; "
            "use auto or cpu"
        )
    if kind == "mps" and not has_mps:
        raise ConfigError("device is 'mps', but torch finds no Apple GPU; use auto or cpu")
    return torch.device("cuda", int(number or 0)) if kind == "cuda" else torch.device(kind)


def choose_devices(name: str = "auto") -> list["torch.device"]:
    """As `choose_device`, but with every visible CUDA device unless one is named."""
    import torch

    first = choose_device(name)
    if first.type != "cuda" or ":" in name:
        return [first]
    return [torch.device("cuda", number) for number in range(torch.cuda.device_count())]


def has_fast_bf16(device: "torch.device") -> bool:
    """Whether `device` has bf16 instructions. Emulated, bf16 is several times slower than fp32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # On a CPU, torch's fast bf16 products come from oneDNN, which its macOS build lacks.
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` reports a failed allocation, on any device."""
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    return isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)) is not None


def limit_threads(count: int) -> None:
    """Cap every pool. Libraries that are not loaded yet read the variables when they are."""
    require_integer("threads", count, 1)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)
    if "faiss" in sys.modules:
        sys.modules["faiss"].omp_set_num_threads(count)
