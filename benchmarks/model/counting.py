"""Run a workload at full size on a sample of its blocks. The simulated GPU must be installed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import cupy
import numpy as np

import cupool
from cupool._backends import backend_for

import simulated_gpu
from ..problem import Array
from ..workloads import Workload
from . import h100
from .compulsory import compulsory_bytes
from .resources import resources
from .results import LaunchCounts, Modelled

# A multiple of every small number, so that each place in a short row of tiles is sampled equally often.
SAMPLED_BLOCKS = 120


def sample(blocks: int) -> Iterable[int]:
    """Blocks spread evenly over the grid. A prime distance between them falls in step with no pattern of tiles."""
    if blocks <= 3 * SAMPLED_BLOCKS:
        return range(blocks)
    # Steps of the golden section of the grid leave no long gap however often they wrap around.
    step = round(blocks * 0.618)
    while blocks % step == 0 or any(step % factor == 0 for factor in range(2, math.isqrt(step) + 1)):
        step += 1
    return [(blocks // 2 + index * step) % blocks for index in range(SAMPLED_BLOCKS)]


def count(run: Callable[[], Any]) -> list[LaunchCounts]:
    with simulated_gpu.only_blocks(sample), simulated_gpu.record(costs=True) as log:
        run()
    return [_scaled(launch) for launch in log.launches]


def model(workload: Workload) -> Modelled:
    op, x = getattr(cupool, workload.op), _zeros(workload)
    forward = partial(op, x, **workload.arguments)
    with simulated_gpu.only_blocks(lambda blocks: ()):
        result, pullback = cupool.vjp(op, x, **workload.arguments) if workload.backward else (forward(), None)
    outputs = result if isinstance(result, tuple) else (result,)
    launches = count(partial(pullback, outputs[0]) if pullback else forward)
    return Modelled(workload, compulsory_bytes(workload, x, outputs), launches)


def model_cupy(ours: Modelled) -> Modelled | None:
    """The same work by CuPy's `mean` or `zoom`, where one of them does it."""
    workload, arguments = ours.workload, ours.workload.arguments
    if workload.backward:
        return None
    x = _zeros(workload)
    if workload.op == "global_avg_pool":
        return replace(ours, launches=count(partial(x.mean, axis=tuple(range(2, x.ndim)), keepdims=True)))
    if arguments.get("mode") != "bilinear" or arguments["antialias"]:
        return None
    from cupyx.scipy import ndimage

    shape = (*x.shape[:2], *arguments["size"])
    factors = [shape[axis] / x.shape[axis] for axis in workload.memory_order]
    options = {"order": 1, "mode": "nearest", "grid_mode": not arguments["align_corners"]}
    output = cupy.empty([shape[axis] for axis in workload.memory_order], x.dtype)
    zoom = partial(ndimage.zoom, x.transpose(workload.memory_order), factors, output, **options)
    return replace(ours, launches=count(zoom))


def _zeros(workload: Workload) -> Array:
    stored = cupy.zeros([workload.shape[axis] for axis in workload.memory_order], workload.dtype)
    return stored.transpose(np.argsort(workload.memory_order).tolist())


def _scaled(launch: Any) -> LaunchCounts:
    blocks, threads, costs = math.prod(launch.grid), math.prod(launch.block), launch.costs
    scale = blocks / launch.blocks_run
    moved = [(width, width * number) for side in launch.global_memory for width, number in side.items()]
    counts = LaunchCounts(
        kernel=launch.name,
        blocks=blocks,
        threads=threads,
        shared_bytes=launch.static_shared_bytes + launch.dynamic_shared_bytes,
        traffic_bytes=scale * (costs.sectors_loaded + costs.sectors_stored) * h100.SECTOR_BYTES,
        issue_slots=scale * costs.issue_slots,
        global_lines=scale * costs.global_lines,
        shared_wavefronts=scale * costs.shared_wavefronts,
        bank_conflicts=scale * costs.bank_conflicts,
        share_in_16_bytes=sum(size for width, size in moved if width == 16) / max(sum(size for _, size in moved), 1),
    )
    backend: Any = backend_for(launch.device)
    if not (kernel := backend._device.kernels.get(launch.name)):
        return counts
    used = resources(kernel.code, kernel.expression)
    warps = h100.resident_warps(threads, used.registers, counts.shared_bytes)
    return replace(counts, kernel=kernel.expression, resident_warps=warps, **used._asdict())
