"""The figures of a run, and their geometric means."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Any, NamedTuple

from .targets import LOWEST_SPEEDUP, target_for
from .workloads import Workload

CUPOOL, FLOOR = "cupool", "floor"

# This close to the floor there is little left to gain, whatever the peers take.
NEAR_FLOOR = 1.25


class Timing(NamedTuple):
    seconds: float
    method: str = "clock"
    launch_seconds: float | None = None


@dataclass(frozen=True)
class Result:
    workload: Workload
    timings: dict[str, Timing]  # cupool's, the floor's and each peer's
    left_out: dict[str, str]  # peer -> reason
    moved_bytes: int
    extra_bytes: int  # the peak of a call, beyond its output
    workspace_bytes: int

    @property
    def seconds(self) -> float:
        return self.timings[CUPOOL].seconds

    @property
    def gigabytes_per_second(self) -> float:
        return self.moved_bytes / self.seconds / 1e9

    @property
    def times_floor(self) -> float:
        return self.seconds / self.timings[FLOOR].seconds

    @property
    def speedups(self) -> dict[str, float]:
        """Each peer's time over cupool's."""
        return {name: each.seconds / self.seconds for name, each in self.timings.items() if name not in (CUPOOL, FLOOR)}


@dataclass
class Run:
    """All that was measured on one device."""

    device: str
    setup: dict[str, Any]
    peers: Sequence[str]
    skipped_peers: dict[str, str]  # peer -> reason
    results: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # workload -> reason
    targets_for: str | None = None  # an instruction set, if the run is one that the families' targets are set for


class FamilyMean(NamedTuple):
    family: str
    dtype: str
    direction: str
    layout: str
    cases: int
    speedup: float
    lowest_speedup: float
    cases_near_floor: int
    target: float | None
    holds: bool | None


class OverallMean(NamedTuple):
    cases: int
    speedup: float


def family_means(results: Sequence[Result], targets_for: str | None = None) -> list[FamilyMean]:
    """Speed over each case's best peer. Towards a target, a case near the floor counts as at least that."""
    groups = defaultdict(list)
    for result in results:
        if result.speedups:
            workload = result.workload
            groups[workload.family, workload.dtype, workload.direction, workload.layout].append(result)
    means = []
    for key, members in groups.items():
        speedups = [min(member.speedups.values()) for member in members]
        near_floor = [member.times_floor <= NEAR_FLOOR for member in members]
        target = target_for(members[0].workload, targets_for) if targets_for else None
        holds = None
        if target is not None:
            shares = [max(each / target, near) for each, near in zip(speedups, near_floor, strict=True)]
            holds = geometric_mean(shares) >= 1 and min(speedups) >= LOWEST_SPEEDUP
        figures = len(members), geometric_mean(speedups), min(speedups), sum(near_floor)
        means.append(FamilyMean(*key, *figures, target, holds))
    return means


def means_over_torch(results: Sequence[Result]) -> dict[str, OverallMean]:
    """Speed over eager torch: "forward" and "backward" where there are such cases, and "all"."""
    groups = defaultdict(list)
    for result in results:
        if "torch" in result.speedups:
            groups[result.workload.direction].append(result.speedups["torch"])
    if groups:
        groups["all"] = [speedup for speedups in groups.values() for speedup in speedups]
    return {name: OverallMean(len(speedups), geometric_mean(speedups)) for name, speedups in groups.items()}
