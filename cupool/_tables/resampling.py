"""Where a resized axis puts its outputs, and which inputs a filter reaches from there."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .filters import Filter
from .taps import Floats, Ints, Taps, output_indices

# From here on float32 cannot hold i + 0.5.
_FLOAT32_AXIS_LIMIT = 2**23
# Small enough that coordinates on the longest axis stay inside int64.
_LARGEST_DENOMINATOR = 2**20


class Grid(NamedTuple):
    """Output i is centred on input ``(start + i * step) / unit``. Integer fields make that exact."""

    start: float
    step: float
    unit: float

    @classmethod
    def of_pixel_centres(cls, inputs: float, outputs: float) -> Grid:
        """The axes share their leading edge, and so many `inputs` are as long as so many `outputs`."""
        return cls(inputs - outputs, 2 * inputs, 2 * outputs)

    @classmethod
    def of_corners(cls, inputs: float, outputs: float) -> Grid:
        """The axes share their first centre, and so many `inputs` are as long as so many `outputs`."""
        return cls(0, inputs, outputs)


@lru_cache(maxsize=256)
def size_ratio(in_size: int, out_size: int, scale_factor: float | None, align_corners: bool) -> tuple[float, float]:
    """(inputs, outputs) of equal length, as integers wherever that is possible."""
    if align_corners:
        return (in_size - 1, out_size - 1) if out_size > 1 else (0, 1)
    if scale_factor is None:
        return in_size, out_size
    # A factor such as 1/3 or 0.2 stands for its fraction, whose grid meets input centres exactly.
    fraction = Fraction(scale_factor).limit_denominator(_LARGEST_DENOMINATOR)
    if float(fraction) == scale_factor:
        return fraction.denominator, fraction.numerator
    return 1.0, scale_factor


def nearest_taps(
    in_size: int, out_size: int, scale_factor: float | None, from_centre: bool, outputs: range | None = None
) -> Taps:
    """Copy the input under each output's leading edge, or under its centre.

    The position is rounded to float32, as torch rounds it, so that a trained model keeps its output.
    """
    i = output_indices(out_size, outputs)
    if max(in_size, out_size) >= _FLOAT32_AXIS_LIMIT:
        inputs, per_outputs = size_ratio(in_size, out_size, scale_factor, align_corners=False)
        position = (2 * i + from_centre) * inputs // (2 * per_outputs)
    else:
        scale = np.float32(in_size / out_size if scale_factor is None else 1 / scale_factor)
        position = (i.astype(np.float32) + np.float32(from_centre / 2)) * scale
    return Taps.selecting(np.minimum(position.astype(np.int64), in_size - 1), in_size)


def clamped_taps(in_size: int, out_size: int, grid: Grid, filter: Filter, outputs: range | None = None) -> Taps:
    """Interpolate. A tap beyond an edge reads the element at that edge."""
    centre = grid.start + output_indices(out_size, outputs) * grid.step
    first, stop = _reach(centre, filter.support * grid.unit, grid.unit)
    inputs, weights = _weigh(first, stop, centre, grid.unit, grid.unit, filter)

    first = first.clip(0, in_size - 1)
    row_starts = np.arange(0, weights.size, weights.shape[1]) - first
    slots = row_starts[:, None] + inputs.clip(0, in_size - 1)
    merged = np.bincount(slots.ravel(), weights.ravel(), weights.size).reshape(weights.shape)
    return Taps.general(first, merged / merged.sum(axis=1, keepdims=True), in_size)


def antialiased_taps(in_size: int, out_size: int, grid: Grid, filter: Filter, outputs: range | None = None) -> Taps:
    """Widen the filter to the outputs' spacing. Taps beyond an edge are dropped and the rest renormalised."""
    centre = grid.start + output_indices(out_size, outputs) * grid.step
    width = max(grid.step, grid.unit)
    first, stop = _reach(centre, filter.support * width, grid.unit)
    first, stop = np.maximum(first, 0), np.minimum(stop, in_size)
    _, weights = _weigh(first, stop, centre, grid.unit, width, filter)
    return Taps.general(first, weights / weights.sum(axis=1, keepdims=True), in_size)


def _reach(centre: Ints | Floats, radius: float, unit: float) -> tuple[Ints, Ints]:
    """First and stop of the inputs that are closer than `radius` to each centre."""
    first = (centre - radius) // unit + 1
    stop = -(-(centre + radius) // unit)
    return first.astype(np.int64), stop.astype(np.int64)


def _weigh(
    first: Ints, stop: Ints, centre: Ints | Floats, unit: float, width: float, filter: Filter
) -> tuple[Ints, Floats]:
    """A row of inputs from each `first` on, and the filter's weights for them: zero from `stop` on."""
    inputs = first[:, None] + np.arange((stop - first).max())
    weights = filter.function((inputs * unit - centre[:, None]) / width)
    return inputs, np.where(inputs < stop[:, None], weights, 0.0)
