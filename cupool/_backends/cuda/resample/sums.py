"""The type in which a pass adds up, and the scaling that keeps its sums from overflowing (see headroom.cuh)."""

from __future__ import annotations

import math

from ...._base.dtypes import FLOATS, sum_type
from ...._base.layout import Geometry
from ...._tables.taps import Taps

#: The types whose sums can overflow: kMayOverflow.
MAY_OVERFLOW = ("float32", "bfloat16", "float64")


def headroom(dtype: str, weight_sum: float) -> float:
    """A power of two that brings absolute weights which add up to `weight_sum` safely below 1."""
    return 2.0 ** -max(math.frexp(1.001 * weight_sum)[1], 0) if dtype in MAY_OVERFLOW else 1.0


def table_headroom(dtype: str, taps: Taps) -> float:
    return headroom(dtype, taps.gain)


def is_integer_mean(geometry: Geometry, *tables: Taps) -> bool:
    """Whether the pass must give the exact quotient of each sum, with ties rounded to even."""
    return (
        geometry.target_dtype not in FLOATS
        and all(taps.step == 0 for taps in tables)
        and not all(taps.is_selection for taps in tables)
    )


def value_type(geometry: Geometry, *tables: Taps) -> str:
    """The type of the weights and the sums."""
    is_wide = geometry.target_dtype == "float64" or is_integer_mean(geometry, *tables)
    return "float64" if is_wide else sum_type(geometry.source_dtype)
