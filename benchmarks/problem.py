"""A workload's arrays, and the calls that compute on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

import cupool

from .workloads import Shape, Workload

Array = Any  # NumPy's or CuPy's

# Noise in this range never overshoots uint8 under a cubic or Lanczos filter. Peers that clip between their two passes
# then compute the same thing as cupool, which clips once.
_PIXEL_RANGE = (48, 208)
# Drawing a gigabyte takes seconds, so the noise repeats: after a prime, so that no two planes are alike.
_PERIOD = 2**22 + 15


@dataclass(frozen=True)
class Call:
    """One way to compute a problem, with all of its setup done.

    Only `run` is timed. `to_array` makes what it returned into an (N, C, ...) array, or a pair of them, for the check.
    `captured_by` is the library that can record it in a CUDA graph, if one can.
    """

    run: Callable[[], Any]
    to_array: Callable[[Any], Array] = lambda result: result
    captured_by: Literal["cupy", "torch"] | None = "cupy"


class Problem:
    """Seeded noise for a workload. `upload` moves a C-contiguous NumPy array to the device.

    `source` is what the timed call reads: `x` in the forward, the output's gradient in the backward.
    """

    def __init__(self, workload: Workload, upload: Callable[[Array], Array]) -> None:
        self.workload = workload
        self._upload = upload
        self._op = getattr(cupool, workload.op)
        self.x = self._noise(workload.shape)
        size = workload.arguments.get("size")  # where it is given, nothing is planned before the first call
        self.output_shape: Shape = (*workload.shape[:2], *size) if size else tuple(self.plan.output_shape)
        self.source = self._noise(self.output_shape) if workload.backward else self.x
        self.result_shape = workload.shape if workload.backward else self.output_shape

    @cached_property
    def plan(self) -> Any:
        return cupool.plan(self._op, self.x, **self.workload.arguments)

    def cupool_call(self, library: Any = cupool) -> Call:
        op = getattr(library, self.workload.op)
        if self.workload.backward:
            _, pullback = library.vjp(op, self.x, **self.workload.arguments)
            return Call(partial(pullback, self.source))
        return Call(partial(op, self.x, **self.workload.arguments))

    def as_stored(self, array: Array) -> Array:
        """View (N, C, ...) with its axes in memory order, for a library that knows no strides."""
        return array.transpose(self.workload.memory_order)

    def from_stored(self, array: Array) -> Array:
        return array.transpose(np.argsort(self.workload.memory_order).tolist())

    def stored_shape(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.workload.memory_order)

    def _noise(self, shape: Shape) -> Array:
        random, size = np.random.default_rng(0), math.prod(shape)
        if self.workload.dtype == "uint8":
            drawn: Array = random.integers(*_PIXEL_RANGE, min(size, _PERIOD), dtype=np.uint8)
        else:
            drawn = random.random(min(size, _PERIOD), dtype=np.float32).astype(self.workload.dtype, copy=False)
        period = self._upload(drawn)
        noise = np.empty_like(period, shape=(size,))
        for start in range(0, size, _PERIOD):
            noise[start : start + _PERIOD] = period[: size - start]
        return self.from_stored(noise.reshape(self.stored_shape(shape)))
