"""Spare a repeated call the checks and look-ups that its first time went through."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import as_operand
from .._arrays.ndarrays import element_type, storage_of
from .._backends import choice
from .._backends.interface import Step
from .._base.cache import Cache
from .._base.extras import require_cupy
from .._execute import execute
from .._program import Program, dense_program
from .._task import Task
from .new_sizes import Pattern

#: Its entries hold on to programs, so it is bounded by their bytes too.
repeats = Cache(capacity=16 * 2**20)

_PLAIN = (int, float, bool, str, type(None))


def spelling(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | None:
    """The arguments after the input as a key that, unlike a tuple, tells 2 from 2.0 and True, and takes lists."""
    try:
        return marshal.dumps((args[1:], kwargs), 2)
    except ValueError:
        return None


def is_spelled_exactly(value: Any) -> bool:
    """marshal takes NumPy's numbers too, but as mere bytes, so a call with those is not remembered."""
    if type(value) in (tuple, list, dict):
        return all(map(is_spelled_exactly, value.values() if type(value) is dict else value))
    return type(value) in _PLAIN


class _OneStep:
    """A call that only allocates its result and runs a step, for arrays like its first one."""

    __slots__ = ("_allocate", "_axes", "_dtype", "_shape", "_step", "nbytes")

    def __init__(self, task: Task, step: Step, allocate: Callable[..., Any], dtype: Any) -> None:
        self._shape, self._axes = storage_of(task.out_shape, task.order)
        self._allocate, self._dtype = allocate, dtype
        self._step, self.nbytes, _ = step

    def run(self, x: Any) -> Any:
        y = self._allocate(self._shape, self._dtype)
        if self._axes is not None:
            y = y.transpose(self._axes)
        if type(x) is np.ndarray:
            self._step(x, y, None)
        else:
            self._step(x.data.ptr, y.data.ptr, None, require_cupy().cuda.get_current_stream().ptr)
        return y


class _WholeProgram:
    """Any other call, for arrays like its first one."""

    def __init__(self, task: Task, program: Program) -> None:
        self._task, self._program, self.nbytes = task, program, program.nbytes

    def run(self, x: Any) -> Any:
        return execute(self._task, as_operand(self._task.request.op, "input", x), ready=self._program)


def call_on_ndarray(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    library: Any = np,
    device: int | None = None,
) -> Any:
    """``function(*args, **kwargs)`` of an aligned NumPy array, or of a CuPy array on the current device."""
    x = args[0]
    spelled = spelling(args, kwargs)
    key = function, x.shape, x.strides, x.dtype, device, choice.key, spelled
    repeat: _OneStep | _WholeProgram | None = repeats.find(key)
    if repeat is not None:
        return repeat.run(x)

    any_size = function, x.ndim, x.strides[-1:], *key[3:]
    pattern: Pattern | None = repeats.find(any_size)
    if pattern and (step := pattern.step(x.shape, x.strides, x.itemsize)):
        return repeats.put(key, _OneStep(pattern.task, step, library.empty, x.dtype)).run(x)

    if spelled is None or not x.dtype.isnative or not is_spelled_exactly((args[1:], kwargs)):
        return function(*args, **kwargs)
    source = as_operand(function.__name__, "input", x)
    task, _ = function(source.signature, *args[1:], **kwargs)
    program = dense_program(task, source.strides)
    if pattern := Pattern.make(task, args, kwargs):
        repeats.put(any_size, pattern)
    if program.only_step is None or task.writes_indices:
        return repeats.put(key, _WholeProgram(task, program)).run(x)
    dtype = x.dtype if task.out_dtype == task.dtype else element_type(task.out_dtype)
    return repeats.put(key, _OneStep(task, program.only_step, library.empty, dtype)).run(x)
