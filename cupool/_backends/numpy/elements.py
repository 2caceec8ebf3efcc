"""Functions of single elements."""

from __future__ import annotations

import numpy as np

from ..._base.dtypes import decode, encode, sum_type
from ..interface import Elementwise, Step
from .pieces import Block, piecewise


def map_elements(elementwise: Elementwise) -> Step:
    axes, source_dtype, target_dtype, factor_dtype, function, exponent, scale = elementwise
    _, shape, *strides = zip(*axes, strict=True)

    def work(source: Block, target: Block, factors: Block | None = None) -> None:
        values = decode(source, source_dtype).astype(sum_type(source_dtype), copy=False)
        if function in ("abs", "sign"):
            result = np.abs(values) if function == "abs" else np.sign(values)
        else:
            result = values**exponent
        if function == "power_or_zero":
            result[values == 0] = 0
        result *= scale
        if factors is not None and factor_dtype:
            factors = decode(factors, factor_dtype)
            result = np.where(factors == 0, 0, result * factors)
        target[...] = encode(result, target_dtype)

    dtypes = source_dtype, target_dtype, factor_dtype
    views = [(dtype, shape, each) for dtype, each in zip(dtypes, strides, strict=True) if dtype]
    return Step(piecewise(work, views, len(axes)))
