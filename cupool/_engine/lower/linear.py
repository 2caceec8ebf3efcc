"""The passes of a problem that is linear: averages, resizes and their backward.

The primitive follows from the tables' structure, never from the op: an average over a whole axis is a reduction
whichever function asked for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import numpy as np

from ..._backends import is_native, is_on_cpu
from ..._backends.interface import Step, TakesVolumes
from ..._base.dtypes import FLOATS, STORAGE, peak, sum_type
from ..._base.layout import UNIT_AXIS, Axis, Geometry, Order, joined, merged, pixel_size
from ..._specs.spec import Role
from ..._tables.dilated import DilatedTaps, inverse
from ..._tables.stages import staged
from ..._tables.taps import Taps
from ..problem import Problem
from .buffers import Buffer, Pass, tables_of
from .elementwise import elementwise_pass
from .grouping import pass_groups
from .long_axes import in_stretches
from .merging import with_merged_axes

_KEEP_ONE = Taps.selecting(np.zeros(1, np.int64), 1)
_MOST_JOINED_ROWS = 2**20  # bounds their table
# Up to this length, the CPU sums a dilated window of floats faster with zeros in its gaps than after a reordering.
_LONGEST_RUN_WITH_GAPS = 32
# Gathering an input takes about as long as a pass spends on sixteen.
_LARGEST_GATHERED_SHARE = 1 / 16
# A pass that converts or transposes its lines is slower. Wider pixels than these it reads one by one.
_LARGEST_GATHERED_COLUMNS, _WIDEST_GATHERED_PIXEL = 1 / 6, 4
# A pass that reads fewer elements than this takes less time than the start of another.
_FEWEST_WORTH_A_GATHER = 2**16


def linear_passes(problem: Problem, source: Buffer, target: Buffer, role: Role | None = None) -> list[Pass]:
    is_backward = (role or problem.role) is Role.BACKWARD
    if stretches := in_stretches(problem, source, target, is_backward, partial(linear_passes, role=role)):
        return [stretches]
    tables = tables_of(problem)
    if is_on_cpu(problem.backend) and source.dtype in FLOATS and target.dtype in FLOATS:
        tables |= {axis: each.with_zeros() for axis, each in tables.items() if _has_short_gaps(each)}
    if any(isinstance(table, DilatedTaps) for table in tables.values()):
        return list(_dilated(problem, tables, source, target, is_backward))
    tables = {axis: taps for axis, taps in tables.items() if not taps.is_identity}

    can_reduce = source.dtype == target.dtype or _sums_integers_in_float64(problem, tables, source, target)
    if tables and can_reduce and all(taps.is_reduction for taps in tables.values()):
        scale = math.prod(float(taps.weights[0]) for taps in tables.values())
        if is_backward:
            return [_broadcast(problem, list(tables), scale, source, target)]
        return list(_reductions(problem, list(tables), scale, source, target))
    if is_backward:
        tables = {axis: taps.transposed() for axis, taps in tables.items()}
    elif _is_sparse_volume(problem, tables) or _has_sparse_columns(problem, tables, source):
        return list(_of_gathered(problem, tables, source, target))
    return list(_converting(problem, tables, source, target))


def _share_read(taps: Taps) -> float:
    """At most this share of an axis's inputs has a tap."""
    return min(int(taps.count.sum()) / taps.in_size, 1)


def _is_sparse_volume(problem: Problem, tables: dict[int, Taps]) -> bool:
    """A pass skips the rows and the columns that have no tap, but not the planes."""
    if len(tables) < 3 or not is_on_cpu(problem.backend) or all(taps.is_selection for taps in tables.values()):
        return False
    shares = list(map(_share_read, tables.values()))
    return shares[0] <= 0.5 and 0 < math.prod(shares) <= _LARGEST_GATHERED_SHARE


def _has_sparse_columns(problem: Problem, tables: dict[int, Taps], source: Buffer) -> bool:
    """A native pass skips the columns that have no tap in float32, in uint8 beside rows, and in float64 by two taps."""
    skips = source.dtype == "float32" or (source.dtype == "uint8" and len(tables) > 1)
    if not tables or skips or not is_native(problem.backend):
        return False
    if source.dtype == "float64" and all(taps.longest <= 2 for taps in tables.values()):
        return False
    axis, taps = [*tables.items()][-1]
    pixel = pixel_size(source.shape, problem.order, axis)
    largest = _LARGEST_GATHERED_COLUMNS if pixel == 1 or source.dtype == "uint8" else _LARGEST_GATHERED_SHARE
    is_sparse = pixel <= _WIDEST_GATHERED_PIXEL and 0 < int(taps.count.sum()) <= largest * taps.in_size
    shares = map(_share_read, [*tables.values()][:-1])
    return is_sparse and not taps.is_selection and math.prod((*source.shape, *shares)) >= _FEWEST_WORTH_A_GATHER


