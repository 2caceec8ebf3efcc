"""From a checked call on a tensor to its operator. torch.compile traces `call`."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import torch

from .._arrays import Operand
from .._backends import using
from .._ops.submit import compute
from .._task import Request, Task
from ._autograd import invoke, is_plain
from ._operators import OPERATORS, Arguments
from ._tensor import Tensor, check_strided

# On the CPU, torch's autocast computes these in float32.
_WIDENED_ON_CPU = frozenset(
    [
        "avg_pool3d",
        "adaptive_avg_pool3d",
        "adaptive_max_pool3d",
        "max_unpool1d",
        "max_unpool2d",
        "max_unpool3d",
        "lp_pool3d",
    ]
)


def call(request: Request, x: torch.Tensor, out: Any, indices: Any) -> Any:
    op, family, size, options, index_dtype = request
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"{op}: input is a {type(x).__name__}, not a tensor or an array")
    check_strided(op, "input", x)
    if out is not None:
        return _into(request, x, out, indices)
    if family.kind == "unpool" and not isinstance(indices, torch.Tensor):
        raise TypeError(f"{op}: indices is a {type(indices).__name__}, but must be a tensor, as the input is")
    if x.dtype in (torch.float16, torch.bfloat16) and _autocast_widens(request, x):
        x = x.float()

    if op == "resize" and not isinstance(options[1], str):
        return _with_own_filter(request, x)

    with_indices = family.kind == "max" and index_dtype is not None
    if not torch.compiler.is_compiling():
        operator = OPERATORS[family.name, "with_indices" if with_indices else "forward"]
        return invoke(operator, Arguments(x, indices, size, torch.int64, options), op)
    if with_indices:
        return getattr(torch.ops.cupool, f"{family.name}_with_indices")(x, size, torch.int64, *options)
    return getattr(torch.ops.cupool, family.name)(*([x] if indices is None else [x, indices]), size, *options)


def record(task: Task, source: Operand, third: Operand | None) -> Any:
    """A plan's or a pullback's task, as a step of autograd."""
    op, family, _, options, index_dtype = task.request
    if not isinstance(source, Tensor) or not isinstance(third, Tensor | None):
        raise TypeError(f"{op}: one of the arrays requires grad, so all must be tensors")
    size = task.target_shape[-len(task.request.out_sizes) :]
    detail = getattr(torch, index_dtype) if index_dtype and task.writes_indices else task.order
    arguments = Arguments(source.value, third.value if third else None, size, detail, options)
    with using(task.backend) if source.device is None else nullcontext():
        return invoke(OPERATORS[family.name, "with_indices" if task.writes_indices else task.role], arguments, op)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _into(request: Request, x: torch.Tensor, out: Any, indices: Any) -> Any:
    if not is_plain(x):
        raise ValueError(f"{request.op}: out cannot be used with a traced, transformed or subclassed tensor")
    return compute(request, Tensor(request.op, "input", x), out, indices)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _with_own_filter(request: Request, x: torch.Tensor) -> Any:
    """An operator's schema has no place for a function, so this goes past the dispatcher."""
    op, family, size, options, _ = request
    if not is_plain(x):
        raise ValueError(f"{op}: filter {options[1]!r} cannot be used with a traced, transformed or subclassed tensor")
    return invoke(OPERATORS[family.name, "forward"], Arguments(x, None, size, None, options), op)


def _autocast_widens(request: Request, x: torch.Tensor) -> bool:
    """Whether autocast is on, and has torch compute its own version of this op in float32."""
    op, family, size, options, index_dtype = request
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return False
    mode = options[1] if op == "interpolate" else None
    if x.is_cuda:
        return mode not in (None, "area", "lanczos") or (family.kind == "lp" and not math.isinf(options[0]))
    return op in _WIDENED_ON_CPU or (op == "max_pool3d" and index_dtype is None) or (mode == "area" and len(size) == 3)
