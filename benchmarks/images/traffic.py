"""The bytes that a job must read."""

from __future__ import annotations

import math

import numpy as np

from cupool._ops.preprocess import _Sizing
from cupool._specs.images import ImageSpec

from ..model.h100 import SECTOR_BYTES
from ..workloads import Shape
from .jobs import CROP, SHORTER_SIDE, Job, Preprocess


def read_bytes(job: Job) -> int:
    return sum(_under_crop(job, shape) if isinstance(job, Preprocess) else math.prod(shape) for shape in job.shapes)


def _under_crop(job: Preprocess, shape: Shape) -> int:
    """The bytes of the sectors that hold a pixel which the crop depends on."""
    height, width, channels = shape
    stretches = _Sizing(None, SHORTER_SIDE, CROP).stretches([(0, 0, height, width)])[:2]
    tables = (ImageSpec((), job.filter, False).table("", each[0]).table() for each in stretches)
    (top, bottom), (left, right) = ((taps.first[0], taps.first[-1] + taps.count[-1]) for taps in tables)
    starts = np.arange(top, bottom) * width * channels
    sectors = (starts + right * channels - 1) // SECTOR_BYTES - (starts + left * channels) // SECTOR_BYTES + 1
    return int(sectors.sum()) * SECTOR_BYTES
