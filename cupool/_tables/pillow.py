"""The conventions of Pillow's ``Image.resize`` for 8-bit images.

The order of the floating-point operations is part of them: a weight that lies on a tie rounds by its last bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from .._base.limits import check_table_fits
from .ragged import ONE, RaggedTaps, Stretch, Weighing, filtered_taps, selecting_taps
from .taps import Floats


class Resampling(IntEnum):
    """Pillow's filters, under its names and numbers. The last two came with Pillow 13."""

    NEAREST = 0
    LANCZOS = 1
    BILINEAR = 2
    BICUBIC = 3
    BOX = 4
    HAMMING = 5
    MKS2013 = 6
    MKS2021 = 7


#: Whether a version resizes the height before the width, from the (height, width) before and after.
GOES_VERTICALLY_FIRST: dict[str, Callable[[int, int, int, int], bool]] = {
    "13": lambda height, width, new_height, new_width: height - new_height > max(2 * (width - new_width), 0),
    "12.3": lambda height, width, new_height, _: height > max(100 * width, new_height),
    "11.3": lambda *_: False,
}


def _box(distance: Floats) -> Floats:
    return ((distance > -0.5) & (distance <= 0.5)).astype(np.float64)


def _bilinear(distance: Floats) -> Floats:
    weights: Floats = np.maximum(1 - np.abs(distance), 0)
    return weights


def _bicubic(distance: Floats) -> Floats:
    x = np.minimum(np.abs(distance), 2)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)


def _hamming(distance: Floats) -> Floats:
    x = np.abs(distance)
    window = np.float32(0.54) + np.float32(0.46) * np.cos(x * np.pi)
    return np.where(x == 0, 1, np.sinc(x) * window * (x < 1))


def _lanczos(distance: Floats) -> Floats:
    weights: Floats = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
    return weights


def _magic_kernel(divisor: int, *pieces: tuple[float, float, float]) -> Callable[[Floats], Floats]:
    """Costella's Magic Kernel Sharp is a parabola around each whole distance."""
    squares, slopes, constants = np.array([*pieces, (0, 0, 0)]).T / divisor

    def function(distance: Floats) -> Floats:
        x = np.abs(distance)
        piece = np.minimum(x + 0.5, len(pieces)).astype(np.intp)
        weights: Floats = (squares[piece] * x + slopes[piece]) * x + constants[piece]
        return weights

    return function


_mks2013 = _magic_kernel(32, (-56, 0, 34), (32, -88, 56), (-4, 20, -25))
_mks2021 = _magic_kernel(144, (-239, 0, 144.25), (140, -379, 239), (-24, 113, -130), (4, -27, 45), (-0.5, 4.5, -10.125))


def _rounded_apart(weights: Floats) -> Floats:
    """Each weight on its own, half away from zero."""
    # NumPy adds in order, as Pillow does, except along an innermost axis.
    total = weights.sum(axis=1, keepdims=True) if weights.shape[2] > 1 else weights.cumsum(axis=1)[:, -1:]
    weights /= np.where(total == 0, 1, total) / ONE
    weights += np.copysign(0.5, weights)
    return weights


def _weighing(function: Callable[[Floats], Floats], support: float) -> Weighing:
    def weigh(distance: Floats, step: Floats) -> Floats:
        distance *= 1 / np.maximum(step, 1)  # a division would move taps across the edge of the box filter
        return function(distance)

    return Weighing.widened(function, support, _rounded_apart)._replace(weigh=weigh, one=ONE)


_WEIGHINGS = {
    resample: _weighing(function, support)
    for resample, function, support in [
        (Resampling.BOX, _box, 0.5),
        (Resampling.BILINEAR, _bilinear, 1),
        (Resampling.HAMMING, _hamming, 1),
        (Resampling.BICUBIC, _bicubic, 2),
        (Resampling.LANCZOS, _lanczos, 3),
        (Resampling.MKS2013, _mks2013, 2.5),
        (Resampling.MKS2021, _mks2021, 4.5),
    ]
}


def pillow_stretches(
    sizes: Sequence[int], new_sizes: Sequence[int], edges: Sequence[tuple[float, float]]
) -> list[Stretch]:
    """The stretch of each axis, whose box has these edges. The edges and their distance are rounded to float32."""
    boxes = [(float(np.float32(start)), float(np.float32(stop) - np.float32(start))) for start, stop in edges]
    axes = list(zip(sizes, new_sizes, boxes, strict=True))
    is_crop = all(start.is_integer() and length == new for _, new, (start, length) in axes)
    return [
        Stretch(0, size, new, 0, start, length / new, is_crop or (start == 0 and size == new == length))
        for size, new, (start, length) in axes
    ]


def pillow_taps(stretches: Sequence[Stretch], outputs: int, resample: Resampling) -> RaggedTaps:
    if resample != Resampling.NEAREST:
        return filtered_taps(stretches, outputs, _WEIGHINGS[resample])
    check_table_fits(len(stretches) * outputs + max(stretch.skipped for stretch in stretches))
    index = np.empty((len(stretches), outputs), np.int64)
    for row, stretch in zip(index, stretches, strict=True):
        steps = np.full(stretch.skipped + outputs, stretch.step)
        steps[0] = stretch.start + stretch.step / 2
        row[:] = steps.cumsum()[stretch.skipped :]  # a running sum, with all of its rounding
    return selecting_taps(stretches, index, ONE)
