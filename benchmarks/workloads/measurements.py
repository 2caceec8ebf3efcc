"""Scans and rasters: splines with a border, and means that leave out gaps, each beside the plain mean."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from .workload import Workload, on_any_axes


def measurements(device: str) -> Iterator[Workload]:
    factor = 2 if device == "cuda" else 1  # for arrays that outgrow a GPU's cache
    for sizes in ((64, 128, 128), (96, 160, 160)), ((96, 192, 192), (64, 128, 128)):
        old, new = (tuple(factor * side for side in each) for each in sizes)
        options = {"filter": "spline3", "antialias": False, "border": "reflect"}
        yield on_any_axes("cubic spline", "resize", (1, 1, *old), size=new, **options)
    for window in 2, 4, 10:
        mean = on_any_axes("raster mean", "avg_pool", (1, 1, 3600 * factor, 7200), window=window)
        yield replace(mean, detail=f"{window}")
        yield replace(mean, detail=f"{window} nodata", arguments=mean.arguments | {"nodata": math.nan})
