"""A frozen linear map at each precision. T tokens, I inputs, O outputs."""

# ruff: noqa: SLF001 (torch offers oneDNN's packed linear map only under private names)

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Linear = Callable[[Tensor], Tensor]

# What activations are held in between the linear maps.
DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "int8": torch.float32,
}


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
    """Whether oneDNN's linear map works here. It is tried, since it is internal to torch."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    rows, weight = torch.arange(32.0).view(2, 16), torch.arange(48.0).view(3, 16)
    try:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        product = torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
    except (AttributeError, RuntimeError):
        return False
    # Not a matrix product, which autocast would round.
    return torch.equal(product, (rows[:, None] * weight).sum(dim=2))


def has_fast_int8() -> bool:
    """Whether int8 is faster than fp32 on this CPU.

    It is with VNNI, the int8 dot-product instructions, and on a CPU that has only AVX2. With
    AVX-512 but no VNNI, fp32's products are so fast that int8's gain is lost in the rounding.
    """
    limit = _exact_weight_limit()
    return limit == 127 or (limit is not None and torch.backends.cpu.get_cpu_capability() == "AVX2")


def _int8_linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """An int8 linear map. Each row has its own scale, so no token depends on its neighbours."""
    limit = _exact_weight_limit()
    weight_scales = _row_scales(weight, limit or 127)  # (O, 1)
    whole = (weight / weight_scales).round_()
    shift = torch.zeros(len(weight)) if bias is None else bias
    if limit:
        multiply = _integer_product(whole, weight_scales[:, 0])
    else:  # the same numbers, at float32's speed
        rounded = whole * weight_scales

        def multiply(rows: Tensor) -> Tensor:
            return functional.linear(rows.round_(), rounded)

    def apply(rows: Tensor) -> Tensor:
        scales = _row_scales(rows, 127)
        product = multiply(rows / scales)
        return torch.addcmul(shift, product, scales, out=product)

    return apply


def _row_scales(rows: Tensor, limit: int) -> Tensor:
    largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    return largest.clamp_min_(1e-30) / limit


def _integer_product(whole: Tensor, scales: Tensor) -> Linear:
    """An integer product by oneDNN, for rows within 127 of zero.

    `torch._int_mm` is 60 times slower on a CPU without VNNI.
    """
    packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8).contiguous(), None)
    weights = (packed, scales.contiguous(), torch.zeros(len(whole), dtype=torch.int64), None)
    return lambda rows: torch.ops.onednn.qlinear_pointwise(
        rows.add_(128.5).to(torch.uint8), 1.0, 128, *weights, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _exact_weight_limit() -> int | None:
    """The largest weight for which int8 products are exact here, or None without int8 kernels.

    With VNNI it is 127. Without, pairs of products saturate at 16 bits above 63.
    """
    if not _has_onednn():
        return None
    for limit in (127, 63):
        with suppress(AttributeError, RuntimeError):
            multiply = _integer_product(torch.full((64, 64), limit), torch.ones(64))
            if (multiply(torch.full((64, 64), 127.0)) == 64 * 127 * limit).all():
                return limit
    return None
