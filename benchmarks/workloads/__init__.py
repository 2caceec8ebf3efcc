"""What is timed, as data. A suite is a named list of workloads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from .cliffs import cliffs
from .images import images
from .labels import labels
from .measurements import measurements
from .standard import kernelbench, standard
from .sweep import sweep
from .workload import MODES, Shape, Workload, resize

__all__ = ["MODES", "SUITES", "Shape", "Workload", "matching", "resize", "select"]

#: Each gives the workloads for "cpu" or "cuda".
SUITES: dict[str, Callable[[str], Iterable[Workload]]] = {
    "standard": standard,
    "images": images,
    "measurements": measurements,
    "labels": labels,
    "sweep": sweep,
    "cliffs": cliffs,
    "kernelbench": kernelbench,
}


def select(
    device: str,
    words: Sequence[str] = (),
    *,
    suite: str = "standard",
    backward: bool = False,
    mode: str | None = None,
    size: Shape | None = None,
) -> list[Workload]:
    """The workloads whose names hold all of `words`. `mode` and `size` replace those of each 2-D `interpolate`."""
    changed = (_changed(each, mode, size) for each in SUITES[suite](device) if backward or not each.backward)
    return matching({each.name: each for each in changed}.values(), words)  # a mode or a size can make several equal


def matching(workloads: Iterable[Workload], words: Sequence[str]) -> list[Workload]:
    return [workload for workload in workloads if all(word in workload.name for word in words)]


def _changed(workload: Workload, mode: str | None, size: Shape | None) -> Workload:
    if workload.op != "interpolate" or workload.rank != 2 or not (mode or size):
        return workload
    given = workload.arguments
    changed = resize(workload.shape, **{**given, "mode": mode or given["mode"], "size": size or given["size"]})
    return replace(workload, family=changed.family, arguments=changed.arguments)
