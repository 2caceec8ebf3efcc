"""Plans and pullbacks: an op with its arguments fixed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ._arrays import Operand, Signature, as_operand
from ._base.dtypes import FLAT_INDEX, FLOATS, position_type
from ._base.layout import same_strides
from ._execute import check_indices, check_match, checked_third, execute
from ._ops.submit import OPS
from ._program import Program, dense_program
from ._task import Task


class Plan:
    """An op prepared for arrays of one shape, strides, dtype and device. `plan` makes one.

    A plan keeps its tables and no array, except that an unpool's keeps its indices: each call reads them as they are
    then, and skips those out of range. Several threads may call a plan at once, each with a workspace of its own.

    Attributes
    ----------
    output_shape : tuple of int
    workspace_size : int
        Bytes of the contiguous uint8 array that a call, forward or backward, can take as `workspace`. Often 0.
    """

    def __init__(self, task: Task, input: Signature, indices: Any) -> None:
        self._task = task
        self._input = input
        self._indices = indices
        given = checked_third(task, indices, input.device)
        self._forward = dense_program(task, input.strides, given.strides if given else None)

        kind = task.request.family.kind
        self._backward_task = task.derived("backward", FLAT_INDEX if kind in ("max", "unpool") else None)
        self._backward = None
        if task.dtype in FLOATS and task.out_dtype in FLOATS:
            output = self._forward.strides[1]
            third = given.strides if given else {"lp": input.strides, "max": output}.get(kind)
            self._backward = dense_program(self._backward_task, output, third)
        self.output_shape = task.out_shape
        programs = filter(None, (self._forward, self._backward))
        self.workspace_size = max(program.workspace_size + program.spared_size for program in programs)

    def __call__(self, x: Any, *, out: Any = None, workspace: Any = None, stream: Any = None) -> Any:
        """Run the op. Given `out` and `workspace`, this allocates no array memory.

        Parameters
        ----------
        x : array
            Of the shape, strides, dtype and device for which the plan was made.
        out : array, optional
            Where to write the result, or a pair for values and indices. Any strides will do; those of the plan's own
            results are the fastest.
        workspace : array, optional
            At least `workspace_size` contiguous uint8 elements on the same device, which the call overwrites.
        stream : object with ``__cuda_stream__`` or ``ptr``, or int, optional
            The CUDA stream to run on; by default the current one of the array's library.
        """
        op, expected, source = self._task.request.op, self._input, self._matching(x)
        if not same_strides(source.shape, source.strides, expected.strides):
            raise ValueError(f"{op}: x has strides {source.strides}, but the plan was made for {expected.strides}")
        indices = checked_third(self._task, self._indices, expected.device)
        return execute(self._task, source, indices, out, workspace, stream, self._forward)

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

        `grad_y` may have any strides. `out`, `workspace` and `stream` are as in a call. An lp pool also needs its
        input `x`. A max needs the `indices` of the forward (``return_indices=True``) or else `x`, from which it finds
        them again, in new memory. Other ops use neither.
        """
        task, kind = self._backward_task, self._task.request.family.kind
        if kind == "max" and indices is None and x is not None:
            _check_differentiable(task)
            _, indices = execute(self._task.derived("forward", FLAT_INDEX), self._matching(x), stream=stream)
        third = x if kind == "lp" else self._indices if indices is None else indices
        return _pull_back(task, self._input.device, grad_y, third, out, workspace, stream, self._backward)

    def _matching(self, x: Any) -> Operand:
        source = as_operand(self._task.request.op, "x", x)
        check_match(self._task.request.op, "x", source, self._input.shape, self._input.dtype, self._input.device)
        return source

    def __repr__(self) -> str:
        return (
            f"<cupool plan: {self._task.request.op} of {self._input.dtype} {self._input.shape} to {self.output_shape}>"
        )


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
    task, indices = _task_of("plan", op, source.signature, args, kwargs)
    with source.on_stream():
        return Plan(task, source.signature, indices)


def vjp(op: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Compute ``op(x, *args, **kwargs)``, and a function that takes its gradient back to `x`.

    Returns
    -------
    y : array
        Or, with ``return_indices=True``, the pair; `pullback` still takes the gradient of the values.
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
    task, third = _task_of("vjp", op, source.signature, args, kwargs)
    _check_differentiable(task)
    request, device = task.request, source.device
    if indices := checked_third(task, third, device):
        check_indices(task, indices)

    if request.family.taps is None:
        y = execute(task, source, indices, out)
        third = x if request.family.kind == "lp" else third
    elif task.writes_indices:
        _, third = y = execute(task, source, None, out)
    else:
        taps = request.family.taps(task.in_shape[-len(request.out_sizes) :], request.out_sizes, *request.options)
        task = task.derived("forward", position_type(taps))
        if out is not None:
            with source.on_stream():
                out = out, source.empty(task.out_shape, task.order, position_type(taps)).value
        y, third = execute(task, source, None, out)
    backward = task.derived("backward", task.request.index_dtype)

    def pullback(grad_y: Any) -> Any:
        return _pull_back(backward, device, grad_y, third)

    return y, pullback


def is_op(function: Any) -> bool:
    """Whether this is one of cupool's ops, perhaps with keyword arguments bound."""
    if isinstance(function, partial) and not function.args:
        function = function.func
    return any(function is op for op in OPS)


def _task_of(
    caller: str, op: Callable[..., Any], x: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Task, Any]:
    """The task of a call, and the indices among its arguments, if any."""
    if not is_op(op):
        raise TypeError(f"{caller}: op {op!r} is not one of cupool's ops")
    described: tuple[Task, Any] = op(x, *args, **kwargs)
    return described


def _check_differentiable(task: Task) -> None:
    if task.dtype not in FLOATS:
        raise TypeError(f"{task.request.op}: the input has dtype {task.dtype}, and only floats have a gradient")
    if task.out_dtype not in FLOATS:
        raise TypeError(f"{task.request.op}: dtype {task.out_dtype} was asked for, and only floats have a gradient")


def _pull_back(
    task: Task,
    device: int | None,
    grad_y: Any,
    third: Any,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    ready: Program | None = None,
) -> Any:
    _check_differentiable(task)
    source = as_operand(task.request.op, "grad_y", grad_y)
    check_match(task.request.op, "grad_y", source, task.out_shape, task.out_dtype, device)
    return execute(task, source, checked_third(task, third, device), out, workspace, stream, ready)
