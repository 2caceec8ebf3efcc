"""Check a job on the CPU, then time it in turns with its peer: Pillow for a resize, torch for the preprocessing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from PIL import Image

import cupool
from cupool._engine.cache import cache

from ..allocator import keep_freed_memory
from ..problem import Array
from ..timing import host_timer, interleave
from .jobs import CROP, MEAN, SHORTER_SIDE, STD, Job, Preprocess, Resize

# Noise in this range never overshoots, so a peer that clips between its passes computes the same thing.
_PIXEL_RANGE = (48, 208)
# torch rounds to a whole level after each pass, and the second pass may amplify the first one's error.
_TORCHS_ERROR = 1.5 / 255 / min(STD)


def time_jobs(jobs: Sequence[Job], threads: int, seconds: float) -> None:
    keep_freed_memory()
    torch.set_num_threads(threads)
    cupool.set_num_threads(threads)
    width = max(len(job.name) for job in jobs)
    print(f"{'job':{width}}{'ms':>9}{'peer ms':>9}{'speed':>7}")
    speeds: dict[str, list[float]] = {}
    for job in jobs:
        random = np.random.default_rng(0)
        arrays = [random.integers(*_PIXEL_RANGE, shape, np.uint8) for shape in job.shapes]
        name, peer = ("Pillow", _pillow(job, arrays)) if isinstance(job, Resize) else ("torch", _torch(job, arrays))
        ours, theirs = interleave([host_timer(partial(_on_new_sizes, job, arrays)), host_timer(peer)], seconds)
        speeds.setdefault(name, []).append(theirs / ours)
        print(f"{job.name:{width}}{ours * 1e3:9.2f}{theirs * 1e3:9.2f}{theirs / ours:7.2f}", flush=True)
    for name, each in speeds.items():
        print(f"Speed over {name}: geometric mean {geometric_mean(each):.2f}, lowest {min(each):.2f}")
    print("Every call of cupool builds its tables anew.")


def _on_new_sizes(job: Job, arrays: list[Array]) -> None:
    job.run(arrays)
    cache.clear()


def _pillow(job: Resize, arrays: list[Array]) -> Callable[[], Any]:
    images = [Image.fromarray(array.squeeze()) for array in arrays[0]]

    def run() -> list[Image.Image]:
        return [image.resize(job.size, int(job.resample)) for image in images]

    np.testing.assert_array_equal(job.run(arrays), [np.atleast_3d(np.asarray(image)) for image in run()])
    return run


def _torch(job: Preprocess, arrays: list[Array]) -> Callable[[], Any]:
    """The uint8 resize in channels_last, which is its fast one; each crop is converted into the batch in place."""
    tensors = [torch.from_numpy(array)[None].permute(0, 3, 1, 2) for array in arrays]
    layout = torch.channels_last if job.channels_last else torch.contiguous_format
    mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))

    def run() -> torch.Tensor:
        batch = torch.empty(len(tensors), 3, CROP, CROP, memory_format=layout)
        for target, tensor in zip(batch, tensors, strict=True):
            size = [int(SHORTER_SIDE * side / min(tensor.shape[2:])) for side in tensor.shape[2:]]
            top, left = (round((side - CROP) / 2) for side in size)
            resized = torch.nn.functional.interpolate(tensor, size, mode=f"bi{job.filter}", antialias=True)
            target.copy_(resized[0, :, top : top + CROP, left : left + CROP]).sub_(mean).div_(std)
        return batch.to(getattr(torch, job.dtype))

    np.testing.assert_allclose(job.run(arrays), run(), rtol=0, atol=_TORCHS_ERROR)
    return run
