"""Choosing a device and capping threads. torch is imported only where there may be a GPU."""

import logging
import os
import platform
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xlnet_retrieval.errors import ConfigError, require_integer

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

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
_MPS_LOCK, _CUDNN_LOCK = threading.RLock(), threading.Lock()
_cudnn_was_on: list[bool] = []
_DEVICE_FOLDER = Path("/dev")
# The names in /dev of GPU drivers: NVIDIA's, two of Jetson's, WSL's and AMD's.
_DRIVER_FILES = ("nvidia", "nvgpu", "nvhost", "dxg", "kfd")
_MOST_THREADS = 16  # unless more are asked for. One block has too little work for more.

if sys.platform == "darwin":
    # torch and FAISS each bundle libomp, and the second to load would abort the process.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")


@dataclass(frozen=True)
class Device:
    """A device, as `torch.device` names one, for code that may not need torch."""

    type: str
    index: int | None = None

    @classmethod
    def of(cls, device: "torch.device | Device") -> Self:
        return cls(device.type, device.index)

    def in_torch(self) -> "torch.device":
        import torch

        return torch.device(str(self))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


CPU = Device("cpu")


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", name):
        raise ConfigError(f"device is {name!r}; use auto, cpu, mps, cuda or cuda:N")


def choose_device(name: str = "auto") -> "torch.device":
    """The device that `name` stands for. `auto` takes CUDA, then MPS, then the CPU."""
    return choose_devices(name)[0].in_torch()


def choose_devices(name: str = "auto") -> list[Device]:
    """As `choose_device`, but with every usable CUDA device unless one is named.

    A device that is named must be there and usable: it is never replaced by another kind.
    """
    check_device_name(name)
    if name == "cpu" or (name == "auto" and not _may_have_gpu()):
        return [CPU]
    import torch

    kind, _, number = name.partition(":")
    if kind in ("auto", "cuda"):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if kind == "cuda" and int(number or 0) >= count:
            raise ConfigError(
                f"device is {name!r}, but torch {torch.__version__} finds {count} CUDA devices; "
                "use auto or cpu"
            )
        if cards := _usable_cards([int(number)] if number else range(count), kind == "cuda"):
            return [Device("cuda", card) for card in cards]
        return [Device("mps" if torch.backends.mps.is_available() else "cpu")]
    if kind == "mps" and not torch.backends.mps.is_available():
        raise ConfigError("device is 'mps', but torch finds no Apple GPU; use auto or cpu")
    return [Device(kind)]


def _may_have_gpu() -> bool:
    """Whether there may be a GPU, told without torch, which takes seconds to import."""
    if "torch" in sys.modules:
        return True
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _is_built_for_gpus():
        return False
    if sys.platform == "win32":
        system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        return any(system.glob("nvcuda.dll")) or any(system.glob("amdhip64*.dll"))
    return any(path.name.startswith(_DRIVER_FILES) for path in _DEVICE_FOLDER.glob("*"))


def _is_built_for_gpus() -> bool:
    """Whether torch has CUDA or ROCm in it, by the libraries that it was installed with."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    with suppress(OSError):
        names = [path.name for path in Path(spec.origin).with_name("lib").iterdir()]
        if any("torch_cpu" in name for name in names):
            return any("torch_cuda" in name or "torch_hip" in name for name in names)
    return True  # its libraries are elsewhere, as a Linux distribution may put them


def _usable_cards(cards: Sequence[int], required: bool) -> list[int]:
    """The cards that torch has kernels for. The rest are named in a warning, or else an error."""
    usable = [card for card in cards if _has_kernels(card)]
    if others := ", ".join(f"cuda:{card}" for card in cards if card not in usable):
        problem = f"this build of torch has no kernels for {others}"
        if required and not usable:
            raise ConfigError(f"{problem}; install a build that has, or use device cpu")
        logger.warning("Leaving out a GPU: %s", problem)
    return usable


def _has_kernels(card: int) -> bool:
    """Whether torch was compiled for a card, or carries source that its driver can compile."""
    import torch

    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its cards otherwise
        return True
    capability = torch.cuda.get_device_capability(card)
    return any(
        (int(major), int(minor)) <= capability
        and (form == "compute" or int(major) == capability[0])
        for form, major, minor in builds
    )


def exclusive(device: "Device | torch.device") -> AbstractContextManager[object]:
    """A context for any work on `device`. On MPS, which is not thread-safe, threads take turns."""
    return _MPS_LOCK if device.type == "mps" else nullcontext()


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """A context in which attention avoids cuDNN, which builds a graph for each new shape.

    That takes some 400 ms on an H100, and nearly every block has a new shape. torch's own
    `sdpa_kernel` would not do: threads that overlap restore each other's setting.
    """
    import torch

    with _CUDNN_LOCK:
        _cudnn_was_on.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _CUDNN_LOCK:  # the last thread to leave restores what the first one found
            torch.backends.cuda.enable_cudnn_sdp(_cudnn_was_on.pop())


def has_fast_bf16(device: "Device | torch.device") -> bool:
    """Whether `device` has bf16 instructions. Emulated, bf16 is several times slower than fp32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_capability(device.index)[0] >= 8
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


def thread_count() -> int:
    """How many threads encoding may use on the CPU."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    if torch := sys.modules.get("torch"):  # a program may have set it there
        return min(int(torch.get_num_threads()), _MOST_THREADS)
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, _MOST_THREADS)


def limit_threads(count: int) -> None:
    """Cap every library's thread pool. Those not loaded yet read the cap from the environment."""
    require_integer("threads", count, 1)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)
    if "faiss" in sys.modules:
        sys.modules["faiss"].omp_set_num_threads(count)
