"""The arrays of a pass, before there is any memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backends.interface import Step
from .._layout import Order, Shape, Strides, TripleAxis, dense_strides
from .._task import Task


@dataclass(frozen=True, eq=False)
class Place:
    """One of a call's arrays, or else a dense temporary in the workspace."""

    shape: Shape
    strides: Strides
    dtype: str

    @classmethod
    def temporary(cls, shape: Shape, order: Order, dtype: str) -> Place:
        return cls(shape, dense_strides(shape, order), dtype)


class Pass(NamedTuple):
    step: Step
    places: tuple[Place, ...]  # as the step takes them


def tables_of(task: Task) -> dict[int, Any]:
    """The table of each axis that has one, in memory order."""
    built = {recipe: recipe.table() for recipe in set(task.recipes) if recipe}
    return {axis: built[recipe] for axis in task.order if (recipe := task.recipes[axis])}


def triple_axes(source: Place, target: Place, third: Place | None) -> list[TripleAxis]:
    third_strides = third.strides if third else (0,) * len(source.shape)
    return list(map(TripleAxis, source.shape, target.shape, source.strides, target.strides, third_strides))
