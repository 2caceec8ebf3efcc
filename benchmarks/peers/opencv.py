"""OpenCV, an image or a plane at a time, into one new array."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from ..problem import Array, Call, Problem
from .shapes import join_images, split_images, whole_windows

_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "nearest-exact": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
}
_MOST_CHANNELS = 128  # CV_CN_MAX in OpenCV 5


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    cv2.setNumThreads(threads)
    workload, arguments = problem.workload, problem.workload.arguments
    if workload.backward or workload.dtype == "float16":
        return
    if workload.op == "global_avg_pool":
        yield _mean(problem)
    elif len(workload.shape) != 4 or (workload.channels_last and workload.shape[1] > _MOST_CHANNELS):
        return
    elif whole_windows(problem):
        yield _resize(problem, cv2.INTER_AREA)
    elif arguments.get("mode") in _FILTERS and not arguments.get("antialias") and not arguments.get("align_corners"):
        yield _resize(problem, _FILTERS[arguments["mode"]])


def _mean(problem: Problem) -> Call:
    batch, channels = problem.workload.shape[:2]
    if problem.workload.channels_last:
        matrices, axis = list(problem.as_stored(problem.x).reshape(batch, -1, channels)), 0
    else:
        matrices, axis = [problem.x.reshape(batch * channels, -1)], 1
    return Call(
        lambda: [cv2.reduce(matrix, axis, cv2.REDUCE_AVG) for matrix in matrices], partial(join_images, problem)
    )


def _resize(problem: Problem, interpolation: int) -> Call:
    images = list(split_images(problem, problem.x))
    height, width = problem.output_shape[2:]
    shape = (len(images), height, width, *images[0].shape[2:])

    def run() -> Array:
        resized = np.empty(shape, problem.x.dtype)
        for image, target in zip(images, resized, strict=True):
            cv2.resize(image, (width, height), target, interpolation=interpolation)
        return resized

    return Call(run, partial(join_images, problem))
