"""Rescale the tables of a sum that takes several passes, so that nothing is lost in the arrays between them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._base.dtypes import LARGEST_EXACT_FLOAT32, peak, sum_type
from .taps import Taps

# Weights that add up to 1 but for rounding need no headroom: each pass clamps a result that is so close to the limit.
_ROUNDING = 1e-11


def staged(
    tables: dict[int, Taps], groups: Sequence[Sequence[int]], source_dtype: str, target_dtype: str
) -> tuple[dict[int, Taps], str]:
    """Tables with the same product, and the dtype between passes. Each pass has one of the `groups` of axes."""
    between = sum_type(source_dtype)
    if len(groups) == 1:
        return tables, between
    early_axes, last_axis = [axis for group in groups[:-1] for axis in group], groups[-1][-1]
    if peak(source_dtype) and peak(target_dtype) and not any(taps.step for taps in tables.values()):
        return _in_whole_numbers(tables, early_axes, last_axis, peak(source_dtype))
    if target_dtype == "float64" and peak(source_dtype):
        return tables, target_dtype
    if peak(source_dtype) or peak(target_dtype) or source_dtype == "float16":
        return tables, between
    # No early pass may give more than its largest input. Powers of two change no bit of a result.
    factors = {axis: 2.0 ** -math.ceil(math.log2(max(tables[axis].gain - _ROUNDING, 1))) for axis in early_axes}
    factors[last_axis] = 1 / math.prod(factors.values())
    return tables | {axis: tables[axis].scaled(factor) for axis, factor in factors.items() if factor != 1}, between


def _in_whole_numbers(
    tables: dict[int, Taps], early_axes: Sequence[int], last_axis: int, largest: int
) -> tuple[dict[int, Taps], str]:
    """For an exact mean. The early axes are multiplied by their divisors' least common multiple, if float32 allows."""
    divisors = {axis: np.rint(1 / tables[axis].weights) for axis in early_axes}
    multiples = {axis: math.lcm(*map(int, np.unique(each))) for axis, each in divisors.items()}
    weights = math.prod(multiples[axis] // int(np.abs(each).min()) for axis, each in divisors.items())
    if largest * weights * math.prod(taps.longest for taps in tables.values()) > LARGEST_EXACT_FLOAT32:
        return tables, "float64"
    whole = {axis: replace(tables[axis], weights=multiples[axis] / each) for axis, each in divisors.items()}
    return tables | whole | {last_axis: tables[last_axis].scaled(1 / math.prod(multiples.values()))}, "float32"
