"""The passes of lp pooling: powers, then the sums or maxima of other ops, then roots."""

from __future__ import annotations

import math
from functools import partial

from ..._backends import rescue_lp
from ..._backends.interface import LpKind
from ..._base.dtypes import position_type, sum_type
from ..._specs.pools import LpPool
from ..._specs.spec import Role
from ..problem import Problem
from .buffers import Buffer, Pass, aux_axes
from .elementwise import elementwise_pass
from .indexed import indexed_geometry, indexed_pass
from .linear import linear_passes


def lp_passes(problem: Problem, spec: LpPool, source: Buffer, target: Buffer, x: Buffer | None) -> list[Pass]:
    """`x` is the forward's input where the problem is the backward, whose `source` is the output's gradient."""
    p, each = spec.norm_type, partial(elementwise_pass, problem)
    between = problem.dtype if math.isinf(p) else sum_type(problem.dtype)
    terms, pooled = (Buffer.temporary(shape, problem.order, between) for shape in (problem.in_shape, problem.out_shape))

    if math.isinf(p):  # the largest magnitude, or for -inf the smallest
        first = each(x or source, terms, "abs", scale=math.copysign(1, p))
        if x is None:
            return [first, indexed_pass(problem, terms, pooled, None), each(pooled, target, "abs")]
        positions = Buffer.temporary(problem.out_shape, problem.order, position_type(math.prod(spec.kernel_size)))
        return [
            first,
            indexed_pass(problem, terms, pooled, positions, Role.FORWARD),
            indexed_pass(problem, source, terms, positions),
            each(x, target, "sign", terms),
        ]

    sums = [each(x or source, terms, "power", exponent=p), *linear_passes(problem, terms, pooled, Role.FORWARD)]
    if x is None:
        return [*sums, each(pooled, target, "power", exponent=1 / p), _rescue(problem, p, "forward", source, target)]
    slopes = Buffer.temporary(problem.out_shape, problem.order, between)
    return [
        *sums,
        each(pooled, slopes, "power_or_zero", source, exponent=1 / p - 1),
        *linear_passes(problem, slopes, terms),
        each(x, target, "power", terms, exponent=p - 1),
        _rescue(problem, p, "backward", source, target, x),
    ]


def norm_passes(problem: Problem, p: float, source: Buffer, target: Buffer) -> list[Pass]:
    """The forward of a true norm, which takes magnitudes."""
    each = partial(elementwise_pass, problem)
    shapes = problem.in_shape, problem.in_shape, problem.out_shape
    magnitudes, terms, pooled = (Buffer.temporary(shape, problem.order, sum_type(problem.dtype)) for shape in shapes)
    if p == 1:
        powers = [each(source, terms, "abs")]
    elif p % 2 == 0:
        powers = [each(source, terms, "power", exponent=p)]
    else:
        powers = [each(source, magnitudes, "abs"), each(magnitudes, terms, "power", exponent=p)]
    root = each(pooled, target, "power", exponent=1 / p)
    return [*powers, *linear_passes(problem, terms, pooled), root, _rescue(problem, p, "norm", source, target)]


def _rescue(problem: Problem, p: float, kind: LpKind, source: Buffer, target: Buffer, x: Buffer | None = None) -> Pass:
    """The pass that mends results whose powers have overflowed."""
    tables = {axis: table for axis, table in enumerate(problem.tables) if table}
    axes = aux_axes(source, target, x)
    geometry = indexed_geometry(problem.order, axes, list(tables), [axes[axis] for axis in tables], source.dtype, None)
    step = rescue_lp(problem.backend, geometry, list(tables.values()), p, kind)
    return Pass(step, (source, target, x) if x else (source, target))
