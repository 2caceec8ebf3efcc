"""What a call costs beside its kernel: on a tiny input, on a size never seen before, and on a larger input."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import cupool

from .devices import Device
from .peers import TORCH_COMPILE
from .problem import Problem
from .results import Comparison
from .runner import prepare
from .timing import host_timer, interleave
from .workloads import Shape, Workload, resize

_PHOTO_SIZES = [(375, 500), (900, 1200), (1944, 2592)]
_PHOTOS = 15
_GROWTH = 10
# So many pools share the cost of entering a model.
_POOLS_IN_MODEL = 16


class _Pools(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> None:
        for _ in range(_POOLS_IN_MODEL):
            F.avg_pool2d(x, 3, 2, 1)


def small_calls(device: Device, seconds: float) -> Iterator[Comparison]:
    """Ways to repeat one `avg_pool2d` of a (1, 3, 5, 6) input. On a GPU these are the host's times."""
    pool, noise, three = cupool.avg_pool2d, np.random.default_rng(0).random((1, 3, 5, 6), np.float32), np.int64(3)
    x = device.upload(noise)
    out, plan = pool(x, 3, 2, 1), cupool.plan(pool, x, 3, 2, 1)
    calls: dict[str, tuple[Callable[[], Any], str | None]] = {  # each with the one that it is compared with
        "plain call": (lambda: pool(x, 3, 2, 1), "torch"),
        "plan": (lambda: plan(x), "plain call"),
        "plan with out=": (lambda: plan(x, out=out), "plain call"),
        "out=": (lambda: pool(x, 3, 2, 1, out=out), "plain call"),
        "keyword input": (lambda: pool(input=x, kernel_size=3, stride=2, padding=1), "plain call"),
        "NumPy integer": (lambda: pool(x, three, 2, 1), "plain call"),
    }
    if device.has_torch:
        tensor = torch.from_numpy(noise).to(device.name)
        leaf, gradient = tensor.clone().requires_grad_(), torch.from_numpy(device.download(out)).to(device.name)
        model, converted = _Pools(), cupool.torch.convert(_Pools())
        torch.testing.assert_close(pool(tensor, 3, 2, 1).cpu(), F.avg_pool2d(tensor.cpu(), 3, 2, 1))
        calls |= {
            "tensor": (lambda: pool(tensor, 3, 2, 1), "torch"),
            "torch": (lambda: F.avg_pool2d(tensor, 3, 2, 1), None),
            "tensor with grad": (lambda: pool(leaf, 3, 2, 1), "torch with grad"),
            "torch with grad": (lambda: F.avg_pool2d(leaf, 3, 2, 1), None),
            "forward and backward": (lambda: torch.autograd.grad(pool(leaf, 3, 2, 1), leaf, gradient), "torch's"),
            "torch's": (lambda: torch.autograd.grad(F.avg_pool2d(leaf, 3, 2, 1), leaf, gradient), None),
            "inside convert": (lambda: converted(tensor), "the model on torch"),
            "the model on torch": (lambda: model(tensor), None),
        }
    timers = [device.host_timer(run) for run, _ in calls.values()]
    times = dict(zip(calls, interleave(timers, seconds), strict=True))
    for name, (_, against) in calls.items():
        if against in times:
            count = _POOLS_IN_MODEL if name == "inside convert" else 1
            yield Comparison(name, times[name] / count, against, times[against] / count)


def new_sizes(device: Device, photo_sizes: Sequence[Shape] | None = None) -> Iterator[Comparison]:
    for mode in ("bilinear", "bicubic"):
        yield from (_first_calls(device, mode, sizes) for sizes in photo_sizes or _PHOTO_SIZES)


def _first_calls(device: Device, mode: str, around: Shape) -> Comparison:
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
            if peer.name in agreeing and peer is not TORCH_COMPILE:  # which would compile for every size
                calls[peer.name] = next(iter(peer.forms(problem, device.threads)))
        for name in np.roll(list(calls), number).tolist():
            device.download(problem.x).max()  # on a GPU, this also waits for the call before
            start = time.perf_counter()
            calls[name].run()
            times.setdefault(name, []).append(time.perf_counter() - start)
    medians = {name: float(np.median(each)) for name, each in times.items()}
    best = min(medians, key=lambda name: (name == "cupool", medians[name]))
    name = f"antialias {mode} uint8, a new size near {around[0]}x{around[1]}x3 at every call"
    return Comparison(name, medians["cupool"], best, medians[best])


def growth(device: Device, seconds: float) -> Iterator[Comparison]:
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
        yield Comparison(large.name, longer, "a tenth of it", shorter)
