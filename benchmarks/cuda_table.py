"""The rows of the docs' table for a run on a GPU."""

from __future__ import annotations

from collections import defaultdict
from statistics import geometric_mean
from typing import Any

from .report import figure
from .targets import FULL_BANDWIDTH_BYTES, share_of_copy_for

_PEERS = ("torch", "torch.compile")


def rows_of(run: dict[str, Any]) -> list[list[str]]:
    groups = defaultdict(list)
    for case in run["cases"]:
        groups[case["family"], case["dtype"], case["direction"]].append(case)
    peers = [peer for peer in _PEERS if any(peer in case["speedups"] for case in run["cases"])]
    rows = [["Family", "Cases", *peers, "Share of a copy"]]
    for (family, dtype, direction), cases in groups.items():
        speedups = ([case["speedups"][peer] for case in cases if peer in case["speedups"]] for peer in peers)
        shares = [1 / case["times_floor"] for case in cases if case["moved_bytes"] > FULL_BANDWIDTH_BYTES]
        label = f"{family}, {dtype}, {direction}"
        rows.append([label, str(len(cases)), *map(_speed, speedups), _share(shares, share_of_copy_for(family, dtype))])
    return rows


def _speed(speedups: list[float]) -> str:
    return f"{figure(geometric_mean(speedups))} ({figure(min(speedups))})" if speedups else "n/a"


def _share(shares: list[float], target: float) -> str:
    if not shares:
        return "n/a"
    span = " to ".join(dict.fromkeys(f"{share:.2f}" for share in (min(shares), max(shares))))
    return span if min(shares) >= target else f"{span}, short of {target:.2f}"
