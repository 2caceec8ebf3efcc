"""Work through a problem in slabs of its output, so that its temporaries stay small however large its arrays are."""

from __future__ import annotations

import math
import operator
import pickle
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from ..._backends import block_size, is_on_cpu
from ..._backends.interface import Step
from ..._base.dtypes import STORAGE
from ..._specs.spec import MaxSpec, Role
from ..._tables.periods import in_whole_periods, is_steady, least_phase, period, recurs
from ..._tables.spec import TableSpec
from ..problem import Problem
from .blocks import Reach, View, ends_of, is_long_and_steady, on_views, shape_of, span_of, typical_rows
from .buffers import Buffer, Pass, given_table, in_sequence, is_long
from .elementwise import conversion_pass

# Slabs grow beyond the back end's choice rather than number more than this, since each may need tables of its own.
_MOST_SLABS = 1024
_LARGEST_SLAB = 32 * 2**20
# Slabs are made smaller where long filters or several passes would need more than this in all.
_MOST_SCRATCH = 48 * 2**20
# On the CPU, passes that need more than this between them go in slabs. Those are the largest, since a kernel would take
# a small one to be in the cache already.
_LARGEST_WHOLE = 64 * 2**20
# The tables of a long axis need most of that memory, so there slabs start at this fraction of it, and are small.
_SHARE_BESIDE_TABLES = 3
# Such a slab is this many times as long as a window, which bounds the work that it shares with its neighbours.
_WINDOWS_IN_SLAB = 8
# Beyond this many bytes of tables, the CPU prepares a slab when it gets there, which is cheap beside so large a slab.
# A table that repeats or recurs has up to some fifteen different slabs, each of which serves many times.
_MOST_KEPT_TABLES, _MOST_SHARED_TABLES = 8 * 2**20, 24 * 2**20
# Lines are kept this many times as long as a slab's other sides, since vectors and coalesced accesses need them long.
_LINE_PREFERENCE = 16

#: From a problem and its source, target and any auxiliary buffer.
LowerSlab = Callable[..., list[Pass]]


class _Cut(NamedTuple):
    """A stretch of one axis. Equal `shape`s share their steps, wherever they lie."""

    offsets: tuple[int, ...]  # in bytes, for each buffer
    # The numbers of inputs and of outputs, their table, and which of the results along it go to the target.
    shape: tuple[int, int, TableSpec | None, range]


