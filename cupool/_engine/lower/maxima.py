"""Maxima of bools, and maxima that leave out missing inputs."""

from __future__ import annotations

import math
from dataclasses import replace

from ..._base.dtypes import FLOATS, limits, position_type
from ..._specs.axes_pools import MaskedMaxPool
from ..._specs.spec import Role
from ..problem import Problem
from .buffers import Buffer, Pass
from .elementwise import conversion_pass
from .indexed import indexed_pass


def max_pass(
    problem: Problem, source: Buffer, target: Buffer, indices: Buffer | None, role: Role | None = None
) -> Pass:
    """A bool is compared as the byte that holds it."""
    if source.dtype != "bool":
        return indexed_pass(problem, source, target, indices, role)
    as_bytes = replace(source, dtype="uint8"), replace(target, dtype="uint8")
    step = indexed_pass(problem, *as_bytes, indices, role).step
    return Pass(step, (source, target, indices) if indices else (source, target))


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
