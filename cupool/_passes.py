"""Split a task into passes, each one primitive of its back end.

The primitive follows from the tables' structure, never from the op: an average over a whole axis is a reduction
whichever function asked for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ._backends.interface import Step
from ._dtypes import sum_type
from ._layout import UNIT_AXIS, Axis, Geometry, Order, Shape, Strides, dense_strides, merged
from ._tables.taps import Taps
from ._task import Task

_KEEP_ONE = Taps.selecting(np.zeros(1, np.int64), 1)


class Layout(NamedTuple):
    shape: Shape
    strides: Strides
    dtype: str


class Pass(NamedTuple):
    step: Step
    target: Layout


def passes(task: Task, source_strides: Strides, target_strides: Strides) -> list[Pass]:
    """Each pass reads the target of the one before it. Targets before the last are dense."""
    source = Layout(task.source_shape, source_strides, task.dtype)
    target = Layout(task.target_shape, target_strides, task.dtype)
    built = {recipe: recipe.taps() for recipe in set(task.recipes) if recipe}
    tables = {axis: built[recipe] for axis in task.order if (recipe := task.recipes[axis])}
    tables = {axis: taps for axis, taps in tables.items() if not taps.is_identity}

    if tables and all(taps.is_reduction for taps in tables.values()):
        scale = math.prod(float(taps.weights[0]) for taps in tables.values())
        if task.is_backward:
            return [_broadcast(task, list(tables), scale, source, target)]
        return list(_reductions(task, list(tables), scale, source, target))
    if task.is_backward:
        tables = {axis: taps.transposed() for axis, taps in tables.items()}
    return list(_resamplings(task, tables, source, target))


def _resamplings(task: Task, tables: dict[int, Taps], source: Layout, target: Layout) -> Iterator[Pass]:
    """Two axes a pass. The pass that shrinks most goes first, which leaves least to write between them."""
    is_gather = all(taps.is_selection for taps in tables.values())
    axes = list(tables)
    groups = [axes[max(stop - 2, 0) : stop] for stop in range(len(axes), 0, -2)] or [[]]
    groups.sort(key=lambda group: math.prod(tables[axis].out_size / tables[axis].in_size for axis in group))
    between = task.dtype if is_gather else sum_type(task.dtype)
    for group in groups:
        result = target if group is groups[-1] else _intermediate(task, source, group, between)
        along = _axes(source, result)
        geometry = _geometry(task.order, group, [along[axis] for axis in group], source, result)
        rows, columns = [_KEEP_ONE, _KEEP_ONE, *(tables[axis] for axis in group)][-2:]
        if is_gather:
            yield Pass(task.backend.gather(geometry, rows.first, columns.first), result)
        else:
            yield Pass(task.backend.apply_tables(geometry, rows, columns), result)
        source = result


def _reductions(task: Task, axes: list[int], scale: float, source: Layout, target: Layout) -> Iterator[Pass]:
    """One pass where the axes can be walked as one, as in a dense array. A crop's are summed innermost first."""
    while axes:
        group, columns = _innermost_run(axes, source, target)
        axes = axes[: -len(group)]
        result = _intermediate(task, source, group, sum_type(task.dtype)) if axes else target
        geometry = _geometry(task.order, group, [columns], source, result)
        yield Pass(task.backend.reduce(geometry, 1.0 if axes else scale), result)
        source = result


def _broadcast(task: Task, axes: list[int], scale: float, source: Layout, target: Layout) -> Pass:
    group, columns = _innermost_run(axes, source, target)
    # The axes outside that run become batch axes, along which the source stands still.
    repeated = source._replace(
        shape=tuple(1 if axis in group else size for axis, size in enumerate(target.shape)),
        strides=tuple(0 if axis in axes else stride for axis, stride in enumerate(source.strides)),
    )
    return Pass(task.backend.broadcast(_geometry(task.order, group, [columns], repeated, target), scale), target)


def _innermost_run(axes: list[int], source: Layout, target: Layout) -> tuple[list[int], Axis]:
    """The most of the innermost `axes` that merge into one axis, and that axis."""
    along = _axes(source, target)
    runs = ((axes[start:], merged([along[axis] for axis in axes[start:]])) for start in range(len(axes)))
    return next((group, run[0] if run else UNIT_AXIS) for group, run in runs if len(run) <= 1)


def _intermediate(task: Task, source: Layout, group: list[int], dtype: str) -> Layout:
    shape = tuple(task.target_shape[axis] if axis in group else size for axis, size in enumerate(source.shape))
    return Layout(shape, dense_strides(shape, task.order), dtype)


def _axes(source: Layout, target: Layout) -> list[Axis]:
    return list(map(Axis, source.shape, target.shape, source.strides, target.strides))


def _geometry(order: Order, group: list[int], changing: list[Axis], source: Layout, target: Layout) -> Geometry:
    """Of the axes outside `group`, those inside it in memory are the channels and the others the batch."""
    along = _axes(source, target)
    inside = order.index(group[-1]) + 1 if group else 0
    outer = merged([along[axis] for axis in order[:inside] if axis not in group])
    *unmerged, channels = merged([along[axis] for axis in order[inside:]]) or [UNIT_AXIS]
    rows, columns = [UNIT_AXIS, UNIT_AXIS, *changing][-2:]
    return Geometry((*outer, *unmerged), rows, columns, channels, source.dtype, target.dtype)
