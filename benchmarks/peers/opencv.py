"""OpenCV, an image or a plane at a time, into one new array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np

from ..problem import Array, Call, Problem
from ..workloads import Shape
from .shapes import is_image, kept_of_filter, letterbox, whole_windows

_FILTERS = {
    "floor": cv2.INTER_NEAREST,
    "nearest": cv2.INTER_NEAREST_EXACT,
    "linear": cv2.INTER_LINEAR,
    "sharp cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}
_MOST_CHANNELS = 128  # CV_CN_MAX in OpenCV 5


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    cv2.setNumThreads(threads)
    workload, window, sampling = problem.workload, problem.workload.window, problem.workload.sampling
    if workload.backward or workload.dtype in ("float16", "bfloat16") or workload.layout == "fortran":
        return
    if workload.op == "global_avg_pool":
        yield _mean(problem)
    elif workload.family == "letterbox":
        yield _letterbox(problem)
    elif not is_image(workload) or (workload.channels_last and workload.shape[1] > _MOST_CHANNELS):
        return
    elif whole_windows(workload) or (sampling and sampling.filter in _FILTERS and not any(sampling[1:])):
        size, flag = problem.output_shape[2:], _FILTERS[sampling.filter if sampling else "area"]
        run = _for_each_image(problem, size, partial(cv2.resize, dsize=size[::-1], interpolation=flag))
        yield Call(run, problem.from_images)
    elif window and (kept := kept_of_filter(workload)):
        filter: Any = partial(cv2.blur, ksize=window.size[::-1], borderType=cv2.BORDER_CONSTANT)
        if workload.operation == "max":
            filter = partial(cv2.dilate, kernel=np.ones(window.size, np.uint8))
        run = _for_each_image(problem, workload.shape[2:], filter)
        yield Call(run, lambda images: problem.from_images(images[(slice(None), *kept)]))


def _mean(problem: Problem) -> Call:
    batch, channels = problem.workload.shape[:2]
    if problem.workload.channels_last:
        matrices, axis = list(problem.as_stored(problem.x).reshape(batch, -1, channels)), 0
    else:
        matrices, axis = [problem.x.reshape(batch * channels, -1)], 1
    return Call(lambda: [cv2.reduce(matrix, axis, cv2.REDUCE_AVG) for matrix in matrices], problem.from_images)


def _letterbox(problem: Problem) -> Call:
    """NumPy normalises each photo straight into the batch, in two passes."""
    arguments = problem.workload.arguments
    mean, std = (np.array(arguments[name], np.float32).reshape(3, 1, 1) for name in ("mean", "std"))
    scale, offset = 1 / (255 * std), mean / std

    def run() -> Array:
        batch = np.empty(problem.workload.shape, np.float32)
        for target, photo in zip(batch, problem.x, strict=True):
            (height, width), (top, bottom, left, right) = letterbox(photo.shape[:2], arguments)
            resized = cv2.resize(photo, (width, height), interpolation=cv2.INTER_LINEAR)
            padded = cv2.copyMakeBorder(
                resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=[arguments["fill"]] * 3
            )
            np.multiply(cv2.split(padded), scale, out=target)
            target -= offset
        return batch

    return Call(run)


def _for_each_image(problem: Problem, size: Shape, function: Callable[..., Any]) -> Callable[[], Array]:
    images = list(problem.images())
    shape = (len(images), *size, *images[0].shape[2:])

    def run() -> Array:
        results = np.empty(shape, problem.x.dtype)
        for image, target in zip(images, results, strict=True):
            function(image, dst=target)
        return results

    return run
