"""The figures of a run, and their geometric means."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any, NamedTuple

from .workloads import Workload

#: The roofline is the time to move a workload's bytes and compute nothing.
CUPOOL, ROOFLINE = "cupool", "roofline"


class Timing(NamedTuple):
    seconds: float
    method: str = "clock"
    launch_seconds: float | None = None


@dataclass(frozen=True)
class Result:
    workload: Workload
    timings: dict[str, Timing]  # cupool's, the roofline's and each peer's
    twins: dict[str, float]  # the seconds of cupool's other ways to the same result
    left_out: dict[str, str]  # peer or twin -> reason
    moved_bytes: int
    extra_bytes: int  # the peak of the first call, beyond its output

    @property
    def seconds(self) -> float:
        return self.timings[CUPOOL].seconds

    @property
    def times_roofline(self) -> float:
        return self.seconds / self.timings[ROOFLINE].seconds

    @property
    def speedups(self) -> dict[str, float]:
        """Each peer's time over cupool's."""
        peers = [name for name in self.timings if name not in (CUPOOL, ROOFLINE)]
        return {name: self.timings[name].seconds / self.seconds for name in peers}

    def as_json(self) -> dict[str, Any]:
        timings = {name: timing._asdict() for name, timing in self.timings.items()}
        return {"name": self.workload.name, **asdict(self), "timings": timings, "speedups": self.speedups}

    @classmethod
    def from_json(cls, case: dict[str, Any]) -> Result:
        timings = {name: Timing(**timing) for name, timing in case["timings"].items()}
        others = (case[name] for name in ("twins", "left_out", "moved_bytes", "extra_bytes"))
        return cls(Workload(**case["workload"]), timings, *others)


class Comparison(NamedTuple):
    """The time of something that is no workload, such as a tiny call or a network, beside that of something else."""

    name: str
    seconds: float
    against: str
    its_seconds: float


@dataclass
class Run:
    """All that was measured on one device."""

    device: str
    setup: dict[str, Any]
    skipped_peers: dict[str, str]  # peer -> reason
    results: list[Result] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # name -> reason

    def add(self, name: str, outcome: Result | Sequence[Comparison] | str) -> None:
        if isinstance(outcome, str):
            self.failures[name] = outcome
        elif isinstance(outcome, Result):
            self.results.append(outcome)
        else:
            self.comparisons += outcome

    def as_json(self) -> dict[str, Any]:
        results, comparisons = [each.as_json() for each in self.results], [each._asdict() for each in self.comparisons]
        return {**vars(self), "results": results, "comparisons": comparisons}

    @classmethod
    def from_json(cls, run: dict[str, Any]) -> Run:
        results = list(map(Result.from_json, run["results"]))
        return cls(**{**run, "results": results, "comparisons": [Comparison(**each) for each in run["comparisons"]]})


class FamilyMean(NamedTuple):
    family: str
    dtype: str
    direction: str
    layout: str
    cases: int
    speedup: float
    lowest_speedup: float
    times_roofline: float


def family_means(results: Sequence[Result]) -> list[FamilyMean]:
    """Speed over each case's best peer."""
    groups = defaultdict(list)
    for result in results:
        if result.speedups:
            workload = result.workload
            groups[workload.family, workload.dtype, workload.direction, workload.layout].append(result)
    means = []
    for key, members in groups.items():
        speedups = [min(member.speedups.values()) for member in members]
        times_roofline = geometric_mean(member.times_roofline for member in members)
        means.append(FamilyMean(*key, len(members), geometric_mean(speedups), min(speedups), times_roofline))
    return means
