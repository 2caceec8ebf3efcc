"""Spare a resize whose input has a new size everything but its two tables and its step.

In a data loader every photo has a new size, and the way through a task and its passes takes longer than a small photo
does. So a call leaves a pattern, under a key that has no sizes. The step that a pattern makes is the one that the
passes would have chosen.
"""

from __future__ import annotations

import math
from typing import Any

from .._backends import native
from .._backends.interface import Step
from .._backends.native.filter_tables import filtered_bytes
from .._base.layout import UNIT_AXIS, Geometry, Shape, Strides, dense_strides
from .._tables.resampling import resized_taps
from .._task import AXIS_LIMIT, Task


class Pattern:
    """A filter on two axes, to sizes that the call gave, on the native back end.

    In a loader this code runs from cold caches, where every Python function that it calls costs microseconds.
    """

    __slots__ = ("_axes", "_resizings", "_target_strides", "task")
    nbytes = 0

    @classmethod
    def make(cls, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pattern | None:
        """`task` came of these arguments. An op that uses `resized_taps` has `size` for its second."""
        resized = [axis for axis in task.order if task.recipes[axis]]
        builders = [recipe.build for recipe in task.recipes if recipe]
        if builders != [resized_taps] * 2 or task.backend is not native or task.dtype != task.out_dtype:
            return None
        axes = [axis for axis in task.order if task.in_shape[axis] > 1]
        size = args[1] if len(args) > 1 else kwargs.get("size")
        if size is None or 0 in task.out_shape or resized[0] not in axes or resized[1] not in axes:
            return None
        # Without two batch axes or two of channels there are none to merge, whatever the strides.
        inside = axes.index(resized[1]) + 1
        return cls(task, axes) if inside <= 3 and len(axes) - inside <= 1 else None

    def __init__(self, task: Task, axes: list[int]) -> None:
        """`axes` are those of more than one element, in memory order."""
        #: All that it says of the result holds for every input that gets a step.
        self.task = task
        self._axes = axes
        self._resizings = {axis: recipe.options[0] for axis, recipe in enumerate(task.recipes) if recipe}
        self._target_strides = dense_strides(task.out_shape, task.order)

    def step(self, shape: Shape, strides: Strides, unit: int = 1) -> Step | None:
        """For an input of the task's dtype and rank, whose elements are `unit` long. None where it needs a task."""
        task, sizes = self.task, list(shape)
        batch: tuple[Any, ...] = ()
        plane: list[Any] = []
        channels: Any = UNIT_AXIS
        tables, outer_stride = [], math.inf
        for axis in self._axes:
            in_size, out_size, stride = shape[axis], task.out_shape[axis], strides[axis] // unit
            if not 0 < abs(stride) < outer_stride:  # another memory order
                return None
            outer_stride = abs(stride)
            described = in_size, out_size, stride, self._target_strides[axis]
            if axis in self._resizings:
                if not 1 < in_size < AXIS_LIMIT or in_size == out_size:
                    return None
                tables.append(filtered_bytes(in_size, out_size, *self._resizings[axis].sampling(in_size, out_size)))
                plane.append(described)
                sizes[axis] = out_size
            elif len(plane) == 2:
                channels = described
            else:
                batch = (described,)
        rows, columns = tables
        if not rows or not columns or tuple(sizes) != task.out_shape or rows[-1] == columns[-1] == 1:  # or a gather
            return None
        step = native.apply_table_bytes(
            Geometry._make((batch, *plane, channels, task.dtype, task.dtype)), rows, columns
        )
        return None if step.scratch_size else step
