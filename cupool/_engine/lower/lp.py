"""The passes of lp pooling: powers, then the sums or maxima of other ops, then roots.

Powers leave the range of their type long before the result does. Where that would show in a result, a `Guard` makes a
NaN, which the sums spread to just the results that depend on it. The last pass computes those again.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._backends import rescue_lp
from ..._backends.interface import Guard, LpKind
from ..._base.dtypes import position_type, sum_type
from ..._specs.pools import LpPool
from ..._specs.spec import Role
from ..._tables.pooling import window_of
from ..problem import Problem
from .buffers import Buffer, Pass, aux_axes
from .elementwise import elementwise_pass
from .indexed import indexed_geometry
from .linear import linear_passes
from .maxima import plain_max_pass

# A root multiplies the relative error of its sum by 1 / p. Below these magnitudes of p, that would show in a result.
_LEAST_EXPONENTS = {"float32": 2.0**-6, "float64": 2.0**-16}


def lp_passes(problem: Problem, spec: LpPool, source: Buffer, target: Buffer, x: Buffer | None) -> list[Pass]:
    """`x` is the forward's input where the problem is the backward, whose `source` is the output's gradient."""
    p, each = spec.norm_type, partial(elementwise_pass, problem)
    between = problem.dtype if math.isinf(p) else sum_type(problem.dtype)
    terms, pooled = (Buffer.temporary(shape, problem.order, between) for shape in (problem.in_shape, problem.out_shape))

    if math.isinf(p):  # the largest magnitude, or for -inf the smallest
        first = each(x or source, terms, "abs", scale=math.copysign(1, p))
        if x is None:
            return [first, plain_max_pass(problem, Role.FORWARD, terms, pooled), each(pooled, target, "abs")]
        positions = Buffer.temporary(problem.out_shape, problem.order, position_type(math.prod(spec.kernel_size)))
        return [
            first,
            plain_max_pass(problem, Role.WITH_INDICES, terms, pooled, positions),
            plain_max_pass(problem, Role.BACKWARD, source, terms, positions),
            each(x, target, "sign", terms),
        ]

    guards = guards_of(problem, p, is_backward=x is not None)
    powers = each(x or source, terms, "power", exponent=p, guard=guards.terms)
    sums = [powers, *linear_passes(problem, terms, pooled, Role.FORWARD)]
    if x is None:
        root = each(pooled, target, "power", exponent=1 / p, guard=guards.roots)
        return [*sums, root, *rescue_passes(problem, p, "forward", source, target)]
    slopes = Buffer.temporary(problem.out_shape, problem.order, between)
    return [
        *sums,
        each(pooled, slopes, "power_or_zero", source, exponent=1 / p - 1, guard=guards.slopes),
        *linear_passes(problem, slopes, terms),
        each(x, target, "power", terms, exponent=p - 1, guard=guards.gradients),
        *rescue_passes(problem, p, "backward", source, target, x),
    ]


def norm_passes(problem: Problem, p: float, source: Buffer, target: Buffer) -> list[Pass]:
    """The forward of a true norm, which takes magnitudes."""
    each = partial(elementwise_pass, problem)
    shapes = problem.in_shape, problem.in_shape, problem.out_shape
    magnitudes, terms, pooled = (Buffer.temporary(shape, problem.order, sum_type(problem.dtype)) for shape in shapes)
    guards = guards_of(problem, p, is_backward=False)
    if p == 1:
        powers = [each(source, terms, "abs")]
    elif p % 2 == 0:
        powers = [each(source, terms, "power", exponent=p, guard=guards.terms)]
    else:
        powers = [each(source, magnitudes, "abs"), each(magnitudes, terms, "power", exponent=p, guard=guards.terms)]
    root = each(pooled, target, "power", exponent=1 / p, guard=guards.roots)
    return [*powers, *linear_passes(problem, terms, pooled), root, *rescue_passes(problem, p, "norm", source, target)]


class _Guards(NamedTuple):
    """For the passes that make the terms, the roots of their sums, the windows' slopes and the input's gradient."""

    terms: Guard = Guard()
    roots: Guard = Guard()
    slopes: Guard = Guard()
    gradients: Guard = Guard()


def guards_of(problem: Problem, p: float, is_backward: bool) -> _Guards:
    if p == 1:
        return _Guards()
    limits, sizes = np.finfo(sum_type(problem.dtype)), [window_of(table).size for table in problem.tables if table]
    tiny, largest, eps, taps = float(limits.tiny), float(limits.max), float(limits.eps), math.prod(sizes)
    headroom = 2 ** len(sizes) * taps  # Between their passes, the sums are scaled down by less than this.
    floor = headroom * tiny  # With this in each term, only zeros have the sum 0, also where subnormals are flushed.
    least_sum = 2 * taps * floor / eps  # From here on, the floors and what has underflowed are lost in the rounding.
    greatest_sum = largest / 2
    if is_backward and p < 0:
        # The backward's powers, of 1 / p - 1 and of p - 1, are then steeper than the sum. Their own range counts.
        least_sum = max(least_sum, (eps / tiny) ** (p / (1 - p)))
        greatest_sum = tiny ** (p / (1 - p))
    if abs(p) < _LEAST_EXPONENTS[limits.dtype.name]:
        least_sum = math.inf
    return _Guards(
        terms=Guard(floor=floor, greatest_result=greatest_sum / taps),
        roots=Guard(least_source=least_sum),
        slopes=Guard(least_source=least_sum, least_result=tiny, greatest_result=largest / headroom),
        gradients=Guard(greatest_result=largest) if 0 < p < 1 else Guard(),  # The power of a subnormal may overflow.
    )


def rescue_passes(
    problem: Problem, p: float, kind: LpKind, source: Buffer, target: Buffer, x: Buffer | None = None
) -> list[Pass]:
    """The pass that computes the results that are NaN again. With p = 1 there are only sums, which need none."""
    if p == 1:
        return []
    tables = {axis: table for axis, table in enumerate(problem.tables) if table}
    axes = aux_axes(source, target, x)
    geometry = indexed_geometry(problem.order, axes, list(tables), [axes[axis] for axis in tables], source.dtype, None)
    step = rescue_lp(problem.backend, geometry, list(tables.values()), p, kind)
    return [Pass(step, (source, target, x) if x else (source, target))]
