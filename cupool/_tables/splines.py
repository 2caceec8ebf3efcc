"""B-splines of order 2 to 5, and the filters that interpolate with them.

Interpolating with a B-spline takes a prefilter, whose response never ends but decays geometrically. The two together
are the *cardinal spline*, which is cut off here where the rest of its weight is below the precision of the sums.
"""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np

from .filters import Filter
from .taps import Floats

#: The order of each spline that `resize` offers.
ORDERS = {f"spline{order}": order for order in range(2, 6)}

# For each order, the distance beyond which less than 1e-7 of the weight lies, or for float64 less than 1e-12.
_RADII = {"float32": {2: 10, 3: 13, 4: 17, 5: 20}, "float64": {2: 16, 3: 22, 4: 28, 5: 34}}
# The prefilter is found on a circle of this many samples, around which its response decays to nothing.
_PERIOD = 256


@cache
def b_spline(order: int) -> Filter:
    """The smoothing filter, which does not pass through the samples."""
    return Filter(partial(_b_spline, order=order), (order + 1) / 2)


@cache
def cardinal_spline(order: int, sum_type: str) -> Filter:
    """The interpolating filter, for sums that are kept in float32 or in float64."""
    return Filter(partial(_in_pieces, polynomials=_cardinal_polynomials(order)), _RADII[sum_type][order])


def smoothed_spline(spline: Filter, order: int, smoothing: Floats) -> Filter:
    """A spline of order 1 or more, after a smoothing by an odd number of symmetric weights."""
    halves, spaced = round(2 * spline.support), np.zeros(2 * len(smoothing) - 1)
    spaced[::2] = smoothing
    distances = (np.arange(-halves, halves + 1) + np.linspace(0, 1, order + 1)[:, None]) / 2
    values = np.where(np.abs(distances) < spline.support, spline.function(distances), 0)
    sums = np.array([np.convolve(row, spaced) for row in values])
    polynomials = _fitted(sums[:, sums.shape[1] // 2 :])
    return Filter(partial(_in_pieces, polynomials=polynomials), spline.support + len(smoothing) // 2)


def polynomials_of(filter: Filter) -> Floats | None:
    """Those of a cardinal or a smoothed spline, or None for any other filter."""
    function = filter.function
    return function.keywords["polynomials"] if isinstance(function, partial) and function.func is _in_pieces else None


def _b_spline(distance: Floats, order: int) -> Floats:
    """A sum of truncated powers, taken from the nearer end of the support so that it is exactly zero there."""
    depth = (order + 1) / 2 - np.abs(distance)
    terms = [(-1) ** k * math.comb(order + 1, k) * (depth - k).clip(min=0) ** order for k in range(order // 2 + 1)]
    weights: Floats = np.sum(terms, axis=0) / math.factorial(order)
    return weights


def _in_pieces(distance: Floats, polynomials: Floats) -> Floats:
    """An even function that is a polynomial on each half of a unit. A column has one's coefficients, highest first."""
    fraction, piece = np.modf(2 * np.abs(distance))
    pieces, weights = piece.astype(np.intp), np.zeros(distance.shape)
    for coefficients in polynomials:
        weights = weights * fraction + coefficients.take(pieces, mode="clip")
    return weights


def _fitted(values: Floats) -> Floats:
    """The polynomials through columns of values, which are evenly spaced from one end of a piece to the other."""
    return np.asarray(np.linalg.solve(np.vander(np.linspace(0, 1, len(values))), values), np.float64)


@cache
def _cardinal_polynomials(order: int) -> Floats:
    knots = np.fft.ifftshift(np.arange(-_PERIOD / 2, _PERIOD / 2, dtype=np.float64))
    prefilter = np.fft.irfft(1 / np.fft.rfft(_b_spline(knots, order)))
    distances = (np.arange(2 * _RADII["float64"][order] + 1) + np.linspace(0, 1, order + 1)[:, None]) / 2
    polynomials = _fitted(_b_spline(distances[..., None] - knots, order) @ prefilter)
    polynomials[-1, ::2] = distances[0, ::2] == 0  # It passes through the samples exactly.
    return polynomials
