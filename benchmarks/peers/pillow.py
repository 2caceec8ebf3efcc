"""Pillow, on images that are already in its own storage. It has no threads."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from PIL import Image

from ..problem import Call, Problem
from .shapes import convolution_filter, join_images, split_images

_FILTERS = {
    "nearest-exact": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
_PIXELS = {("uint8", 1), ("uint8", 3), ("float32", 1)}  # the modes L, RGB and F


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload, mode = problem.workload, convolution_filter(problem)
    channels = workload.shape[1] if workload.channels_last else 1
    if mode is None or (workload.dtype, channels) not in _PIXELS:
        return
    images = [Image.fromarray(image) for image in split_images(problem, problem.x)]
    height, width = problem.output_shape[2:]
    resample = _FILTERS[mode]
    yield Call(
        lambda: [image.resize((width, height), resample) for image in images],
        lambda resized: join_images(problem, [np.asarray(image) for image in resized]),
    )
