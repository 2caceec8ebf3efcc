"""What a problem's result must be, in float64, and how many bytes it takes to get there."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch

from .peers.torch import framed, functional, resized_photo, values_of
from .problem import Array, Problem, pil_image
from .weights import axis_weights

# A batch is checked on as many planes as have this many elements, since float64 copies of a whole one take gigabytes.
_CHECKED_ELEMENTS = 1 << 22
# A longer axis is checked at this many positions: a stretch at each end, and random ones between.
_CHECKED_POSITIONS, _END = 2560, 256

# The manual's tolerances, as a share of S: the input's largest magnitude times the sum of an output's absolute weights.
_TOLERANCE, _FLOAT64_TOLERANCE = 2e-6, 1e-10
_LAST_PLACES = {"float16": 2**-10, "bfloat16": 2**-7}
# Peers keep few bits of their weights, and torch's CUDA backward adds in the storage type.
_PEER_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1}
_PEER_TOLERANCE = 2e-3
# Peers round to uint8 between their passes, or truncate.
_PEER_LEVELS = 2.0
# Peers place their taps in float32, so on a long axis they are off by this share of its length.
_PEER_POSITIONS = 2**-22

_INDEX_BYTES = 8


class Reference:
    """The expected result on planes spread over the batch, the first and the last among them.

    `download` moves an array from the device to NumPy. `moved_bytes` counts the needed rows of the source and all of
    the result, and the indices of a max: int64 ones if they are returned, else a byte for each in the backward.
    """

    def __init__(self, problem: Problem, download: Callable[[Array], Array]) -> None:
        workload = self._workload = problem.workload
        self._problem, self._download = problem, download
        batch, channels = workload.shape[:2]
        planes = _CHECKED_ELEMENTS // max(math.prod(workload.shape[2:]), math.prod(problem.output_shape[2:]))
        self._images = _spread(batch, planes // channels)
        self._channels = _spread(channels, max(planes // len(self._images), 4))
        self._positions = list(map(_positions, problem.result_shape[2:]))
        self._indices: Array = None
        self._read_share = 1.0

        is_separable = workload.operation in ("mean", "resize", "max")
        if workload.op == "pil.resize" or workload.takes_photos:
            self._expected, self._scale = self._of_photos()
        elif "nodata" in workload.arguments:
            self._expected, self._scale = self._without_gaps()
        elif is_separable and not (workload.operation == "max" and (workload.backward or workload.returns_indices)):
            self._expected, self._scale = self._by_weights(self._planes(problem.source).astype(np.float64))
        else:
            self._expected, self._scale = self._by_torch()

        sources = problem.x if workload.takes_photos else [problem.source]
        self.read_bytes: int = round(sum(each.nbytes for each in sources) * self._read_share)
        self.written_bytes: int = math.prod(problem.result_shape) * workload.itemsize
        self.written_bytes *= workload.arguments.get("repeat", 1)
        if workload.returns_indices:
            self.written_bytes += math.prod(problem.output_shape) * _INDEX_BYTES
        elif workload.operation == "max" and workload.backward:
            self.read_bytes += problem.source.size * (_INDEX_BYTES if workload.arguments.get("return_indices") else 1)
        self.moved_bytes = self.read_bytes + self.written_bytes

    def strict_difference(self, result: Array) -> str | None:
        """How a result lies outside the tolerance that cupool promises, if it does."""
        dtype = self._workload.dtype
        tolerance = (_FLOAT64_TOLERANCE if dtype == "float64" else _TOLERANCE) * self._scale
        if "int" in dtype:
            tolerance = 0.5 + np.maximum(0.1, tolerance)
        elif dtype in _LAST_PLACES and self._scale.any():
            exponents = np.frexp(np.maximum(np.abs(self._expected), np.finfo(np.float16).tiny))[1]
            tolerance = tolerance + np.ldexp(_LAST_PLACES[dtype], exponents - 1)
        return self._difference(result, tolerance)

    def loose_difference(self, result: Array) -> str | None:
        """How a result differs by more than a peer's rounding explains, if it does."""
        workload = self._workload
        share = _PEER_TOLERANCES.get(workload.dtype, _PEER_TOLERANCE)
        if workload.takes_photos:
            share += _PEER_LEVELS / 255
        elif workload.sampling:
            share = max(share, _PEER_POSITIONS * max(*workload.shape[2:], *workload.output_shape[2:]))
        levels = _PEER_LEVELS if "int" in workload.dtype and self._scale.any() else 0
        return self._difference(result, max(levels, share * self._scale.max()))

    def _difference(self, result: Array, tolerance: Any) -> str | None:
        dtype, shape = self._workload.dtype, self._problem.result_shape
        if self._indices is not None:
            result, indices = result
            if indices.shape != shape or not np.array_equal(self._sampled(self._planes(indices)), self._indices):
                return "other indices"
        if result.shape != shape or result.dtype.name != dtype:
            return f"{result.dtype} {result.shape} in place of {dtype} {shape}"
        expected = self._expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if "int" in dtype else self._expected
        actual = self._sampled(self._planes(result))
        error = np.abs(actual - expected)
        wrong = ~(error <= tolerance) & ~(np.isnan(actual) & np.isnan(expected))  # Any other NaN is wrong.
        return f"off by up to {error[wrong].max():.2g}" if wrong.any() else None

    def _planes(self, array: Array) -> Array:
        return np.stack([self._download(array[image])[self._channels] for image in self._images])

    def _sampled(self, planes: Array) -> Array:
        for axis, positions in enumerate(self._positions, 2):
            planes = planes if len(positions) == planes.shape[axis] else planes.take(positions, axis)
        return planes.astype(np.float64)

    # Each of the following returns the expected values and S, which is 0 where the result must be exact.

    def _without_gaps(self) -> tuple[Array, Array]:
        values = self._planes(self._problem.source).astype(np.float64)
        (sums, scale), (weights, _) = (
            self._by_weights(each) for each in (np.nan_to_num(values), 1.0 - np.isnan(values))
        )
        return sums / np.where(weights > 0, weights, np.nan), scale

    def _by_weights(self, values: Array) -> tuple[Array, Array]:
        workload, peak, matrices = self._workload, np.abs(values).max(), []
        for axis, positions in enumerate(self._positions):
            matrix = axis_weights(workload, axis, np.arange(values.shape[2 + axis]) if workload.backward else positions)
            matrices.append(matrix.T.tocsr()[positions] if workload.backward else matrix)
        for axis, matrix in sorted(enumerate(matrices, 2), key=lambda item: item[1].shape[0] / item[1].shape[1]):
            rows = np.moveaxis(values, axis, 0)
            flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
            if workload.operation == "max":
                flat = np.stack([flat[inputs].max(axis=0) for inputs in np.split(matrix.indices, matrix.indptr[1:-1])])
            else:
                flat = matrix @ flat
            values = np.moveaxis(flat.reshape(-1, *rows.shape[1:]), 0, axis)
        if workload.rank == 2 and not workload.backward and matrices[0].shape[0] == workload.output_shape[2]:
            self._read_share = len(np.unique(matrices[0].indices)) / workload.shape[2]
        sampling = workload.sampling
        if workload.operation == "max" or (
            sampling and sampling.filter in ("floor", "nearest") and not workload.backward
        ):
            return values, np.zeros(1)
        return values, peak * reduce(np.multiply.outer, [abs(matrix).sum(axis=1) for matrix in matrices])

    def _by_torch(self) -> tuple[Array, Array]:
        workload, problem = self._workload, self._problem
        x, *indices = (torch.from_numpy(self._planes(each).astype(np.float64, order="C")) for each in problem.inputs)
        result = functional(workload)(x.requires_grad_(), *(each.long() for each in indices))
        if workload.returns_indices:
            self._indices = self._sampled(result[1].numpy())
        if not workload.backward:
            expected = self._sampled(values_of(result).detach().numpy())
            return expected, np.abs(expected).max(keepdims=True) * (workload.operation == "lp")
        y, gradient = values_of(result), torch.from_numpy(self._planes(problem.source).astype(np.float64))
        expected, sums = (torch.autograd.grad(y, x, each, retain_graph=True)[0] for each in (gradient, y**0))
        return self._sampled(expected.numpy()), self._sampled(sums.numpy()).max(keepdims=True) * gradient.max().item()

    def _of_photos(self) -> tuple[Array, Array]:
        problem, arguments = self._problem, self._workload.arguments
        if self._workload.op == "pil.resize":
            photos = [pil_image(self._download(problem.images()[image])).resize(**arguments) for image in self._images]
            planes = np.stack([np.atleast_3d(photo) for photo in photos]).transpose(0, 3, 1, 2)
            return self._sampled(planes), np.zeros(1)

        def resize(x: torch.Tensor, size: list[int]) -> Any:
            if arguments.get("pillow"):
                resample = {"linear": 2, "cubic": 3}[arguments["filter"]]
                resized = pil_image(x[0].permute(1, 2, 0).numpy()).resize(size[::-1], resample)
                return torch.from_numpy(np.array(resized, np.float64)).permute(2, 0, 1)[None]
            return resized_photo(x.double(), size, arguments)

        tensors = [torch.from_numpy(self._download(problem.x[image])) for image in self._images]
        crops = np.stack([framed(each, arguments, resize).numpy() for each in tensors])
        mean, std = (np.reshape(arguments[name], (3, 1, 1)) for name in ("mean", "std"))
        if "crop" in arguments:  # only the pixels under the crops are read
            squares = sum(min(photo.shape[:2]) ** 2 for photo in problem.x) / sum(photo.size / 3 for photo in problem.x)
            self._read_share = squares * (arguments["crop"] / arguments["shorter_side"]) ** 2
        return (crops / 255 - mean) / std, 1 / std


def _spread(size: int, count: int) -> list[int]:
    """About `count` indices, the first and the last among them."""
    indices: list[int] = np.linspace(0, size - 1, min(size, max(count, 2))).round().astype(int).tolist()
    return indices


def _positions(size: int) -> Array:
    if size <= _CHECKED_POSITIONS:
        return np.arange(size)
    between = np.random.default_rng(0).integers(size, size=_CHECKED_POSITIONS - 2 * _END)
    return np.unique([*range(_END), *between, *range(size - _END, size)])
