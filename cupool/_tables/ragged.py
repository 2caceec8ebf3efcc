"""The tables of a batch of images of mixed sizes, packed into one array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.limits import check_table_fits
from .taps import Floats, Taps

#: Pillow's precision. It leaves an int32 eight bits for a pixel, one for overshoot and the sign.
FRACTION_BITS = 22
ONE = 1 << FRACTION_BITS


class Stretch(NamedTuple):
    """How one axis of one image is resized. Output i covers the inputs from ``start + i * step`` on."""

    origin: int  # the first input that a tap may read, from which `start` counts
    in_size: int  # how many it may read
    out_size: int  # of the whole resize
    skipped: int  # outputs before those that are kept
    outputs: int  # that are kept
    start: float
    step: float
    is_copy: bool  # then `start` is whole and `step` is 1


class RaggedTaps(NamedTuple):
    """Each table of m outputs is m of `first`, m of `count`, and then its weights::

        output[i] = sum(weights[k * m + i] * input[first[i] + k] for k in range(count[i]))

    An output has as many weights as the longest run, and they are zero from its count on. Runs lie inside the input.
    Neither ``first`` nor ``first + count`` decreases, and over j outputs ``first`` grows by at most
    ``j * slope + 1.01``.
    """

    words: NDArray[np.int32]
    tables: Sequence[tuple[int, int, int, float]]  # of each: its first word, outputs, longest run and slope
    weight_dtype: str  # "float32", "float64", or "int32" in units of ``1 / ONE``
    #: No output's weights have magnitudes that add up to more. This value holds for every built-in filter.
    gain: float = 1.9

    def table(self, number: int) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[Any]]:
        """A table's first, count and (taps, outputs) weights."""
        start, outputs, longest, _ = self.tables[number]
        first, count = self.words[start:][: 2 * outputs].reshape(2, -1)
        weights = self.words[start + 2 * outputs :].view(self.weight_dtype)[: longest * outputs]
        return first, count, weights.reshape(longest, outputs)

    def unpacked(self, number: int, in_size: int) -> Taps:
        """A table of float64."""
        first, _, weights = self.table(number)
        return Taps.general(np.minimum(first.astype(np.int64), in_size - 1), weights.T, in_size)


def packed_taps(stretches: Sequence[Stretch], tables: dict[Stretch, Taps], weight_dtype: str) -> RaggedTaps:
    """`tables` has one for each distinct stretch, whose inputs count from the stretch's origin."""
    pieces, places, start, gain = [], {}, 0, 0.0
    for stretch, taps in tables.items():
        first, count, weights = _ordered_runs(taps, stretch.step)
        gain = max(gain, float(np.abs(weights).sum(axis=0).max()))
        if weight_dtype == "int32":
            weights = in_fixed_point(weights)
        runs = np.array([first + stretch.origin, count], np.int32)
        pieces += [runs.ravel(), weights.astype(weight_dtype).ravel().view(np.int32)]
        places[stretch] = start, stretch.outputs, len(weights), stretch.step
        start += runs.size + pieces[-1].size
    return RaggedTaps(np.concatenate(pieces), [places[stretch] for stretch in stretches], weight_dtype, gain)


def in_fixed_point(weights: Floats) -> Floats:
    """Once that is cut to a whole number, each weight has rounded on its own, half away from zero, as in Pillow."""
    scaled: Floats = weights * ONE + np.copysign(0.5, weights)
    return scaled


def _ordered_runs(taps: Taps, slope: float) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A `Taps` drops the zeros at a run's ends. This puts back enough of them for the order that `RaggedTaps` has."""
    drift = taps.first - np.arange(taps.out_size) * slope
    # The margin is inside the 0.01 of `RaggedTaps`, and keeps rounding errors from lengthening a run.
    first = (taps.first - (drift - drift.min() - 0.005).astype(np.int64)).clip(min=0)
    first = np.minimum.accumulate(first[::-1])[::-1]
    count = np.maximum.accumulate(taps.first + taps.count) - first
    check_table_fits(int(count.max()) * taps.out_size)
    k = np.arange(count.max(initial=1))[:, None] + (first - taps.first)
    weights = taps.weights.take(taps.offset + k * taps.step, mode="clip")
    return first, count, np.where((k >= 0) & (k < taps.count), weights, 0.0)
