"""Interleaving: time several calls in turns, so that a change in the machine's speed reaches all of them alike."""

from __future__ import annotations

import gc
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Timer = Callable[[int], float]  # from a number of repeats to the seconds for each

# A turn is long enough to hide the clock's cost, and the cold caches that the turn before it leaves.
_TURN_SECONDS = 0.01
_LONG_SECONDS = 0.1


def host_timer(run: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> Timer:
    def timer(repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            run()
        return (clock() - start) / repeats

    return timer


def interleave(
    timers: Sequence[Timer],
    seconds: float,
    summary: Callable[[list[float]], float] = statistics.median,
    fewest_rounds: int = 5,
) -> list[float]:
    """The `summary` of each timer over rounds that go on for about `seconds` in all."""
    turn = min(_TURN_SECONDS, seconds / (fewest_rounds * len(timers)))
    # A first call may be a slow one, so a short call is measured twice.
    repeats = [1 if timer(1) > _LONG_SECONDS else math.ceil(turn / max(timer(1), 1e-7)) for timer in timers]
    samples: list[list[float]] = [[] for _ in timers]
    order, shuffler = list(range(len(timers))), random.Random(0)
    deadline = time.perf_counter() + seconds
    gc.disable()
    try:
        while len(samples[0]) < fewest_rounds or time.perf_counter() < deadline:
            shuffler.shuffle(order)  # so that no call always follows the same one
            for index in order:
                samples[index].append(timers[index](repeats[index]))
    finally:
        gc.enable()
    return [summary(times) for times in samples]
