"""A job's modelled efficiency on CUDA. The simulated GPU must be installed."""

from __future__ import annotations

from functools import partial

import cupy
import numpy as np

from cupool._backends import numpy
from cupool._images.preprocess import _Sizing
from cupool._images.tables import taps_for

import simulated_gpu
from ..model.counting import count
from ..model.h100 import SECTOR_BYTES
from ..model.results import Modelled
from ..workloads import Shape, Workload
from .jobs import CROP, SHORTER_SIDE, Job, Preprocess


def model(job: Job) -> Modelled:
    arrays = [cupy.zeros(shape, np.uint8) for shape in job.shapes]
    with simulated_gpu.only_blocks(lambda blocks: ()):
        written = job.run(arrays).nbytes
    read = sum(_under_crop(job, shape) for shape in job.shapes) if isinstance(job, Preprocess) else arrays[0].nbytes
    return Modelled(Workload("antialias", job.name, (), dtype="uint8"), read + written, count(partial(job.run, arrays)))


def _under_crop(job: Preprocess, shape: Shape) -> int:
    """The bytes of the sectors that hold a pixel which the crop depends on."""
    height, width, channels = shape
    stretches = _Sizing(None, SHORTER_SIDE, CROP).stretches([(0, 0, height, width)])[:2]
    tables = (taps_for(numpy, each, CROP, job.filter) for each in stretches)
    (top, bottom), (left, right) = ((taps.first[0, 0], taps.first[0, -1] + taps.count[0, -1]) for taps in tables)
    starts = np.arange(top, bottom) * width * channels
    sectors = (starts + right * channels - 1) // SECTOR_BYTES - (starts + left * channels) // SECTOR_BYTES + 1
    return int(sectors.sum()) * SECTOR_BYTES
