"""What a problem's result must be, from torch in float64, and how many bytes it takes to get there."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .peers.torch import functional, values_of
from .problem import Array, Problem
from .workloads import Workload

# A batch is checked on as many images as have this many elements, since float64 copies of a whole one take gigabytes.
_CHECKED_ELEMENTS = 1 << 22

# Tolerances as a share of S, the input's largest magnitude times the sum of an output's absolute weights.
_TOLERANCE = 2e-6
# Peers place their taps in float32, and torch's CUDA backward adds in the storage type.
_PEER_TOLERANCES = {"float32": 2e-3, "float16": 2e-2}
# Peers round to uint8 between their passes, or truncate.
_PEER_LEVELS = 2.0

# Below this a weight is float64's rounding of a zero.
_NEGLIGIBLE_WEIGHT = 1e-9

_INDEX_BYTES = 8


class Reference:
    """The expected result for images spread over the batch, the first and the last among them.

    `download` moves an array from the device to NumPy. `moved_bytes` counts the needed rows of the source and all of
    the result, and the indices of a max: int64 ones if they are returned, else a byte for each in the backward.
    """

    def __init__(self, problem: Problem, download: Callable[[Array], Array]) -> None:
        workload = problem.workload
        self._dtype, self._shape, self._download = workload.dtype, problem.result_shape, download
        batch = workload.shape[0]
        image_elements = max(math.prod(workload.shape), math.prod(problem.output_shape)) // batch
        count = min(batch, max(2, _CHECKED_ELEMENTS // image_elements))
        self._images = np.linspace(0, batch - 1, count).round().astype(int).tolist()

        source = self._checked_part(problem.source)
        is_max = "max" in workload.op
        x = self._checked_part(problem.x) if is_max else None
        self._expected = _compute(workload, source, x)
        self._indices = functional(workload)(torch.from_numpy(source))[1].numpy() if workload.returns_indices else None
        needed_share = 1.0
        if _resizes_planes(workload):
            rows, columns = (np.abs(_axis_weights(workload, axis)) for axis in (0, 1))
            summed = 1 if workload.backward else 0
            weight_sums: Array = np.outer(rows.sum(summed), columns.sum(summed))
            if not workload.backward:
                needed_share = (rows.max(axis=1) > _NEGLIGIBLE_WEIGHT).mean()
        elif is_max:  # the forward is exact
            weight_sums = _compute(workload, np.ones_like(source), x) if workload.backward else np.zeros(1)
        else:  # an average or a linear filter has no negative weights
            weight_sums = _compute(workload, np.ones_like(source[:1, :1]))
        self._scale = np.abs(source).max() * weight_sums

        self.read_bytes: int = round(problem.source.nbytes * needed_share)
        self.written_bytes: int = math.prod(problem.result_shape) * problem.source.itemsize
        if workload.returns_indices:
            self.written_bytes += math.prod(problem.output_shape) * _INDEX_BYTES
        elif is_max and workload.backward:
            self.read_bytes += problem.source.size * (_INDEX_BYTES if workload.arguments.get("return_indices") else 1)
        self.moved_bytes = self.read_bytes + self.written_bytes

    def strict_difference(self, result: Array) -> str | None:
        """How a result misses the tolerance that cupool promises, if it does."""
        tolerance = _TOLERANCE * self._scale
        if self._dtype == "uint8":
            tolerance = 0.5 + np.maximum(0.1, tolerance)
        elif self._dtype == "float16" and self._scale.any():
            tolerance = tolerance + np.spacing(np.abs(self._expected).astype(np.float16))
        return self._difference(result, tolerance)

    def loose_difference(self, result: Array) -> str | None:
        """How a result differs by more than a peer's rounding explains, if it does."""
        if self._dtype == "uint8":
            return self._difference(result, _PEER_LEVELS)
        return self._difference(result, _PEER_TOLERANCES[self._dtype] * self._scale.max())

    def _difference(self, result: Array, tolerance: Any) -> str | None:
        if self._indices is not None:
            result, indices = result
            if indices.shape != self._shape or not np.array_equal(self._checked_part(indices), self._indices):
                return "other indices"
        if result.shape != self._shape or result.dtype != self._dtype:
            return f"{result.dtype} {result.shape} in place of {self._dtype} {self._shape}"
        expected = self._expected.clip(0, 255) if self._dtype == "uint8" else self._expected
        error = np.abs(self._checked_part(result) - expected)
        wrong = ~(error <= tolerance)  # so that NaN is wrong
        return f"off by up to {error[wrong].max():.2g}" if wrong.any() else None

    def _checked_part(self, array: Array) -> Array:
        return np.stack([self._download(array[image]) for image in self._images]).astype(np.float64, order="C")


def _resizes_planes(workload: Workload) -> bool:
    return workload.op == "interpolate" and len(workload.shape) == 4


def _compute(workload: Workload, source: Array, at: Array | None = None) -> Array:
    """`at` is the forward's input, for a backward that depends on it."""
    if not workload.backward:
        return _forward(workload, torch.from_numpy(source)).numpy()
    x = torch.from_numpy(np.zeros(source.shape[:2] + workload.shape[2:]) if at is None else at).requires_grad_()
    return torch.autograd.grad(_forward(workload, x), x, torch.from_numpy(source))[0].numpy()


def _forward(workload: Workload, x: torch.Tensor) -> torch.Tensor:
    if not _resizes_planes(workload):
        return values_of(functional(workload)(x))
    # One axis at a time, as torch's antialiasing of both is wrong for an output of width 1.
    height, width = workload.arguments["size"]
    return _resize_last_axis(workload, _resize_last_axis(workload, x, width).mT.contiguous(), height).mT


def _resize_last_axis(workload: Workload, x: torch.Tensor, size: int) -> torch.Tensor:
    mode, length = workload.arguments["mode"], x.shape[-1]
    if not mode.startswith("nearest"):
        return torch.nn.functional.interpolate(x, **{**workload.arguments, "size": (x.shape[-2], size)})
    # torch's own kernels differ among themselves here, so the float32 formula that cupool documents decides.
    positions = np.arange(size, dtype=np.float32) + np.float32(0.5 if mode == "nearest-exact" else 0)
    indices = (positions * np.float32(length / size)).astype(np.int64).clip(max=length - 1)
    return x[..., torch.from_numpy(indices)]


def _axis_weights(workload: Workload, axis: int) -> Array:
    """The weight of each input (row) in each output (column) along one spatial axis."""
    impulses = torch.eye(workload.shape[2 + axis], dtype=torch.float64)[None, None]
    return _resize_last_axis(workload, impulses, workload.arguments["size"][axis])[0, 0].numpy()
