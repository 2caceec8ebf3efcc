"""Elements of any real dtype as those of any other."""

from __future__ import annotations

import numpy as np

from ..._base.dtypes import FLOATS, STORAGE, decode, encode, limits
from ..interface import Conversion, Step
from .pieces import Block, piecewise


def convert_elements(conversion: Conversion) -> Step:
    axes, source_dtype, target_dtype, aux_dtype, function, constant, rounds_away = conversion
    element = conversion.element

    def work(source: Block, target: Block, aux: Block | None = None) -> None:
        values = decode(source, source_dtype)
        if function == "fill":
            target[...] = element
        elif function == "differs":
            target[...] = values == values if constant != constant else values != decode(element, source_dtype)
        elif function == "copy" and source_dtype == target_dtype:
            target[...] = source
        else:
            if function == "quotient" and aux is not None:
                values = np.divide(values, aux, dtype=aux.dtype if target_dtype in FLOATS else np.float64)
            if target_dtype in FLOATS:
                target[...] = encode(values, target_dtype) if target_dtype == "bfloat16" else values
            else:
                target[...] = _integers(values.astype(np.float64, copy=False), target_dtype, rounds_away)
        if aux is not None:
            np.copyto(target, element, where=aux == 0)

    return Step(piecewise(work, axes, (source_dtype, target_dtype, aux_dtype), len(axes)))


def _integers(values: Block, dtype: str, rounds_away: bool) -> Block:
    half = np.floor(values) + 0.5
    is_tie = np.abs(values - half) <= 2.0**-30 + np.minimum(np.abs(values), 2.0**40) * 2.0**-50
    rounded = np.rint(np.where(is_tie, half + np.copysign(0.25, half) if rounds_away else half, values))
    lowest, highest = limits(dtype)
    result: Block = np.nan_to_num(rounded.clip(lowest, highest)).astype(STORAGE[dtype])
    result[rounded >= highest] = highest  # float64 rounds the largest 64-bit integers up, out of their range
    return result
