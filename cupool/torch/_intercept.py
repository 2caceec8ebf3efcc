"""Catch a thread's calls of torch's pooling and resizing, however they are spelled, at no cost to any other call.

A `TorchFunctionMode` would see them all, but it adds microseconds to every torch call and turns the fused attention
paths off. Eager calls are therefore caught in the dispatcher: at a key that is on only from `start` to `stop`, and that
every other operator falls through. The mode serves while torch.compile or torch.export traces, where it costs nothing.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import decompositions
from torch.overrides import TorchFunctionMode

from ._checkpointing import has_hooks, take_saving_as_torch
from ._takeover import FUNCTIONS, Function, Report, take

# The one key above autograd and autocast that neither torch nor a known extension gives a meaning.
_KEY_NAME = "TESTING_ONLY_GenericMode"
# With fewer channels than this, torch's deterministic resize on CUDA gives a contiguous result.
_FEWEST_CHANNELS_LAST = 16

_RESIZES = {
    **{f"upsample_nearest{rank}d": ("nearest", False) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("nearest-exact", False) for rank in (1, 2, 3)},
    "upsample_linear1d": ("linear", False),
    "upsample_bilinear2d": ("bilinear", False),
    "upsample_trilinear3d": ("trilinear", False),
    "upsample_bicubic2d": ("bicubic", False),
    "_upsample_bilinear2d_aa": ("bilinear", True),
    "_upsample_bicubic2d_aa": ("bicubic", True),
    "_upsample_lanczos2d_aa": ("lanczos", True),
}


# The active reports are kept under this name in torch's thread-local state, as the key is. So both follow a call of
# backward() to the autograd threads.
_REPORTS = "cupool.reports"


def _reports() -> tuple[Report, ...]:
    return torch._C._get_obj_in_tls(_REPORTS) if torch._C._is_key_in_tls(_REPORTS) else ()


def start(report: Report) -> bool:
    """Intercept in this thread until `stop`, unless that goes on for this report already."""
    reports = _reports()
    for other in reports:
        if other is report:
            return False
    if not reports:
        torch._C._dispatch_tls_set_dispatch_key_included(_key(), True)
    torch._C._stash_obj_in_tls(_REPORTS, (*reports, report))
    return True


def stop(report: Report) -> None:
    if others := tuple([other for other in _reports() if other is not report]):
        torch._C._stash_obj_in_tls(_REPORTS, others)
    else:
        torch._C._remove_obj_from_tls(_REPORTS)
        torch._C._dispatch_tls_set_dispatch_key_included(_key(), False)


@cache
def _key() -> Any:
    """Registers the kernels on first use."""
    key = torch._C._parse_dispatch_key(_KEY_NAME)
    if key is None:
        raise RuntimeError(
            f"convert and patch need the dispatch key {_KEY_NAME}, which torch {torch.__version__} lacks"
        )
    with _registration:
        if not _libraries:
            _register(key)
    return key


_registration = threading.Lock()
_libraries: list[torch.library.Library] = []  # their kernels last as long as they do


def _register(key: Any) -> None:
    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([everything, aten])
    everything.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    # Higher-order operators, such as torch.cond, are dispatched in Python and have their own lists.
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(key)
    for higher_order in torch._ops._higher_order_ops.values():
        higher_order.fallthrough(key)

    for operator, (function, translate) in _OPERATORS.items():
        packet, _, overload = operator.partition(".")
        if hasattr(torch.ops.aten, packet):
            original = getattr(getattr(torch.ops.aten, packet), overload or "default")
            aten.impl(
                original, partial(_kernel, torch._C.DispatchKeySet(key), original, function, translate), _KEY_NAME
            )
    # With deterministic algorithms on, F.interpolate looks this function up for a CUDA tensor, and calls no operator.
    decompositions._upsample_linear_vec = partial(_deterministic_resize, decompositions._upsample_linear_vec)


def _kernel(keys: Any, original: Callable[..., Any], function: Function, translate: _Translation, *args: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(keys):
        # A tracer must see torch's own operator: what it records is cached under the code that it came from.
        if torch.compiler.is_compiling() or torch._C._get_tracing_state():
            return original(*args)
        result = translate(take_saving_as_torch if has_hooks() else take, function, *args)
        _count(_name_called(function.name, sys._getframe().f_back), result)
        return original(*args) if isinstance(result, str) else result


def _deterministic_resize(original: Callable[..., Any], input: torch.Tensor, *args: Any) -> Any:
    """Stands in for torch's linear resize in Python, which autocast leaves alone and which has a layout of its own."""
    if not _reports() or torch.compiler.is_compiling() or torch._C._get_tracing_state():
        return original(input, *args)
    if has_hooks():
        result = "a checkpoint expects the indices that torch's deterministic resize would save"
    else:
        mode = "bilinear" if input.ndim == 4 else "trilinear"
        with torch._C._DisableAutocast():
            result = _resize(mode, False, take, FUNCTIONS["interpolate"], input, *args)
    _count("interpolate", result)
    if isinstance(result, str):
        return original(input, *args)
    return result.contiguous() if input.is_cuda and input.shape[1] < _FEWEST_CHANNELS_LAST else result


