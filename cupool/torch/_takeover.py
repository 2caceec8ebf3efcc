"""Which of a model's calls cupool takes over from torch, and how their results are made to look like torch's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format

from .. import _backends
from .._base.layout import Strides, same_strides
from .._ops import average, interpolate, lp, maximum, unpool
from . import _differences


@dataclass
class Report:
    """Counts of eager calls, by the name of the function. A compiled model makes no calls to count.

    Attributes
    ----------
    taken : dict of str to int
        Those that cupool computed.
    passed : dict of str to int
        Those that it left to torch.
    reasons : dict of str to dict of str to int
        For each function in `passed`, how many calls went to torch for each reason.
    """

    taken: dict[str, int] = field(default_factory=Counter)
    passed: dict[str, int] = field(default_factory=Counter)
    reasons: dict[str, dict[str, int]] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"Report(taken={dict(self.taken)}, passed={dict(self.passed)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"reasons": {}, **state})


class Function(NamedTuple):
    """A function that both torch.nn.functional and cupool have, and how torch's behaves."""

    name: str
    compute: Callable[..., Any]
    rank: int | None  # The number of spatial axes, unless it follows from the input.
    difference: Callable[..., str | None]
    torch_saves_input: bool
    has_indices: bool


_POOLS: tuple[tuple[Any, ...], ...] = (
    # The name without its rank, cupool's module, and the last three fields of a Function.
    ("avg_pool", average, _differences.average, True, False),
    ("adaptive_avg_pool", average, _differences.average, True, False),
    ("lp_pool", lp, _differences.average, True, False),
    ("max_pool", maximum, _differences.maximum, True, True),
    ("adaptive_max_pool", maximum, _differences.adaptive_max, True, True),
    ("max_unpool", unpool, _differences.unpool, False, False),
)
FUNCTIONS = {
    f"{stem}{rank}d": Function(f"{stem}{rank}d", getattr(module, f"{stem}{rank}d"), rank, *rest)
    for stem, module, *rest in _POOLS
    for rank in (1, 2, 3)
} | {"interpolate": Function("interpolate", interpolate.interpolate, None, _differences.resize, False, False)}

# torch's results of these are contiguous, whatever the input's layout.
_CONTIGUOUS = ("avg_pool3d", "adaptive_max_pool3d", "lp_pool3d", "max_unpool3d")
_CONTIGUOUS_ON_CUDA = ("max_unpool1d", "max_unpool2d")
# These stand for a plain tensor while torch traces.
_TRACED = ("FakeTensor", "FunctionalTensor")


def take(function: Function, input: Any, *args: Any, **kwargs: Any) -> Any:
    """cupool's result for a call or, where the call is torch's to make, a string that says why."""
    if type(input) not in (torch.Tensor, torch.nn.Parameter):
        if torch.compiler.is_compiling():
            if type(input).__name__ not in _TRACED:
                return "the input is not a plain tensor"
        elif torch._C._dispatch_keys(input).has(torch._C.DispatchKey.Python):
            return "the input's class has a __torch_dispatch__ of its own"
        else:
            # The class's __torch_function__ is further up the stack, and will wrap the result as it would torch's.
            with torch._C.DisableTorchFunctionSubclass():
                return take(function, input.as_subclass(torch.Tensor), *args, **kwargs)
    if not (input.is_cpu or input.is_cuda) or input.is_quantized:
        return "the input is quantized, or neither on the CPU nor on CUDA"
    if input.is_cuda and (reason := _why_unserved(input.device.index)):
        return reason
    rank = function.rank or input.ndim - 2
    try:
        if reason := function.difference(rank, input, *args, **kwargs):
            return reason
        result = function.compute(input, *args, **kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        return "cupool refuses it" if torch.compiler.is_compiling() else f"cupool refuses it: {error}"
    name = function.name
    if name == "interpolate" and "area" in (kwargs.get("mode"), *args[2:3]):
        name = f"adaptive_avg_pool{rank}d"  # That is how torch computes it.
    if isinstance(result, tuple):
        return tuple([_in_torchs_layout(name, rank, input, each, has_indices=True) for each in result])
    return _in_torchs_layout(name, rank, input, result, has_indices=False)


@_differences.untraced
def _why_unserved(device: int) -> str | None:
    return _backends.why_unserved(device)


def _in_torchs_layout(
    name: str, rank: int, input: torch.Tensor, result: torch.Tensor, has_indices: bool
) -> torch.Tensor:
    """Code that goes on to `view` a result depends on this. It costs a copy only for unusual inputs."""
    keeps_format = input.ndim == rank + 2
    if name in _CONTIGUOUS or (input.is_cuda and name in _CONTIGUOUS_ON_CUDA) or (name, rank) == ("interpolate", 1):
        keeps_format = False
    elif name == "max_pool1d" and input.is_cpu and input.is_floating_point() and not has_indices:
        # Without a gradient it has a kernel of its own.
        keeps_format = keeps_format and input.requires_grad and torch.is_grad_enabled()
    elif name == "adaptive_avg_pool3d":
        keeps_format = keeps_format and result.shape[2:] == (1, 1, 1)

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
