"""``cupool check``: compare each back end with dense float64 matrices, which none of them computes with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import adaptive_avg_pool2d, avg_pool1d, avg_pool2d, avg_pool3d, global_avg_pool, interpolate, plan
from .._arrays import as_operand
from .._dtypes import AVERAGED, FLOATS, STORAGE, decode, encode
from .._extras import require
from .._layout import Shape
from .._tables.taps import Floats, Taps
from .processors import Processor, print_missing, processors

# Between them these reach every primitive, with few and many channels, and short and long runs.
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


def run() -> int:
    found, missing = processors()
    failed = False
    for processor in found:
        print(f"{processor}: ", end="", flush=True)
        with processor.chosen():
            outcomes = list(_comparisons(processor))
        faults = [f"  {name}: {fault}" for name, fault in outcomes if fault]
        print(f"{len(faults)} of {len(outcomes)} FAILED" if faults else f"ok, {len(outcomes)} comparisons")
        for fault in faults:
            print(fault)
        failed |= bool(faults)
    print_missing(missing)
    return int(failed)


def _comparisons(processor: Processor) -> Iterator[tuple[str, str | None]]:
    """The name of each comparison, and what was wrong, if anything."""
    dtypes = [dtype for dtype in AVERAGED if dtype != "bfloat16" or find_spec("ml_dtypes")]
    for (op, shape), dtype, is_last in itertools.product(_CALLS, dtypes, (False, True)):
        for is_backward in (False, True) if dtype in FLOATS else (False,):
            name = f"{op.func.__name__} {op.keywords} of {dtype} {shape}"
            name += " channels_last" * is_last + " backward" * is_backward
            try:
                yield name, _fault(processor, op, shape, dtype, is_last, is_backward)
            except Exception as error:  # a broken install is what this command is there to find
                yield name, f"{type(error).__name__}: {error}"


def _fault(
    processor: Processor, op: Callable[..., Any], shape: Shape, dtype: str, is_last: bool, is_backward: bool
) -> str | None:
    given = _sample(shape, dtype, is_last)
    compute: Callable[[Any], Any]
    compute = prepared = plan(op, processor.put(given))
    task, _ = op(as_operand("check", "x", given).signature)
    matrices = {axis: _dense(recipe.table()) for axis, recipe in enumerate(task.recipes) if recipe}
    if is_backward:
        given, compute = _sample(prepared.output_shape, dtype, is_last), prepared.backward
        matrices = {axis: matrix.T for axis, matrix in matrices.items()}
    actual = decode(processor.get(compute(processor.put(given))), dtype).astype(np.float64)

    expected = decode(given, dtype).astype(np.float64)
    magnitude = np.full_like(expected, np.abs(expected).max())
    for axis, matrix in matrices.items():
        expected = np.moveaxis(np.tensordot(matrix, expected, (1, axis)), 0, axis)
        magnitude = np.moveaxis(np.tensordot(np.abs(matrix), magnitude, (1, axis)), 0, axis)
    if dtype not in FLOATS:
        expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    right = np.abs(actual - expected) <= _tolerance(dtype, expected, magnitude)
    if right.all():
        return None
    at = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
    return f"{actual[at]} at {at}, not {expected[at]}"


def _sample(shape: Shape, dtype: str, is_last: bool) -> NDArray[Any]:
    low, high = (-1, 2) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    element = require("ml_dtypes", "bfloat16", "torch").bfloat16 if dtype == "bfloat16" else STORAGE[dtype]
    values = encode(np.random.default_rng(0).uniform(low, high, math.prod(shape)), dtype).view(element)
    return np.moveaxis(values.reshape(shape[0], *shape[2:], shape[1]), -1, 1) if is_last else values.reshape(shape)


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
