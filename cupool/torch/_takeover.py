"""Which of a model's calls cupool takes over from torch, and how their results are made to look like torch's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._prims_common import suggest_memory_format

from .. import _backends
from .._adapters.torch.operators import is_plain
from .._adapters.torch.tracing import untraced
from .._arrays import Operand
from .._arrays.tensors import Tensor
from .._base.layout import Shape, Strides, dense_strides, same_strides
from .._engine.calls import Call, for_any_size, remember
from .._ops import average, interpolate, lp, maximum, unpool
from .._ops.dispatch import cached_calls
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
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# These stand for a plain tensor while torch traces.
_TRACED = ("FakeTensor", "FunctionalTensor")


def take(
    function: Function, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any], key: tuple[Any, ...] | None = None
) -> Any:
    """cupool's result for a call or, where the call is torch's to make, a string that says why.

    The cache may get a call under `key` that gives the same outcome for tensors like this one, with no new decision.
    """
    is_compiling = torch.compiler.is_compiling()
    if type(input) not in PLAIN_TYPES and not (is_compiling and type(input).__name__ in _TRACED):
        return "the input's class has a __torch_dispatch__ of its own"
    if not (input.is_cpu or input.is_cuda) or input.is_quantized:
        return "the input is quantized, or neither on the CPU nor on CUDA"
    rank = function.rank or input.ndim - 2
    try:
        reason = _why_unserved(input.device.index) if input.is_cuda else None
        reason = reason or function.difference(rank, input, *args, **kwargs)
        result: Any = reason or function.compute(input, *args, **kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        return "cupool refuses it" if is_compiling else f"cupool refuses it: {error}"
    if reason:
        if key and is_plain(input):
            remember(key, Call(Tensor(input).guard(), lambda _: reason, 0))
        return reason

    values = result[0] if isinstance(result, tuple) else result
    name = function.name
    if name == "interpolate" and "area" in (kwargs.get("mode"), *args[2:3]):
        name = f"adaptive_avg_pool{rank}d"  # That is how torch computes it.
    keeps_format = _keeps_format(name, rank, input, values, isinstance(result, tuple))
    if is_compiling:
        return _each(lambda tensor: _in_format(tensor, input, keeps_format), result)

    # Code that goes on to `view` a result depends on its strides. They cost a copy only for unusual inputs.
    is_channels_last = keeps_format and _is_channels_last(input.shape, input.stride())
    strides = _torchs_strides(values.shape, is_channels_last)
    restride = None if values.stride() == strides else partial(_each, partial(_with_strides, strides))
    call, any_size = cached_calls(function.compute, input, args, kwargs) if key else (None, None)
    if key and call:
        run = call.run
        remember(key, Call(call.matches, (lambda x: restride(run(x))) if restride else run, call.own_size))
    if key and any_size and not restride:
        resize, difference, safe_size = any_size.run, function.difference, _differences.longest_safe_axis(input)

        def run_new_size(x: Operand, key: object) -> Any:
            if (keeps_format and _is_channels_last(x.shape, x.strides)) != is_channels_last:
                return None
            return None if max(x.shape) > safe_size and difference(rank, x.value, *args, **kwargs) else resize(x, key)

        remember(for_any_size(key), Call(any_size.matches, run_new_size, 0))
    return restride(result) if restride else result


@untraced
def _why_unserved(device: int) -> str | None:
    return _backends.why_unserved(device)


def _keeps_format(name: str, rank: int, input: torch.Tensor, values: torch.Tensor, has_indices: bool) -> bool:
    """Whether torch gives a channels_last result for a channels_last input."""
    if name in _CONTIGUOUS or (input.is_cuda and name in _CONTIGUOUS_ON_CUDA) or (name, rank) == ("interpolate", 1):
        return False
    if input.ndim != rank + 2:
        return False
    if name == "max_pool1d" and input.is_cpu and input.is_floating_point() and not has_indices:
        return input.requires_grad and torch.is_grad_enabled()  # Without a gradient it has a kernel of its own.
    return name != "adaptive_avg_pool3d" or values.shape[2:] == (1, 1, 1)


def _each(change: Callable[[torch.Tensor], torch.Tensor], result: Any) -> Any:
    return (change(result[0]), change(result[1])) if isinstance(result, tuple) else change(result)


def _in_format(result: torch.Tensor, input: torch.Tensor, keeps_format: bool) -> torch.Tensor:
    if not keeps_format:
        return result.contiguous()
    if input.ndim == 3:
        return result.unsqueeze(2).contiguous(memory_format=suggest_memory_format(input.unsqueeze(2))).squeeze(2)
    return result.contiguous(memory_format=suggest_memory_format(input))


def _with_strides(strides: Strides, result: torch.Tensor) -> torch.Tensor:
    if same_strides(result.shape, result.stride(), strides):
        return result.as_strided(result.shape, strides)
    return result.new_empty_strided(result.shape, strides).copy_(result)


def _torchs_strides(shape: Shape, is_channels_last: bool) -> Strides:
    """Also along axes of one element, by which torch tells the format of the next result."""
    axes = range(len(shape))
    return dense_strides(tuple(shape), (0, *axes[2:], 1) if is_channels_last else tuple(axes))


def _is_channels_last(shape: Shape, strides: Strides) -> bool:
    """As `suggest_memory_format` judges it, which would import SymPy into each of a data loader's workers."""
    if len(shape) == 3:  # torch pools (N, C, L) as (N, C, 1, L).
        shape, strides = (*shape[:2], 1, shape[2]), (*strides[:2], shape[2] * strides[2], strides[2])
    reach = strides[1] * shape[1]
    if not 0 < reach <= strides[-1] or 0 in shape:
        return False
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return strides[0] >= reach and reach != strides[1]
