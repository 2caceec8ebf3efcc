"""Which tables move steadily along their axis, and after how many outputs they repeat."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from . import pooling, resampling, zoom
from .spec import TableSpec, part_of_table

# The builders whose runs never move backward by more than their own length, and how many options each takes.
_STEADY = {
    pooling.window_taps: 3,
    pooling.average_taps: 2,
    pooling.window_sum_taps: 1,
    pooling.sliding_windows: 1,
    pooling.adaptive_taps: 0,
    pooling.adaptive_windows: 0,
    resampling.coverage_taps: 2,
    resampling.nearest_taps: 2,
    resampling.rounded_taps: 2,
    resampling.filtered_taps: 4,
    resampling.resized_taps: 1,
    pooling.binomial_taps: 1,
    zoom.zoomed_taps: 1,
}
# These keep the runs of the table that is their first option.
_DERIVED = (part_of_table, pooling.equally_weighted_taps)
_FEWEST_PERIODS = 4


def is_steady(spec: TableSpec) -> bool:
    """Whether the table can be built for any range of outputs, whose inputs are then a range that moves on with it."""
    if spec.build in (*_DERIVED, pooling.scaling_taps):
        return is_steady(spec.options[0])
    if _wraps(spec):
        return False
    return _STEADY.get(spec.build) == len(spec.options) and ((grid := _grid(spec)) is None or grid.step > 0)


def steady_twin(spec: TableSpec) -> tuple[TableSpec, range]:
    """A table that is steady where only this one's outputs at the two ends are not, and the outputs that they share."""
    if not _wraps(spec) or not (grid := _grid(spec)):
        return spec, range(spec.out_size)
    outside = max(-int(grid.start // grid.step), 0)
    return spec._replace(options=(spec.options[0]._replace(mode="mirror"),)), range(outside, spec.out_size - outside)


def period(spec: TableSpec) -> Fraction | None:
    """Of a steady table: away from the edges, output ``i + denominator`` is output i, `numerator` inputs further on."""
    if not is_steady(spec):
        return None
    build, in_size, out_size, options = spec
    if build in _DERIVED:  # A part of a table of divisors does not tell how near it is to an edge.
        return None if options[0].build is pooling.scaling_taps else period(options[0])
    if build is pooling.scaling_taps:
        return Fraction(1) if (whole := period(options[0])) and whole.denominator == 1 else None
    if build is zoom.zoomed_taps and options[0].order == 0:
        return None  # Its positions are rounded floats.
    if options and isinstance(options[0], pooling.Window):
        return Fraction(options[0].stride)
    if grid := _grid(spec):
        return _whole_ratio(grid.step, grid.unit) if float(grid.start).is_integer() else None
    if build is resampling.coverage_taps:
        return _whole_ratio(options[1] - options[0], out_size) if float(options[0]).is_integer() else None
    if build is not resampling.nearest_taps:
        return Fraction(in_size, out_size)
    ratio = _whole_ratio(*resampling.size_ratio(in_size, out_size, options[0], align_corners=False))
    if ratio is None or max(in_size, out_size) >= resampling.FLOAT32_AXIS_LIMIT:
        return ratio
    # Shorter axes round their positions to float32, which repeats only if it changes nothing.
    odd_part = ratio.numerator // math.gcd(ratio.numerator, 2**32)
    return ratio if float(np.float32(ratio)) == ratio and 2 * out_size * odd_part <= 2**24 else None


def in_whole_periods(length: int, repeat: int) -> int:
    """Rounded down, unless it holds only a few. Pieces of such a length start in phase, and so are alike."""
    return length - length % repeat if _FEWEST_PERIODS * repeat <= length else length


def recurs(spec: TableSpec) -> bool:
    """Whether the table's stretches are alike wherever they start at a small phase, even if it never repeats.

    The *phase* of an output is the fraction of an input by which its share of the axis starts after its window.
    Adaptive windows change only where that wraps around, so cuts at the least phases leave a handful of stretches.
    """
    return spec.build is pooling.adaptive_windows


def least_phase(spec: TableSpec, outputs: range) -> tuple[int, bool]:
    """Which of these outputs has it, counted from the first, and whether it is 0. The two decide their windows."""
    found, phase = 0, outputs.start * spec.in_size % spec.out_size
    # So many outputs further on, the phase has risen or fallen by so much. Euclid's algorithm makes both ever smaller.
    (to_rise, rise), (to_fall, fall) = (1, spec.in_size % spec.out_size), (0, spec.out_size)
    while phase and rise and found + to_fall < len(outputs):
        if fall <= phase:
            times = min(phase // fall, (len(outputs) - 1 - found) // to_fall)
            found, phase = found + times * to_fall, phase - times * fall
        elif fall > rise:
            times = min((fall - 1) // rise, -((phase - fall) // rise))
            to_fall, fall = to_fall + times * to_rise, fall - times * rise
        else:
            to_rise, rise = to_rise + rise // fall * to_fall, rise % fall
    return found, phase == 0


def share_of_whole(spec: TableSpec) -> float:
    """Of a part of a table, the fraction of the outputs that it has."""
    whole = spec
    while whole.build in (*_DERIVED, pooling.scaling_taps):
        whole = whole.options[0]
    return spec.out_size / whole.out_size


def with_its_windows(spec: TableSpec) -> TableSpec:
    """The table whose runs are as long as the stretch beside an edge in which this one does not repeat."""
    return spec.options[0] if spec.build is pooling.scaling_taps else spec


def _wraps(spec: TableSpec) -> bool:
    """Whether the outputs that lie outside the axis read its far end."""
    return spec.build is zoom.zoomed_taps and spec.options[0].mode == "wrap" and spec.options[0].grid_mode


def _grid(spec: TableSpec) -> resampling.Grid | None:
    first = spec.options[0] if spec.options else None
    if isinstance(first, resampling.Resizing):
        return first.sampling(spec.in_size, spec.out_size)[0]
    if isinstance(first, zoom.Zooming):
        return first.grid(spec.in_size - 2 * first.padding, spec.out_size)
    return first if isinstance(first, resampling.Grid) else None


def _whole_ratio(inputs: float, outputs: float) -> Fraction | None:
    is_whole = inputs > 0 and float(inputs).is_integer() and float(outputs).is_integer()
    return Fraction(int(inputs), int(outputs)) if is_whole else None
