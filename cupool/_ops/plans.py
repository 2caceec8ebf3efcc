"""Plans and pullbacks: an op with its arguments fixed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Signature, as_operand
from .._arrays.streams import on_given_stream, on_stream
from .._backends import backend_for, is_numpy, numpy_backend
from .._base.dtypes import DIFFERENTIABLE
from .._base.layout import Shape, Strides, dense_strides, memory_order, same_strides
from .._engine import plan as engine
from .._engine.cache import cache
from .._engine.calls import Call, Keep, matching, remember
from .._engine.checks import check_index_range, check_match, checked_aux
from .._engine.problem import Problem
from .._specs.spec import MaxSpec, Role
from . import zoom as zoom  # A pickled plan finds its op by name, which no front end may have imported yet.
from .dispatch import OPS, Definition, submit


class _Description(NamedTuple):
    """A plan in the terms of the public API, which is how it is pickled."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: Shape
    strides: Strides
    dtype: str
    device: int | None
    uses_numpy: bool


class Plan:
    """An op prepared for arrays of one shape, strides, dtype and device. `plan` makes one.

    A plan keeps its tables and no array, except that an unpool's keeps its indices: each call reads them as they are
    then, and skips those out of range. Several threads may call a plan at once, each with a workspace of its own.
    A plan can be pickled, and is prepared again where it is loaded.

    Attributes
    ----------
    output_shape : tuple of int
    workspace_size : int
        Bytes of the contiguous uint8 array that a call, forward or backward, can take as `workspace`. Often 0.
    """

    def __init__(self, description: _Description) -> None:
        op, args, kwargs, shape, strides, dtype, device, uses_numpy = description
        definition = next(each for each in OPS.values() if each.name == op)
        request = definition.request(Signature(shape, dtype), args, kwargs)
        backend = numpy_backend() if uses_numpy else backend_for(device)
        self._problem = problem = Problem.checked(request, shape, memory_order(shape, strides), dtype, backend)
        self._indices, self._device = request.aux, device
        self._description = description._replace(
            args=self._snapshot(args), kwargs={name: self._snapshot(value) for name, value in kwargs.items()}
        )
        # The calls made so far, by whether they are forward ones, and whether they had no array but the source.
        self._calls: dict[tuple[bool, bool], Call] = {}

        indices = checked_aux(problem, self._indices, device)
        self._backward_problem, self._backward = problem.in_role(Role.BACKWARD), None
        with nullcontext() if device is None else on_stream(device, None):
            self._forward = engine.Plan.dense(problem, strides, indices.strides if indices else None)
            if problem.dtype in DIFFERENTIABLE and problem.out_dtype in DIFFERENTIABLE:
                output, aux = dense_strides(problem.out_shape, problem.order), problem.spec.reads.get(Role.BACKWARD)
                aux_strides = indices.strides if indices else aux and (strides if aux.has_input_shape else output)
                self._backward = engine.Plan.dense(self._backward_problem, output, aux_strides)
        self.output_shape = problem.target.shape
        self.workspace_size = max(
            each.workspace_size + each.spared_size for each in (self._forward, self._backward) if each
        )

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
        return self._run(self._problem, self._forward, x, self._indices, out, workspace, stream)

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

        `grad_y` may have any strides. `out`, `workspace` and `stream` are as in a call. An lp pool, and an op with
        `nodata`, also needs its input `x`. A max needs the `indices` of the forward (``return_indices=True``) or else
        `x`, from which it finds them again, in new memory. Other ops use neither.
        """
        problem, aux = self._backward_problem, None
        _check_differentiable(problem)
        if isinstance(problem.spec, MaxSpec) and indices is None and x is not None:
            _, indices = _checked_call(problem.in_role(Role.WITH_INDICES), self._device, x, None, stream=stream)
        if read := problem.spec.reads.get(Role.BACKWARD):
            aux = x if not read.holds_indices else self._indices if indices is None else indices
        return self._run(problem, self._backward, grad_y, aux, out, workspace, stream)

    def _run(
        self, problem: Problem, ready: engine.Plan | None, x: Any, aux: Any, out: Any, workspace: Any, stream: Any
    ) -> Any:
        is_alone = aux is None and out is None and workspace is None
        kind, arrays = (problem is self._problem, is_alone), (x,) if is_alone else (x, aux, out, workspace)
        call = self._calls.get(kind) if stream is None else None
        while call is not None:
            if call.matches(*arrays):
                return call.run(*arrays)
            call = call.next
        strides = self._description.strides if problem is self._problem else None
        keep = partial(self._keep, kind)
        return _checked_call(problem, self._device, x, aux, out, workspace, stream, strides, ready, keep)

    def _keep(self, kind: tuple[bool, bool], call: Call) -> None:
        self._calls[kind] = call.before(self._calls.get(kind))

    def _snapshot(self, value: Any) -> Any:
        """An argument as it is now, since the caller may change a list before the plan is pickled."""
        if value is self._indices:
            return value
        if isinstance(value, list | tuple):
            return tuple(map(self._snapshot, value))
        return value.copy() if isinstance(value, np.ndarray) else value

    def __getstate__(self) -> dict[str, Any]:
        return self._description._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        Plan.__init__(self, _Description(**state))

    def __repr__(self) -> str:
        problem = self._problem
        return f"<cupool plan: {problem.op} of {problem.dtype} {problem.in_shape} to {self.output_shape}>"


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
    definition, kwargs = defined("plan", op, kwargs)
    if kwargs.pop("out", None) is not None:
        raise TypeError(
            f"{definition.name}: out belongs to the call of a plan, not to the arguments from which it is made"
        )
    described = source.shape, source.strides, source.dtype, source.device
    with source.on_stream():
        return Plan(_Description(definition.name, args, kwargs, *described, is_numpy(backend_for(source.device))))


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
    definition, kwargs = defined("vjp", op, kwargs)
    out = kwargs.pop("out", None)
    request = definition.request(source, args, kwargs)
    asked = Problem.for_input(request, source)
    _check_differentiable(asked)
    indices = checked_aux(asked, request.aux, source.device)
    check_index_range(asked, indices)

    problem = asked.keeping_positions()
    if problem is not asked and out is not None:
        with source.on_stream():
            out = out, source.empty(problem.out_shape, problem.order, problem.index_dtype).value
    y, kept = submit(problem, source, indices, out), request.aux
    if problem.writes_indices:
        y, kept = y if problem is asked else y[0], y[1]
    elif (read := problem.spec.reads.get(Role.BACKWARD)) and not read.holds_indices:
        kept = x
    backward, device = problem.in_role(Role.BACKWARD), source.device
    key = vjp, backward, device
    last: Call | None = None  # To hash the key takes a third of a small call's time.

    def pullback(grad_y: Any) -> Any:
        nonlocal last
        arrays = (grad_y,) if kept is None else (grad_y, kept, None, None)
        if call := matching(last, *arrays) or matching(last := cache.find(key), *arrays):
            return call.run(*arrays)
        return _checked_call(backward, device, grad_y, kept, keep=partial(remember, key))

    return y, pullback


def is_op(function: Any) -> bool:
    """Whether this is one of cupool's ops, perhaps with keyword arguments bound."""
    if isinstance(function, partial) and not function.args:
        function = function.func
    return any(function is op for op in OPS)


