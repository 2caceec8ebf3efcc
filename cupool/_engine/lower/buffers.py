"""The arrays of a pass, before there is any memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..._backends import built_in_table
from ..._backends.interface import WORKSPACE_ALIGNMENT, Memory, Step
from ..._base.dtypes import STORAGE
from ..._base.layout import AuxAxis, Order, Shape, Strides, dense_strides
from ..._tables.borders import padding_taps
from ..._tables.spec import TableSpec, part_of_table
from ..._tables.taps import Taps
from ..cache import cache
from ..problem import Problem

# Building a table in Python takes longer than resizing a small photo, and photos repeat a height or a width far more
# often than both. A larger one than this is cheap beside its job, and would only push plans out of the cache.
_LARGEST_CACHED_TABLE = 2**23
_LONGEST_KEPT_AXIS = 2**18
#: Of a long axis's tables. With this many, two plans fit the cache together.
MOST_KEPT_BYTES = 30 * 2**20
# The objects of a step take about this many bytes, even if it has no table.
_SMALLEST_STEP = 2**13


@dataclass(eq=False, slots=True)
class Buffer:
    """One of a call's arrays, or else a dense temporary in the workspace."""

    shape: Shape
    strides: Strides
    dtype: str

    @classmethod
    def temporary(cls, shape: Shape, order: Order, dtype: str) -> Buffer:
        return cls(shape, dense_strides(shape, order), dtype)


class Pass(NamedTuple):
    step: Step
    buffers: tuple[Buffer, ...]  # as the step takes them
    spared: int = 0  # bytes of a temporary that arrays of other strides would need


class _Built(NamedTuple):
    spec: TableSpec
    table: Taps
    nbytes: int


def tables_of(problem: Problem) -> dict[int, Any]:
    """The table of each axis that has one, in memory order."""
    built = {spec: built_in_table(problem.backend, spec) or cached_table(spec) for spec in set(problem.tables) if spec}
    return {axis: built[spec] for axis in problem.order if (spec := problem.tables[axis])}


def given_table(in_size: int, out_size: int, table: Any) -> Any:
    """The builder of a table that exists already, which is never cached."""
    return table


def cached_table(spec: TableSpec) -> Any:
    if spec.build is given_table:
        return spec.table()
    # The blocks of a long axis are many, and each needs its tables only while it is lowered. They share one entry.
    is_of_block = (
        is_long(spec.options[0]) if spec.build is part_of_table else spec.build is padding_taps and is_long(spec)
    )
    key = spec.build if is_of_block else spec
    if (found := cache.find(key)) and found.spec == spec:
        return found.table
    table = spec.table()
    if isinstance(table, Taps) and table.nbytes <= _LARGEST_CACHED_TABLE:
        cache.put(key, _Built(spec, table, table.nbytes))
    return table


def is_long(table: TableSpec) -> bool:
    """Whether the tables of all the blocks along this axis may be too large to keep."""
    return max(table.in_size, table.out_size) > _LONGEST_KEPT_AXIS


def aux_axes(source: Buffer, target: Buffer, aux: Buffer | None) -> list[AuxAxis]:
    aux_strides = aux.strides if aux else (0,) * len(source.shape)
    return list(map(AuxAxis, source.shape, target.shape, source.strides, target.strides, aux_strides))


def in_passing(parts: Callable[[int], Iterator[Step]], most_kept: int) -> Step:
    """Run steps in turn on the CPU. It keeps about so many bytes of the first, and builds the others at each run.

    `parts` builds the steps, but for so many at the start.
    """
    kept, size = [], 0
    for step in parts(0):
        kept.append(step)
        size += max(step.table_size, _SMALLEST_STEP)
        if size > most_kept:
            break
    is_all = size <= most_kept

    def run(source: Any, target: Memory, _: None, context: int) -> None:
        for step in kept if is_all else chain(kept, parts(len(kept))):
            scratch = np.empty(step.scratch_size, np.uint8)
            step.run(source, target, scratch.ctypes.data, context)
            del step, scratch  # before the next is built

    return Step(run, size)


def in_sequence(given: Sequence[Buffer], passes: Sequence[Pass]) -> tuple[Callable[..., None], int]:
    """Several steps as one, whose scratch may start at any address, and the size of that scratch."""
    temporaries = list(dict.fromkeys(buffer for each in passes for buffer in each.buffers if buffer not in given))
    sizes = [math.prod(buffer.shape) * STORAGE[buffer.dtype].itemsize for buffer in temporaries]
    offsets, used = [], 0
    for size in [*sizes, max((each.step.scratch_size for each in passes), default=0)]:
        offsets.append(used + -used % WORKSPACE_ALIGNMENT)
        used = offsets[-1] + size
    buffers = [*given, *temporaries]
    stages = [(each.step.run, [*map(buffers.index, each.buffers), len(buffers)]) for each in passes]

    def launch(*arguments: Any) -> None:
        *memory, workspace, context = arguments
        if workspace is None:
            memory += [None] * len(offsets)
        else:
            start = workspace + -workspace % WORKSPACE_ALIGNMENT
            memory += [start + offset for offset in offsets]
        for run, numbers in stages:
            run(*[memory[number] for number in numbers], context)

    return launch, used and used + WORKSPACE_ALIGNMENT - 1
