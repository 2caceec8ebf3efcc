"""Resize an input of a new size as an earlier call did, which needs only two new tables.

In a data loader every photo has a new size, and the way through a spec and its lowering takes longer than a small photo
does. The step that is made here is the one that lowering chooses for any but the narrowest of planes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, cast

from .._arrays import Operand
from .._backends.interface import Rebinds, ResizesAnySize
from .._base.layout import UNIT_AXIS, Axis, Geometry, dense_strides, joined
from .._base.limits import AXIS_LIMIT
from .._tables.resampling import Resizing, resized_taps
from .calls import Call, remember
from .lower.buffers import Pass
from .lower.grouping import MOST_HELD_ELEMENTS, may_join_rows
from .plan import Plan
from .problem import Problem

# The longest of the built-in filters has this many taps until it is widened.
_MOST_TAPS_AT_ONE_SIZE = 10


#: From a recognised input, and its key in the cache, to its result. None where it needs a plan of its own.
NewSize = Callable[[Operand, object], Any]


class Rebinder:
    """For a filter on two axes, to sizes that the call gave.

    In a loader this code runs from cold caches, where every Python function that it calls costs microseconds.
    """

    @classmethod
    def of(cls, problem: Problem, source: Operand) -> Call | None:
        """It recognises other inputs of the source's library, dtype, rank and device, and runs as a `NewSize`."""
        resized = [axis for axis in problem.order if problem.tables[axis]]
        builders = [table.build for table in problem.tables if table]
        if builders != [resized_taps] * 2 or problem.dtype != problem.out_dtype or 0 in problem.out_shape:
            return None
        axes = [axis for axis in problem.order if problem.in_shape[axis] > 1]
        if resized[0] not in axes or resized[1] not in axes:
            return None
        if len(axes) - axes.index(resized[1]) > 2:  # two axes of channels
            return None
        run: NewSize | None = None
        if hasattr(backend := problem.backend, "any_size"):
            run = cls(problem, axes)._without_a_plan(cast(ResizesAnySize, backend), source)
        elif hasattr(backend, "rebind"):
            run = partial(cls(problem, axes)._with_a_plan, cast(Rebinds, backend))
        return Call(source.recogniser(), run, 0) if run else None

    def __init__(self, problem: Problem, axes: list[int]) -> None:
        """`axes` are those of more than one element, in memory order."""
        self._problem, self._axes = problem, axes
        self._resizings: dict[int, Resizing] = {}
        for axis in axes:
            if table := problem.tables[axis]:
                (self._resizings[axis],) = table.options
        self._target_strides = dense_strides(problem.out_shape, problem.order)

    def _geometry(self, x: Operand) -> Geometry | None:
        problem, sizes = self._problem, list(x.shape)
        batch: tuple[Any, ...] = ()
        plane: list[Any] = []
        channels, outer_stride = UNIT_AXIS, math.inf
        for axis in self._axes:
            in_size, out_size, stride = sizes[axis], problem.out_shape[axis], x.strides[axis]
            if not 0 < abs(stride) < outer_stride:  # another memory order
                return None
            outer_stride = abs(stride)
            described = Axis(in_size, out_size, stride, self._target_strides[axis])
            if axis in self._resizings:
                if not 1 < in_size < AXIS_LIMIT or in_size == out_size:
                    return None
                plane.append(described)
                sizes[axis] = out_size
            elif len(plane) == 2:
                channels = described
            elif not batch:
                batch = (described,)
            elif both := joined(batch[0], described):
                batch = (both,)
            else:
                return None
        if tuple(sizes) != problem.out_shape:
            return None
        rows, columns = plane
        if rows.target_size > rows.source_size and (
            _MOST_TAPS_AT_ONE_SIZE * columns.source_size * channels.source_size
            > MOST_HELD_ELEMENTS * columns.target_size
        ):
            return None  # Lowering may give the columns a pass of their own.
        return Geometry._make((batch, *plane, channels, problem.dtype, problem.dtype))

    def _with_a_plan(self, backend: Rebinds, x: Operand, key: object) -> Any:
        geometry = self._geometry(x)
        if geometry is None or may_join_rows(geometry):
            return None
        step = backend.rebind(geometry, *self._resizings.values())
        if step is None or step.scratch_size:
            return None
        # A plan of one step asks its problem only about the target, which is the same for every size of input.
        plan = Plan(self._problem, (x.strides, self._target_strides), (), [Pass(step, ())])
        call = Call(x.guard(), plan.runner(x), plan.nbytes)
        remember(key, call)
        return call.run(x.value)

    def _without_a_plan(self, backend: ResizesAnySize, source: Operand) -> NewSize | None:
        """For inputs that differ from the source only in their height and width, and in the strides outside a row."""
        problem, (down, across), rank = self._problem, self._resizings, len(source.shape)
        batch, geometry = self._axes[: self._axes.index(down)], self._geometry(source)
        if geometry is None or len(batch) > 2 or self._axes[len(batch) + 1] != across or min(source.strides) < 0:
            return None
        geometry = geometry._replace(
            batch=tuple(axis._replace(source_stride=0) for axis in geometry.batch),
            rows=geometry.rows._replace(source_size=0, source_stride=0),
            columns=geometry.columns._replace(source_size=0),
        )
        resize = backend.any_size(geometry, *self._resizings.values())
        if resize is None:
            return None
        sizes = [axis for axis in range(rank) if axis not in self._resizings]
        fixed = itemgetter(*sizes, *(rank + axis for axis in self._axes[len(batch) + 1 :]))
        expected, pixel = fixed(source.shape + source.strides), source.strides[across]
        allocate = source.allocator(problem.out_shape, problem.order, problem.dtype)
        address, context = source.address_reader(), source.context_reader()

        def run(x: Operand, key: object) -> Any:
            value, shape, strides = x.value, x.shape, x.strides
            height, row = shape[down], strides[down]
            plane = strides[batch[-1]] if batch else (height + 1) * row
            if len(batch) > 1 and strides[batch[0]] != plane * shape[batch[1]]:
                return None
            if fixed(shape + strides) != expected or not plane > row > pixel:
                return None
            y = allocate(value)
            return y if resize(address(value), address(y), context(), height, shape[across], plane, row) else None

        return source.profiled(problem.op, run)
