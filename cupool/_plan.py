"""Plans and pullbacks: an op with its arguments fixed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ._arrays import Signature, as_operand
from ._dtypes import FLOATS
from ._execute import check_match, execute
from ._layout import dense_strides, same_strides
from ._ops.submit import OPS
from ._program import Program, program_for
from ._task import Task


class Plan:
    """An op prepared for arrays of one shape, strides, dtype and device. `plan` makes one.

    A plan keeps its tables and no array. Several threads may call it at once, each with a workspace of its own.

    Attributes
    ----------
    output_shape : tuple of int
    workspace_size : int
        Bytes of the contiguous uint8 array that a call, forward or backward, can take as `workspace`. Often 0.
    """

    def __init__(self, task: Task, input: Signature) -> None:
        self._task = task
        self._input = input
        output_strides = dense_strides(task.target_shape, task.order)
        self._forward = program_for(task, input.strides, output_strides)
        self._backward = None
        if input.dtype in FLOATS:
            self._backward = program_for(task.transposed(), output_strides, dense_strides(input.shape, task.order))
        self.output_shape = task.target_shape
        self.workspace_size = max(program.workspace_size for program in (self._forward, self._backward) if program)

    def __call__(self, x: Any, *, out: Any = None, workspace: Any = None, stream: Any = None) -> Any:
        """Run the op. Given `out` and `workspace`, this allocates no array memory.

        Parameters
        ----------
        x : array
            Of the shape, strides, dtype and device for which the plan was made.
        out : array, optional
            Where to write the result. Any strides will do; those of the plan's own results are the fastest.
        workspace : array, optional
            At least `workspace_size` contiguous uint8 elements on the same device, which the call overwrites.
        stream : object with ``__cuda_stream__`` or ``ptr``, or int, optional
            The CUDA stream to run on; by default the current one of the array's library.
        """
        op, expected = self._task.op, self._input
        source = as_operand(op, "x", x)
        check_match(op, "x", source, expected.shape, expected.dtype, expected.device)
        if not same_strides(source.shape, source.strides, expected.strides):
            raise ValueError(f"{op}: x has strides {source.strides}, but the plan was made for {expected.strides}")
        return execute(self._task, source, out, workspace, stream, self._forward)

    def backward(
        self,
        grad_y: Any,
        *,
        indices: Any = None,
        x: Any = None,
        out: Any = None,
        workspace: Any = None,
        stream: Any = None,
    ) -> Any:
        """The gradient of the input, in its memory order, for the gradient `grad_y` of the output.

        `grad_y` may have any strides. `out`, `workspace` and `stream` are as in a call. Averages and resizes are
        linear, so they need neither `indices` nor `x`.
        """
        if indices is not None:
            raise ValueError(f"{self._task.op}: indices were given, but this op has none")
        return _pull_back(self._task, self._input.device, grad_y, out, workspace, stream, self._backward)

    def __repr__(self) -> str:
        return f"<cupool plan: {self._task.op} of {self._input.dtype} {self._input.shape} to {self.output_shape}>"


def plan(op: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Plan:
    """Prepare ``op(x, *args, **kwargs)`` and its backward for arrays like `x`, which is neither read nor kept.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> x = np.ones((2, 3, 8, 8), np.float32)
    >>> pool = cupool.plan(cupool.avg_pool2d, x, 2)
    >>> y = np.empty(pool.output_shape, np.float32)
    >>> pool(x, out=y, workspace=np.empty(pool.workspace_size, np.uint8)) is y
    True
    """
    source = as_operand("plan", "x", x)
    task = _task_of("plan", op, source.signature, args, kwargs)
    with source.on_stream():
        return Plan(task, source.signature)


def vjp(op: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Compute ``op(x, *args, **kwargs)``, and a function that takes its gradient back to `x`.

    Returns
    -------
    y : array
    pullback : callable
        ``pullback(grad_y)`` is the gradient of `x`, in its memory order. It can be called any number of times.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> y, pullback = cupool.vjp(cupool.avg_pool1d, np.ones((1, 1, 4)), 2)
    >>> pullback(np.ones_like(y))
    array([[[0.5, 0.5, 0.5, 0.5]]])
    """
    source = as_operand("vjp", "x", x)
    out = kwargs.pop("out", None)
    task = _task_of("vjp", op, source.signature, args, kwargs)
    _check_differentiable(task)
    device = source.device

    def pullback(grad_y: Any) -> Any:
        return _pull_back(task, device, grad_y)

    return execute(task, source, out), pullback


def is_op(function: Any) -> bool:
    """Whether this is one of cupool's ops, perhaps with keyword arguments bound."""
    if isinstance(function, partial) and not function.args:
        function = function.func
    return any(function is op for op in OPS)


def _task_of(caller: str, op: Callable[..., Any], x: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Task:
    if not is_op(op):
        raise TypeError(f"{caller}: op {op!r} is not one of cupool's ops")
    task: Task = op(x, *args, **kwargs)
    return task


def _check_differentiable(task: Task) -> None:
    if task.dtype not in FLOATS:
        raise TypeError(f"{task.op}: the input has dtype {task.dtype}, and only floats have a gradient")


def _pull_back(
    task: Task,
    device: int | None,
    grad_y: Any,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    ready: Program | None = None,
) -> Any:
    _check_differentiable(task)
    source = as_operand(task.op, "grad_y", grad_y)
    check_match(task.op, "grad_y", source, task.target_shape, task.dtype, device)
    return execute(task.transposed(), source, out, workspace, stream, ready)
