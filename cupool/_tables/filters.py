"""Resampling filters: a weight for each distance, in pixels, from an output's centre.

Each is written so that its roots at whole distances are exact. A weight of 1e-17 would carry an inf or a NaN to
outputs that do not depend on it.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from .taps import Floats


@dataclass(frozen=True, eq=False)
class Filter:
    """A filter for `resize`. Tables are cached for each object, so make it once and keep its function pure.

    Parameters
    ----------
    function : callable
        Maps a float64 NumPy array of distances to finite weights of the same shape. A distance is an input's position
        minus an output's centre, in input elements or, where antialiasing widens the filter, in output elements.
        Each output's weights are divided by their sum.
    support : float
        The weights are zero at distances beyond this, on either side.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> gaussian = cupool.Filter(lambda distance: np.exp(-2 * distance**2), 2)
    >>> cupool.resize(np.ones(8), 2, filter=gaussian).round(6)
    array([1., 1.])
    """

    function: Callable[[Floats], Floats]
    support: float

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Filter: function {self.function!r} must be callable")
        if isinstance(self.support, bool) or not isinstance(self.support, numbers.Real):
            raise TypeError(f"Filter: support {self.support!r} must be a real number")
        if not 0 < self.support < 2**31:
            raise ValueError(f"Filter: support {self.support!r} must be positive and below 2**31")


def guarded(op: str, filter: Filter, has_nodata: bool = False) -> Filter:
    """A user's filter with its weights checked. Tables leave out the ends of a support, so this one's is longer."""
    function = partial(_checked_weights, op, filter, has_nodata)
    return _Guarded(function, math.floor(filter.support) + 1, op, filter, has_nodata)


def negative_weights_error(op: str, filter: str | Filter) -> ValueError:
    return ValueError(
        f"{op}: nodata cannot be used with filter {filter!r}, whose negative weights may leave the valid inputs a sum "
        "of zero; use 'linear', 'area' or 'nearest', or fill the gaps first"
    )


@dataclass(frozen=True)
class _Guarded(Filter):
    """Equal to any other for the same op and filter, so that its tables are built once."""

    function: Callable[[Floats], Floats] = field(compare=False)
    support: float
    op: str
    original: Filter
    has_nodata: bool


def _checked_weights(op: str, filter: Filter, has_nodata: bool, distance: Floats) -> Floats:
    is_inside = np.abs(distance) <= filter.support
    asked = distance[is_inside]
    given = np.asarray(filter.function(asked.copy()))
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{op}: filter {filter!r} gave weights of dtype {given.dtype}, but must give real numbers")
    if given.shape != asked.shape:
        raise ValueError(
            f"{op}: filter {filter!r} gave weights of shape {given.shape} for distances of shape {asked.shape}"
        )
    if not np.isfinite(given).all():
        at = np.isfinite(given).argmin()
        raise ValueError(f"{op}: filter {filter!r} gave {given[at]} at distance {asked[at]}; weights must be finite")
    if has_nodata and (given < 0).any():
        raise negative_weights_error(op, filter)
    weights = np.zeros(distance.shape)
    weights[is_inside] = given
    return weights


def _triangle(distance: Floats) -> Floats:
    return 1 - np.abs(distance)


def _keys_cubic(distance: Floats, a: float) -> Floats:
    x = np.abs(distance)
    weights: Floats = (x - 1) * np.where(x < 1, ((a + 2) * x - 1) * x - 1, a * (x - 2) ** 2)
    return weights


def _sinc(x: Floats) -> Floats:
    """From the distance to the nearest root."""
    whole = np.rint(x)
    ratio: Floats = np.divide((1 - whole % 2 * 2) * (x - whole), x, out=np.ones(x.shape), where=x != 0)
    return np.sinc(x - whole) * ratio


def _lanczos(distance: Floats, radius: int) -> Floats:
    return _sinc(distance) * _sinc(distance / radius)


@lru_cache(maxsize=64)
def cubic(a: float) -> Filter:
    """Keys's cubic, whose slope at distance 1 is `a`."""
    return Filter(partial(_keys_cubic, a=a), 2)


LINEAR = Filter(_triangle, 1)
CUBIC = cubic(-0.5)
SHARP_CUBIC = cubic(-0.75)
LANCZOS3 = Filter(partial(_lanczos, radius=3), 3)
LANCZOS5 = Filter(partial(_lanczos, radius=5), 5)

#: Those that `resize` and `preprocess` offer.
NAMED = {"linear": LINEAR, "cubic": CUBIC, "lanczos3": LANCZOS3, "lanczos5": LANCZOS5}
