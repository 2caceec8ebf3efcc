"""Count what a workload's launches do on the simulated GPU, at full size but on a sample of their blocks."""

import math
from functools import partial
from typing import NamedTuple

import cupy
import numpy as np

import cupool
from cupool._backends import backend_for
from cupool._backends.cuda.runtime.device import Kernel

import simulated_gpu

# A multiple of every small number, so that each place in a short row of tiles is sampled equally often.
SAMPLED_BLOCKS = 24
_WARP_SIZE = 32


class Counts(NamedTuple):
    """One launch, scaled up from its sample."""

    kernel: Kernel
    blocks: int
    instructions: float  # of single threads; a warp's counts for all its lanes, idle or not
    barriers: int
    loaded: dict  # bytes of global memory, by the width of the access
    stored: dict


def sample(blocks):
    """Blocks spread evenly over the grid. A prime distance between them falls in step with no pattern of tiles."""
    if blocks <= 2 * SAMPLED_BLOCKS:
        return range(blocks)
    # Steps of the golden section of the grid leave no long gap however often they wrap around.
    step = round(blocks * 0.618)
    while blocks % step == 0 or any(step % factor == 0 for factor in range(2, math.isqrt(step) + 1)):
        step += 1
    return [(blocks // 2 + index * step) % blocks for index in range(SAMPLED_BLOCKS)]


def count(workload):
    """The counts of a workload's launches, and the arrays that its call takes and gives."""
    op, x = getattr(cupool, workload.op), _zeros(workload, workload.shape)
    run = partial(op, x, **workload.arguments)
    with simulated_gpu.only_blocks(lambda blocks: ()):
        result, pullback = cupool.vjp(op, x, **workload.arguments) if workload.backward else (run(), None)
    outputs = result if isinstance(result, tuple) else (result,)
    if pullback:
        run = partial(pullback, _zeros(workload, outputs[0].shape))
    with simulated_gpu.only_blocks(sample), simulated_gpu.record(costs=True) as log:
        run()
    return [_scaled(launch) for launch in log.launches], (x, *outputs)


def _zeros(workload, shape):
    stored = cupy.zeros([shape[axis] for axis in workload.memory_order], workload.dtype)
    return stored.transpose(np.argsort(workload.memory_order).tolist())


def _scaled(launch):
    blocks = math.prod(launch.grid)
    scale = blocks / launch.blocks_run
    moved = [{width: scale * width * number for width, number in side.items()} for side in launch.global_memory]
    kernel = backend_for(launch.device)._device.kernels[launch.name]
    return Counts(kernel, blocks, scale * launch.costs.issue_slots * _WARP_SIZE, launch.barriers, *moved)
