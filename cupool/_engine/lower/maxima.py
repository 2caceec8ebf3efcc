"""Maxima of bools, maxima along a very long axis, and maxima that leave out missing inputs."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._backends import is_on_cpu, renumber_indices
from ..._base.dtypes import FLAT_INDEX, FLOATS, limits, position_type
from ..._specs.axes_pools import MaskedMaxPool
from ..._specs.spec import Role
from ..._tables.periods import is_steady, recurs
from ..._tables.spec import TableSpec
from ..problem import Problem
from .blocks import LONGEST_BUILT, is_long_and_steady
from .buffers import Buffer, Pass, aux_axes
from .elementwise import conversion_pass
from .indexed import indexed_pass
from .slabs import in_slabs

# A table takes about this much while it is built. With no more windows than this, a forward's and a backward's tables
# fit the cache together.
_BYTES_FOR_EACH_WINDOW, _MOST_WINDOWS = 32, 2**20


def max_pass(
    problem: Problem, source: Buffer, target: Buffer, indices: Buffer | None, role: Role | None = None
) -> Pass:
    """A bool is compared as the byte that holds it."""
    if source.dtype != "bool":
        return indexed_pass(problem, source, target, indices, role)
    as_bytes = replace(source, dtype="uint8"), replace(target, dtype="uint8")
    step = indexed_pass(problem, *as_bytes, indices, role).step
    return Pass(step, (source, target, indices) if indices else (source, target))


def long_max_pass(problem: Problem, source: Buffer, target: Buffer, indices: Buffer | None) -> Pass:
    """On the CPU a very long axis goes in slabs, which keeps its table small. A plain sliding max has stretches."""
    tables = {axis: table for axis, table in enumerate(problem.tables) if table}
    axis = max(tables, key=lambda each: tables[each].out_size, default=0)
    is_long = tables and tables[axis].out_size > _MOST_WINDOWS and is_steady(tables[axis])
    has_table = problem.role is not Role.SELECT or not indices or indices.dtype != FLAT_INDEX
    if not (is_long and has_table and is_on_cpu(problem.backend) and (indices or recurs(tables[axis]))):
        return max_pass(problem, source, target, indices)
    shortest = [1 if each == axis else size for each, size in enumerate(target.shape)]
    whole = _BYTES_FOR_EACH_WINDOW * max(target.shape[axis], tables[axis].out_size)
    if indices:
        return _indexed_slabs(problem, (source, target, indices), axis, whole, shortest)
    step = in_slabs(problem, (source, target), lambda slab, x, y: [max_pass(slab, x, y, None)], whole, shortest)
    return Pass(step, (source, target))


def _indexed_slabs(problem: Problem, buffers: tuple[Buffer, ...], axis: int, whole: int, shortest: list[int]) -> Pass:
    """Each slab has indices of its own, which are renumbered to or from those of the whole array."""
    is_flat = buffers[2].dtype == FLAT_INDEX

    def base(table: TableSpec | None) -> int:
        """An index has a digit for each pooled axis."""
        return 1 if table is None else table.in_size if is_flat else radix_of(table)

    outer, inner = (math.prod(map(base, each)) for each in (problem.tables[:axis], problem.tables[axis + 1 :]))
    whole_base = base(problem.tables[axis]) if outer > 1 else 0  # That of the leading digit does not matter.

    def lower_slab(slab: Problem, source: Buffer, target: Buffer, indices: Buffer, origin: Buffer) -> list[Pass]:
        slab_base, is_written = whole_base and base(slab.tables[axis]), slab.writes_indices
        if not is_flat and slab_base == whole_base:
            return [max_pass(slab, source, target, indices)]
        own = indices if is_written else Buffer.temporary(indices.shape, slab.order, indices.dtype)
        axes, way = aux_axes(indices, own, None), 1 if is_written else -1
        period, new_period = (slab_base * inner, whole_base * inner)[::way]
        renumbering = renumber_indices([axes[each] for each in slab.order], indices.dtype, period, new_period, way)
        return [max_pass(slab, source, target, own), Pass(renumbering, (indices, own, origin))][::way]

    # A slab's flat indices count from its first input. That input's number is its address in this array at address 0.
    strides = tuple(inner if is_flat and each == axis else 0 for each in range(len(problem.in_shape)))
    origin = Buffer(problem.in_shape, strides, "uint8")
    step = in_slabs(problem, (*buffers, origin), lower_slab, whole, shortest)
    run = step.run
    return Pass(step._replace(run=lambda *given: run(*given[:3], 0, *given[3:])), buffers)


def radix_of(table: TableSpec) -> int:
    """That of its `Windows`, of which only a part is held at a time."""
    if not is_long_and_steady(table):
        return int(table.table().radix)
    outputs = range(table.out_size)
    return max(int(table.rows(outputs[start : start + LONGEST_BUILT]).radix) for start in outputs[::LONGEST_BUILT])


def masked_max_passes(
    problem: Problem, spec: MaskedMaxPool, source: Buffer, target: Buffer, x: Buffer | None
) -> list[Pass]:
    """Missing inputs become the lowest value. `x` is the forward's input, where the problem is a derivative."""
    dtype, order, values = problem.dtype, problem.order, x or source
    mask, terms = (Buffer.temporary(problem.in_shape, order, each) for each in ("uint8", dtype))
    has_any, maxima = (Buffer.temporary(problem.out_shape, order, each) for each in ("uint8", dtype))
    masking = [
        conversion_pass(problem, values, mask, "differs", constant=spec.missing),
        conversion_pass(problem, values, terms, "copy", mask, -math.inf if dtype in FLOATS else limits(dtype)[0]),
    ]
    if x is None:
        return [
            *masking,
            max_pass(problem, terms, maxima, None),
            max_pass(problem, mask, has_any, None),
            conversion_pass(problem, maxima, target, "copy", has_any, spec.missing),
        ]
    positions = Buffer.temporary(problem.out_shape, order, position_type(math.prod(spec.window)))
    passes = [*masking, max_pass(problem, terms, maxima, positions, Role.FORWARD)]
    if problem.role is Role.BACKWARD:
        return [
            *passes,
            max_pass(problem, source, terms, positions),
            conversion_pass(problem, terms, target, "copy", mask),
        ]
    return [*passes, conversion_pass(problem, source, terms, "copy", mask), max_pass(problem, terms, target, positions)]
