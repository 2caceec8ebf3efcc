"""Spare a repeated eager call on a tensor its argument checks and the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._backends import choice
from .._ops.new_sizes import Pattern
from .._ops.repeats import is_spelled_exactly, repeats, spelling
from .._task import Task
from ._autograd import differentiably, is_eager, is_plain
from ._direct import Direct, signature
from ._direct_cuda import DirectOnCuda
from ._operators import OPERATORS, Arguments, Operator
from ._tensor import Tensor, has_derivative


class _Repeat:
    """A call, for tensors like its first one."""

    def __init__(self, task: Task, direct: Direct | DirectOnCuda | None) -> None:
        op, family, self._size, self._options, _ = task.request
        self._operator = OPERATORS[family.name, "with_indices" if task.writes_indices else "forward"]
        self._compute = partial(Operator.compute, op=op)
        self._direct = direct
        self.nbytes = direct.nbytes if direct else 0

    def _kernel(self, operator: Operator, arguments: Arguments) -> Any:
        if self._direct is not None and operator is self._operator:
            return self._direct.run(arguments.source)
        return self._compute(operator, arguments)

    def run(self, x: torch.Tensor) -> Any:
        if self._direct is not None and not has_derivative(x):
            return self._direct.run(x)
        return differentiably(self._kernel, self._operator, Arguments(x, None, self._size, torch.int64, self._options))


def call_on_tensor(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """``function(*args, **kwargs)``, whose first argument has a ``__torch_function__``."""
    x = args[0]
    if (
        torch.compiler.is_compiling()
        or type(x) is not torch.Tensor
        or not is_eager()
        or x.layout is not torch.strided
        or x.is_nested
        or (x.element_size() == 2 and torch._C._is_any_autocast_enabled())
    ):
        return function(*args, **kwargs)
    spelled = spelling(args, kwargs)
    key = function, signature(x), choice.key, spelled
    repeat: _Repeat | None = repeats.find(key)
    if repeat is not None:
        return repeat.run(x)

    keys, _, shape, dtype, strides = key[1]
    any_size = function, len(shape), strides[-1:], keys, dtype, *key[2:]
    pattern: Pattern | None = repeats.find(any_size)
    if pattern and (step := pattern.step(shape, strides)):
        return repeats.put(key, _Repeat(pattern.task, Direct(pattern.task, step))).run(x)

    if spelled is None or not is_plain(x) or not is_spelled_exactly((args[1:], kwargs)):
        return function(*args, **kwargs)
    source = Tensor(function.__name__, "input", x)
    task, _ = function(source.signature, *args[1:], **kwargs)
    direct = Direct.make(task, source, None)
    if type(direct) is Direct and (pattern := Pattern.make(task, args, kwargs)):
        repeats.put(any_size, pattern)
    return repeats.put(key, _Repeat(task, direct)).run(x)
