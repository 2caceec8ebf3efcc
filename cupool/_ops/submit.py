"""What every op does first, and last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._arrays import Operand, Signature, as_operand
from .._backends import backend_for
from .._execute import execute
from .._layout import memory_order
from .._task import Recipe, Task
from .arguments import AXIS_LIMIT

#: The ops that `vjp` and `plan` take.
OPS: list[Callable[..., Any]] = []

_Op = TypeVar("_Op", bound=Callable[..., Any])


def public_op(function: _Op) -> _Op:
    OPS.append(function)
    return function


def checked_input(op: str, input: Any, dtypes: Sequence[str], name: str = "input") -> Signature:
    x = input if type(input) is Signature else as_operand(op, name, input)
    if x.dtype not in dtypes:
        raise TypeError(f"{op}: {name} has dtype {x.dtype}, which is not one of {', '.join(dtypes)}")
    return x


def spatial_shape(op: str, x: Signature, rank: int, name: str = "input") -> tuple[int, ...]:
    """The sizes of the last `rank` axes."""
    sizes = x.shape[len(x.shape) - rank :]
    for size in sizes:
        if not 0 < size < AXIS_LIMIT:
            cause = "an empty spatial axis" if size == 0 else "a spatial axis of 2**31 or more elements"
            raise ValueError(f"{op}: {name} of shape {x.shape} has {cause}")
    return sizes


def submit(op: str, x: Signature, recipes: Sequence[Recipe | None], out: Any) -> Any:
    """Apply the recipes to the last axes of `x`. Where `x` is only a signature, return the task instead."""
    all_recipes = (None,) * (len(x.shape) - len(recipes)) + tuple(recipes)
    shape = tuple([recipe.out_size if recipe else size for recipe, size in zip(all_recipes, x.shape, strict=True)])
    order = memory_order(x.shape, x.strides)
    task = Task(op, all_recipes, False, x.shape, shape, order, x.dtype, backend_for(x.device))
    if isinstance(x, Operand):
        return execute(task, x, out)
    if out is not None:
        raise TypeError(f"{op}: out belongs to the call of a plan, not to the arguments from which it is made")
    return task
