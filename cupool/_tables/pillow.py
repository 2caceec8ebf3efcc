"""The conventions of Pillow's ``Image.resize``.

The order of the floating-point operations is part of them: a weight that lies on a tie rounds by its last bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from .._base.limits import check_table_fits
from .filters import Filter
from .ragged import Stretch
from .taps import Floats, Ints, Taps, output_indices

# So many steps of a running sum are held at once.
_SUMMED_AT_ONCE = 2**16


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


def premultiplies(channels: int, resample: Resampling, is_unchanged: bool) -> bool:
    """Whether alpha multiplies the colours of an L, LA, RGB or RGBA image while they are filtered."""
    return channels in (2, 4) and resample != Resampling.NEAREST and not is_unchanged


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


FILTERS = {
    Resampling.BOX: Filter(_box, 0.5),
    Resampling.BILINEAR: Filter(_bilinear, 1),
    Resampling.HAMMING: Filter(_hamming, 1),
    Resampling.BICUBIC: Filter(_bicubic, 2),
    Resampling.LANCZOS: Filter(_lanczos, 3),
    Resampling.MKS2013: Filter(_mks2013, 2.5),
    Resampling.MKS2021: Filter(_mks2021, 4.5),
}


def pillow_stretches(
    sizes: Sequence[int], new_sizes: Sequence[int], edges: Sequence[tuple[float, float]]
) -> list[Stretch]:
    """The stretch of each axis, whose box has these edges. The edges and their distance are rounded to float32."""
    boxes = [(float(np.float32(start)), float(np.float32(stop) - np.float32(start))) for start, stop in edges]
    axes = list(zip(sizes, new_sizes, boxes, strict=True))
    is_crop = all(start.is_integer() and length == new for _, new, (start, length) in axes)
    return [
        Stretch(0, size, new, 0, new, start, length / new, is_crop or (start == 0 and size == new == length))
        for size, new, (start, length) in axes
    ]


def _running_sums(start: float, step: float, counts: range) -> Floats:
    """What adding `step` so many times gives, with all of its rounding."""
    for skipped in range(0, counts.start, _SUMMED_AT_ONCE):
        start = _running_sums(start, step, range(min(_SUMMED_AT_ONCE, counts.start - skipped) + 1))[-1]
    steps = np.full(len(counts), step)
    steps[0] = start
    return steps.cumsum()


def pillow_taps(
    in_size: int, out_size: int, start: float, step: float, resample: Resampling | None, antialias: bool, outputs: range
) -> Taps:
    """Of a `Stretch`. Taps beyond an edge are dropped and the rest renormalised. An output with none left is 0.

    With no `resample`, each output is the input under its centre. Pillow's NEAREST finds that centre less exactly.
    """
    centre = start + (output_indices(out_size, outputs) + 0.5) * step
    if resample is Resampling.NEAREST:
        centre = _running_sums(start + step / 2, step, outputs)
    if resample is None or resample is Resampling.NEAREST:
        index = centre.astype(np.int64)
        return Taps.general(np.minimum(index, in_size - 1), (index < in_size)[:, None].astype(np.float64), in_size)

    filter, width = FILTERS[resample], max(step, 1) if antialias else 1
    first, stop = pillow_reach(centre, filter, width, in_size)
    longest = int((stop - first).max(initial=1))
    check_table_fits(longest * len(outputs))
    inputs = first[:, None] + np.arange(longest)
    weights = pillow_weights(inputs, centre[:, None], filter, width) * (inputs < stop[:, None])
    total = weights.cumsum(axis=1)[:, -1:]  # `sum` would not add in order.
    return Taps.general(np.minimum(first, in_size - 1), weights / np.where(total == 0, 1, total), in_size)


def pillow_reach(centre: Floats, filter: Filter, width: float, in_size: int) -> tuple[Ints, Ints]:
    """First and stop of the inputs around each centre."""
    first = np.maximum(centre - filter.support * width + 0.5, 0).astype(np.int64)
    return first, np.minimum(centre + filter.support * width + 0.5, in_size).astype(np.int64)


def pillow_weights(inputs: Ints, centre: Floats, filter: Filter, width: float) -> Floats:
    """Before they are normalised. A division by the width would move taps across the edge of the box filter."""
    return filter.function((inputs - centre + 0.5) * (1 / width))
