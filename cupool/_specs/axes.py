"""The `axes` of the ops that work on any axes of any array.

A spec names them from the end, as negative numbers, so that a batch axis in front changes nothing. A request's sizes
run from the first of them to the array's last axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.spec import TableSpec
from .arguments import integer, is_sequence


def named_axes(op: str, axes: Any, shape: Shape, name: str, value: Any) -> Shape:
    """`value` is the argument `name`, which has to cover every axis where `axes` is None."""
    rank = len(shape)
    if rank == 0:
        raise ValueError(f"{op}: x has shape (), but must have at least one axis")
    if axes is None:
        if (len(value) if is_sequence(value) else 1) != rank:
            raise ValueError(
                f"{op}: axes is None, so {name} {value!r} must have an entry for every axis of x, of shape {shape}"
            )
        return tuple(range(-rank, 0))
    numbers = [integer(op, "axes", entry, -AXIS_LIMIT, axes) for entry in (axes if is_sequence(axes) else [axes])]
    if not numbers:
        raise ValueError(f"{op}: axes {axes!r} must name at least one axis")
    if min(numbers) < -rank or max(numbers) >= rank:
        raise ValueError(f"{op}: axes {axes!r} must be from {-rank} to {rank - 1}, since x has shape {shape}")
    from_end = tuple([number - rank if number >= 0 else number for number in numbers])
    if len(set(from_end)) < len(from_end):
        raise ValueError(f"{op}: axes {axes!r} must not name an axis twice")
    return from_end


def one_for_each(op: str, name: str, value: Any, count: int) -> Sequence[Any]:
    """An entry for each of `count` axes, for all of which a lone number stands."""
    if not is_sequence(value):
        return (value,) * count
    if len(value) != count:
        raise ValueError(f"{op}: {name} {value!r} has {len(value)} entries, but must have one for each of {count} axes")
    return tuple(value)


def integer_for_each(op: str, name: str, value: Any, count: int, lowest: int) -> Shape:
    return tuple([integer(op, name, entry, lowest, value) for entry in one_for_each(op, name, value, count)])


def trailing_sizes(shape: Shape, axes: Shape, sizes: Sequence[int]) -> Shape:
    """A request's sizes, where `axes` get `sizes`."""
    result = list(shape[min(axes) :])
    for axis, size in zip(axes, sizes, strict=True):
        result[axis] = size
    return tuple(result)


def check_axes(op: str, in_sizes: Shape, out_sizes: Shape, axes: Shape) -> None:
    """Checks `axes` again, since torch's operators can be called directly. Other axes may be empty."""
    if named_axes(op, axes, in_sizes, "", None) != axes or min(axes) != -len(in_sizes):
        raise ValueError(f"{op}: axes {axes} must count from the end, and include the first axis of size {out_sizes}")
    if trailing_sizes(in_sizes, axes, [out_sizes[axis] for axis in axes]) != out_sizes:
        raise ValueError(f"{op}: size {out_sizes} changes an axis of {in_sizes} that is not among axes {axes}")
    for axis in axes:
        if not 0 < in_sizes[axis] < AXIS_LIMIT:
            raise ValueError(
                f"{op}: axis {axis} of x has {in_sizes[axis]} elements, but must have at least 1 and fewer than 2**31"
            )


def placed(axes: Shape, tables: Sequence[TableSpec | None]) -> list[TableSpec | None]:
    """A spec's tables, where `axes` get `tables`."""
    by_axis = dict(zip(axes, tables, strict=True))
    return [by_axis.get(axis) for axis in range(min(axes), 0)]
