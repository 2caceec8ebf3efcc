"""Calls for which cupool's result or gradient would not be torch's, beyond rounding.

Each kind of call has a function here that takes its arguments, and returns the reason or None. torch.compile traces
them, with sizes that may be symbolic.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._adapters.torch.tracing import untraced
from .._specs.arguments import per_axis
from .._tables.resampling import nearest_taps

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
# torch computes a filter's position in float32. It may be off by this share of the filter's unit, which moves a result
# by as much of the step between two neighbours: a sixteenth of a level in an 8-bit image.
_POSITION_TOLERANCE = 2**-12
# The same for float64, where it only allows for the rounding of the comparison itself.
_DOUBLE_TOLERANCE = 1e-10
# The scale and the product are each rounded to 24 bits, so positions below this are always within float32's tolerance.
_SHORT_AXIS = 2**11
# With a ratio that is a power of two, every position on an axis up to this long is exact in float32.
_EXACT_AXIS = 2**22
# Comparing the positions one by one takes about 2 ms on an axis of this length. Longer ones seldom agree.
_COMPARED_AXIS = 2**16


def average(rank: int, input: torch.Tensor, *_: Any, **__: Any) -> str | None:
    return None if input.dtype in _FLOATS else "torch truncates averages of integers, or has none"


def adaptive_max(rank: int, input: torch.Tensor, *_: Any, **__: Any) -> str | None:
    return None


def maximum(
    rank: int,
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
    **__: Any,
) -> str | None:
    steps = per_axis("max_pool", "dilation", dilation, rank, True)
    if any(step > 1 and size < step for size, step in zip(input.shape[-rank:], steps, strict=True)):
        return "an axis is shorter than the dilation, so a window may hold only padding"
    return None


def unpool(rank: int, input: torch.Tensor, *_: Any, **__: Any) -> str | None:
    if input.is_cuda and (torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing()):
        return "cupool's check of the indices waits for the device, which a CUDA graph cannot"
    return None


def resize(
    rank: int,
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> str | None:
    is_nearest, is_double = mode in ("nearest", "nearest-exact"), input.dtype == torch.float64
    if input.dtype not in _FLOATS and not (input.dtype == torch.uint8 and (is_nearest or mode == "bilinear")):
        return "torch clips integers between its passes, or has no kernel for them"
    if mode == "area":
        return None
    in_sizes = input.shape[2:]
    given = per_axis("interpolate", "size", scale_factor if size is None else size, rank)
    out_sizes = given if size is not None else [int(n * factor) for n, factor in zip(in_sizes, given, strict=True)]
    if antialias and out_sizes[-1] == 1:
        return "torch computes an antialiased width of 1 in another way"
    for n, m, factor in zip(in_sizes, out_sizes, given, strict=True):
        factor = None if size is not None or recompute_scale_factor else factor
        if factor is not None and factor != int(factor) and (m == n or (is_nearest and m == 2 * n)):
            return "some of torch's kernels ignore scale_factor on an axis whose size stays or doubles"
        if is_nearest:
            if not _nearest_agrees(n, m, factor, mode == "nearest-exact", is_double, input.is_cuda):
                return "torch's rounding may pick another neighbour"
        elif not _filter_agrees(n, m, factor, bool(align_corners), antialias, is_double):
            return "torch's float32 coordinates drift on so long an axis"
    return None


def longest_safe_axis(input: torch.Tensor) -> int:
    """If a filter to given sizes agrees for this input, it does for all of that dtype with no longer axis."""
    return 0 if input.dtype == torch.float64 else _SHORT_AXIS


def _nearest_agrees(n: int, m: int, factor: float | None, from_centre: bool, is_double: bool, is_cuda: bool) -> bool:
    return _is_exact(n, m, factor) or (
        _can_compare(n, m, factor) and _picks_agree(n, m, factor, from_centre, is_double, is_cuda)
    )


def _filter_agrees(n: int, m: int, factor: float | None, align_corners: bool, antialias: bool, is_double: bool) -> bool:
    if is_double:
        # Only the choice of taps goes through float32. Between sizes, a position is whole or 1 / 2m away from that.
        if antialias or (factor is None and _holds(n * m <= _EXACT_AXIS)):
            return True
    elif _holds(n <= _SHORT_AXIS) or (antialias and _holds(m <= _SHORT_AXIS)):  # Antialiasing widens the filter.
        return True
    if not align_corners and _is_exact(n, m, factor):
        return True
    return _can_compare(n, m, factor) and _positions_agree(n, m, factor, align_corners, antialias, is_double)


def _is_exact(n: int, m: int, factor: float | None) -> bool:
    """Whether the ratio is a power of two, and the axis short enough for float32 to hold each position."""
    if factor is not None:
        is_power = factor in (0.0625, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
    else:
        is_power = any(_holds(m == n * ratio) or _holds(n == m * ratio) for ratio in (2, 1, 4, 8, 16, 32))
    return is_power and _holds(n <= _EXACT_AXIS) and _holds(m <= _EXACT_AXIS)


def _holds(condition: bool) -> bool:
    """torch.compile guards on a condition about symbolic sizes. An export must serve every size that it declares."""
    if torch.compiler.is_exporting():
        return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(condition))
    return bool(condition)


def _can_compare(n: int, m: int, factor: float | None) -> bool:
    if torch.compiler.is_compiling():
        is_static = torch.fx.experimental.symbolic_shapes.has_static_value
        if not (is_static(n) and is_static(m) and (factor is None or is_static(factor))):
            return False
    return 0 < n <= _COMPARED_AXIS and 0 < m <= _COMPARED_AXIS


@untraced
def _picks_agree(n: int, m: int, factor: float | None, from_centre: bool, is_double: bool, is_cuda: bool) -> bool:
    """Whether each of torch's nearest kernels, forward and backward, picks the inputs that cupool picks.

    They round a position in different ways, and the layout and the sizes decide which of them runs.
    """
    n, m, half = int(n), int(m), 0.5 * from_centre
    ours = nearest_taps(n, m, factor, from_centre).first
    scale = n / m if factor is None else 1 / factor
    single, outputs = np.float32(scale), np.arange(m) + half
    positions = [outputs * float(single)]
    if is_cuda:
        # The backward goes the other way: from each input to its first output, with or without a fused multiply-add.
        product = np.arange(n + 1) * float(np.float32(m / n if factor is None else factor))
        for edges in (product - half, product.astype(np.float32) - np.float32(half)):
            firsts = np.minimum(np.ceil(edges.astype(np.float32)), m)
            if not np.array_equal(firsts, np.searchsorted(ours, np.arange(n + 1))):
                return False
    elif is_double:
        positions.append(outputs * scale)
    elif from_centre:
        # The kernel for contiguous tensors subtracts a half and adds it again, also with or without that instruction.
        for product in (positions[0], positions[0].astype(np.float32)):
            positions.append((product - 0.5).astype(np.float32).astype(np.float64) + 0.5)
    return all(np.array_equal(ours, np.minimum(np.floor(each.astype(np.float32)), n - 1)) for each in positions)


@untraced
def _positions_agree(
    n: int, m: int, factor: float | None, align_corners: bool, antialias: bool, is_double: bool
) -> bool:
    """Whether torch centres its filter near enough to the exact position for every output."""
    n, m = int(n), int(m)
    scale = n / m if factor is None else 1 / factor
    if align_corners:
        scale = (n - 1) / max(m - 1, 1)
    half = 0.0 if align_corners and not antialias else 0.5
    outputs = np.arange(m) + half
    if is_double:
        # torch moves a position up to the next input wherever float32 would round it there.
        exact = outputs * scale - half
        return bool((np.floor(exact.astype(np.float32)) - exact).max() <= _DOUBLE_TOLERANCE)
    drift = np.abs(outputs.astype(np.float32) * np.float32(scale) - outputs * scale).max()
    return bool(drift <= _POSITION_TOLERANCE * (max(scale, 1) if antialias else 1))
