"""Which of a model's calls cupool takes over from torch, and how their results are made to look like torch's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch._prims_common import suggest_memory_format

from .._base.layout import Strides, same_strides
from .._ops import average, interpolate, lp, maximum, unpool  # noqa: F401  (they enter themselves in OPS)
from .._ops.arguments import per_axis
from .._ops.submit import OPS
from .._tables.resampling import nearest_taps

#: cupool's functions that torch.nn.functional has too.
FUNCTIONS: dict[str, Callable[..., Any]] = {op.__name__: op for op in OPS if hasattr(torch.nn.functional, op.__name__)}

# What stands for a plain tensor while torch traces.
_TRACED = ("FakeTensor", "FunctionalTensor")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


@dataclass
class Report:
    """Counts of eager calls, by the name of the function. A compiled model makes no calls to count.

    Attributes
    ----------
    taken : dict of str to int
        Those that cupool computed.
    passed : dict of str to int
        Those that it left to torch.
    """

    taken: dict[str, int] = field(default_factory=Counter)
    passed: dict[str, int] = field(default_factory=Counter)

    def __repr__(self) -> str:
        return f"Report(taken={dict(self.taken)}, passed={dict(self.passed)})"


def take(name: str, input: Any, *args: Any, **kwargs: Any) -> Any:
    """cupool's result for a call of the function `name`, or None where the call is torch's to make."""
    is_traced = torch.compiler.is_compiling() and type(input).__name__ in _TRACED
    if not (type(input) in (torch.Tensor, torch.nn.Parameter) or is_traced):
        return None
    if not (input.is_cpu or input.is_cuda) or input.is_quantized:
        return None
    try:
        if _would_differ(name, input, *args, **kwargs):
            return None
        result = FUNCTIONS[name](input, *args, **kwargs)
    except (TypeError, ValueError, OverflowError, ImportError):  # the last where a CUDA tensor finds no CuPy
        return None
    if name == "interpolate" and "area" in (kwargs.get("mode"), *args[2:3]):
        name = f"adaptive_avg_pool{input.ndim - 2}d"  # as which torch computes it
    if isinstance(result, tuple):
        return tuple([_in_torchs_layout(name, input, each, has_indices=True) for each in result])
    return _in_torchs_layout(name, input, result, has_indices=False)


def _would_differ(name: str, input: torch.Tensor, *args: Any, **kwargs: Any) -> bool:
    """Whether cupool's result is on purpose not torch's, beyond rounding."""
    if name == "interpolate":
        return _resize_would_differ(input, *args, **kwargs)
    if name.startswith("max_pool"):  # an axis shorter than the dilation can leave a window with padding only
        rank = int(name[-2])
        dilation = per_axis(name, "dilation", args[3] if len(args) > 3 else kwargs.get("dilation", 1), rank, True)
        return any(step > 1 and size < step for size, step in zip(input.shape[-rank:], dilation, strict=True))
    return "max" not in name and input.dtype not in _FLOATS  # torch truncates averages of integers, or has none


def _resize_would_differ(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> bool:
    is_nearest = mode in ("nearest", "nearest-exact")
    if input.dtype not in _FLOATS and not (input.dtype == torch.uint8 and (is_nearest or mode == "bilinear")):
        return True  # torch clips a cubic or Lanczos between its passes
    if mode == "area":
        return False
    in_sizes = input.shape[2:]
    given = per_axis("interpolate", "size", scale_factor if size is None else size, len(in_sizes))
    out_sizes = given if size is not None else [int(n * factor) for n, factor in zip(in_sizes, given, strict=True)]
    if antialias and out_sizes[-1] == 1:
        return True  # torch gets an antialiased width of 1 wrong
    for n, m, factor in zip(in_sizes, out_sizes, given, strict=True):
        factor = None if size is not None or recompute_scale_factor else factor
        # Some of torch's kernels copy an axis whose size stays, or halve nearest's index where it doubles, whatever
        # the factor; others do not.
        if factor is not None and factor != int(factor) and m in (n, 2 * n if is_nearest else n):
            return True
        if is_nearest and input.dtype == torch.float64 and not _is_nearest_exact(n, m, factor, mode):
            return True
    return False


def _is_nearest_exact(in_size: int, out_size: int, factor: float | None, mode: str) -> bool:
    """Whether nearest's index is the same in float32 as in float64, which some of torch's float64 kernels use."""
    if torch.compiler.is_compiling():
        return factor in (None, 2.0) and out_size == 2 * in_size
    from_centre = mode == "nearest-exact"
    scale = in_size / out_size if factor is None else 1 / factor
    position = (np.arange(out_size) + from_centre / 2) * scale
    ours = nearest_taps(in_size, out_size, factor, from_centre).first
    return all(
        np.array_equal(ours, np.minimum(each.astype(np.int64), in_size - 1))
        for each in (position, position.astype(np.float32))
    )


def _in_torchs_layout(name: str, input: torch.Tensor, result: torch.Tensor, has_indices: bool) -> torch.Tensor:
    """Code that goes on to `view` a result depends on this. It costs a copy only for unusual inputs."""
    keeps_format = input.ndim > 3 if name == "interpolate" else input.ndim == int(name[-2]) + 2
    if name in ("avg_pool3d", "adaptive_max_pool3d", "lp_pool3d", "max_unpool3d"):
        keeps_format = False
    elif name == "max_pool1d" and input.is_cpu and input.dtype in _FLOATS and not has_indices:
        keeps_format = keeps_format and input.requires_grad and torch.is_grad_enabled()  # else a kernel of its own
    elif name == "adaptive_avg_pool3d":
        keeps_format = input.ndim == 5 and result.shape[2:] == (1, 1, 1)

    if torch.compiler.is_compiling():
        if keeps_format and input.ndim == 3:
            return result.unsqueeze(2).contiguous(memory_format=suggest_memory_format(input.unsqueeze(2))).squeeze(2)
        return result.contiguous(
            memory_format=suggest_memory_format(input) if keeps_format else torch.contiguous_format
        )
    strides = _torchs_strides(input.shape, input.stride(), result.shape, keeps_format)
    if result.stride() == strides:
        return result
    if same_strides(result.shape, result.stride(), strides):
        return result.as_strided(result.shape, strides)
    return result.new_empty_strided(result.shape, strides).copy_(result)


@lru_cache(maxsize=1024)
def _torchs_strides(in_shape: torch.Size, in_strides: Strides, shape: torch.Size, keeps_format: bool) -> Strides:
    """Also along axes of one element, by which torch tells the format of the next result."""
    model, result = torch.empty_strided(in_shape, in_strides, device="meta"), torch.empty(shape, device="meta")
    if not keeps_format:
        return result.stride()
    if len(shape) > 3:
        return torch.empty_like(result, memory_format=suggest_memory_format(model)).stride()
    # torch pools (N, C, L) as (N, C, 1, L).
    return (
        torch.empty_like(result.unsqueeze(2), memory_format=suggest_memory_format(model.unsqueeze(2)))
        .squeeze(2)
        .stride()
    )
