"""Time this checkout of cupool and another in turns, on the same arrays, through the public functions alone."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from .allocator import keep_freed_memory
from .checkout import Checkout
from .problem import Array, Problem
from .report import figure, table
from .timing import Timer, host_timer, interleave
from .workloads import Workload

_COMPARED_ELEMENTS = 4096
# Two right results are at most this share of the largest value apart, and integers at most 1.
_TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-9}


def compare(other: Path, workloads: Sequence[Workload], seconds: float) -> int:
    """Print each family's time over the other checkout's. Return 1 if the two give different results."""
    keep_freed_memory()
    checkouts = Checkout(), Checkout(other)
    ratios, failures = defaultdict(list), []
    for workload in workloads:
        problem = Problem(workload, np.asarray)
        own_sample, own_timer = _sample_and_timer(checkouts[0], problem)
        try:
            other_sample, other_timer = _sample_and_timer(checkouts[1], problem)
        except (AttributeError, TypeError) as error:  # an older checkout lacks the function or an argument
            print(f"{workload.name}: left out, since the other checkout says: {error}", file=sys.stderr)
            continue
        share = _TOLERANCES.get(own_sample.dtype.name)
        ours, theirs = own_sample.astype(np.float64), other_sample.astype(np.float64)
        if not np.abs(ours - theirs).max() <= (share * np.abs(theirs).max() if share else 1):
            failures.append(f"FAILED {workload.name}: the two checkouts give different results")
            continue
        here, there = interleave([own_timer, other_timer], seconds, min)
        ratios[workload.family, workload.dtype, workload.direction, workload.layout].append(here / there)
        print(f"{workload.name}: {figure(here * 1e3)} ms, {here / there:.3f} of the other's", file=sys.stderr)

    rows = [["family", "dtype", "direction", "layout", "cases", "mean", "highest"]]
    for family, each in sorted(ratios.items(), key=lambda item: -geometric_mean(item[1])):
        rows.append([*family, str(len(each)), f"{geometric_mean(each):.3f}", f"{max(each):.3f}"])
    if every := [ratio for each in ratios.values() for ratio in each]:
        rows.append(["all", "", "", "", str(len(every)), f"{geometric_mean(every):.3f}", f"{max(every):.3f}"])
    print(
        f"This checkout's time over that of {other}, by the fastest turn of each:", table(rows, 4), *failures, sep="\n"
    )
    return 1 if failures else 0


def _sample_and_timer(checkout: Checkout, problem: Problem) -> tuple[Array, Timer]:
    with checkout.entered(), checkout.cupool.cpu_backend("native"):
        checkout.cupool.set_num_threads(1)
        call = problem.cupool_call(checkout.cupool)
        sample = _sample(call.to_array(call.run()))
    # The thread's own clock stands still while another program has the core.
    return sample, checkout.inside(host_timer(call.run, time.thread_time))


def _sample(result: Any) -> Array:
    """Elements from all over a result."""
    values = result[0] if isinstance(result, tuple) else result
    return values[np.unravel_index(np.linspace(0, values.size - 1, _COMPARED_ELEMENTS).astype(int), values.shape)]
