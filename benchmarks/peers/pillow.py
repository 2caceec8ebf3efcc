"""Pillow, on images that are already in its own storage. It has no threads."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..problem import Call, Problem, pil_image
from ..workloads.images import RESAMPLINGS
from .shapes import convolution_filter

_FILTERS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic", "lanczos3": "lanczos"}
_PIXELS = {("uint8", 1), ("uint8", 3), ("float32", 1)}  # the modes L, RGB and F


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload, arguments = problem.workload, problem.workload.arguments
    if workload.op != "pil.resize":
        name = _FILTERS.get(convolution_filter(workload) or "")
        if name is None or (workload.dtype, workload.shape[1] if workload.channels_last else 1) not in _PIXELS:
            return
        arguments = {"size": problem.output_shape[:1:-1], "resample": RESAMPLINGS[name]}
    images = list(map(pil_image, problem.images()))
    yield Call(
        lambda: [image.resize(**arguments) for image in images],
        lambda resized: problem.from_images([np.asarray(image) for image in resized]),
    )
