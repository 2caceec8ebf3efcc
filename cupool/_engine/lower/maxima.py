"""Maxima of bools, maxima along a very long axis, and maxima that leave out missing inputs."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._backends import is_numpy, is_on_cpu, renumber_indices
from ..._base.dtypes import FLAT_INDEX, FLOATS, limits, position_type
from ..._specs.axes_pools import MaskedMaxPool
from ..._specs.given import GivenMax
from ..._specs.spec import Role
from ..._tables.periods import is_steady, recurs
from ..._tables.spec import TableSpec
from ..problem import Problem
from .blocks import LONGEST_BUILT, is_long_and_steady
from .buffers import Buffer, Pass, aux_axes, is_long
from .elementwise import conversion_pass
from .indexed import indexed_pass
from .slabs import in_slabs, overlap_of

# A table takes about this much while it is built. With no more windows than this, a forward's and a backward's tables
# fit the cache together.
_BYTES_FOR_EACH_WINDOW, _MOST_WINDOWS = 32, 2**20


def max_pass(problem: Problem, source: Buffer, target: Buffer, indices: Buffer | None) -> Pass:
    """A bool is compared as the byte that holds it."""
    if source.dtype != "bool":
        return indexed_pass(problem, source, target, indices)
    as_bytes = replace(source, dtype="uint8"), replace(target, dtype="uint8")
    step = indexed_pass(problem, *as_bytes, indices).step
    return Pass(step, (source, target, indices) if indices else (source, target))


def long_max_pass(problem: Problem, source: Buffer, target: Buffer, indices: Buffer | None) -> Pass:
    """On the CPU a very long axis goes in slabs, which keeps its table small. A plain sliding max has stretches."""
    tables = {axis: table for axis, table in enumerate(problem.tables) if table}
    # NumPy's temporaries follow the inputs too, also where there are stretches.
    follows_inputs = is_numpy(problem.backend)
    inputs = {axis: math.prod(problem.in_shape) if is_long(table) else table.in_size for axis, table in tables.items()}
    lengths = {axis: max(table.out_size, inputs[axis] * follows_inputs) for axis, table in tables.items()}
    axis = max(lengths, key=lengths.__getitem__, default=0)
    has_slabs = tables and lengths[axis] > _MOST_WINDOWS and is_steady(tables[axis])
    has_table = problem.role is not Role.SELECT or not indices or indices.dtype != FLAT_INDEX
    if not (
        has_slabs and has_table and is_on_cpu(problem.backend) and (indices or follows_inputs or recurs(tables[axis]))
    ):
        return max_pass(problem, source, target, indices)
    shortest = list(target.shape)
    shortest[axis] = max(overlap_of(tables[axis]) * shortest[axis] // tables[axis].in_size, 1)
    whole = _BYTES_FOR_EACH_WINDOW * max(target.shape[axis], lengths[axis])
    if indices:
        return _indexed_slabs(problem, (source, target, indices), axis, whole, shortest)
    step = in_slabs(problem, (source, target), lambda slab, x, y: [max_pass(slab, x, y, None)], whole, shortest)
    return Pass(step, (source, target))


def plain_max_pass(
    problem: Problem, role: Role, source: Buffer, target: Buffer, positions: Buffer | None = None
) -> Pass:
    """A max over the windows of another op, as one of its passes."""
    plain = replace(problem, spec=GivenMax(problem.tables), role=role, index_dtype=positions.dtype if positions else "")
    return long_max_pass(plain, source, target, positions)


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
            plain_max_pass(problem, Role.FORWARD, terms, maxima),
            plain_max_pass(problem, Role.FORWARD, mask, has_any),
            conversion_pass(problem, maxima, target, "copy", has_any, spec.missing),
        ]
    positions = Buffer.temporary(problem.out_shape, order, position_type(math.prod(spec.window)))
    passes = [*masking, plain_max_pass(problem, Role.WITH_INDICES, terms, maxima, positions)]
    if problem.role is Role.BACKWARD:
        return [
            *passes,
            plain_max_pass(problem, Role.BACKWARD, source, terms, positions),
            conversion_pass(problem, terms, target, "copy", mask),
        ]
    return [
        *passes,
        conversion_pass(problem, source, terms, "copy", mask),
        plain_max_pass(problem, Role.SELECT, terms, target, positions),
    ]
