"""What a call asks for, from its checked arguments to the work on arrays of one shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from ._backends.interface import Backend
from ._base.layout import Order, Shape
from ._base.limits import check_result_fits

AXIS_LIMIT = 2**31


class TableSpec(NamedTuple):
    """The table of one axis is ``build(in_size, out_size, *options)``."""

    build: Callable[..., Any]
    in_size: int
    out_size: int
    options: tuple[Any, ...] = ()

    def table(self) -> Any:
        return self.build(self.in_size, self.out_size, *self.options)


@dataclass(frozen=True, eq=False)
class Family:
    """Ops that differ only in their number of spatial axes.

    ``recipes(op, in_sizes, out_sizes, *options)`` makes the checks that need the sizes, and gives each spatial axis
    its recipe, or None to leave it as it is.
    """

    name: str
    kind: Literal["linear", "max", "unpool", "lp", "norm"]
    recipes: Callable[..., Sequence[TableSpec | None]]
    #: For a max: how many taps the largest window has, from the arguments of `recipes` without `op`.
    taps: Callable[..., int] | None = None
    #: Whether only some of the spatial axes are worked on. The others may be empty, so `recipes` checks the sizes.
    has_axes: bool = False
    #: Whether the last two options are the dtypes of the forward's input and output.
    converts: bool = False


class Request(NamedTuple):
    """A call's arguments in plain form. Under torch.compile the sizes may be symbolic."""

    op: str
    family: Family
    out_sizes: tuple[int, ...]  # of the spatial axes, which are the last ones
    options: tuple[Any, ...]
    index_dtype: str | None = None  # of the indices that a max writes, or that its derivatives or an unpool read


#: "select" is the forward derivative of a max: it takes, from any array, the elements that the indices name.
Role = Literal["forward", "backward", "select"]


@dataclass(frozen=True, eq=False)
class Task:
    """A request for arrays of one shape, order and dtype on one back end. It holds no array."""

    request: Request
    role: Role
    recipes: tuple[TableSpec | None, ...]  # one for each axis
    in_shape: Shape  # of the forward's input, whatever the role
    out_shape: Shape
    order: Order
    dtype: str
    backend: Backend

    @cached_property
    def source_shape(self) -> Shape:
        return self.out_shape if self.role == "backward" else self.in_shape

    @cached_property
    def target_shape(self) -> Shape:
        return self.in_shape if self.role == "backward" else self.out_shape

    @cached_property
    def out_dtype(self) -> str:
        """Of the forward's output, as `dtype` is of its input."""
        return str(self.request.options[-1]) if self.request.family.converts else self.dtype

    @cached_property
    def source_dtype(self) -> str:
        return self.out_dtype if self.role == "backward" else self.dtype

    @cached_property
    def target_dtype(self) -> str:
        return self.dtype if self.role == "backward" else self.out_dtype

    @cached_property
    def writes_indices(self) -> bool:
        return self.request.family.kind == "max" and self.role == "forward" and self.request.index_dtype is not None

    @cached_property
    def third(self) -> tuple[str, Shape, str] | None:
        """The name, shape and dtype of the array that the task has beside its source and target."""
        kind = self.request.family.kind
        if self.request.index_dtype:
            return "indices", self.in_shape if kind == "unpool" else self.out_shape, self.request.index_dtype
        return ("x", self.in_shape, self.dtype) if kind == "lp" and self.role == "backward" else None

    def derived(self, role: Role, index_dtype: str | None) -> Task:
        """The same work in another role, or with other indices."""
        return _derived(self, role, index_dtype)


@lru_cache(maxsize=4096)
def _derived(task: Task, role: Role, index_dtype: str | None) -> Task:
    return replace(task, role=role, request=task.request._replace(index_dtype=index_dtype))


@lru_cache(maxsize=4096)
def task_for(request: Request, in_shape: Shape, order: Order, dtype: str, backend: Backend, role: Role) -> Task:
    """Equal arguments give one and the same task, so that later caches can go by its identity."""
    task = task_of_any_size(request, in_shape, order, dtype, backend, role)
    check_result_fits(request.op, task.out_shape)
    return task


def task_of_any_size(request: Request, in_shape: Shape, order: Order, dtype: str, backend: Backend, role: Role) -> Task:
    """For a result that need not fit in memory."""
    op, family, out_sizes, options, _ = request
    batch, in_sizes = in_shape[: -len(out_sizes)], in_shape[-len(out_sizes) :]
    if min(in_sizes) == 0 and not family.has_axes:
        raise ValueError(f"{op}: input of shape {in_shape} has an empty spatial axis")
    if max(in_sizes) >= AXIS_LIMIT and not family.has_axes:
        raise ValueError(f"{op}: input of shape {in_shape} has a spatial axis of 2**31 or more elements")
    recipes = (None,) * len(batch) + tuple(family.recipes(op, in_sizes, out_sizes, *options))
    if (min(out_sizes) < 1 or max(out_sizes) >= AXIS_LIMIT) and not family.has_axes:
        raise ValueError(f"{op}: the output size {out_sizes} must be at least 1 and below 2**31")
    return Task(request, role, recipes, in_shape, batch + out_sizes, order, dtype, backend)
