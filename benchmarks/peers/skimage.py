"""scikit-image's `resize`, which has no threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from skimage.transform import resize

from ..problem import Call, Problem


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    workload, sampling = problem.workload, problem.workload.sampling
    if sampling and sampling.filter == "spline3" and not sampling.antialias and workload.shape[:2] == (1, 1):
        options = {"order": 3, "mode": workload.arguments["border"], "clip": False, "anti_aliasing": False}
        run = partial(resize, problem.x[0, 0], problem.output_shape[2:], **options)
        yield Call(run, lambda volume: volume[None, None])