def _of_gathered(problem: Problem, tables: dict[int, Taps], source: Buffer, target: Buffer) -> Iterator[Pass]:
    """Gather the inputs that have a tap, and sum those."""
    gathers, sums = {}, {}
    for axis, taps in tables.items():
        inputs, sums[axis] = taps.compacted()
        gathers[axis] = Taps.selecting(inputs, taps.in_size)
    shape = tuple(sums[axis].in_size if axis in sums else size for axis, size in enumerate(source.shape))
    gathered = Buffer.temporary(shape, problem.order, source.dtype)
    yield from _resamplings(problem, gathers, source, gathered)
    yield from _converting(problem, sums, gathered, target)


def _has_short_gaps(table: Taps | DilatedTaps) -> bool:
    return isinstance(table, DilatedTaps) and table.longest * table.windows.dilation <= _LONGEST_RUN_WITH_GAPS


def _sums_integers_in_float64(problem: Problem, tables: dict[int, Taps], source: Buffer, target: Buffer) -> bool:
    """The kernels of exact means do that for windows, with no conversion before them."""
    if not (tables and target.dtype == "float64" and peak(source.dtype) and is_on_cpu(problem.backend)):
        return False
    return not any(taps.step or taps.is_selection or taps.is_long_sliding for taps in tables.values())


def _converting(problem: Problem, tables: dict[int, Taps], source: Buffer, target: Buffer) -> Iterator[Pass]:
    """Sums change a type only to or from float32, so other conversions take passes of their own."""
    types = {source.dtype, target.dtype}
    is_in_float32 = "float32" in types and "float64" not in types
    if len(types) == 1 or is_in_float32 or _sums_integers_in_float64(problem, tables, source, target):
        yield from _resamplings(problem, tables, source, target)
    elif types == {"float32", "float64"} and not tables:
        yield elementwise_pass(problem, source, target, "power")
    elif target.dtype == "float64":  # widened first, so that the sums are as good as their type
        between = Buffer.temporary(source.shape, problem.order, "float64" if source.dtype == "float32" else "float32")
        yield from _converting(problem, {}, source, between)
        yield from _converting(problem, tables, between, target)
    else:
        between = Buffer.temporary(target.shape, problem.order, sum_type(source.dtype) if tables else "float32")
        yield from _converting(problem, tables, source, between)
        yield from _converting(problem, {}, between, target)


def _dilated(
    problem: Problem, tables: dict[int, Taps | DilatedTaps], source: Buffer, target: Buffer, is_backward: bool
) -> Iterator[Pass]:
    """Reorder the dilated axes so that their windows are runs, sum those, and put the results in order."""
    before, sums, after = {}, {}, {}
    for axis, table in tables.items():
        if isinstance(table, DilatedTaps):
            inputs, table, outputs = table.factored()
            read, written = (outputs, inputs) if is_backward else (inputs, outputs)
            before[axis], after[axis] = Taps.selecting(read, len(read)), Taps.selecting(inverse(written), len(written))
        if not table.is_identity:
            sums[axis] = table.transposed() if is_backward else table
    reordered, summed = (Buffer.temporary(place.shape, problem.order, place.dtype) for place in (source, target))
    yield from _resamplings(problem, before, source, reordered)
    yield from _converting(problem, sums, reordered, summed)
    yield from _resamplings(problem, after, summed, target)


def _resamplings(problem: Problem, tables: dict[int, Taps], source: Buffer, target: Buffer) -> Iterator[Pass]:
    """Sums or copies, along one or two axes in each pass, or along three where the back end can."""
    is_gather = source.dtype == target.dtype and all(taps.is_selection for taps in tables.values())
    groups = pass_groups(tables, source.shape, problem.order, is_gather, is_native(problem.backend), source.dtype)
    rescaled, between = (tables, source.dtype) if is_gather else staged(tables, groups, source.dtype, target.dtype)

    def spared() -> int:
        """The temporaries of these groups, which arrays of other strides may need."""
        shapes = (_intermediate(problem.order, source, target, axes, between).shape for axes in accumulate(groups[:-1]))
        return sum(map(math.prod, shapes)) * STORAGE[between].itemsize

    if is_native(problem.backend) and (merger := with_merged_axes(tables, problem.order, source, target)):
        fewer, read, written = merger
        given = {read: source, written: target}
        for number, each in enumerate(_resamplings(problem, fewer, read, written)):
            yield Pass(each.step, tuple(given.get(one, one) for one in each.buffers), 0 if number else spared())
        return
    in_one_pass = _gather_of_volumes if is_gather else _sums_of_volumes
    if len(tables) == 3 and (step := in_one_pass(problem, tables, source, target)):
        yield Pass(step, (source, target), spared())
        return
    for group in groups:
        result = target if group is groups[-1] else _intermediate(problem.order, source, target, group, between)
        geometry = geometry_of(problem.order, group, source, result)
        rows, columns = [_KEEP_ONE, _KEEP_ONE, *(rescaled[axis] for axis in group)][-2:]
        if len(group) == 1 and is_on_cpu(problem.backend) and _has_batch_inside(geometry):
            *batch, inner = geometry.batch
            geometry = geometry._replace(batch=tuple(batch), rows=geometry.columns, columns=inner)
            rows, columns = columns, Taps.selecting(np.arange(inner.source_size), inner.source_size)
        if is_gather:
            yield Pass(problem.backend.gather(geometry, rows.first, columns.first), (source, result))
        else:
            yield Pass(problem.backend.apply_tables(geometry, rows, columns), (source, result))
        source = result


