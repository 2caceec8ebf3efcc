"""Catch a thread's calls of torch's pooling and resizing, however they are spelled, at no cost to any other call.

A `TorchFunctionMode` would see them all, but it adds microseconds to every torch call and turns the fused attention
paths off. Eager calls are therefore caught in the dispatcher: at a key that is on only from `start` to `stop`, and that
every other operator falls through. The mode serves while torch.compile or torch.export traces, where it costs nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from marshal import dumps
from sys import _getframe
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch._C import (
    _dispatch_tls_set_dispatch_key_included,
    _get_obj_in_tls,
    _is_key_in_tls,
    _remove_obj_from_tls,
    _stash_obj_in_tls,
)
from torch._decomp import decompositions
from torch.overrides import TorchFunctionMode

from .._backends import choice
from .._engine.cache import cache
from .._engine.calls import of_new_size
from .._ops.keys import MARSHAL_VERSION
from ._checkpointing import current_hooks, take_saving_as_torch
from ._takeover import FUNCTIONS, PLAIN_TYPES, Function, Report, take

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
    return _get_obj_in_tls(_REPORTS) if _is_key_in_tls(_REPORTS) else ()


def start(report: Report) -> bool:
    """Intercept in this thread until `stop`, unless that goes on for this report already."""
    if not _is_key_in_tls(_REPORTS):
        _dispatch_tls_set_dispatch_key_included(_key(), True)
        _stash_obj_in_tls(_REPORTS, (report,))
        return True
    reports = _get_obj_in_tls(_REPORTS)
    for other in reports:
        if other is report:
            return False
    _stash_obj_in_tls(_REPORTS, (*reports, report))
    return True


def stop(report: Report) -> None:
    reports = _get_obj_in_tls(_REPORTS)
    if len(reports) > 1:
        _stash_obj_in_tls(_REPORTS, tuple([other for other in reports if other is not report]))
    else:
        _remove_obj_from_tls(_REPORTS)
        _dispatch_tls_set_dispatch_key_included(_key(), False)


@lru_cache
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

    for name, operator in _OPERATORS.items():
        packet, _, overload = name.partition(".")
        if hasattr(torch.ops.aten, packet):
            original = getattr(getattr(torch.ops.aten, packet), overload or "default")
            aten.impl(original, _kernel(name, operator, original, torch._C.DispatchKeySet(key)), _KEY_NAME)
    # With deterministic algorithms on, F.interpolate looks this function up for a CUDA tensor, and calls no operator.
    decompositions._upsample_linear_vec = partial(_deterministic_resize, decompositions._upsample_linear_vec)


def _kernel(name: str, operator: _Operator, original: Callable[..., Any], own_key: Any) -> Callable[..., Any]:
    """What the dispatcher calls in place of one of torch's operators."""
    function, translate, is_wrapped = operator
    function_name, find_again, torchs_globals = function.name, cache.find_again, vars(F)

    # This is the repeat of a call that was taken. Each function that it calls adds about a tenth of torch's time.
    def kernel(input: torch.Tensor, *args: Any) -> Any:
        try:
            key = name, input.nbytes, choice.key, dumps(args, MARSHAL_VERSION)
            reports = _get_obj_in_tls(_REPORTS)
            is_inside_torch = is_wrapped and _getframe(1).f_globals is torchs_globals
        except (RuntimeError, ValueError):  # A second tensor, a shape that is not plain, or no report or caller.
            return any_call(input, args, None, None)
        call = find_again(key) or cache.find(key)
        if input.requires_grad and current_hooks():
            return any_call(input, args, key, None)
        while call is not None:
            matches, run = call.matches, call.run
            if matches(input):
                result = run(input)
                break
            call = call.next
        else:
            result = of_new_size(input, key)
        if result is None or type(result) is str or is_inside_torch:
            return any_call(input, args, key, result)
        for report in reports:
            report.taken[function_name] += 1
        return result

    def any_call(input: torch.Tensor, args: tuple[Any, ...], key: object, result: Any) -> Any:
        if result is None and not _is_traced():
            result = _first_call(function, input, *translate(input, *args), key)
        if result is not None:
            _count(_name_called(function_name, _getframe(1).f_back), result)
            if type(result) is not str:
                return result
        with torch._C._ExcludeDispatchKeyGuard(own_key):
            return original(input, *args)

    return kernel


