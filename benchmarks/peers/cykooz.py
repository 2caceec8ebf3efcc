"""cykooz-resizer, which wraps Rust's fast_image_resize, on images that are already in its own storage."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer, ResizerThreadPool

from ..problem import Array, Call, Problem
from .shapes import convolution_filter

_ALGORITHMS = {
    "nearest": ResizeAlg.nearest(),
    "linear": ResizeAlg.convolution(FilterType.bilinear),
    "cubic": ResizeAlg.convolution(FilterType.catmull_rom),
    "lanczos3": ResizeAlg.convolution(FilterType.lanczos3),
}
_PIXELS = {
    ("uint8", 1): PixelType.U8,
    ("uint8", 3): PixelType.U8x3,
    ("uint8", 4): PixelType.U8x4,
    ("float32", 1): PixelType.F32,
    ("float32", 3): PixelType.F32x3,
    ("float32", 4): PixelType.F32x4,
}


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload, mode = problem.workload, convolution_filter(problem.workload)
    pixel = _PIXELS.get((workload.dtype, workload.shape[1] if workload.channels_last else 1))
    if mode not in _ALGORITHMS or pixel is None:
        return
    images = [ImageData(image.shape[1], image.shape[0], pixel, image.tobytes()) for image in problem.images()]
    height, width = problem.output_shape[2:]
    pool = ResizerThreadPool(threads) if threads > 1 else None
    resizer, options = Resizer(), ResizeOptions(_ALGORITHMS[mode], use_alpha=False, thread_pool=pool)

    def run() -> list[ImageData]:
        resized = [ImageData(width, height, pixel) for _ in images]
        for image, target in zip(images, resized, strict=True):
            resizer.resize(image, target, options)
        return resized

    def to_array(resized: list[ImageData]) -> Array:
        return problem.from_images([np.frombuffer(image.get_buffer(), workload.dtype) for image in resized])

    yield Call(run, to_array)
