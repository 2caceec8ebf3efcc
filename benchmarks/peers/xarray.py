"""xarray's `coarsen`, whose mean leaves out NaNs. It has no threads."""

from __future__ import annotations

from collections.abc import Iterator

import xarray

from ..problem import Call, Problem
from .shapes import whole_windows


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    if "nodata" in problem.workload.arguments and (window := whole_windows(problem.workload)):
        raster = xarray.DataArray(problem.x)
        blocks = raster.coarsen(dict(zip(raster.dims[2:], window, strict=True)))
        yield Call(blocks.mean, lambda result: result.values)