def _has_batch_inside(geometry: Geometry) -> bool:
    """As beside reversed or sliced channels. Such an axis serves as the columns, so that memory is read in order."""
    inner, columns = geometry.batch[-1] if geometry.batch else UNIT_AXIS, geometry.columns
    return 1 < inner.source_size <= _MOST_JOINED_ROWS and abs(inner.source_stride) < abs(columns.source_stride)


def _sums_of_volumes(problem: Problem, tables: dict[int, Taps], source: Buffer, target: Buffer) -> Step | None:
    if not isinstance(problem.backend, TakesVolumes):
        return None
    return problem.backend.apply_to_volumes(geometry_of(problem.order, list(tables), source, target), *tables.values())


def _gather_of_volumes(problem: Problem, tables: dict[int, Taps], source: Buffer, target: Buffer) -> Step | None:
    """One pass for three axes, where the outer two can be walked as one."""
    geometry = geometry_of(problem.order, list(tables), source, target)
    *batch, depth = geometry.batch
    both = joined(depth, geometry.rows)
    if both is None or max(both.source_size, both.target_size) > _MOST_JOINED_ROWS:
        return None
    layers, rows, columns = tables.values()
    numbers = (layers.first[:, None] * rows.in_size + rows.first).ravel()
    return problem.backend.gather(geometry._replace(batch=tuple(batch), rows=both), numbers, columns.first)


def _reductions(problem: Problem, axes: list[int], scale: float, source: Buffer, target: Buffer) -> Iterator[Pass]:
    """One pass where the axes can be walked as one, as in a dense array. A crop's are summed innermost first."""
    is_exact_mean = peak(source.dtype) > 0
    between = "float64" if is_exact_mean else sum_type(source.dtype)
    while axes:
        group, columns = _innermost_run(axes, source, target)
        axes = axes[: -len(group)]
        result = _intermediate(problem.order, source, target, group, between) if axes else target
        geometry = geometry_of(problem.order, group, source, result, columns)
        # A power of two keeps an early pass's sums in range, and changes no bit of the result.
        headroom = 1.0 if is_exact_mean else 2.0 ** -columns.source_size.bit_length()
        yield Pass(problem.backend.reduce(geometry, headroom if axes else scale), (source, result))
        source, scale = result, scale / headroom


def _broadcast(problem: Problem, axes: list[int], scale: float, source: Buffer, target: Buffer) -> Pass:
    group, columns = _innermost_run(axes, source, target)
    # The axes outside that run become batch axes, along which the source stands still.
    repeated = Buffer(
        tuple(1 if axis in group else size for axis, size in enumerate(target.shape)),
        tuple(0 if axis in axes else stride for axis, stride in enumerate(source.strides)),
        source.dtype,
    )
    geometry = geometry_of(problem.order, group, repeated, target, columns)
    return Pass(problem.backend.broadcast(geometry, scale), (source, target))


def _innermost_run(axes: list[int], source: Buffer, target: Buffer) -> tuple[list[int], Axis]:
    """The most of the innermost `axes` that merge into one axis, and that axis."""
    along = _axes(source, target)
    runs = ((axes[start:], merged([along[axis] for axis in axes[start:]])) for start in range(len(axes)))
    return next((group, run[0] if run else UNIT_AXIS) for group, run in runs if len(run) <= 1)


def _intermediate(order: Order, source: Buffer, target: Buffer, group: list[int], dtype: str) -> Buffer:
    shape = tuple(target.shape[axis] if axis in group else size for axis, size in enumerate(source.shape))
    return Buffer.temporary(shape, order, dtype)


def _axes(source: Buffer, target: Buffer) -> list[Axis]:
    return list(map(Axis, source.shape, target.shape, source.strides, target.strides))


def geometry_of(order: Order, group: list[int], source: Buffer, target: Buffer, joint: Axis | None = None) -> Geometry:
    """The last axes of `group` are the rows and columns, unless `joint` stands for them all as the columns.

    Of the other axes, those inside them in memory are the channels, and the rest the batch.
    """
    along = _axes(source, target)
    inside = order.index(group[-1]) + 1 if group else 0
    outer = merged([along[axis] for axis in order[:inside] if axis not in group])
    *unmerged, channels = merged([along[axis] for axis in order[inside:]]) or [UNIT_AXIS]
    changing = [joint] if joint else [along[axis] for axis in group]
    rows, columns = [UNIT_AXIS, UNIT_AXIS, *changing][-2:]
    source_dtype = "uint8" if source.dtype == "bool" != target.dtype else source.dtype  # its bytes are 0 and 1
    return Geometry((*outer, *unmerged, *changing[:-2]), rows, columns, channels, source_dtype, target.dtype)