def _is_traced() -> bool:
    """A tracer must see torch's own operator: what it records is cached under the code that it came from."""
    return torch.compiler.is_compiling() or torch._C._is_tracing()


def _first_call(function: Function, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any], key: Any) -> Any:
    if type(input) not in PLAIN_TYPES and not torch._C._dispatch_keys(input).has(torch._C.DispatchKey.Python):
        # The class only wraps a tensor. Its __torch_function__ is further up the stack, and will wrap the result.
        with torch._C.DisableTorchFunctionSubclass():
            return _first_call(function, input.as_subclass(torch.Tensor), args, kwargs, None)
    if current_hooks():
        return take_saving_as_torch(function, input, args, kwargs)
    return take(function, input, args, kwargs, key)


def _deterministic_resize(original: Callable[..., Any], input: torch.Tensor, *args: Any) -> Any:
    """Stands in for torch's linear resize in Python, which autocast leaves alone and which has a layout of its own."""
    if not _reports() or _is_traced():
        return original(input, *args)
    if current_hooks():
        result = "a checkpoint expects the indices that torch's deterministic resize would save"
    else:
        arguments = _resize("bilinear" if input.ndim == 4 else "trilinear", False, input, *args)
        with torch._C._DisableAutocast():
            result = _first_call(FUNCTIONS["interpolate"], input, *arguments, None)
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


_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _as_they_are(input: torch.Tensor, *args: Any) -> _Arguments:
    return args, {}


def _with_indices(input: torch.Tensor, *args: Any) -> _Arguments:
    return args, {"return_indices": True}


def _resize(mode: str, antialias: bool, input: torch.Tensor, size: Any, *rest: Any) -> _Arguments:
    align_corners, scale_factor = (None, *rest)[-2:]
    return (size, scale_factor, mode, align_corners, None, antialias), {}


def _unpool(input: torch.Tensor, indices: torch.Tensor, size: list[int], *_: Any) -> _Arguments:
    """The operator no longer knows the window, so one is made up that gives this size."""
    counts = input.shape[-len(size) :]
    return (indices, [m + n + 1 for m, n in zip(size, counts, strict=False)], 1, counts), {}


class _Operator(NamedTuple):
    function: Function
    translate: Callable[..., _Arguments]  # From the operator's arguments to those of the function, after the input.
    is_wrapped: bool = False  # Whether another function of torch's is written on top of it.


_POOL_OPERATORS = (
    ("avg_pool", "", _as_they_are, True),
    ("adaptive_avg_pool", "", _as_they_are, True),
    ("max_pool", "", _as_they_are, False),
    ("max_pool", "_with_indices", _with_indices, False),
    ("adaptive_max_pool", "", _with_indices, False),
    ("max_unpool", "", _unpool, True),
)
# The operators of torch.ops.aten that are caught, as far as torch has them.
_OPERATORS = {
    f"{stem}{rank}d{suffix}": _Operator(FUNCTIONS[f"{stem}{rank}d"], translate, is_wrapped)
    for stem, suffix, translate, is_wrapped in _POOL_OPERATORS
    for rank in (1, 2, 3)
} | {f"{name}.vec": _Operator(FUNCTIONS["interpolate"], partial(_resize, *how)) for name, how in _RESIZES.items()}

# Each spelling that a mode can be shown: the name in cupool, and whether it always gives indices.
_SPELLINGS = {
    **{getattr(F, name): (name, False) for name in FUNCTIONS},
    **{getattr(torch, f"max_pool{rank}d"): (f"max_pool{rank}d", False) for rank in (1, 2, 3)},
    **{getattr(F, f"{name}_with_indices"): (name, True) for name, each in FUNCTIONS.items() if each.has_indices},
}


def _is_eager_under_hooks(input: Any) -> bool:
    """After a graph break the mode also sees eager code, such as the first of a checkpoint's two runs."""
    return not torch.compiler.is_dynamo_compiling() and type(input) in PLAIN_TYPES and current_hooks() is not None


class Tracing(TorchFunctionMode):
    """Puts cupool's operators into the graph that is being traced."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _SPELLINGS and args and not _is_eager_under_hooks(args[0]):
            name, with_indices = _SPELLINGS[function]
            keywords = {**kwargs, "return_indices": True} if with_indices and len(args) < 7 else kwargs
            result = take(FUNCTIONS[name], args[0], args[1:], keywords)
            if not isinstance(result, str):
                return result
        return function(*args, **kwargs)
