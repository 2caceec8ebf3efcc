"""Work through a problem in slabs of its output, so that its temporaries stay small however large its arrays are."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from ..._backends import block_size, is_on_cpu
from ..._backends.interface import Memory, Step
from ..._base.dtypes import STORAGE, sum_type
from ..._tables.spec import TableSpec
from ..problem import Problem
from .buffers import Buffer, Pass, in_sequence

# Slabs grow beyond the back end's choice rather than number more than this, since each may need tables of its own.
_MOST_SLABS = 1024
_LARGEST_SLAB = 32 * 2**20
# Slabs are made smaller where long filters or several passes would need more than this in all.
_MOST_SCRATCH = 48 * 2**20
# Beyond this many bytes of tables, the CPU prepares a slab when it gets there, which is cheap beside so large a slab.
_MOST_KEPT_TABLES = 8 * 2**20
# Lines are kept this many times as long as a slab's other sides, since vectors and coalesced accesses need them long.
_LINE_PREFERENCE = 16

LowerSlab = Callable[[Problem, Buffer, Buffer], list[Pass]]


class _Cut(NamedTuple):
    """A stretch of one axis. Equal `shape`s share their steps, wherever they lie."""

    source_offset: int  # in bytes
    target_offset: int
    shape: tuple[int, int, TableSpec | None]  # the numbers of inputs and of outputs, and their table


def in_slabs(problem: Problem, source: Buffer, target: Buffer, lower_slab: LowerSlab) -> Step:
    """One step that runs the passes of each slab in turn, in the same scratch."""
    whole = _temporary_size(problem, problem.out_shape)
    budget = min(max(block_size(problem.backend) * STORAGE["float32"].itemsize, whole / _MOST_SLABS), _LARGEST_SLAB)
    while True:
        lengths = _slab_lengths(problem, budget)
        step = _slabs(problem, source, target, lengths, lower_slab)
        if step.scratch_size <= _MOST_SCRATCH or max(lengths) == 1:
            return step
        budget = _temporary_size(problem, lengths) * 0.75


def _temporary_size(problem: Problem, lengths: Sequence[int]) -> float:
    """About the most bytes that lie between two passes of a slab with so many outputs along each axis."""
    shrinking = math.prod(max(table.in_size / table.out_size, 1) for table in problem.tables if table)
    return (
        math.prod(lengths)
        * shrinking
        * max(STORAGE[each].itemsize for each in (problem.dtype, sum_type(problem.dtype)))
    )


def _slab_lengths(problem: Problem, budget: float) -> list[int]:
    """Outer axes without a table are cut first, since slabs share no inputs along them. Then the longest side is."""
    lengths = list(problem.out_shape)
    line = [axis for axis in problem.order if lengths[axis] > 1][-1:]

    def urgency(axis: int) -> float:
        if axis in line:
            return lengths[axis] / _LINE_PREFERENCE
        return lengths[axis] if problem.tables[axis] else math.inf

    while _temporary_size(problem, lengths) > budget and max(lengths) > 1:
        axis = max([axis for axis in problem.order if lengths[axis] > 1], key=urgency)
        lengths[axis] = -(-lengths[axis] // 2)
    return lengths


def _slabs(problem: Problem, source: Buffer, target: Buffer, lengths: list[int], lower_slab: LowerSlab) -> Step:
    cuts = [_cuts(problem.tables[axis], source, target, axis, lengths[axis]) for axis in problem.order]

    def lowered(shapes: tuple[Any, ...]) -> Step:
        by_axis = [shapes[problem.order.index(axis)] for axis in range(len(shapes))]
        in_shape, out_shape, tables = zip(*by_axis, strict=True)
        buffers = replace(source, shape=in_shape), replace(target, shape=out_shape)
        passes = lower_slab(replace(problem, in_shape=in_shape, out_shape=out_shape, tables=tables), *buffers)
        launch, needed = in_sequence(buffers, passes)
        return Step(launch, sum(each.step.table_size for each in passes), needed)

    kept: dict[tuple[Any, ...], Step] = {}
    table_size = scratch_size = 0
    for shapes in product(*[dict.fromkeys(cut.shape for cut in each) for each in cuts]):
        step = lowered(shapes)
        scratch_size = max(scratch_size, step.scratch_size)
        if table_size < _MOST_KEPT_TABLES or not is_on_cpu(problem.backend):
            kept[shapes], table_size = step, table_size + step.table_size

    def run(source: Memory, target: Memory, scratch: int, context: int) -> None:
        source, target = (each if isinstance(each, int) else each.ctypes.data for each in (source, target))
        for slab in product(*cuts):
            source_offsets, target_offsets, shapes = zip(*slab, strict=True)
            step = kept.get(shapes) or lowered(shapes)
            step.run(source + sum(source_offsets), target + sum(target_offsets), scratch, context)

    return Step(run, table_size, scratch_size)


def _cuts(table: TableSpec | None, source: Buffer, target: Buffer, axis: int, length: int) -> list[_Cut]:
    source_stride, target_stride = (each.strides[axis] * STORAGE[each.dtype].itemsize for each in (source, target))
    cuts: list[_Cut] = []
    by_contents: dict[bytes, TableSpec] = {}  # a simple ratio repeats its table
    for start in range(0, target.shape[axis], length):
        inputs = outputs = range(start, min(start + length, target.shape[axis]))
        part = None
        if table:
            rows = table.rows(outputs)
            first = min(int(rows.first.min()), table.in_size - 1)  # Beyond a constant border, runs are empty.
            inputs = range(first, max(int((rows.first + rows.count).max()), first + 1))
            part = by_contents.setdefault(pickle.dumps(rows.cropped(inputs)), table.part(outputs, inputs))
        cuts.append(_Cut(inputs.start * source_stride, start * target_stride, (len(inputs), len(outputs), part)))
    return cuts
