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
from torch.overrides import TorchFunctionMode

from ._takeover import FUNCTIONS, Report, take

# The one key above autograd and autocast that neither torch nor a known extension gives a meaning.
_KEY_NAME = "TESTING_ONLY_GenericMode"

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


class _Active(threading.local):
    def __init__(self) -> None:
        self.reports: list[Report] = []


_active = _Active()


def start(report: Report) -> bool:
    """Intercept in this thread until `stop`, unless that goes on for this report already."""
    for other in _active.reports:
        if other is report:
            return False
    if not _active.reports:
        torch._C._dispatch_tls_set_dispatch_key_included(_key(), True)
    _active.reports.append(report)
    return True


def stop() -> None:
    _active.reports.pop()
    if not _active.reports:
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

    calls: dict[str, tuple[str, Callable[..., Any]]] = {}
    for name in FUNCTIONS:
        if name.startswith(("avg_pool", "adaptive_avg_pool", "max_pool")):
            calls[name] = name, partial(take, name)
        if "max_pool" in name:
            operator = name if name.startswith("adaptive") else f"{name}_with_indices"
            calls[operator] = name, partial(take, name, return_indices=True)
    calls |= {name: (name, partial(_unpool, name)) for name in ("max_unpool2d", "max_unpool3d")}
    calls |= {f"{name}.vec": ("interpolate", partial(_resize, *how)) for name, how in _RESIZES.items()}
    for operator, (name, attempt) in calls.items():
        packet, _, overload = operator.partition(".")
        if hasattr(torch.ops.aten, packet):
            original = getattr(getattr(torch.ops.aten, packet), overload or "default")
            aten.impl(original, partial(_kernel, torch._C.DispatchKeySet(key), original, name, attempt), _KEY_NAME)


def _kernel(keys: Any, original: Callable[..., Any], name: str, attempt: Callable[..., Any], *args: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(keys):
        # A tracer must see torch's own operator: what it records is cached under the code that it came from.
        if torch.compiler.is_compiling() or torch._C._get_tracing_state():
            return original(*args)
        result = attempt(*args)
        name = _name_called(name, sys._getframe().f_back)
        for report in _active.reports:
            (report.passed if result is None else report.taken)[name] += 1
        return original(*args) if result is None else result


def _name_called(name: str, frame: FrameType | None) -> str:
    """torch writes some functions in Python on top of other operators. A report names the one that the model called."""
    while frame and frame.f_globals is vars(F):
        name = frame.f_code.co_name if frame.f_code.co_name in FUNCTIONS else name
        frame = frame.f_back
    return name


def _resize(mode: str, antialias: bool, input: torch.Tensor, size: Any, *rest: Any) -> Any:
    align_corners, scale_factor = (None, *rest)[-2:]
    return take("interpolate", input, size, scale_factor, mode, align_corners, None, antialias)


def _unpool(name: str, input: torch.Tensor, indices: torch.Tensor, size: list[int], *_: Any) -> Any:
    """The operator no longer knows the window, so one is made up that gives this size."""
    counts = input.shape[-len(size) :]
    return take(name, input, indices, [m + n + 1 for m, n in zip(size, counts, strict=False)], 1, counts)


# Each spelling that a mode can be shown: the name in cupool, and whether it always gives indices.
_SPELLINGS = {
    **{getattr(F, name): (name, False) for name in FUNCTIONS},
    **{getattr(torch, name): (name, False) for name in FUNCTIONS if name.startswith("max_pool")},
    **{getattr(F, f"{name}_with_indices"): (name, True) for name in FUNCTIONS if "max_pool" in name},
}


class Tracing(TorchFunctionMode):
    """Puts cupool's operators into the graph that is being traced."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _SPELLINGS:
            name, with_indices = _SPELLINGS[function]
            result = take(
                name, *args, **({**kwargs, "return_indices": True} if with_indices and len(args) < 7 else kwargs)
            )
            if result is not None:
                return result
        return function(*args, **kwargs)
