"""SciPy's `ndimage.zoom`, which is how volumes are usually resampled. It has no threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from scipy import ndimage

from ..problem import Call, Problem


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload = problem.workload
    if workload.op != "resize" or workload.backward or workload.shape[:2] != (1, 1):
        return
    factors = [m / n for n, m in zip(workload.shape[2:], problem.output_shape[2:], strict=True)]
    zoom = partial(ndimage.zoom, problem.x[0, 0], factors, order=1, mode="nearest", grid_mode=True)
    yield Call(zoom, lambda volume: volume[None, None])
