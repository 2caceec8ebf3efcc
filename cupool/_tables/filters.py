"""Resampling filters: a weight for each distance, in pixels, from an output's centre.

Each is written so that its roots at whole distances are exact. A weight of 1e-17 would carry an inf or a NaN to
outputs that do not depend on it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .taps import Floats


class Filter(NamedTuple):
    """`function` counts only at distances between -`support` and `support`, both excluded."""

    function: Callable[[Floats], Floats]
    support: int


def _triangle(distance: Floats) -> Floats:
    return 1 - np.abs(distance)


def _keys_cubic(distance: Floats, a: float) -> Floats:
    x = np.abs(distance)
    weights: Floats = (x - 1) * np.where(x < 1, ((a + 2) * x - 1) * x - 1, a * (x - 2) ** 2)
    return weights


def _lanczos(distance: Floats, radius: int) -> Floats:
    at_root = (distance == np.rint(distance)) & (distance != 0)
    return np.where(at_root, 0.0, np.sinc(distance) * np.sinc(distance / radius))


LINEAR = Filter(_triangle, 1)
CUBIC = Filter(partial(_keys_cubic, a=-0.5), 2)
SHARP_CUBIC = Filter(partial(_keys_cubic, a=-0.75), 2)
LANCZOS3 = Filter(partial(_lanczos, radius=3), 3)
