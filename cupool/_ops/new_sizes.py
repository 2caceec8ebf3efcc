"""Spare a resize whose input has a new size everything but its two tables and its step.

In a data loader every photo has a new size, and the way through a task and its passes takes longer than a small photo
does. So a call leaves a pattern, under a key that has no sizes. The step that a pattern makes is the one that the
passes would have chosen.
"""

from __future__ import annotations

from typing import Any

from .._backends import native
from .._backends.interface import Step
from .._backends.native.filter_tables import filtered_bytes
from .._layout import Shape, Strides
from .._passes import Place
from .._passes.linear import geometry_of
from .._tables.resampling import resized_taps
from .._task import AXIS_LIMIT, Task


class Pattern:
    """A filter on two axes, to sizes that the call gave, on the native back end."""

    __slots__ = ("_axes", "_target", "task")
    nbytes = 0

    @classmethod
    def make(cls, task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pattern | None:
        """`task` came of these arguments. An op that uses `resized_taps` has `size` for its second."""
        builders = [recipe.build for recipe in task.recipes if recipe]
        if builders != [resized_taps] * 2 or task.backend is not native or task.dtype != task.out_dtype:
            return None
        size = args[1] if len(args) > 1 else kwargs.get("size")
        return None if size is None or 0 in task.out_shape else cls(task)

    def __init__(self, task: Task) -> None:
        #: All that it says of the result holds for every input that gets a step.
        self.task = task
        self._axes = [axis for axis in task.order if task.recipes[axis]]
        self._target = Place.temporary(task.out_shape, task.order, task.dtype)

    def step(self, shape: Shape, strides: Strides) -> Step | None:
        """For an input of the task's dtype and memory order. None where it needs a task of its own."""
        task, sizes, tables = self.task, list(shape), []
        for axis in self._axes:
            _, _, out_size, (resizing,) = task.recipes[axis]  # type: ignore[misc]
            in_size, sizes[axis] = shape[axis], out_size
            is_resized = 0 < in_size < AXIS_LIMIT and in_size != out_size
            table = filtered_bytes(in_size, out_size, *resizing.sampling(in_size, out_size)) if is_resized else None
            if table is None:
                return None
            tables.append(table)
        rows, columns = tables
        is_gather = rows[-1] == columns[-1] == 1
        if is_gather or tuple(sizes) != task.out_shape:
            return None
        geometry = geometry_of(task.order, self._axes, Place(shape, strides, task.dtype), self._target)
        step = native.apply_table_bytes(geometry, rows, columns)
        return None if step.scratch_size else step
