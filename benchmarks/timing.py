"""Timing contenders side by side, and describing the machine that they ran on."""

import platform
from collections.abc import Callable, Mapping
from importlib.metadata import version
from statistics import median
from timeit import timeit

from xlnet_retrieval.devices import thread_count

_FEATURES = ("avx2", "avx_vnni", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_int8", "neon")

Times = dict[str, list[float]]


def alternate(contenders: Mapping[str, Callable[[], object]], rounds: int) -> Times:
    """Each round runs them all, so that a busy moment slows every side."""
    times = [
        {name: timeit(run, number=1) for name, run in contenders.items()} for _ in range(rounds)
    ]
    return {name: [each[name] for each in times] for name in contenders}


def ratio(times: Times, ours: str, peer: str) -> str:
    """The peer's time over ours: the median of the rounds, then their range."""
    ratios = [theirs / own for own, theirs in zip(times[ours], times[peer], strict=True)]
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def machine() -> str:
    import torch

    found = getattr(torch.cpu, "get_capabilities", dict)()
    features = ", ".join(name for name in _FEATURES if found.get(name)) or "no known features"
    name = found.get("cpu_name") or platform.machine()
    libraries = ", ".join(f"{each} {version(each)}" for each in ("torch", "onnxruntime"))
    card = f"; {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{name} ({features}), {thread_count()} threads, {libraries}{card}"