def within_memory(problem: Problem, buffers: Sequence[Buffer], lower: LowerSlab) -> list[Pass]:
    """What `lower` makes of the whole problem or, where that needs a large workspace on the CPU, of its slabs."""
    passes = lower(problem, *buffers)
    has_workspace = len(passes) > 1 or passes[0].step.scratch_size
    whole = in_sequence(buffers, passes)[1] if has_workspace and is_on_cpu(problem.backend) else 0
    has_long_axis = any(map(is_long, filter(None, problem.tables)))
    if whole <= _LARGEST_WHOLE // (_SHARE_BESIDE_TABLES if has_long_axis else 1):
        return passes
    del passes  # and their tables
    shortest = list(buffers[1].shape)
    for axis, table in enumerate(problem.tables):
        if table is None:
            shortest[axis] = 1
        elif is_steady(table):
            shortest[axis] = max(_WINDOWS_IN_SLAB * overlap_of(table) * shortest[axis] // table.in_size, 1)
    return [
        Pass(in_slabs(problem, buffers, lower, whole, shortest, 0 if has_long_axis else _LARGEST_SLAB), tuple(buffers))
    ]


def overlap_of(table: TableSpec) -> int:
    """The inputs that neighbouring outputs share."""
    first, stop = ends_of(typical_rows(table))
    return max(int((stop - first).max()) - table.in_size // table.out_size, 0)


def in_slabs(
    problem: Problem,
    buffers: Sequence[Buffer],
    lower: LowerSlab,
    whole: float,
    shortest: Sequence[int],
    budget: float = 0,
) -> Step:
    """One step that runs the passes of each slab in turn, in the same scratch.

    `whole` is about the bytes of the whole problem's temporaries, and `shortest` the least sides of a slab. A slab's
    temporaries have about `budget` bytes, or what suits the back end if that is more.
    """
    shape = buffers[1].shape
    block = block_size(problem.backend) * STORAGE["float32"].itemsize
    budget = min(max(budget, block, whole / _MOST_SLABS), _LARGEST_SLAB)
    lengths = _slab_lengths(problem, shape, shortest, math.prod(shape) * budget / whole)
    while True:
        step = _slabs(problem, buffers, lengths, lower)
        smaller = _slab_lengths(problem, shape, shortest, math.prod(lengths) * 0.75)
        if step.scratch_size <= _MOST_SCRATCH or smaller == lengths:
            return step
        lengths = smaller


def _slab_lengths(problem: Problem, shape: Sequence[int], shortest: Sequence[int], elements: float) -> list[int]:
    """Outer axes without a table are cut first, since slabs share no inputs along them. Then the longest side is."""
    lengths = list(shape)
    line = [axis for axis in problem.order if lengths[axis] > 1][-1:]

    def urgency(axis: int) -> float:
        if axis in line:
            return lengths[axis] / _LINE_PREFERENCE
        return lengths[axis] if problem.tables[axis] else math.inf

    while math.prod(lengths) > elements and (axes := [at for at in problem.order if lengths[at] >= 2 * shortest[at]]):
        axis = max(axes, key=urgency)
        lengths[axis] = -(-lengths[axis] // 2)
    return lengths


def _slabs(problem: Problem, buffers: Sequence[Buffer], lengths: list[int], lower: LowerSlab) -> Step:
    cuts = [_cuts(problem, buffers, axis, lengths[axis]) for axis in problem.order]

    def lowered(shapes: tuple[Any, ...]) -> Step:
        by_axis = [shapes[problem.order.index(axis)] for axis in range(len(shapes))]
        in_shape, out_shape, tables, box = zip(*by_axis, strict=True)
        sides = _sides(problem, in_shape, out_shape)
        parts = [replace(buffer, shape=shape) for buffer, shape in zip(buffers, sides, strict=False)]
        part, target = replace(problem, in_shape=in_shape, out_shape=out_shape, tables=tables), parts[1]
        if target.shape == shape_of(box):
            passes = lower(part, *parts)
        else:
            wider, target.shape = Buffer.temporary(target.shape, problem.order, target.dtype), shape_of(box)
            inside = View.of_box(wider, box)
            copy = on_views([inside, View(target, target)], [conversion_pass(part, inside.buffer, target, "copy")])
            passes = [*lower(part, parts[0], wider, *parts[2:]), copy]
        launch, needed = in_sequence(parts, passes)
        return Step(launch, sum(each.step.table_size for each in passes), needed)

    kept: dict[tuple[Any, ...], Step] = {}
    table_size = scratch_size = 0
    counts = [Counter(cut.shape for cut in each) for each in cuts]
    for shapes in product(*[[shape for shape, _ in each.most_common()] for each in counts]):
        is_shared = any(each[shape] > 1 for each, shape in zip(counts, shapes, strict=True) if shape[2])
        if table_size >= (_MOST_SHARED_TABLES if is_shared else _MOST_KEPT_TABLES) and is_on_cpu(problem.backend):
            break
        step = kept[shapes] = lowered(shapes)
        table_size, scratch_size = table_size + step.table_size, max(scratch_size, step.scratch_size)

    def run(*arguments: Any) -> None:
        *memory, scratch, context = arguments
        starts = [each if isinstance(each, int) else each.ctypes.data for each in memory]
        for slab in product(*cuts):
            offsets, shapes = zip(*slab, strict=True)
            step = kept.get(shapes) or lowered(shapes)
            own = np.empty(step.scratch_size, np.uint8) if step.scratch_size > scratch_size else None
            addresses = map(sum, zip(starts, *offsets, strict=True))
            step.run(*addresses, scratch if own is None else own.ctypes.data, context)

    given = [table.table() for table in problem.tables if table and table.build is given_table]  # `cuts` hold them
    return Step(run, table_size + sum(getattr(table, "nbytes", 0) for table in given), scratch_size)


def _sides(problem: Problem, of_input: Any, of_output: Any) -> tuple[Any, ...]:
    """For the source, the target, the auxiliary array, and any further buffer, which goes with the forward's input."""
    source, target = (of_output, of_input) if problem.role is Role.BACKWARD else (of_input, of_output)
    return source, target, of_output if isinstance(problem.spec, MaxSpec) else of_input, of_input


def _cuts(problem: Problem, buffers: Sequence[Buffer], axis: int, length: int) -> list[_Cut]:
    table, size = problem.tables[axis], buffers[1].shape[axis]
    if length == size:
        return [_Cut((0,) * len(buffers), (problem.in_shape[axis], problem.out_shape[axis], table, range(size)))]
    strides = [each.strides[axis] * STORAGE[each.dtype].itemsize for each in buffers]
    cuts: list[_Cut] = []
    alike: dict[object, TableSpec] = {}
    is_backward = problem.role is Role.BACKWARD
    if table and is_long(table) and (ratio := period(table)):
        length = in_whole_periods(length, ratio.numerator if is_backward else ratio.denominator)
    starts = _in_phase(table, size, length) if table and recurs(table) else range(0, size, length)
    for start, stop in pairwise([*starts, size]):
        inputs = outputs = written = range(start, stop)
        part = None
        if table:
            outputs = Reach(table, table.in_size).readers(inputs) if is_backward else outputs
            inputs = inputs if is_backward else _read(table, outputs)
            if is_backward and len(buffers) > 2:  # One that reads the input or positions needs whole windows.
                read = _read(table, outputs)
                inputs = range(min(read.start, start), max(read.stop, written.stop))
            part = alike.setdefault(_contents(table, outputs, inputs), table.part(outputs, inputs))
        of_source, of_results, *of_others = _sides(problem, inputs.start, outputs.start)
        offsets = tuple(map(operator.mul, (of_source, start, *of_others), strides))
        kept = range(start - of_results, written.stop - of_results)
        cuts.append(_Cut(offsets, (len(inputs), len(outputs), part, kept)))
    return cuts


def _in_phase(table: TableSpec, size: int, length: int) -> list[int]:
    """Starts among `size` inputs or outputs, about half of `length` to all of it apart, at the least phases."""
    most = length * table.out_size // size
    if most < 2:
        return list(range(0, size, length))
    starts = [0]
    while starts[-1] + most < table.out_size:
        choices = range(starts[-1] + most // 2, starts[-1] + most)
        starts.append(choices[least_phase(table, choices)[0]])
    return list(dict.fromkeys(start * size // table.out_size for start in starts))


def _contents(table: TableSpec, outputs: range, inputs: range) -> object:
    """Equal for equal parts of a table, as a simple ratio gives them."""
    if not is_long_and_steady(table):
        return pickle.dumps(table.part(outputs, inputs).table())
    if recurs(table):  # A window ends where the next output's share starts, so that output's phase counts too.
        shift = inputs.start - outputs.start * table.in_size // table.out_size
        return len(outputs), len(inputs), shift, least_phase(table, range(outputs.start, outputs.stop + 1))
    return Reach(table, table.in_size).contents(outputs, inputs)


def _read(table: TableSpec, outputs: range) -> range:
    """The inputs of these outputs."""
    if is_long_and_steady(table):
        return Reach(table, table.in_size).inputs(outputs)
    return span_of(table.rows(outputs)) or range(1)  # Beyond a constant border, runs are empty.
