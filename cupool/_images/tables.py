"""The filters of `preprocess` and of Pillow, and who builds their tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from .._backends import numpy
from .._backends.interface import Backend
from .._backends.native import filter_tables
from .._tables import filters
from .._tables.pillow import Resampling, pillow_taps
from .._tables.ragged import (
    AREA,
    FLOAT_ONE,
    ONE,
    RaggedTaps,
    Stretch,
    Weighing,
    filtered_taps,
    nearest_taps,
    normalised,
)
from .._tables.taps import Floats

_LARGEST_GAIN = 1.99  # a RaggedTaps allows 2, after rounding

_WEIGHINGS = {
    **{name: Weighing.widened(each.function, each.support, normalised) for name, each in filters.NAMED.items()},
    "area": AREA,
}
NAMES = ("nearest", *_WEIGHINGS)

#: One of `NAMES`, one of Pillow's, or a user's.
ImageFilter = str | Resampling | Weighing


def taps_for(backend: Backend, stretches: Sequence[Stretch], outputs: int, filter: ImageFilter) -> RaggedTaps:
    """The NumPy back end keeps to Python's tables, so that it stays a check on the others."""
    if isinstance(filter, Weighing):
        return filtered_taps(stretches, outputs, filter)
    if filter == "nearest":
        return nearest_taps(stretches, outputs)
    if backend is not numpy and filter is not Resampling.NEAREST:
        name, one = (filter, FLOAT_ONE) if isinstance(filter, str) else (filter.name, ONE)
        if taps := filter_tables.ragged_taps(stretches, outputs, name, one.dtype):
            return taps
    if isinstance(filter, str):
        return filtered_taps(stretches, outputs, _WEIGHINGS[filter])
    return pillow_taps(stretches, outputs, filter)


def users_weighing(op: str, filter: filters.Filter) -> Weighing:
    guarded = filters.guarded(op, filter)
    return Weighing.widened(guarded.function, guarded.support, partial(_normalised_if_tame, op, filter))


def _normalised_if_tame(op: str, filter: filters.Filter, weights: Floats) -> Floats:
    """A user's filter could overflow the integer sums of the CUDA kernels."""
    if not (np.abs(weights).sum(axis=1) < _LARGEST_GAIN * np.abs(weights.sum(axis=1))).all():
        raise ValueError(
            f"{op}: filter {filter!r} must give each output weights whose magnitudes add up to less than "
            f"{_LARGEST_GAIN} times their sum"
        )
    return normalised(weights)
