"""A job's modelled efficiency on CUDA. The simulated GPU must be installed."""

from __future__ import annotations

from functools import partial

import cupy
import numpy as np

import simulated_gpu
from ..model.counting import count
from ..model.results import Modelled
from ..workloads import Workload
from .jobs import Job
from .traffic import read_bytes


def model(job: Job) -> Modelled:
    arrays = [cupy.zeros(shape, np.uint8) for shape in job.shapes]
    with simulated_gpu.only_blocks(lambda blocks: ()):
        written = job.run(arrays).nbytes
    workload = Workload("antialias", job.name, (), dtype="uint8")
    return Modelled(workload, read_bytes(job) + written, count(partial(job.run, arrays)))
