"""The one pass of a max, of an unpool, or of one of their derivatives."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._backends import is_native, max_pool_backward
from ..._base.dtypes import FLAT_INDEX, STORAGE
from ..._base.layout import UNIT_AUX_AXIS, AuxAxis, IndexedGeometry, Order, joined, merged
from ..._specs.pools import MaxUnpool
from ..._specs.spec import Role
from ..._tables.pooling import sliding_windows
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps
from ..._tables.windows import Windows
from ..problem import Problem
from .blocks import View, on_views
from .buffers import Buffer, Pass, aux_axes, given_table, tables_of
from .linear import linear_passes
from .long_axes import in_stretches

# Where the innermost axis shrinks to this share, and an input lies in so many windows of the others, blocks of all the
# axes at once would be too small or overlap too much.
_LARGEST_SPLIT_SHARE, _LEAST_SPLIT_OVERLAP = 1 / 10, 12
# Windows of so many adjacent bytes have a kernel of their own, which gains where the other axes keep this share.
_SHORTEST_SPLIT_RUN, _LEAST_KEPT_SHARE = 30, 0.45
_LARGEST_INTERMEDIATE = 2**24  # bytes


def indexed_pass(problem: Problem, source: Buffer, target: Buffer, indices: Buffer | None) -> Pass:
    role = problem.role
    if not indices:
        problem = replace(problem, tables=tuple(None if _keeps_axis(table) else table for table in problem.tables))
        if not any(problem.tables):
            return _copy(problem, {}, source, target)
        if stretches := in_stretches(problem, source, target, False, lambda a, b, c: [indexed_pass(a, b, c, None)]):
            return stretches
    is_unpool = isinstance(problem.spec, MaxUnpool)
    pooled_is_source = role is (Role.FORWARD if is_unpool else Role.BACKWARD)
    axes = aux_axes(source, target, indices)
    pooled = [axis for axis in range(len(axes) - problem.rank, len(axes)) if is_unpool or problem.tables[axis]]
    if not indices:  # Only indices tell equal maxima apart, so the axes can be taken in memory order.
        pooled.sort(key=problem.order.index)
    spatial = [axes[axis] for axis in pooled]

    windows = None
    if is_unpool or (role is Role.SELECT and indices and indices.dtype == FLAT_INDEX):
        spatial = merged(spatial, pooled_is_source) or [UNIT_AUX_AXIS]
    else:
        tables = tables_of(problem)
        if not indices and _shrinks_first(problem, tables, source):
            return _in_two_passes(problem, pooled[-1], source, target)
        spatial, windows = _merge_whole(spatial, [tables[axis] for axis in pooled])
        taps = math.prod(table.radix for table in windows)
        if not indices and taps == 1 and all(table.count.all() for table in windows):
            return _copy(problem, tables, source, target)
        if indices and indices.dtype != FLAT_INDEX and taps > 256 ** STORAGE[indices.dtype].itemsize:
            raise TypeError(f"{problem.op}: indices of dtype {indices.dtype} cannot number {taps} taps")

    geometry = indexed_geometry(problem.order, axes, pooled, spatial, source.dtype, indices.dtype if indices else None)
    if windows is None:
        step = problem.backend.put(geometry) if pooled_is_source else problem.backend.take(geometry, None)
    elif role in (Role.FORWARD, Role.WITH_INDICES):
        step = problem.backend.window_max(geometry, windows)
    elif role is Role.BACKWARD:
        step = max_pool_backward(problem.backend, geometry, windows)
    else:
        step = problem.backend.take(geometry, windows)
    return Pass(step, (source, target, indices) if indices else (source, target))


def _shrinks_first(problem: Problem, tables: dict[int, Windows], source: Buffer) -> bool:
    """Whether the innermost axis is worth a pass of its own."""
    if len(tables) < 2 or not is_native(problem.backend):
        return False
    *others, last = tables.values()
    share = last.out_size / last.in_size
    overlap = math.prod(int(table.count.sum()) / table.in_size for table in others)
    itemsize, kept = STORAGE[source.dtype].itemsize, math.prod(table.out_size / table.in_size for table in others)
    has_runs = source.strides[[*tables][-1]] == last.dilation == 1 and last.radix * itemsize >= _SHORTEST_SPLIT_RUN
    gains = overlap >= _LEAST_SPLIT_OVERLAP or (has_runs and kept >= _LEAST_KEPT_SHARE)
    return (
        gains and share <= _LARGEST_SPLIT_SHARE and share * math.prod(source.shape) * itemsize <= _LARGEST_INTERMEDIATE
    )


def _in_two_passes(problem: Problem, axis: int, source: Buffer, target: Buffer) -> Pass:
    """This axis first, which keeps the order of ties. Each pass has the method and the blocks that suit it alone."""
    shape = tuple(target.shape[each] if each == axis else size for each, size in enumerate(source.shape))
    between = Buffer.temporary(shape, problem.order, source.dtype)
    own = tuple(spec if each == axis else None for each, spec in enumerate(problem.tables))
    others = tuple(None if each == axis else spec for each, spec in enumerate(problem.tables))
    first, second = replace(problem, tables=own, out_shape=shape), replace(problem, tables=others, in_shape=shape)
    passes = [
        indexed_pass(first, source, between, None),
        indexed_pass(second, between, target, None),
    ]
    return on_views((View(source, source), View(target, target)), passes)


def _keeps_axis(table: TableSpec | None) -> bool:
    """Whether each window is the one input of its own number."""
    if table is None or table.build is not sliding_windows:
        return table is None
    (window,) = table.options
    return (window.size, window.stride, window.before) == (1, 1, 0) and table.in_size == table.out_size


def _copy(problem: Problem, tables: dict[int, Windows], source: Buffer, target: Buffer) -> Pass:
    """The maximum of one tap is a copy of it."""
    specs: list[TableSpec | None] = [None] * len(problem.tables)
    for axis, table in tables.items():
        specs[axis] = TableSpec(
            given_table, table.in_size, table.out_size, (Taps.selecting(table.first, table.in_size),)
        )
    passes = linear_passes(replace(problem, tables=tuple(specs)), source, target, Role.FORWARD)
    if len(passes) == 1 and passes[0].buffers == (source, target):
        return passes[0]
    return on_views((View(source, source), View(target, target)), passes)


def indexed_geometry(
    order: Order, axes: list[AuxAxis], pooled: list[int], spatial: list[AuxAxis], dtype: str, index_dtype: str | None
) -> IndexedGeometry:
    """`spatial` stands for the `pooled` axes. The others are channels where they lie inside the last of those."""
    others = [axis for axis in order if axis not in pooled]
    inside = order[order.index(pooled[-1]) + 1 :]
    outer = merged([axes[axis] for axis in others if axis not in inside])
    *unmerged, channels = merged([axes[axis] for axis in others if axis in inside]) or [UNIT_AUX_AXIS]
    return IndexedGeometry((*outer, *unmerged), tuple(spatial), channels, dtype, index_dtype)


def _merge_whole(axes: list[AuxAxis], tables: list[Windows]) -> tuple[list[AuxAxis], list[Windows]]:
    """Neighbours that are each one whole window become one long axis, which changes no index and no position."""
    for at in reversed(range(1, len(axes))):
        if tables[at - 1].is_whole and tables[at].is_whole and (joint := joined(axes[at - 1], axes[at])):
            axes[at - 1 : at + 1] = [joint]
            tables[at - 1 : at + 1] = [Windows.whole(tables[at - 1].in_size * tables[at].in_size)]
    return axes, tables
