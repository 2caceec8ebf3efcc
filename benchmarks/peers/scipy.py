"""SciPy: the filters and `zoom` of `ndimage`, and `signal.resample_poly`. It has no threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage, signal

from ..problem import Array, Call, Problem
from .shapes import kept_of_filter

_LANCZOS_RADII = {"lanczos3": 3, "lanczos5": 5}


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload, window, sampling = problem.workload, problem.workload.window, problem.workload.sampling
    if workload.backward or workload.dtype in ("float16", "bfloat16"):
        return
    if window and (kept := kept_of_filter(workload)):
        x, size = problem.as_stored(problem.x), problem.stored_shape((1, 1, *window.size))
        filter = ndimage.maximum_filter if workload.operation == "max" else ndimage.uniform_filter
        run = partial(filter, x, size, mode="nearest" if workload.operation == "max" else "constant")
        yield Call(run, lambda result: problem.from_stored(result)[(..., *kept)])
    if not sampling or workload.op != "resize" or workload.shape[:2] != (1, 1):
        return
    n, m = workload.shape[-1], problem.output_shape[-1]
    if sampling.filter == "linear" and not sampling.antialias:
        factors = np.divide(problem.output_shape[2:], workload.shape[2:])
        run = partial(ndimage.zoom, problem.x[0, 0], factors, order=1, mode="nearest")
        yield Call(partial(run, grid_mode=not sampling.align_corners), lambda volume: volume[None, None])
    elif workload.rank == 1 and sampling.filter in _LANCZOS_RADII and sampling.antialias and n % m == 0:
        yield _decimation(problem.x[0, 0], n // m, _LANCZOS_RADII[sampling.filter])


def _decimation(x: Array, ratio: int, radius: int) -> Call:
    """SciPy pads with zeros, so the outputs near the ends are renormalised outside the clock."""
    # Output i is centred on input i * ratio, so the taps are shifted to the middle of its share.
    reach = (radius + 1) * ratio
    distances = (np.arange(reach, -reach - 1, -1) - (ratio - 1) / 2) / ratio
    taps = np.where(np.abs(distances) < radius, np.sinc(distances) * np.sinc(distances / radius), 0)
    run = partial(signal.resample_poly, up=1, down=ratio, window=(taps / taps.sum()).astype(np.float32))
    return Call(partial(run, x), lambda y: (y / run(np.ones_like(x)))[None, None])
