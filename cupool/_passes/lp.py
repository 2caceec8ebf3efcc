"""The passes of lp pooling: powers, then the sums or maxima of other ops, then roots."""

from __future__ import annotations

import math
from functools import partial

from .._base.dtypes import position_type, sum_type
from .._task import Task
from . import linear
from .elementwise import elementwise_pass
from .indexed import indexed_pass
from .places import Pass, Place


def passes(task: Task, source: Place, target: Place, x: Place | None) -> list[Pass]:
    """`x` is the forward's input where the task is the backward, whose `source` is the output's gradient."""
    p, kernel_size, *_ = task.request.options

    each = partial(elementwise_pass, task)
    between = task.dtype if math.isinf(p) else sum_type(task.dtype)
    terms, pooled = (Place.temporary(shape, task.order, between) for shape in (task.in_shape, task.out_shape))

    if math.isinf(p):  # the largest magnitude, or for -inf the smallest
        first = each(x or source, terms, "abs", scale=math.copysign(1, p))
        if x is None:
            return [first, indexed_pass(task, terms, pooled, None), each(pooled, target, "abs")]
        positions = Place.temporary(task.out_shape, task.order, position_type(math.prod(kernel_size)))
        return [
            first,
            indexed_pass(task, terms, pooled, positions, "forward"),
            indexed_pass(task, source, terms, positions),
            each(x, target, "sign", terms),
        ]

    sums = [each(x or source, terms, "power", exponent=p), *linear.passes(task, terms, pooled, "forward")]
    if x is None:
        return [*sums, each(pooled, target, "power", exponent=1 / p)]
    slopes = Place.temporary(task.out_shape, task.order, between)
    return [
        *sums,
        each(pooled, slopes, "power_or_zero", source, exponent=1 / p - 1),
        *linear.passes(task, slopes, terms),
        each(x, target, "power", terms, exponent=p - 1),
    ]


def norm_passes(task: Task, source: Place, target: Place) -> list[Pass]:
    """The forward of a true norm, which takes magnitudes. Its order is the task's last option."""
    p, each = task.request.options[-1], partial(elementwise_pass, task)
    shapes = task.in_shape, task.in_shape, task.out_shape
    magnitudes, terms, pooled = (Place.temporary(shape, task.order, sum_type(task.dtype)) for shape in shapes)
    if p == 1:
        powers = [each(source, terms, "abs")]
    elif p % 2 == 0:
        powers = [each(source, terms, "power", exponent=p)]
    else:
        powers = [each(source, magnitudes, "abs"), each(magnitudes, terms, "power", exponent=p)]
    return [*powers, *linear.passes(task, terms, pooled), each(pooled, target, "power", exponent=1 / p)]
