"""A workload restated for libraries that know only windows of one size, only filters, or only single images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..workloads import Shape, Workload

# A library that goes through every tap of every window is not tried where that would take it seconds.
_MOST_TAPS, _MOST_TAPS_FOR_EACH_INPUT = 3e8, 30
# Filtering every position and keeping a few can win only if the stride is 1 or the window is at least this long.
_LONG_WINDOW = 30


def is_image(workload: Workload) -> bool:
    """Whether it is the forward of images or planes that lie in memory one after the other, each row by row."""
    return workload.rank == 2 and not workload.backward and workload.layout != "fortran"


def letterbox(sizes: Sequence[int], arguments: dict[str, Any]) -> tuple[list[int], list[int]]:
    """A photo's new height and width, and its top, bottom, left and right margins."""
    size = [round(n * (arguments["longer_side"] / max(sizes))) for n in sizes]
    return size, [(arguments["pad"] - n + is_after) // 2 for n in size for is_after in (0, 1)]


def whole_windows(workload: Workload) -> Shape | None:
    """The window of a mean whose windows tile the input."""
    sizes, window, sampling = (
        list(zip(workload.shape[2:], workload.output_shape[2:], strict=True)),
        workload.window,
        workload.sampling,
    )
    if (workload.operation != "mean" and not (sampling and sampling.filter == "area")) or any(n % m for n, m in sizes):
        return None
    ratios = tuple(n // m for n, m in sizes)
    is_other = window and (window.size != ratios or window.stride != ratios or max(window.dilation) > 1)
    return None if is_other or (window and any(window.padding)) else ratios


def has_too_many_taps(workload: Workload) -> bool:
    taps = math.prod(workload.output_shape) * math.prod(workload.window.size) if workload.window else 0
    return taps > max(_MOST_TAPS, _MOST_TAPS_FOR_EACH_INPUT * math.prod(workload.shape))


def kept_of_filter(workload: Workload) -> tuple[slice, ...] | None:
    """For each spatial axis, the part of a centred box or maximum filter's result that is this pool's."""
    window = workload.window
    if not window or workload.operation not in ("mean", "max") or workload.backward or workload.returns_indices:
        return None
    if max(window.dilation) > 1 or window.ceil_mode or (max(window.stride) > 1 and max(window.size) < _LONG_WINDOW):
        return None
    if workload.operation == "mean" and any(window.padding) and not window.counts_padding:
        return None
    axes = zip(workload.output_shape[2:], *window[:3], strict=True)
    return tuple(slice(size // 2 - pad, size // 2 - pad + (m - 1) * step + 1, step) for m, size, step, pad in axes)


def convolution_filter(workload: Workload) -> str | None:
    """The filter of a resize that an always antialiasing library computes too."""
    sampling = workload.sampling
    if not sampling or not is_image(workload) or sampling.align_corners:
        return None
    return sampling.filter if sampling.antialias or sampling.filter == "nearest" or not workload.shrinks else None
