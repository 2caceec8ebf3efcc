"""Shapes near the workloads', on which a kernel that was tuned to round numbers would fall behind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..workloads import Shape, Workload

_CHANNELS = (3, 20, 96)


def neighbours(workloads: Sequence[Workload]) -> list[Workload]:
    """Each workload with the next odd width, with each of a few channel counts, and with a batch of 1."""
    given = {workload.name for workload in workloads}
    by_name = {near.name: near for workload in workloads for near in _near(workload)}
    return [workload for name, workload in by_name.items() if name not in given]


def _near(workload: Workload) -> Iterator[Workload]:
    batch, channels, *sizes = workload.shape
    arguments = dict(workload.arguments)
    if "size" in arguments:
        arguments["size"] = _odd_width(arguments["size"])
    yield replace(workload, shape=_odd_width(workload.shape), arguments=arguments)
    counts = _CHANNELS[:1] if workload.family == "volume" else _CHANNELS  # more would not fit in memory
    for shape in [*((batch, count, *sizes) for count in counts), (1, channels, *sizes)]:
        yield replace(workload, shape=shape)


def _odd_width(shape: Shape) -> Shape:
    return (*shape[:-1], (shape[-1] + 1) | 1)
