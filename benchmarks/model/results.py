"""Counts, the times that the model makes of them, and the targets."""

from __future__ import annotations

from dataclasses import dataclass

from ..targets import FULL_BANDWIDTH_BYTES
from ..workloads import Workload
from . import h100

# Smaller workloads take about as long as a launch, so they have no target.
_TARGETS_FROM_BYTES = 4_000_000
_FEWEST_BLOCKS = 2 * h100.MULTIPROCESSORS
_FEWEST_WARPS = 32


@dataclass(frozen=True)
class LaunchCounts:
    """One launch, scaled up from its sample of blocks. The last four are known only of cupool's kernels."""

    kernel: str
    blocks: int
    threads: int
    shared_bytes: int
    traffic_bytes: float
    issue_slots: float
    global_lines: float
    shared_wavefronts: float
    bank_conflicts: float
    share_in_16_bytes: float  # of the bytes that threads move to and from global memory
    registers: int | None = None
    spilled_bytes: int | None = None
    local_bytes: int | None = None
    resident_warps: int | None = None


def seconds(launches: list[LaunchCounts]) -> dict[str, float]:
    """The time that each of three limits alone would set."""
    requests = sum(launch.global_lines + launch.shared_wavefronts for launch in launches)
    return {
        "traffic": sum(launch.traffic_bytes for launch in launches) / h100.BYTES_PER_SECOND,
        "issue": sum(launch.issue_slots for launch in launches) / h100.ISSUE_SLOTS_PER_SECOND,
        "load and store": requests / h100.REQUESTS_PER_SECOND,
    }


@dataclass(frozen=True)
class Modelled:
    workload: Workload
    compulsory_bytes: int
    launches: list[LaunchCounts]

    @property
    def efficiencies(self) -> dict[str, float]:
        """Under each limit alone."""
        ideal = self.compulsory_bytes / h100.BYTES_PER_SECOND
        return {limit: ideal / time for limit, time in seconds(self.launches).items()}

    @property
    def efficiency(self) -> float:
        return min(self.efficiencies.values())

    @property
    def main_launch(self) -> LaunchCounts:
        return max(self.launches, key=lambda launch: max(seconds([launch]).values()))

    @property
    def target(self) -> float | None:
        if self.compulsory_bytes <= _TARGETS_FROM_BYTES:
            return None
        if self.workload.dtype == "uint8":
            return 0.5
        if self.workload.family == "antialias":
            return 0.65 if self.compulsory_bytes > FULL_BANDWIDTH_BYTES else 0.5
        return 0.95 if self.workload.family == "global" else 0.85

    @property
    def misses(self) -> list[str]:
        """Each way in which the workload falls short. No kernel may use local memory, whatever its size."""
        main = self.main_launch
        missed = {"local memory": any(launch.spilled_bytes or launch.local_bytes for launch in self.launches)}
        if self.target:
            missed["efficiency"] = self.efficiency < self.target
            missed["blocks"] = main.blocks < _FEWEST_BLOCKS
            missed["warps"] = (main.resident_warps or 0) < _FEWEST_WARPS
        return [name for name, is_missed in missed.items() if is_missed]
