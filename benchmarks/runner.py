"""Check, then time, one workload on one device."""

from __future__ import annotations

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np

from .devices import Device
from .peers import Peer
from .problem import Call, Problem
from .reference import Reference
from .results import CUPOOL, FLOOR, Result, Timing
from .timing import interleave
from .workloads import Workload

# A case holds its arrays, the floor's and a peer's at once. Past the memory it would be killed, and the run with it.
_COPIES_HELD = 4
# The check holds several float64 arrays of two images or more.
_CHECK_BYTES_PER_ELEMENT = 48


class CaseFailed(Exception):
    """The workload gets no time. The message is for the user."""


@dataclass
class Case:
    """A problem, and the calls that are known to compute it."""

    problem: Problem
    reference: Reference
    call: Call
    peer_calls: dict[str, list[Call]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # peer -> reason


def prepare(workload: Workload, device: Device) -> Case:
    """Set up and check cupool and every peer that has an operation for the workload."""
    device.release_caches()
    _check_memory(workload, device)
    problem = Problem(workload, device.upload)
    case = Case(problem, Reference(problem, device.download), problem.cupool_call())
    if difference := case.reference.strict_difference(case.call.run()):
        raise CaseFailed(f"cupool's result differs from float64: {difference}")
    for peer in device.peers:
        _add_peer(case, peer, device.threads)
    return case


def measure(
    workload: Workload, device: Device, seconds: float, alone: AbstractContextManager[None] | None = None
) -> Result:
    """All timing is done inside `alone`."""
    case = prepare(workload, device)
    reference = case.reference
    extra_bytes = max(0, device.peak_bytes(case.call) - reference.written_bytes)

    floor_calls = list(device.floor_forms(reference.read_bytes, reference.written_bytes))
    contenders = {CUPOOL: [case.call], FLOOR: floor_calls, **case.peer_calls}
    entries = [(name, call) for name, calls in contenders.items() for call in calls]
    timers = [device.timer(call, reference.moved_bytes) for _, call in entries]

    timings: dict[str, Timing] = {}
    with alone or nullcontext():
        for (name, call), time in zip(entries, interleave(timers, seconds), strict=True):
            if name not in timings or time < timings[name].seconds:
                launch = device.launch_seconds(call) if name in (CUPOOL, "torch") else None
                timings[name] = Timing(time, device.method(call, reference.moved_bytes), launch)
    return Result(
        workload, timings, case.left_out, reference.moved_bytes, extra_bytes, case.problem.plan.workspace_size
    )


def attempt(
    workload: Workload, device: Device, seconds: float, alone: AbstractContextManager[None] | None = None
) -> Result | str:
    """The result, or why there is none: one case must not lose the figures of the others. Shows the progress."""
    outcome: Result | str
    try:
        outcome = measure(workload, device, seconds, alone)
    except Exception as error:
        outcome = describe_error(error)
    if isinstance(outcome, str):
        shown = f"FAILED: {outcome}"
    else:
        shown = ", ".join(f"{name} {timing.seconds * 1e3:.4g} ms" for name, timing in outcome.timings.items())
    sys.stderr.write(f"{device.name}: {workload.name}: {shown}\n")  # in one piece, as processes share the stream
    return outcome


def describe_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, CaseFailed) else f"raised {type(error).__name__}: {first_line}"


def _add_peer(case: Case, peer: Peer, threads: int) -> None:
    calls, reason = [], None
    try:
        for call in peer.forms(case.problem, threads):
            if difference := case.reference.loose_difference(call.to_array(call.run())):
                reason = f"computes something else: {difference}"
            else:
                calls.append(call)
    except Exception as error:  # each library has its own exceptions for a dtype or a shape that it lacks
        reason = describe_error(error)
    if calls:
        case.peer_calls[peer.name] = calls
    elif reason:
        case.left_out[peer.name] = reason


def _check_memory(workload: Workload, device: Device) -> None:
    batch, channels, *sizes = workload.shape
    image_elements = channels * (math.prod(sizes) + math.prod(workload.arguments.get("size", ())))
    array_bytes = batch * image_elements * np.dtype(workload.dtype).itemsize
    needed = _COPIES_HELD * array_bytes + min(batch, 2) * image_elements * _CHECK_BYTES_PER_ELEMENT
    available = device.memory_bytes()
    if available is not None and needed > available:
        raise CaseFailed(f"needs about {needed / 1e9:.1f} GB of memory, and the device has {available / 1e9:.1f} GB")
