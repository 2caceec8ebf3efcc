"""The float64 reference of borders and `nodata`: `numpy.pad`, then a plain matrix along each axis."""

import math
from fractions import Fraction

import numpy as np

import cupool

from axes_reference import averaging, resize_matrix, resizing
from cases import Case
from reference import assert_within_tolerance
from seeding import pick

BORDERS = ["drop", "edge", "reflect", "symmetric", "wrap", "constant"]


def _resize_axis(n, at, options, border):
    m, box = options["size"][at], options["box"] and options["box"][at]
    filter = options["filter"][at]
    if m == n and not box:
        return (0, 0), np.eye(n)
    start, stop = map(Fraction, box or (0, n))
    pad = 0 if border == "drop" else math.ceil(max(-start, stop - n, 0) + 5 * max((stop - start) / m, n) + 5)
    if options["align_corners"] and pad:
        step = Fraction(n - 1, m - 1) if m > 1 else Fraction(1)
        start, stop = (1 - step) / 2, (1 - step) / 2 + m * step
    elif not pad:
        return (0, 0), resize_matrix(n, m, filter, options["antialias"], options["align_corners"], box)
    if start == stop:  # every output lies on the only input
        return (0, 0), np.ones((m, 1))
    return (pad, pad), resize_matrix(n + 2 * pad, m, filter, options["antialias"], box=(start + pad, stop + pad))


def _pool_axis(n, at, options, border, op):
    stride = options["stride"][at]
    if op is cupool.blur_pool:
        size, dilation = options["taps"][at], 1
        padding, weights = ((stride + size - 2) // 2,) * 2, [math.comb(size - 1, k) for k in range(size)]
    else:
        size, dilation = options["window"][at], options["dilation"][at]
        padding, weights = options["padding"][at], [1] * size
    extent, length = (size - 1) * dilation + 1, n + sum(padding)
    starts = list(range(0, length - extent + 1, stride))
    last = starts[-1] + stride
    if options.get("ceil_mode") and last - stride + extent < length:
        starts += [last] if last < (length if border != "drop" else padding[0] + n) else []
    matrix = np.zeros((len(starts), length))
    for row, start in zip(matrix, starts, strict=True):
        for k, weight in enumerate(weights):
            if start + k * dilation < length:
                row[start + k * dilation] = weight
    if border == "drop" and not options.get("count_include_pad"):
        matrix, padding = matrix[:, padding[0] : padding[0] + n], (0, 0)
    return padding, matrix if op is cupool.sum_pool else matrix / np.maximum(matrix.sum(1, keepdims=True), 1)


class PaddedReference:
    """Of a case of `bordered`."""

    def __init__(self, case):
        self._case, self._axes = case, []
        for at, (axis, border) in enumerate(zip(case.options["axes"], case.options["border"], strict=True)):
            arguments = case.shape[axis], at, case.options, border
            padding, matrix = _resize_axis(*arguments) if case.op is cupool.resize else _pool_axis(*arguments, case.op)
            self._axes.append((axis % len(case.shape), padding, border, matrix))
        self._axes.sort(key=lambda each: each[0])

    def _padded(self, x, fill, zero=0):
        for axis, padding, border, _ in self._axes:
            widths = [padding if each == axis else (0, 0) for each in range(x.ndim)]
            if border in ("constant", "drop"):
                x = np.pad(x, widths, constant_values=fill if border == "constant" else zero)
            else:
                x = np.pad(x, widths, border)
        return x

    def _apply(self, x, change=lambda matrix: matrix):
        for axis, _, _, matrix in self._axes:
            x = np.moveaxis(np.tensordot(change(matrix), x, (1, axis)), 0, axis)
        return x

    def _terms(self, x):
        """The padded input with zeros in its gaps, its mask, and what divides each output."""
        options = self._case.options
        padded, nodata = self._padded(x.astype(np.float64), options.get("fill", 0)), options.get("nodata")
        if nodata is None:
            return padded, np.ones(padded.shape), 1.0
        is_valid = ~np.isnan(padded) if math.isnan(nodata) else padded != nodata
        weights = self._apply(is_valid.astype(np.float64))
        divisors = np.where(weights > 0, 1.0 if self._case.op is cupool.sum_pool else weights, np.nan)
        return np.where(is_valid, padded, 0), is_valid, divisors

    def forward(self, x):
        terms, _, divisors = self._terms(x)
        return np.where(np.isnan(divisors), self._case.options.get("nodata") or 0, self._apply(terms) / divisors)

    def assert_forward(self, x, y):
        terms = self._terms(x)[0]
        magnitude = np.maximum(self._apply(np.ones(terms.shape), np.abs), 1) * np.abs(terms).max()
        assert_within_tolerance(y, self.forward(x), magnitude, y.dtype)

    def assert_backward(self, x, grad_y, grad_x):
        _, is_valid, divisors = self._terms(x)
        slopes = np.nan_to_num(grad_y.astype(np.float64) / divisors)
        numbers = self._padded(np.arange(x.size).reshape(x.shape), x.size, x.size).ravel()

        def folded(padded):
            return np.bincount(numbers, (padded * is_valid).ravel(), x.size + 1)[:-1].reshape(x.shape)

        magnitude = folded(self._apply(np.full(slopes.shape, np.abs(slopes).max()), lambda matrix: np.abs(matrix.T)))
        assert_within_tolerance(grad_x, folded(self._apply(slopes, np.transpose)), magnitude, x.dtype)


def bordered(random, op, fills=(0, 0, 3), is_masked=False):
    """A random call with a border for each axis. Its filters may be longer than their axes."""
    while True:
        _, shape, options = resizing(random) if op is cupool.resize else averaging(random)
        if len(options["axes"]) <= 3 and options.get("padding") != "same":
            break
    count = len(options["axes"])
    borders = [pick(random, BORDERS) for _ in range(count)]
    options["border"] = borders = borders if random.random() < 0.5 else borders[:1] * count
    if op is cupool.blur_pool:
        taps = [pick(random, [2, 3, 4, 5, 7]) for _ in range(count)]
        taps = [size + (shape[axis] == 1 and size % 2 == 0) for size, axis in zip(taps, options["axes"], strict=True)]
        return Case(op, shape, {"taps": taps, "axes": options["axes"], "stride": options["stride"], "border": borders})
    options["fill"] = pick(random, fills)
    if op is cupool.resize:
        filters = ["nearest", "linear", *([] if is_masked else ["cubic", "lanczos3"])]
        options["filter"] = [pick(random, filters + ["area"] * (not options["align_corners"])) for _ in range(count)]
        if options["box"]:
            shifts = [0 if border == "drop" else random.integers(-40, 40, 2).cumsum() / 8 for border in borders]
            options["box"] = [np.sort(box + np.array(by)) for box, by in zip(options["box"], shifts, strict=True)]
            options["box"] = [(start, max(stop, start + 1 / 8)) for start, stop in np.array(options["box"]).tolist()]
        return Case(op, shape, options)
    options["ceil_mode"] = random.random() < 0.4
    if op is cupool.sum_pool or ("drop" in borders and "constant" in borders):  # which would share a corner
        del options["count_include_pad"]
    return Case(op, shape, options)
