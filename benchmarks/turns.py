"""Several processes that prepare their cases side by side, and time them one at a time.

On a GPU, compiling a case and checking it can take far longer than timing it.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from .devices import Device
from .results import Result
from .runner import attempt
from .workloads import Workload


class _Turns:
    """A process's place in the rounds. In each, all processes prepare, and then each times while the others wait."""

    def __init__(self, barrier: Any, lock: Any) -> None:
        self._barrier, self._lock = barrier, lock
        self.taken = 0

    @contextmanager
    def alone(self) -> Iterator[None]:
        self.taken += 1
        self._barrier.wait()
        try:
            with self._lock:
                yield
        finally:
            self._barrier.wait()

    def catch_up(self, rounds: int) -> None:
        """For a process that had nothing to time."""
        while self.taken < rounds:
            with self.alone():
                pass


_turns: _Turns  # of a worker


def attempt_in_turns(
    workloads: Sequence[Workload], open_device: Callable[[], Device], seconds: float, jobs: int
) -> list[Result | str]:
    """What `attempt` gives for each workload."""
    jobs, context = min(jobs, len(workloads)), multiprocessing.get_context("spawn")
    rounds = -(-len(workloads) // jobs)
    with ProcessPoolExecutor(jobs, context, _join, (context.Barrier(jobs), context.Lock())) as pool:
        shares = [pool.submit(_work, workloads[job::jobs], open_device, seconds, rounds) for job in range(jobs)]
        return [shares[number % jobs].result()[number // jobs] for number in range(len(workloads))]


def _join(barrier: Any, lock: Any) -> None:
    global _turns
    _turns = _Turns(barrier, lock)


def _work(
    workloads: Sequence[Workload], open_device: Callable[[], Device], seconds: float, rounds: int
) -> list[Result | str]:
    outcomes = []
    try:
        device = open_device()
        with device.active():
            for workload in workloads:
                outcomes.append(attempt(workload, device, seconds, _turns.alone()))
                _turns.catch_up(len(outcomes))
    finally:
        _turns.catch_up(rounds)
    return outcomes
