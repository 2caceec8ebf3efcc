"""Check a job on a GPU against the CPU, then time its kernels and its whole call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cupy
import numpy as np
from torch.profiler import ProfilerActivity, profile

from ..devices.cuda import Cuda
from ..problem import Array
from ..report import listing
from ..timing import host_timer, interleave
from .jobs import STD, Job, Resize
from .traffic import read_bytes

_PROFILED_CALLS = 5


def time_jobs(jobs: Sequence[Job], seconds: float) -> None:
    device, width = Cuda(), max(len(job.name) for job in jobs)
    print(listing(device.describe()))
    print(f"{'job':{width}}{'MB':>7}{'kernels us':>12}{'of copy':>9}{'call us':>9}")
    with device.active():
        for job in jobs:
            run, moved = _checked(job)
            kernels = _kernel_seconds(run)
            copy = min(interleave([device.timer(call, moved) for call in device.floor_forms(moved, 0)], seconds / 2))
            (call,) = interleave([host_timer(partial(_awaited, run))], seconds / 2)
            print(f"{job.name:{width}}{moved / 1e6:7.0f}{kernels * 1e6:12.1f}{copy / kernels:9.2f}{call * 1e6:9.0f}")
    print("of copy: the time of a copy of as many bytes over the kernels'. call: until its result is ready.")


def _checked(job: Job) -> tuple[Callable[[], Any], int]:
    """The job's call, and the bytes that it must move. The images of a batch of one size are copies of the first."""
    random, is_batch = np.random.default_rng(0), isinstance(job, Resize)
    on_host = [random.integers(0, 256, (1, *shape[1:]) if is_batch else shape, np.uint8) for shape in job.shapes]
    arrays: list[Array] = [
        cupy.broadcast_to(cupy.asarray(a), s).copy() for a, s in zip(on_host, job.shapes, strict=True)
    ]
    result, expected = job.run(arrays), job.run(on_host)
    last_place = np.spacing(np.abs(expected).max()) if expected.dtype == np.float16 else 0
    tolerance = 0 if is_batch else 2 * 2e-6 / min(STD) + last_place  # each is that far from the exact result at most
    np.testing.assert_allclose(result[-len(expected) :].get(), expected, rtol=0, atol=tolerance)
    return partial(job.run, arrays), read_bytes(job) + result.nbytes


def _awaited(run: Callable[[], Any]) -> None:
    run()
    cupy.cuda.get_current_stream().synchronize()


def _kernel_seconds(run: Callable[[], Any]) -> float:
    """From a trace: a call takes the host longer than the card, and its upload keeps it out of a graph."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
        for _ in range(_PROFILED_CALLS):
            _awaited(run)
    times = [event.device_time for event in trace.events() or () if "image_" in event.name]
    return float(sum(times)) / _PROFILED_CALLS / 1e6
