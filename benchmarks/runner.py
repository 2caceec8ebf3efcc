"""Check, then time, one workload on one device."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from cupool._engine.cache import cache

from .devices import Device
from .label_reference import LabelReference
from .peers import Peer
from .problem import Call, Problem
from .reference import Reference
from .results import CUPOOL, ROOFLINE, Result, Timing
from .timing import interleave
from .worker import describe_error
from .workloads import Workload

#: From a problem to other calls of cupool that compute it, each with a name. Of equal names the fastest counts.
Twins = Callable[[Problem], Iterable[tuple[str, Call]]]

# A case holds its arrays, the roofline's and a peer's at once. Past the memory it would be killed, and the run with it.
_COPIES_HELD = 4
# In a hurry, a peer is not timed if its check took this many times as long as another peer's, and a noticeable time.
_HOPELESS, _NOTICEABLE_SECONDS = 4, 0.05
# A few turns leave much to chance on a shared machine, so a call that seems slower than a peer, or than a twin by this
# factor, is timed again for so many times as long.
_DOUBTFUL_OVER_TWIN, _SECOND_LOOK = 1.25, 10


class WrongResult(Exception):
    """The workload gets no time."""


@dataclass
class Case:
    """A problem, and the calls that are known to compute it."""

    problem: Problem
    reference: Reference | LabelReference
    call: Call
    first_peak_bytes: int
    peer_calls: dict[str, list[Call]] = field(default_factory=dict)
    twin_calls: dict[str, list[Call]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # peer or twin -> reason


def needed_bytes(workload: Workload) -> int:
    return _COPIES_HELD * workload.nbytes


def prepare(workload: Workload, device: Device, twins: Twins | None = None, in_a_hurry: bool = False) -> Case:
    """Set up and check cupool, its twins, and every peer that has an operation for the workload."""
    device.release_caches()
    if (available := device.memory_bytes()) and (needed := needed_bytes(workload)) > available:
        raise MemoryError(f"needs about {needed / 1e9:.1f} GB of memory, and the device has {available / 1e9:.1f} GB")
    problem = Problem(workload, device.upload)
    reference = (LabelReference if workload.operation == "labels" else Reference)(problem, device.download)
    call, results = problem.cupool_call(), []
    case = Case(problem, reference, call, device.peak_bytes(Call(lambda: results.append(call.run()))))
    if difference := reference.strict_difference(call.to_array(results.pop())):
        raise WrongResult(f"cupool's result differs from float64: {difference}")
    checks = [(peer.name, *each) for peer in device.peers for each in _checked_forms(case, peer, device.threads)]
    shortest = min((seconds for _, _, seconds in checks), default=math.inf)
    for name, form, seconds in checks:
        if not in_a_hurry or seconds <= max(_HOPELESS * shortest, _NOTICEABLE_SECONDS):
            case.peer_calls.setdefault(name, []).append(form)
            case.left_out.pop(name, None)
    for name, twin in twins(problem) if twins else ():
        if difference := reference.strict_difference(twin.to_array(twin.run())):
            case.left_out[name] = f"computes something else: {difference}"
        else:
            case.twin_calls.setdefault(name, []).append(twin)
    if workload.is_first_call:
        case.call = _both(Call(cache.clear), call)
    if workload.alternates_with:
        other = prepare(workload.alternates_with, device)
        case.call, case.twin_calls = _both(other.call, call), {}
        names = [name for name in case.peer_calls if name in other.peer_calls]
        case.peer_calls = {name: [_both(case.peer_calls[name][0], other.peer_calls[name][0])] for name in names}
    return case


def ready(
    workload: Workload, device: Device, twins: Twins | None = None, in_a_hurry: bool = False
) -> Callable[[float], Result]:
    """Do all that may happen while other processes work. What is returned does the timing, for so many seconds."""
    case = prepare(workload, device, twins, in_a_hurry)
    reference = case.reference
    rooflines = list(device.roofline_forms(reference.read_bytes, reference.written_bytes))
    contenders = {CUPOOL: [case.call], ROOFLINE: rooflines, **case.peer_calls, **case.twin_calls}
    entries = [(name, call) for name, calls in contenders.items() for call in calls]
    timers = [device.timer(call, reference.moved_bytes) for _, call in entries]

    def seems_slow(times: list[float]) -> bool:
        margins = dict.fromkeys(case.peer_calls, 1.0) | dict.fromkeys(case.twin_calls, _DOUBTFUL_OVER_TWIN)
        rivals = zip(entries, times, strict=True)
        return any(times[0] > margins[name] * each for (name, _), each in rivals if name in margins)

    def measure(seconds: float) -> Result:
        timings: dict[str, Timing] = {}
        times = interleave(timers, seconds, min, 3) if in_a_hurry else interleave(timers, seconds)
        if in_a_hurry and seems_slow(times):
            times = interleave(timers, _SECOND_LOOK * seconds, min, _SECOND_LOOK)
        for (name, call), each in zip(entries, times, strict=True):
            if name not in timings or each < timings[name].seconds:
                launch = device.launch_seconds(call) if name in (CUPOOL, "torch") else None
                timings[name] = Timing(each, device.method(call, reference.moved_bytes), launch)
        twin_seconds = {name: timings.pop(name).seconds for name in case.twin_calls}
        extra_bytes = max(0, case.first_peak_bytes - reference.written_bytes)
        return Result(workload, timings, twin_seconds, case.left_out, reference.moved_bytes, extra_bytes)

    return measure


def attempt(
    workload: Workload, device: Device, seconds: float, twins: Twins | None = None, in_a_hurry: bool = False
) -> Result | str:
    """The result, or why there is none: one case must not lose the figures of the others. Shows the progress."""
    try:
        result = ready(workload, device, twins, in_a_hurry)(seconds)
    except Exception as error:
        print(f"{device.name}: {workload.name}: FAILED: {describe_error(error)}", file=sys.stderr)
        return describe_error(error)
    times = {name: timing.seconds for name, timing in result.timings.items()} | result.twins
    shown = ", ".join(f"{name} {seconds * 1e3:.4g} ms" for name, seconds in times.items())
    print(f"{device.name}: {workload.name}: {shown}", file=sys.stderr)
    return result


def _checked_forms(case: Case, peer: Peer, threads: int) -> list[tuple[Call, float]]:
    """The peer's calls that give the right result, each with the time that it took."""
    forms = []
    try:
        for call in peer.forms(case.problem, threads):
            start = time.perf_counter()
            result, seconds = call.run(), time.perf_counter() - start
            if difference := case.reference.loose_difference(call.to_array(result)):
                case.left_out[peer.name] = f"computes something else: {difference}"
            else:
                forms.append((call, seconds))
    except Exception as error:  # each library has its own exceptions for a dtype or a shape that it lacks
        case.left_out[peer.name] = f"raised {describe_error(error)}"
    return forms


def _both(first: Call, second: Call) -> Call:
    return replace(second, run=lambda: (first.run(), second.run())[1])