def defined(caller: str, op: Callable[..., Any], kwargs: dict[str, Any]) -> tuple[Definition, dict[str, Any]]:
    """An op's definition, and `kwargs` with those that are bound to it."""
    if not is_op(op):
        raise TypeError(f"{caller}: op {op!r} is not one of cupool's ops")
    return (OPS[op.func], op.keywords | kwargs) if isinstance(op, partial) else (OPS[op], kwargs)


def _check_differentiable(problem: Problem) -> None:
    if problem.dtype not in DIFFERENTIABLE:
        raise TypeError(f"{problem.op}: the input has dtype {problem.dtype}, and only floats have a gradient")
    if problem.out_dtype not in DIFFERENTIABLE:
        raise TypeError(f"{problem.op}: dtype {problem.out_dtype} was asked for, and only floats have a gradient")


def _checked_call(
    problem: Problem,
    device: int | None,
    x: Any,
    aux: Any,
    out: Any = None,
    workspace: Any = None,
    stream: Any = None,
    strides: Strides | None = None,
    ready: engine.Plan | None = None,
    keep: Keep | None = None,
) -> Any:
    """Run a problem that was made for other arrays than these. `strides` are those that `x` must have, if any."""
    if stream is not None:
        with on_given_stream(problem.op, stream, device, (x, aux)):
            return _checked_call(problem, device, x, aux, out, workspace, None, strides, ready)
    name, shape, dtype = problem.source
    source = as_operand(problem.op, name, x)
    check_match(problem.op, name, source, shape, dtype, device)
    if strides is not None and not same_strides(shape, source.strides, strides):
        raise ValueError(f"{problem.op}: x has strides {source.strides}, but the plan was made for {strides}")
    return submit(problem, source, checked_aux(problem, aux, device), out, workspace, ready=ready, keep=keep)
