"""Segmentations: a map of labels to a new grid, and a network's scores to labels on the scan's grid."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from .workload import Workload, on_any_axes


def labels(device: str) -> Iterator[Workload]:
    factor = 4 if device == "cuda" else 1  # for arrays that outgrow a GPU's cache
    for family, old, new in ("vote", 48, 72), ("vote", 72, 48), ("antialiased vote", 72, 48):
        shape, size = (1, 1, *[factor * old] * 3), (factor * new,) * 3
        vote = on_any_axes(family, "resize_labels", shape, size=size, antialias=family != "vote")
        for patch, kind in (1, "noise"), (8, "cubes"):
            for count in 50, 10**6:
                yield replace(vote, detail=f"{count} labels as {kind}", dtype="int32", labels=(count, patch))
    for sizes in ((64, 64, 64), (128, 128, 128)), ((40, 96, 96), (101, 137, 137)):
        old_sizes, new_sizes = ((factor * depth, *rest) for depth, *rest in sizes)
        yield on_any_axes("argmax", "resize_argmax", (1, 32, *old_sizes), size=new_sizes, class_axis=1, antialias=False)
