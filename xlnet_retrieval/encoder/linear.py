"""A frozen linear map at each precision. T tokens, I inputs, O outputs."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from xlnet_retrieval.devices import PRECISIONS
from xlnet_retrieval.errors import ConfigError, require_choice

Linear = Callable[[Tensor], Tensor]

# What activations are held in between the linear maps.
DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.float32,
}


def choose_precision(name: str, device: torch.device) -> str:
    require_choice("precision", name, PRECISIONS)
    if name == "int8" and device.type != "cpu":
        raise ConfigError(f"precision int8 runs on the CPU only; on {device} use fp16 or bf16")
    return "fp32" if name == "auto" else name


def make_linear(weight: Tensor, bias: Tensor | None, precision: str) -> Linear:
    """A function from (T, I) to (T, O), for an (O, I) weight that is on its device already."""
    if precision == "int8":
        return _int8_linear(weight, bias)
    dtype = DTYPES[precision]
    weight = weight.to(dtype).contiguous()
    bias = None if bias is None else bias.to(dtype)
    if weight.device.type == "cpu" and precision == "fp32" and _has_onednn():
        # torch's default for float32, MKL, runs at half this speed on AMD processors.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")
    return lambda rows: functional.linear(rows.to(dtype), weight, bias)


@cache
def _has_onednn() -> bool:
    """These entry points are internal to torch, so try them before relying on them."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    rows, weight = torch.arange(32.0).view(2, 16), torch.arange(48.0).view(3, 16)
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        product = torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(product, rows @ weight.T)


def _int8_linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """Each row has a scale of its own, so that no token's result depends on its neighbours."""
    whole, weight_scales = _to_int8(weight, _exact_weight_limit())
    columns, column_scales = whole.T.contiguous(), weight_scales.T  # (I, O), (1, O)
    shift = torch.zeros(len(weight)) if bias is None else bias

    def apply(rows: Tensor) -> Tensor:
        whole_rows, row_scales = _to_int8(rows, 127)
        product = torch._int_mm(whole_rows, columns).float().mul_(row_scales)
        return torch.addcmul(shift, product, column_scales, out=product)

    return apply


def _to_int8(rows: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    scales = rows.abs().amax(dim=1, keepdim=True).clamp_min_(1e-30) / limit
    return (rows / scales).round_().to(torch.int8), scales


@cache
def _exact_weight_limit() -> int:
    """Without VNNI, pairs of products saturate at 16 bits unless weights stay within 63."""
    extreme = torch.full((64, 64), 127, dtype=torch.int8)
    return 127 if bool((torch._int_mm(extreme, extreme) == 64 * 127 * 127).all()) else 63
