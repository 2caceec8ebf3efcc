"""The weights of a workload along one axis, written from the manual and without cupool's tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from .problem import Array
from .workloads import Workload

# Below this a weight is float64's rounding of a zero.
_NEGLIGIBLE_WEIGHT = 1e-12


def _cubic(a: float, x: Array) -> Array:
    return np.where(x < 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4))


# Each filter's radius, and its weight at a distance within that.
_FILTERS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "linear": (1, lambda x: 1 - x),
    "cubic": (2, partial(_cubic, -0.5)),
    "sharp cubic": (2, partial(_cubic, -0.75)),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "lanczos5": (5, lambda x: np.sinc(x) * np.sinc(x / 5)),
}


def axis_weights(workload: Workload, axis: int, outputs: Array) -> Any:
    """A sparse matrix with a row for each of `outputs` and a column for each input. A max takes its entries."""
    n, m, i = workload.shape[2 + axis], workload.output_shape[2 + axis], outputs[:, None]
    if workload.arguments.get("filter") == "spline3":  # with a reflected border, and no antialiasing
        columns = [ndimage.zoom(impulse, m / n, order=3, mode="mirror", grid_mode=True) for impulse in np.eye(n)]
        return sparse.csr_array(np.stack(columns, axis=1)[outputs])
    if window := workload.window:
        size, stride, padding, dilation = (field[axis] for field in window[:4])
        inputs = i * stride - padding + np.arange(size) * dilation
        inside = (inputs >= 0) & (inputs < n)
        weights = inside / (inputs < n + padding if window.counts_padding else inside).sum(axis=1, keepdims=True)
    else:
        inputs, weights = _resampled(workload, n, m, i)
        weights = weights / weights.sum(axis=1, keepdims=True)
    rows, taps = np.nonzero(np.abs(weights) > _NEGLIGIBLE_WEIGHT)
    return sparse.csr_array((weights[rows, taps], (rows, inputs[rows, taps])), shape=(len(outputs), n))


def _resampled(workload: Workload, n: int, m: int, i: Array) -> tuple[Array, Array]:
    """Inputs, and their weights before those are normalised."""
    name, antialias, align_corners = workload.sampling or ("adaptive", False, False)
    if name in ("adaptive", "area"):
        inputs = i * n // m + np.arange(n // m + 2)
        covered = (np.minimum((i + 1) * n, (inputs + 1) * m) - np.maximum(i * n, inputs * m)).clip(0)
        return inputs, covered if name == "area" else covered > 0
    if name in ("floor", "nearest"):
        inputs = (2 * i + 1) * n // (2 * m)
        if workload.op == "interpolate":  # which rounds to float32, as torch does
            position = (i.astype(np.float32) + np.float32(0.5 * (name == "nearest"))) * np.float32(n / m)
            inputs = position.astype(np.int64).clip(max=n - 1)
        return inputs, np.ones(inputs.shape)
    radius, weigh = _FILTERS[name]
    # In whole parts of an input, since on a long axis a float64 centre is off by more than the tolerance.
    centres, parts = (i * (n - 1), max(m - 1, 1)) if align_corners else ((2 * i + 1) * n - m, 2 * m)
    width = max(n / m, 1) if antialias else 1
    inputs = np.floor(centres / parts - radius * width).astype(np.int64) + np.arange(int(2 * radius * width) + 2)
    distances = np.abs(inputs * parts - centres) / parts / width
    counts = (distances < radius) & ((name == "sharp cubic") | ((inputs >= 0) & (inputs < n)))
    return inputs.clip(0, n - 1), np.where(counts, weigh(distances), 0)