def _count(name: str, result: Any) -> None:
    for report in _reports():
        if isinstance(result, str):
            report.passed[name] += 1
            reasons = report.reasons.setdefault(name, {})
            reasons[result] = reasons.get(result, 0) + 1
        else:
            report.taken[name] += 1


def _name_called(name: str, frame: FrameType | None) -> str:
    """torch writes some functions in Python on top of other operators. A report names the one that the model called."""
    while frame and frame.f_globals is vars(F):
        name = frame.f_code.co_name if frame.f_code.co_name in FUNCTIONS else name
        frame = frame.f_back
    return name


# Each of these turns an operator's arguments into those of cupool's function, and hands them to `take`.
_Translation = Callable[..., Any]


def _as_they_are(take: Callable[..., Any], function: Function, *args: Any) -> Any:
    return take(function, *args)


def _with_indices(take: Callable[..., Any], function: Function, *args: Any) -> Any:
    return take(function, *args, return_indices=True)


def _resize(mode: str, antialias: bool, take: Callable[..., Any], function: Function, *args: Any) -> Any:
    input, size, *rest = args
    align_corners, scale_factor = (None, *rest)[-2:]
    return take(function, input, size, scale_factor, mode, align_corners, None, antialias)


def _unpool(take: Callable[..., Any], function: Function, *args: Any) -> Any:
    """The operator no longer knows the window, so one is made up that gives this size."""
    input, indices, size, *_ = args
    counts = input.shape[-len(size) :]
    return take(function, input, indices, [m + n + 1 for m, n in zip(size, counts, strict=False)], 1, counts)


_POOL_OPERATORS = (
    ("avg_pool", "", _as_they_are),
    ("adaptive_avg_pool", "", _as_they_are),
    ("max_pool", "", _as_they_are),
    ("max_pool", "_with_indices", _with_indices),
    ("adaptive_max_pool", "", _with_indices),
    ("max_unpool", "", _unpool),
)
# The operators of torch.ops.aten that are caught, as far as torch has them.
_OPERATORS: dict[str, tuple[Function, _Translation]] = {
    f"{stem}{rank}d{suffix}": (FUNCTIONS[f"{stem}{rank}d"], translate)
    for stem, suffix, translate in _POOL_OPERATORS
    for rank in (1, 2, 3)
}
_OPERATORS |= {f"{name}.vec": (FUNCTIONS["interpolate"], partial(_resize, *how)) for name, how in _RESIZES.items()}

# Each spelling that a mode can be shown: the name in cupool, and whether it always gives indices.
_SPELLINGS = {
    **{getattr(F, name): (name, False) for name in FUNCTIONS},
    **{getattr(torch, f"max_pool{rank}d"): (f"max_pool{rank}d", False) for rank in (1, 2, 3)},
    **{getattr(F, f"{name}_with_indices"): (name, True) for name, each in FUNCTIONS.items() if each.has_indices},
}


class Tracing(TorchFunctionMode):
    """Puts cupool's operators into the graph that is being traced."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # After a graph break the mode also sees eager code, such as a checkpoint's first run.
        if function in _SPELLINGS and args and (torch.compiler.is_compiling() or not has_hooks()):
            name, with_indices = _SPELLINGS[function]
            keywords = {**kwargs, "return_indices": True} if with_indices and len(args) < 7 else kwargs
            result = take(FUNCTIONS[name], *args, **keywords)
            if not isinstance(result, str):
                return result
        return function(*args, **kwargs)
