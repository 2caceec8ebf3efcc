"""A problem restated for libraries that know only windows of one size, or only single images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..problem import Array, Problem
from ..workloads import Shape


def whole_windows(problem: Problem) -> Shape | None:
    """The window of an adaptive average whose output size divides the input's."""
    workload = problem.workload
    if workload.op != "adaptive_avg_pool2d" and workload.arguments.get("mode") != "area":
        return None
    sizes = list(zip(workload.shape[2:], problem.output_shape[2:], strict=True))
    return None if any(n % m for n, m in sizes) else tuple(n // m for n, m in sizes)


def convolution_filter(problem: Problem) -> str | None:
    """The mode of a resize that an always antialiasing library computes too."""
    workload, arguments = problem.workload, problem.workload.arguments
    if workload.op != "interpolate" or len(workload.shape) != 4 or workload.backward or arguments.get("align_corners"):
        return None
    mode: str = arguments["mode"]
    shrinks = any(m < n for n, m in zip(workload.shape[2:], arguments["size"], strict=True))
    return (
        mode if arguments.get("antialias") or mode == "nearest-exact" or (mode == "bilinear" and not shrinks) else None
    )


def split_images(problem: Problem, array: Array) -> Array:
    """View (N, C, H, W) as a stack of (H, W, C) images if it is channels_last, and of (H, W) planes if not."""
    return problem.as_stored(array) if problem.workload.channels_last else array.reshape(-1, *array.shape[2:])


def join_images(problem: Problem, images: Sequence[Array]) -> Array:
    """The (N, C, H, W) output from its images or planes."""
    return problem.from_stored(np.asarray(images).reshape(problem.stored_shape(problem.output_shape)))
