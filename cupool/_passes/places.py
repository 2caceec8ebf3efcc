"""The arrays of a pass, before there is any memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backends import numpy
from .._backends.interface import Step
from .._backends.native import filter_tables
from .._base.cache import Cache
from .._base.layout import AuxAxis, Order, Shape, Strides, dense_strides
from .._tables.resampling import filtered_taps, resized_taps
from .._tables.taps import Taps
from .._task import TableSpec, Task

# Building a table in Python takes longer than resizing a small photo, and photos repeat a height or a width far more
# often than both. There is room for some hundreds of them.
_tables = Cache(capacity=8 * 2**20)
_LARGEST_CACHED_TABLE = 2**18


@dataclass(eq=False, slots=True)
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
    spared: int = 0  # bytes of a temporary that arrays of other strides would need


def tables_of(task: Task) -> dict[int, Any]:
    """The table of each axis that has one, in memory order."""
    built = {recipe: _built_in_table(recipe, task) or _table(recipe) for recipe in set(task.recipes) if recipe}
    return {axis: built[recipe] for axis in task.order if (recipe := task.recipes[axis])}


def _built_in_table(recipe: TableSpec, task: Task) -> Taps | None:
    """From the extension. The NumPy back end keeps to Python's tables, so that it stays a check on the others."""
    build, in_size, out_size, options = recipe
    if task.backend is numpy or build not in (resized_taps, filtered_taps):
        return None
    sampling = options[0].sampling(in_size, out_size) if build is resized_taps else options
    return filter_tables.filtered_taps(in_size, out_size, *sampling)


def _table(recipe: TableSpec) -> Any:
    table = _tables.find(recipe)
    if table is None:
        table = recipe.table()
        if isinstance(table, Taps) and table.nbytes <= _LARGEST_CACHED_TABLE:
            _tables.put(recipe, table)
    return table


def aux_axes(source: Place, target: Place, third: Place | None) -> list[AuxAxis]:
    aux_strides = third.strides if third else (0,) * len(source.shape)
    return list(map(AuxAxis, source.shape, target.shape, source.strides, target.strides, aux_strides))
