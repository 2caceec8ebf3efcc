"""Tables for one axis of many images, built together.

In a data loader every photo has a new size. So the cost here is a few dozen NumPy calls for a batch, not for a photo.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.limits import check_table_fits
from .taps import Floats, Ints

#: Pillow's precision. It leaves an int32 eight bits for a pixel, one for overshoot and the sign.
FRACTION_BITS = 22
ONE = np.int32(1 << FRACTION_BITS)
FLOAT_ONE = np.float32(1)
# Weights to work on at once, so that the temporaries stay in cache.
_PIECE = 2**14


class Stretch(NamedTuple):
    """How one axis of one image is resized. Output i covers the inputs from ``start + i * step`` on."""

    origin: int  # the first input that a tap may read, from which `start` counts
    in_size: int  # how many it may read
    out_size: int  # of the whole resize
    skipped: int  # outputs before those that are kept
    start: float
    step: float
    is_copy: bool  # then `start` is whole and `step` is 1


class RaggedTaps(NamedTuple):
    """A table for each of several images. All have the same number of outputs, m::

        output[i] = sum(weights[offset[n] + k * m + i] * input[first[n, i] + k] for k in range(count[n, i]))

    The weights are float32, or int32 in units of ``1 / ONE``. An output has `longest[n]` of them, zero from its count
    on, whose magnitudes add up to less than 2. Runs lie inside the input. Neither ``first`` nor ``first + count``
    decreases, and over j outputs ``first`` grows by at most ``j * slope[n] + 1.01``.
    """

    first: NDArray[np.int32]
    count: NDArray[np.int32]  # type: ignore[assignment]  # as in Taps, though it hides tuple.count
    offset: Ints
    longest: Ints
    slope: Floats
    weights: NDArray[Any]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


class Weighing(NamedTuple):
    """A filter and its rounding."""

    #: How far from an output's centre the inputs' centres count, given the step.
    reach: Callable[[Floats], Floats]
    #: Weights from the distances in input pixels, which it may overwrite, and the step.
    weigh: Callable[[Floats, Floats], Floats]
    #: Makes (images, taps, outputs) weights, which it may overwrite, shares of `one`. An integer drops the fraction.
    normalise: Callable[[Floats], Floats]
    #: A weight of 1, in the table's type.
    one: np.int32 | np.float32 = FLOAT_ONE

    @classmethod
    def widened(
        cls, function: Callable[[Floats], Floats], support: float, normalise: Callable[[Floats], Floats]
    ) -> Weighing:
        """A filter that is as wide as the outputs' spacing where the axis shrinks."""

        def weigh(distance: Floats, step: Floats) -> Floats:
            distance /= np.maximum(step, 1)
            return function(distance)

        return cls(lambda step: support * np.maximum(step, 1), weigh, normalise)


def normalised(weights: Floats) -> Floats:
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _coverage(distance: Floats, step: Floats) -> Floats:
    return np.clip((step + 1) / 2 - np.abs(distance), 0, np.minimum(step, 1))


AREA = Weighing(lambda step: (step + 1) / 2, _coverage, normalised)


def filtered_taps(stretches: Sequence[Stretch], outputs: int, weighing: Weighing) -> RaggedTaps:
    """Taps beyond an edge are dropped and the rest renormalised. The coordinates round as Pillow's do."""
    numbers = {stretch: number for number, stretch in enumerate(dict.fromkeys(stretches))}
    check_table_fits(len(stretches) * outputs)
    origin, in_size, _, skipped, start, step, _ = np.array(list(numbers), np.float64).T[..., None]
    centre = start + (skipped + np.arange(0.5, outputs)) * step
    reach = weighing.reach(step)
    first = np.floor(np.maximum(centre - reach + 0.5, 0))
    count = np.floor(np.minimum(centre + reach + 0.5, in_size)) - first
    if copies := [number for stretch, number in numbers.items() if stretch.is_copy]:
        first[copies], count[copies] = centre[copies] - 0.5, 1
    longest = count.max(axis=1, initial=1).astype(np.int64)
    check_table_fits(int(longest.max()) * outputs)

    groups = defaultdict(list)
    for number, taps in enumerate(longest.tolist()):
        groups[taps].append(number)
    offset, weights, used = np.empty_like(longest), np.empty(longest.sum() * outputs, weighing.one.dtype), 0
    for taps, group in groups.items():
        k = np.arange(float(taps))[:, None]
        at_once = max(_PIECE // (taps * outputs), 1)
        for done in range(0, len(group), at_once):
            members = np.array(group[done : done + at_once])
            distance = first[members, None] + k
            distance -= centre[members, None]
            distance += 0.5
            raw = weighing.weigh(distance, step[members, None])
            raw *= k < count[members, None]
            weights[used : used + raw.size] = weighing.normalise(raw).ravel()
            offset[members] = range(used, used + raw.size, taps * outputs)
            used += raw.size
    for number in copies:
        weights[offset[number] : offset[number] + outputs] = weighing.one

    each = [(first + origin).astype(np.int32), count.astype(np.int32), offset, longest, step.ravel()]
    if len(numbers) < len(stretches):
        repeated = [numbers[stretch] for stretch in stretches]
        each = [array[repeated] for array in each]
    return RaggedTaps._make([*each, weights])


def selecting_taps(stretches: Sequence[Stretch], index: Ints, one: np.int32 | np.float32) -> RaggedTaps:
    """Output i of image n is its input ``index[n, i]``, or zero where that is past the end."""
    origin, in_size = np.array([stretch[:2] for stretch in stretches]).T[..., None]
    count = (index < in_size).astype(np.int32)
    first = (np.minimum(index, in_size) + origin).astype(np.int32)
    offset = np.arange(len(index)) * index.shape[1]
    slope = np.array([stretch.step for stretch in stretches], np.float64)
    return RaggedTaps(first, count, offset, np.ones_like(offset), slope, count.ravel().astype(one.dtype) * one)


def nearest_taps(stretches: Sequence[Stretch], outputs: int) -> RaggedTaps:
    """Copy the input under each output's centre. For stretches over whole axes."""
    check_table_fits(len(stretches) * outputs)
    in_size, out_size, skipped = np.array([stretch[1:4] for stretch in stretches]).T[..., None]
    return selecting_taps(stretches, (2 * (skipped + np.arange(outputs)) + 1) * in_size // (2 * out_size), FLOAT_ONE)
