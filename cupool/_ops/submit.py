"""What every op does first, and last. This is the one place from which an op reaches an adapter."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from .._arrays import LAZY_OPS, Operand, Signature, as_operand, is_of
from .._backends import backend_for
from .._base.layout import memory_order
from .._execute import check_indices, checked_third, execute
from .._task import Request, Task, task_for
from .repeats import call_on_ndarray

#: The ops that `vjp` and `plan` take.
OPS: list[Callable[..., Any]] = []

_Op = TypeVar("_Op", bound=Callable[..., Any])


class _Tensor(Signature):
    """A tensor on its way to torch's operators. It may have no memory, and symbolic sizes."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value
        self.shape = tuple(value.shape)
        self.dtype = str(value.dtype)[len("torch.") :]


class _Lazy(Signature):
    """A Dask array, of which nothing may be computed."""

    __slots__ = ("value",)

    def __init__(self, op: str, name: str, value: Any) -> None:
        if not all(size >= 0 for size in value.shape):  # an unknown size is NaN
            raise ValueError(f"{op}: {name} has shape {value.shape}, which must be known; call compute_chunk_sizes()")
        self.value = value
        self.shape = value.shape
        self.dtype = value.dtype.name


def public_op(function: _Op) -> _Op:
    """Enter an op in `OPS`, and let its repeated calls take a short way."""
    if "indices" in inspect.signature(function).parameters:  # a second array cannot be remembered
        OPS.append(function)
        return function

    @wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        if args and "out" not in kwargs:
            x = args[0]
            if type(x) is np.ndarray:
                if x.flags.aligned:
                    return call_on_ndarray(function, args, kwargs)
            elif hasattr(x, "__torch_function__"):
                import cupool.torch._repeats as adapter  # this form of import takes a third of the time

                return adapter.call_on_tensor(function, args, kwargs)
            elif is_of(x, "cupy", "ndarray"):
                cupy, device = sys.modules["cupy"], x.data.device_id
                if device == cupy.cuda.runtime.getDevice() and x.data.ptr % x.itemsize == 0:
                    return call_on_ndarray(function, args, kwargs, cupy, device)
        return function(*args, **kwargs)

    OPS.append(op)
    return cast(_Op, op)


def checked_input(op: str, input: Any, dtypes: Sequence[str], name: str = "input") -> Signature:
    x: Signature
    if hasattr(input, "__torch_function__"):
        x = _Tensor(input)
    elif op in LAZY_OPS and is_of(input, "dask.array", "Array"):
        x = _Lazy(op, name, input)
    else:
        x = input if type(input) is Signature else as_operand(op, name, input)
    if x.dtype not in dtypes:
        raise TypeError(f"{op}: {name} has dtype {x.dtype}, which is not one of {', '.join(dtypes)}")
    return x


def submit(request: Request, x: Signature, out: Any, indices: Any = None) -> Any:
    """Compute the request. Where `x` is only a signature, return the task and the indices instead."""
    if isinstance(x, _Tensor):
        from ..torch._dispatch import call

        return call(request, x.value, out, indices)
    if isinstance(x, Operand):
        return compute(request, x, out, indices)
    if isinstance(x, _Lazy):
        from .._adapters.dask import lazy_result

        return lazy_result(request, x.value, out)
    if out is not None:
        raise TypeError(f"{request.op}: out belongs to the call of a plan, not to the arguments from which it is made")
    return _forward_task(request, x), indices


def compute(request: Request, x: Operand, out: Any = None, indices: Any = None) -> Any:
    task = _forward_task(request, x)
    if third := checked_third(task, indices, x.device):
        check_indices(task, third)
    return execute(task, x, third, out)


def _forward_task(request: Request, x: Signature) -> Task:
    return task_for(request, x.shape, memory_order(x.shape, x.strides), x.dtype, backend_for(x.device), "forward")
