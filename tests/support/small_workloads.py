"""Tiny workloads for the tests of the benchmark, none of which depends on how long anything takes."""

import os
import subprocess
import sys
from dataclasses import replace

from benchmarks.checkout import ROOT
from benchmarks.workloads import Workload, resize

LAYOUTS = ["contiguous", "channels_last"]
IMAGES = (2, 3, 23, 31)
BRIEFLY = 1e-4

AVERAGE = Workload("average", "avg_pool2d", IMAGES, {"kernel_size": 3, "stride": 2, "padding": 1})
MAX = replace(AVERAGE, family="max", op="max_pool2d")
INDEXED = replace(MAX, family="max with indices", arguments={**MAX.arguments, "return_indices": True})
GLOBAL = Workload("global", "global_avg_pool", IMAGES)
ADAPTIVE = Workload("adaptive", "adaptive_avg_pool2d", (2, 3, 12, 14), {"output_size": (4, 7)})
DOWN = resize(IMAGES, (9, 14))
ALIGNED = resize(IMAGES, (9, 14), align_corners=True)
UP = resize(IMAGES, (47, 50))
SMOOTH = resize(IMAGES, (9, 14), antialias=True)
SMOOTH_CUBIC = resize(IMAGES, (9, 40), "bicubic", antialias=True)
LANCZOS = resize(IMAGES, (9, 14), "lanczos")
NEAREST = resize(IMAGES, (9, 14), "nearest")
EVERY_KIND = [AVERAGE, MAX, INDEXED, GLOBAL, ADAPTIVE, DOWN, ALIGNED, UP, SMOOTH, SMOOTH_CUBIC, LANCZOS, NEAREST]

SMALL_CASES = ["global", "32x20x512", "float32", "--seconds", str(BRIEFLY)]


def as_uint8(*floats):
    return [replace(workload, dtype="uint8") for workload in floats]


def as_backward(*forwards):
    return [replace(workload, direction="backward") for workload in forwards]


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env={**os.environ, **environment}, capture_output=True, text=True
    )
