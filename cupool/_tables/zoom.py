"""The conventions of ``scipy.ndimage.zoom``, and of the Gaussian that scikit-image applies before it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.limits import check_table_fits
from .borders import dense_rows, merged_taps, repeated_indices
from .filters import LINEAR, Filter
from .resampling import Grid, weighed_positions
from .splines import b_spline, cardinal_spline
from .taps import Floats, Ints, Taps, output_indices

#: The border in which each of SciPy's modes continues the signal.
BORDERS = {
    "constant": "reflect",
    "grid-constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "wrap": "reflect",
    "grid-wrap": "wrap",
}


class Zooming(NamedTuple):
    """How one axis is zoomed, whatever its sizes."""

    order: int
    mode: str
    prefilter: bool
    grid_mode: bool
    sigma: float  # of the Gaussian that comes first, or 0
    sum_type: str

    @property
    def filter(self) -> Filter:
        if self.order < 2:
            return LINEAR
        return cardinal_spline(self.order, self.sum_type) if self.prefilter else b_spline(self.order)

    @property
    def radius(self) -> int:
        """Of the Gaussian."""
        return int(4 * self.sigma + 0.5)

    @property
    def gaussian(self) -> Floats:
        weights = self.bell(range(-self.radius, self.radius + 1))
        normalised: Floats = weights / weights.sum()
        return normalised

    def bell(self, distances: range) -> Floats:
        """The Gaussian before it is normalised."""
        each = np.arange(distances.start, distances.stop)
        weights: Floats = np.exp(-0.5 * (each / self.sigma) ** 2) * (np.abs(each) <= self.radius)
        return weights

    @property
    def padding(self) -> int:
        """No tap lies farther outside the axis than this."""
        return math.ceil(self.filter.support) + self.radius + 1

    def grid(self, in_size: int, out_size: int) -> Grid:
        if self.grid_mode:
            return Grid.of_pixel_centres(in_size, out_size)
        return Grid.of_corners(in_size - 1, max(out_size - 1, 1))


def zoomed_taps(padded_size: int, out_size: int, zooming: Zooming, outputs: range | None = None) -> Taps:
    """The table of an axis with `zooming.padding` on each side."""
    positions, weights = zoomed_positions(padded_size, out_size, zooming, outputs)
    if zooming.radius:
        positions, weights = _smoothed(positions, weights, padded_size - 2 * zooming.padding, zooming)
    return merged_taps(positions + zooming.padding, weights, padded_size)


def zoomed_positions(padded_size: int, out_size: int, zooming: Zooming, outputs: range | None) -> tuple[Ints, Floats]:
    """A row of positions for each output, which count from the end of the padding, and their weights."""
    size, mode, border = padded_size - 2 * zooming.padding, zooming.mode, BORDERS[zooming.mode]
    i = output_indices(out_size, outputs)
    grid = zooming.grid(size, out_size)
    centre, last = (grid.start + i * grid.step).astype(np.int64), (size - 1) * int(grid.unit)
    is_outside = (centre < 0) | (centre > last)
    moved = np.where(is_outside, centre % max(last, 1) * (last > 0), centre) if mode == "wrap" else centre

    if zooming.order == 0:
        # Which neighbour a tie gets depends on the rounding of SciPy's floats, so they are repeated here.
        ratio = grid.step / grid.unit
        position = ((i + 0.5) * ratio - 0.5 if zooming.grid_mode else i * ratio) + (moved - centre) // grid.unit
        positions, weights = np.floor(position + 0.5).astype(np.int64)[:, None], np.ones((len(i), 1))
    else:
        positions, weights = weighed_positions(moved, grid.unit, grid.unit, zooming.filter)
    if mode == "constant":  # The signal is mirrored, but an output that lies outside it is the constant itself.
        beyond = np.where(centre < 0, -1, size)[:, None]
        positions = np.where(is_outside[:, None], beyond, repeated_indices(positions, size, border))
        weights = np.where(is_outside[:, None], np.arange(weights.shape[1]) == 0, weights)
    if zooming.radius and border == "edge":  # The border continues the signal as it is after the smoothing.
        return dense_rows(merged_taps(positions.clip(0, size - 1), weights, size))
    return positions, weights


def _smoothed(positions: Ints, weights: Floats, size: int, zooming: Zooming) -> tuple[Ints, Floats]:
    """Spread each tap over the Gaussian."""
    radius = zooming.radius
    check_table_fits(len(weights) * (weights.shape[1] + 2 * radius))
    gaussian, kept = zooming.gaussian, _unsmoothed(positions, weights, size, zooming)
    spread = np.pad(kept, [(0, 0), (radius, radius)])
    for k, column in enumerate((weights - kept).T):
        spread[:, k : k + len(gaussian)] += column[:, None] * gaussian
    inputs = positions[:, :1] - radius + np.arange(spread.shape[1])
    return np.minimum(inputs, positions[:, -1:] + radius), spread


def smoothed_weights(
    positions: Ints, weights: Floats, size: int, zooming: Zooming, total: float, inputs: range
) -> Floats:
    """The same for some inputs of one output. `total` is the sum of the Gaussian's bell."""
    kept, first = _unsmoothed(positions, weights, size, zooming), int(positions[0])
    bell = zooming.bell(range(inputs.start - first - len(weights) + 1, inputs.stop - first))
    spread = np.asarray(np.convolve(bell, (weights - kept) / total, "valid"), np.float64)
    is_here = (positions >= inputs.start) & (positions < inputs.stop)
    np.add.at(spread, positions[is_here] - inputs.start, kept[is_here])
    return spread


def _unsmoothed(positions: Ints, weights: Floats, size: int, zooming: Zooming) -> Floats:
    """The weights of the taps in a constant border, which no smoothing changes."""
    return np.where((BORDERS[zooming.mode] == "constant") & ((positions < 0) | (positions >= size)), weights, 0)
