"""Functions of single elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._base.dtypes import FLAT_INDEX, decode, encode, sum_type
from ..._base.layout import AuxAxis
from ..interface import Elementwise, Memory, Step
from .overflow import range_flag
from .pieces import Block, array_at, piecewise


def map_elements(elementwise: Elementwise) -> Step:
    axes, source_dtype, target_dtype, factor_dtype, function, exponent, scale = elementwise
    # With a negative exponent an underflow must be rescued too, since the root that follows would make it inf.
    is_inverse = function == "power" and exponent < 0 and not factor_dtype

    @np.errstate(over="call", under="call" if is_inverse else "ignore", call=range_flag.set)
    def work(source: Block, target: Block, factors: Block | None = None) -> None:
        values = decode(source, source_dtype).astype(sum_type(source_dtype), copy=False)
        if function in ("abs", "sign"):
            result = np.abs(values) if function == "abs" else np.sign(values)
        elif abs(exponent) == 0.5:
            result = np.sqrt(values + 0) if exponent > 0 else 1 / np.sqrt(values + 0)  # Adding 0 makes -0 positive.
        else:
            result = values**exponent
        if function == "power_or_zero":
            result[values == 0] = 0
        result *= scale
        if factors is not None and factor_dtype:
            factors = decode(factors, factor_dtype)
            result = np.where(factors == 0, 0, result * factors)
        target[...] = encode(result, target_dtype)

    return Step(piecewise(work, axes, (source_dtype, target_dtype, factor_dtype), len(axes)))


def shift_indices(axes: Sequence[AuxAxis], sign: int) -> Step:
    """Adds `sign` times a number to each flat index but -1. The step takes that number in the place of an aux array."""
    shape, _, *strides, _ = zip(*axes, strict=True)

    def run(source: Memory, target: Memory, number: int, *_: object) -> None:
        given, shifted = map(array_at, (source, target), [FLAT_INDEX] * 2, [shape] * 2, strides)
        is_none = given < 0 if given.min() < 0 else None
        np.add(given, sign * number, out=shifted)
        if is_none is not None:
            shifted[is_none] = -1

    return Step(run)
