"""Rebind a resize's plan to an input of a new size, which needs only two new tables.

In a data loader every photo has a new size, and the way through a spec and its lowering takes longer than a small photo
does. The step that is made here is the one that lowering would have chosen.
"""

from __future__ import annotations

import math
from typing import Any

from .._arrays import Operand
from .._backends.interface import Rebinds
from .._base.layout import UNIT_AXIS, Axis, Geometry, dense_strides
from .._base.limits import AXIS_LIMIT
from .._tables.resampling import Resizing, resized_taps
from .calls import Call
from .lower.buffers import Pass
from .lower.grouping import MOST_HELD_ELEMENTS
from .plan import Plan
from .problem import Problem

# The longest of the built-in filters has this many taps until it is widened.
_MOST_TAPS_AT_ONE_SIZE = 10


class Rebinder:
    """For a filter on two axes, to sizes that the call gave.

    In a loader this code runs from cold caches, where every Python function that it calls costs microseconds.
    """

    @classmethod
    def of(cls, problem: Problem) -> Rebinder | None:
        resized = [axis for axis in problem.order if problem.tables[axis]]
        builders = [table.build for table in problem.tables if table]
        if builders != [resized_taps] * 2 or problem.dtype != problem.out_dtype or 0 in problem.out_shape:
            return None
        axes = [axis for axis in problem.order if problem.in_shape[axis] > 1]
        if not isinstance(problem.backend, Rebinds) or resized[0] not in axes or resized[1] not in axes:
            return None
        # Without two batch axes or two of channels there are none to merge, whatever the strides.
        inside = axes.index(resized[1]) + 1
        return cls(problem, problem.backend, axes) if inside <= 3 and len(axes) - inside <= 1 else None

    def __init__(self, problem: Problem, backend: Rebinds, axes: list[int]) -> None:
        """`axes` are those of more than one element, in memory order."""
        self._problem, self._backend, self._axes = problem, backend, axes
        self._resizings: dict[int, Resizing] = {}
        for axis in axes:
            if table := problem.tables[axis]:
                (self._resizings[axis],) = table.options
        self._target_strides = dense_strides(problem.out_shape, problem.order)

    def call(self, x: Operand) -> Call | None:
        """For an input of the problem's dtype, rank and device. None where it needs a problem of its own."""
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
            else:
                batch = (described,)
        if tuple(sizes) != problem.out_shape:
            return None
        rows, columns = plane
        if rows.target_size > rows.source_size and (
            _MOST_TAPS_AT_ONE_SIZE * columns.source_size * channels.source_size
            > MOST_HELD_ELEMENTS * columns.target_size
        ):
            return None  # Lowering may give the columns a pass of their own.
        geometry = Geometry._make((batch, *plane, channels, problem.dtype, problem.dtype))
        step = self._backend.rebind(geometry, *self._resizings.values())
        if step is None or step.scratch_size:
            return None
        # A plan of one step asks its problem only about the target, which is the same for every size of input.
        plan = Plan(problem, (x.strides, self._target_strides), (), [Pass(step, ())])
        return Call(x.guard(), plan.runner(x), plan.nbytes)
