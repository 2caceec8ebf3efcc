"""The float64 reference of `resize`, `avg_pool` and `max_pool`, in plain loops, and random calls of them."""

import itertools
import math
from fractions import Fraction

import numpy as np
import scipy.sparse

import cupool

from cases import Case
from reference import Reference
from seeding import pick


def _cubic(x):
    return 1.5 * x**3 - 2.5 * x**2 + 1 if x < 1 else -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2


def _lanczos(radius):
    return lambda x: float(x == 0) if x == int(x) else np.sinc(float(x)) * np.sinc(float(x) / radius)


_FILTERS = {
    "linear": (lambda x: 1 - x, 1),
    "cubic": (_cubic, 2),
    "lanczos3": (_lanczos(3), 3),
    "lanczos5": (_lanczos(5), 5),
}


def resize_matrix(n, m, filter="linear", antialias=True, align_corners=False, box=None):
    if m == n and box is None:
        return np.eye(n)
    start, stop = map(Fraction, box or (0, n))
    step = Fraction(n - 1, m - 1) if align_corners and m > 1 else 0 if align_corners else (stop - start) / m
    matrix = np.zeros((m, n))
    for i in range(m):
        centre = i * step if align_corners else start + step * i + (step - 1) / 2
        if filter == "nearest":
            matrix[i, math.floor(centre + Fraction(1, 2))] = 1
        elif filter == "area":
            matrix[i] = [max(min(start + (i + 1) * step, j + 1) - max(start + i * step, j), 0) for j in range(n)]
        else:
            (function, support), width = _FILTERS[filter], Fraction(max(step, 1) if antialias else 1)
            for j in range(max(math.ceil(centre - support * width), 0), min(math.ceil(centre + support * width), n)):
                matrix[i, j] = function(abs(j - centre) / width)
    return matrix / matrix.sum(axis=1, keepdims=True)


def windows_of(n, window, stride, padding, dilation):
    """The inputs of each window."""
    extent = (window - 1) * dilation + 1
    if padding == "same":
        total = max((math.ceil(n / stride) - 1) * stride + extent - n, 0)
        padding = total // 2, total - total // 2
    starts = range(-padding[0], n + padding[1] - extent + 1, stride)
    return [[j for j in range(start, start + extent, dilation) if 0 <= j < n] for start in starts]


def _windows(case):
    """Of every axis."""
    options, result = case.options, [[[j] for j in range(n)] for n in case.shape]
    for at, axis in enumerate(options["axes"]):
        padding = "same" if options["padding"] == "same" else options["padding"][at]
        result[axis] = windows_of(
            case.shape[axis], options["window"][at], options["stride"][at], padding, options["dilation"][at]
        )
    return result


class AxesReference(Reference):
    """Of a case of `resizing` or `averaging`."""

    def __init__(self, case):
        matrices, options = [np.eye(n) for n in case.shape], case.options
        windows = None if case.op is cupool.resize else _windows(case)
        for at, axis in enumerate(options["axes"]):
            n = case.shape[axis]
            if windows is None:
                flags = [options[name] for name in ("filter", "antialias", "align_corners")]
                matrices[axis] = resize_matrix(n, options["size"][at], *flags, options["box"] and options["box"][at])
                continue
            matrices[axis] = np.zeros((len(windows[axis]), n))
            for row, taps in zip(matrices[axis], windows[axis], strict=True):
                row[taps] = 1 / (options["window"][at] if options["count_include_pad"] else max(len(taps), 1))
        self.matrices = [scipy.sparse.csr_array(matrix) for matrix in matrices]
        self.output_shape = tuple(len(matrix) for matrix in matrices)
        self.is_exact = options.get("filter") == "nearest"


def maxima(case, x, grad_y_of):
    """The result of a case of `maximising`, a gradient for it, and the gradient of `x`."""
    windows = _windows(case)
    y = np.full([len(each) for each in windows], -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype)
    grad_y, grad_x = grad_y_of(y.shape), np.zeros(x.shape)
    for at in np.ndindex(y.shape):
        if taps := list(itertools.product(*(each[i] for each, i in zip(windows, at, strict=True)))):
            winner = max(taps, key=x.__getitem__)
            y[at] = x[winner]
            grad_x[winner] += grad_y[at]
    return y, grad_y, grad_x


def _shape_and_axes(random):
    rank = pick(random, [1, 2, 3, 3, 4, 5])
    shape = tuple(int(n) for n in random.integers(1, [70, 30, 12, 7, 5][rank - 1], rank))
    axes = random.permutation(rank)[: random.integers(1, rank + 1)]
    return shape, tuple(int(axis) - pick(random, [0, rank]) for axis in axes)


def resizing(random, filters=("nearest", "area", *_FILTERS)):
    shape, axes = _shape_and_axes(random)
    size = tuple(int(random.integers(1, 2 * shape[axis] + 2)) for axis in axes)
    filter, box = pick(random, filters), None
    if random.random() < 0.3:  # in eighths, which floats hold exactly
        box = [tuple((np.sort(random.permutation(8 * shape[axis] + 1)[:2]) / 8).tolist()) for axis in axes]
    aligned = filter in _FILTERS and not box and random.random() < 0.3
    flags = {"antialias": random.random() < 0.7, "align_corners": aligned}
    return Case(cupool.resize, shape, {"size": size, "axes": axes, "filter": filter, "box": box, **flags})


def maximising(random):
    shape, axes = _shape_and_axes(random)
    fields = []
    for axis in axes:
        while True:
            window, stride, dilation = (
                pick(random, [1, 2, 2, 3, 4]),
                pick(random, [1, 2, 3]),
                pick(random, [1, 1, 2, 5]),
            )
            padding = pick(random, [0, 0, 1, 4]), pick(random, [0, 0, 1, 4])
            if (window - 1) * dilation < shape[axis] + sum(padding):
                break
        fields.append((window, stride, padding, dilation))
    options = dict(zip(["window", "stride", "padding", "dilation"], zip(*fields, strict=True), strict=True))
    if random.random() < 0.3:
        options["padding"] = "same"
    return Case(cupool.max_pool, shape, {"axes": axes, **options})


def averaging(random):
    _, shape, options = maximising(random)
    return Case(cupool.avg_pool, shape, options | {"count_include_pad": random.random() < 0.5})
