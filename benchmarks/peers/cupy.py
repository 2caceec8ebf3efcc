"""CuPy's own routines: `mean`, and `cupyx.scipy.ndimage`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from cupyx.scipy import ndimage

from ..problem import Array, Call, Problem
from .shapes import whole_windows


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload, window, sampling = problem.workload, problem.workload.window, problem.workload.sampling
    if workload.backward:
        return
    if workload.op == "global_avg_pool":
        yield Call(partial(problem.x.mean, axis=tuple(range(2, len(workload.shape))), keepdims=True))
    elif workload.rank != 2:
        return
    elif (ratios := whole_windows(workload)) and workload.dtype != "uint8":
        batch, channels, height, width = problem.output_shape
        windows = problem.x.reshape(batch, channels, height, ratios[0], width, ratios[1])
        yield Call(partial(windows.mean, axis=(3, 5)))
    elif window and workload.operation == "mean" and window.size[0] == 2 * window.padding[0] + 1:
        if workload.dtype != "float16":  # for which its kernel does not compile
            yield _strided_box_filter(problem)
    elif sampling and sampling.filter == "linear" and not sampling.antialias:
        yield _zoom(problem)


def _strided_box_filter(problem: Problem) -> Call:
    window, stride = problem.workload.arguments["kernel_size"], problem.workload.arguments["stride"]
    x, size = problem.as_stored(problem.x), problem.stored_shape((1, 1, window, window))
    kept = tuple(slice(None, None, step) for step in problem.stored_shape((1, 1, stride, stride)))

    def run() -> Array:
        return ndimage.uniform_filter(x, size, mode="constant")[kept].copy()

    return Call(run, problem.from_stored, captured_by=None)


def _zoom(problem: Problem) -> Call:
    x = problem.as_stored(problem.x)
    factors = [m / n for n, m in zip(x.shape, problem.stored_shape(problem.output_shape), strict=True)]
    from_edges = not problem.workload.arguments["align_corners"]
    run = partial(ndimage.zoom, x, factors, order=1, mode="nearest", grid_mode=from_edges)
    return Call(run, problem.from_stored, captured_by=None)  # it uploads its factors at every call
