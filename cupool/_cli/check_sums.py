"""Averages and resizes against dense float64 matrices, which no back end computes with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import adaptive_avg_pool2d, avg_pool1d, avg_pool2d, avg_pool3d, global_avg_pool, interpolate, plan
from .._arrays import Signature
from .._base.dtypes import AVERAGED, FLOATS, decode
from .._base.layout import Shape
from .._ops.plans import defined
from .._tables.taps import Floats, Taps
from .comparisons import Comparison, difference, sample
from .processors import Processor

# Between them these reach every primitive of a sum, with few and many channels, and short and long runs.
_CALLS: list[tuple[partial[Any], Shape]] = [
    (partial(avg_pool1d, kernel_size=150, stride=70), (2, 3, 2001)),
    (partial(avg_pool2d, kernel_size=3, stride=2, padding=1, ceil_mode=True), (2, 40, 19, 24)),
    (partial(avg_pool3d, kernel_size=2), (1, 3, 8, 9, 10)),
    (partial(adaptive_avg_pool2d, output_size=(5, 7)), (3, 5, 14, 17)),
    (partial(global_avg_pool), (2, 3, 150, 131)),
    (partial(interpolate, scale_factor=1.7), (2, 3, 13, 18)),
    (partial(interpolate, size=(45, 31), mode="bilinear", align_corners=True), (1, 4, 20, 47)),
    (partial(interpolate, size=(17, 24), mode="bicubic", antialias=True), (1, 3, 70, 101)),
]
# A unit in the last place at 1, and the smallest normal number.
_HALF_PRECISION = {"float16": (2.0**-10, 2.0**-14), "bfloat16": (2.0**-7, 2.0**-126)}


def comparisons_of_sums(processor: Processor) -> Iterator[Comparison]:
    dtypes = [dtype for dtype in AVERAGED if dtype != "bfloat16" or find_spec("ml_dtypes")]
    for (op, shape), dtype, is_last in itertools.product(_CALLS, dtypes, (False, True)):
        for is_backward in (False, True) if dtype in FLOATS else (False,):
            name = f"{op.func.__name__} {op.keywords} of {dtype} {shape}"
            name += " channels_last" * is_last + " backward" * is_backward
            yield name, partial(_fault, processor, op, shape, dtype, is_last, is_backward)


def _fault(
    processor: Processor, op: Callable[..., Any], shape: Shape, dtype: str, is_last: bool, is_backward: bool
) -> str | None:
    given = sample(shape, dtype, is_last)
    compute: Callable[[Any], Any]
    compute = prepared = plan(op, processor.put(given))
    definition, keywords = defined("check", op, {})
    tables = definition.request(Signature(shape, dtype), (), keywords).tables(shape)
    matrices = {axis: _dense(spec.table()) for axis, spec in enumerate(tables) if spec}
    if is_backward:
        given, compute = sample(prepared.output_shape, dtype, is_last), prepared.backward
        matrices = {axis: matrix.T for axis, matrix in matrices.items()}
    actual = decode(processor.get(compute(processor.put(given))), dtype).astype(np.float64)

    expected = decode(given, dtype).astype(np.float64)
    magnitude = np.full_like(expected, np.abs(expected).max())
    for axis, matrix in matrices.items():
        expected = np.moveaxis(np.tensordot(matrix, expected, (1, axis)), 0, axis)
        magnitude = np.moveaxis(np.tensordot(np.abs(matrix), magnitude, (1, axis)), 0, axis)
    if dtype not in FLOATS:
        expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return difference(actual, expected, _tolerance(dtype, expected, magnitude))


def _dense(taps: Taps) -> Floats:
    k = np.arange(taps.in_size) - taps.first[:, None]
    weights = taps.weights.take(taps.offset[:, None] + k * taps.step, mode="clip")
    return np.where((k >= 0) & (k < taps.count[:, None]), weights, 0)


def _tolerance(dtype: str, expected: Floats, magnitude: Floats) -> Floats:
    allowed = (1e-10 if dtype == "float64" else 2e-6) * magnitude
    if dtype in _HALF_PRECISION:
        unit, smallest = _HALF_PRECISION[dtype]
        allowed += unit * np.maximum(np.abs(expected), smallest)
    return allowed if dtype in FLOATS else 0.5 + np.maximum(allowed, 0.1)
