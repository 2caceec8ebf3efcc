"""What a CPU call costs beside its kernel: on a tiny input, on a size never seen before, and on a larger input."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import cupool

from .devices import Device
from .problem import Problem
from .runner import prepare
from .timing import host_timer, interleave
from .workloads import Workload, resize

_PHOTO_SIZES = [(375, 500), (900, 1200), (1944, 2592)]
_PHOTOS = 15
_GROWTH = 10
# Linear time, and a fifth for noise.
_GROWTH_LIMIT = 12


class Overhead(NamedTuple):
    """cupool's time, and the time that it may be `limit` times of."""

    name: str
    seconds: float
    compared_with: str
    compared_seconds: float
    limit: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.compared_seconds


def measure_overheads(device: Device, seconds: float) -> Iterator[Overhead]:
    with device.active():
        yield from _tiny_calls(seconds)
        for mode in ("bilinear", "bicubic"):
            yield from (_new_sizes(device, mode, sizes) for sizes in _PHOTO_SIZES)
        yield from _growth(device, seconds)


def _tiny_calls(seconds: float) -> Iterator[Overhead]:
    tensor = torch.rand(1, 3, 5, 6)
    inputs = [("array", tensor.numpy(), 2), ("tensor", tensor, 7)]
    for kind, x, limit in [*inputs, ("tensor that requires grad", tensor.clone().requires_grad_(), 20)]:
        calls = partial(cupool.avg_pool2d, x, 3, 2, 1), partial(torch.nn.functional.avg_pool2d, tensor, 3, 2, 1)
        ours, theirs = interleave([host_timer(call) for call in calls], seconds)
        yield Overhead(f"repeated avg_pool2d of a 1x3x5x6 {kind}", ours, "torch", theirs, limit)


def _new_sizes(device: Device, mode: str, around: tuple[int, int]) -> Overhead:
    """Each library's first call on each photo, which is in the cache for all alike.

    cupool is checked on the first size, which is not timed. onnxruntime's session is made outside the clock.
    """

    def photo(number: int) -> Workload:
        shape = (1, 3, around[0] + number, around[1] + number)
        return replace(resize(shape, (224, 224), mode, antialias=True), dtype="uint8", layout="channels_last")

    agreeing = prepare(photo(-1), device).peer_calls
    times: dict[str, list[float]] = {}
    for number in range(_PHOTOS):
        problem = Problem(photo(number), device.upload)
        calls = {"cupool": problem.cupool_call()}
        for peer in device.peers:
            if peer.name in agreeing:
                calls[peer.name] = next(iter(peer.forms(problem, device.threads)))
        for name in np.roll(list(calls), number).tolist():
            problem.x.max()
            times.setdefault(name, []).append(_once(calls[name].run))
    medians = {name: float(np.median(each)) for name, each in times.items()}
    ours = medians.pop("cupool")
    best = min(medians, key=medians.__getitem__)
    name = f"antialias {mode} uint8, a new size near {around[0]}x{around[1]}x3 at every call"
    return Overhead(name, ours, best, medians[best], 1)


def _growth(device: Device, seconds: float) -> Iterator[Overhead]:
    """The smaller input of each pair has about 50 MB, which few caches hold."""
    makers: list[Callable[[int], Workload]] = [
        lambda n: Workload("average", "avg_pool2d", (1, 3, 2000 * n, 2000), {"kernel_size": 3, "stride": 2}),
        lambda n: Workload("global", "global_avg_pool", (1, 3, 4_000_000 * n)),
        lambda n: replace(
            resize((1, 3, 4000, 4000 * n), (1000, 1000 * n), antialias=True), dtype="uint8", layout="channels_last"
        ),
    ]
    for make in makers:
        small, large = make(1), make(_GROWTH)
        timers = [host_timer(Problem(workload, device.upload).cupool_call().run) for workload in (large, small)]
        longer, shorter = interleave(timers, seconds)
        yield Overhead(large.name, longer, "a tenth of it", shorter, _GROWTH_LIMIT)


def _once(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
