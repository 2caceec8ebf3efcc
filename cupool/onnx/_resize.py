"""ONNX's Resize."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Operand, as_operand
from .._base.dtypes import AVERAGED, COPIED, FLOATS, decode, limits, stored
from .._base.layout import Shape, memory_order
from .._base.limits import AXIS_LIMIT, ELEMENT_LIMIT
from .._engine.execute import compute
from .._specs.arguments import flag, real
from .._specs.axes import integer_for_each, named_axes, one_for_each
from .._specs.given import linear_request
from .._tables.filters import LINEAR, cubic
from .._tables.resampling import Grid, Rounding, UnusableWeightsError, filtered_taps, rounded_taps
from .._tables.spec import TableSpec
from ._attributes import check_dtype, choice, finite

_HALF = Fraction(1, 2)
# Where a grid's integers are at most this, their sums stay inside int64.
_LARGEST_EXACT = 2**60
# A cubic's weights grow with its slope while their sum stays 1. Beyond this slope, rounding errors swamp that sum.
_STEEPEST = 10**9


class _Axis(NamedTuple):
    """In exact numbers, since a centre may lie just on a tie or on the array's edge."""

    n: int  # inputs
    m: int  # outputs
    scale: Fraction
    start: Fraction  # of the region of interest, as shares of the axis
    end: Fraction


def _half_pixel(axis: _Axis) -> tuple[Fraction, Fraction]:
    return _HALF / axis.scale - _HALF, 1 / axis.scale


def _symmetric(axis: _Axis) -> tuple[Fraction, Fraction]:
    first, step = _half_pixel(axis)
    return first + (axis.n - axis.m * step) / 2, step


def _crop(axis: _Axis) -> tuple[Fraction, Fraction]:
    if axis.m == 1:
        return (axis.start + axis.end) * (axis.n - 1) / 2, Fraction(0)
    return axis.start * (axis.n - 1), (axis.end - axis.start) * (axis.n - 1) / (axis.m - 1)


# Each gives the first output's centre, and the step to the next.
_TRANSFORMATIONS: dict[str, Callable[[_Axis], tuple[Fraction, Fraction]]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda axis: _half_pixel(axis) if axis.m > 1 else (Fraction(0), Fraction(0)),
    "align_corners": lambda axis: (Fraction(0), Fraction(axis.n - 1, axis.m - 1) if axis.m > 1 else Fraction(0)),
    "asymmetric": lambda axis: (Fraction(0), 1 / axis.scale),
    "tf_half_pixel_for_nn": lambda axis: (_HALF / axis.scale, 1 / axis.scale),  # of opset 11
    "tf_crop_and_resize": _crop,
}
_ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": "half down",
    "round_prefer_ceil": "half up",
    "floor": "down",
    "ceil": "up",
}
_POLICIES = ("stretch", "not_larger", "not_smaller")


def resize(
    op: str,
    x: Operand,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: Any = "nearest",
    coordinate_transformation_mode: Any = "half_pixel",
    nearest_mode: Any = "round_prefer_floor",
    antialias: Any = 0,
    axes: Any = None,
    cubic_coeff_a: Any = -0.75,
    exclude_outside: Any = 0,
    extrapolation_value: Any = 0.0,
    keep_aspect_ratio_policy: Any = "stretch",
) -> Any:
    mode = choice(op, "mode", mode, ("nearest", "linear", "cubic"))
    check_dtype(op, x, COPIED if mode == "nearest" else AVERAGED)
    transformation = choice(op, "coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMATIONS)
    rounding = _ROUNDINGS[choice(op, "nearest_mode", nearest_mode, _ROUNDINGS)]
    policy = choice(op, "keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES)
    antialias, clamps = flag(op, "antialias", antialias), not flag(op, "exclude_outside", exclude_outside)
    slope = finite(op, "cubic_coeff_a", cubic_coeff_a, cubic_coeff_a)
    if abs(slope) > _STEEPEST:
        raise ValueError(f"{op}: cubic_coeff_a {cubic_coeff_a!r} must be from {-_STEEPEST} to {_STEEPEST}")
    outside = real(op, "extrapolation_value", extrapolation_value, extrapolation_value)
    crops = transformation == "tf_crop_and_resize"
    axes = named_axes(op, range(len(x.shape)) if axes is None else axes, x.shape, "", None)
    regions = _regions(op, _numbers(op, "roi", roi), len(axes)) if crops else [(Fraction(0), Fraction(1))] * len(axes)
    scales, sizes = _numbers(op, "scales", scales), _numbers(op, "sizes", sizes)
    described = dict(
        zip(axes, _axes(op, [x.shape[axis] for axis in axes], regions, scales, sizes, policy), strict=True)
    )

    shape = tuple(described[axis].m if axis in described else x.shape[axis] for axis in range(-len(x.shape), 0))
    if max(shape) >= AXIS_LIMIT or math.prod(shape) >= ELEMENT_LIMIT:
        raise ValueError(f"{op}: scales or sizes {scales or sizes} give a result of shape {shape}, which is too large")
    tables: list[TableSpec | None] = [None] * len(shape)
    inside = [range(size) for size in shape]
    # torch and onnxruntime both copy an array whose scales, such as 1.1 for 5 elements, leave its shape as it is.
    is_copy = scales is not None and shape == x.shape and mode != "cubic" and not crops and not antialias
    for number, axis in () if is_copy or 0 in shape else described.items():
        first, step = _TRANSFORMATIONS[transformation](axis)
        kept = inside[number] = _inside(axis, first, step) if crops else range(axis.m)
        width = max(1 / axis.scale, Fraction(1)) if antialias else Fraction(1)
        if not kept or (axis.m == axis.n and axis.scale == axis.end - axis.start == 1 and axis.start == 0):
            continue
        if width >= AXIS_LIMIT and mode != "nearest":
            raise ValueError(f"{op}: scales {scales!r} must be above 2**-31 with antialias")
        grid, stretch = _grid(first + kept.start * step, step if len(kept) > 1 else Fraction(0), width, axis)
        if mode == "nearest":
            tables[number] = TableSpec(rounded_taps, axis.n, len(kept), (grid, rounding))
        else:
            filter = LINEAR if mode == "linear" else cubic(slope)
            tables[number] = TableSpec(filtered_taps, axis.n, len(kept), (grid, filter, stretch, clamps))

    request = linear_request(op, x.shape, tables, x.dtype, x.dtype)
    try:
        if 0 not in shape and tuple(map(len, inside)) == shape:
            return compute(request, x)
        result = _full(op, x, shape, outside)
        if all(inside):
            compute(request, x, result.value[tuple(slice(kept.start, kept.stop) for kept in inside)])
        return x.export(result.value)
    except UnusableWeightsError:
        raise ValueError(
            f"{op}: mode {mode!r} with cubic_coeff_a {cubic_coeff_a!r} and exclude_outside {exclude_outside!r} gives "
            "an output weights whose sum is zero, so they cannot be normalised"
        ) from None


def _numbers(op: str, name: str, value: Any) -> list[Any] | None:
    """A small input, from any device. An empty one is an omitted one."""
    if value is None or isinstance(value, list | tuple):
        return list(value) if value else None
    given = as_operand(op, name, value)
    if len(given.shape) != 1:
        raise ValueError(f"{op}: {name} has shape {given.shape}, but must have one axis")
    with given.on_stream():
        return decode(given.to_host(), given.dtype).tolist() or None


@lru_cache(maxsize=256)
def _intended(number: float) -> Fraction:
    """The short decimal or simple fraction that was rounded to this float, such as 7/10 or 1/3.

    A model stores 0.7 as the float32 0.699999988, which taken literally would resize 640 elements to 447.
    """
    if number == int(number):
        return Fraction(number)
    stored = np.float32(number) if float(np.float32(number)) == number else np.float64(number)
    low, high = ((Fraction(number) + Fraction(float(np.nextafter(stored, to)))) / 2 for to in (-math.inf, math.inf))
    fraction, decimal = _simplest(low, high), np.format_float_positional(stored)
    # The one with fewer digits is less likely to lie this close by chance.
    is_decimal = abs(int(decimal.replace(".", ""))) <= abs(fraction.numerator * fraction.denominator)
    return Fraction(decimal) if is_decimal else fraction


def _simplest(low: Fraction, high: Fraction) -> Fraction:
    """The fraction with the smallest denominator between two others, by their continued fractions."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    whole = math.floor(low)
    return whole + 1 / _simplest(1 / (high - whole), 1 / (low - whole))


def _regions(op: str, roi: list[Any] | None, count: int) -> list[tuple[Fraction, Fraction]]:
    if roi is None or len(roi) != 2 * count:
        raise ValueError(f"{op}: roi {roi!r} must have {count} starts and then {count} ends for tf_crop_and_resize")
    edges = [_intended(finite(op, "roi", edge, roi)) for edge in roi]
    return list(zip(edges[:count], edges[count:], strict=True))


def _axes(
    op: str, in_sizes: list[int], regions: list[tuple[Fraction, Fraction]], scales: Any, sizes: Any, policy: str
) -> list[_Axis]:
    if (scales is None) == (sizes is None):
        raise ValueError(f"{op}: give exactly one of scales and sizes, not {scales!r} and {sizes!r}")
    if scales is not None:
        floats = [finite(op, "scales", scale, scales) for scale in one_for_each(op, "scales", scales, len(in_sizes))]
        if min(floats) <= 0:
            raise ValueError(f"{op}: scales {scales!r} must be positive")
        ratios = list(map(_intended, floats))
        lengths = [n * abs(end - start) for n, (start, end) in zip(in_sizes, regions, strict=True)]
        out_sizes = [min(math.floor(n * ratio), ELEMENT_LIMIT) for n, ratio in zip(lengths, ratios, strict=True)]
    else:
        out_sizes = list(integer_for_each(op, "sizes", sizes, len(in_sizes), lowest=0))
        if any(m and not n for n, m in zip(in_sizes, out_sizes, strict=True)):
            raise ValueError(f"{op}: sizes {sizes!r} must be 0 for an empty axis, but those of X are {in_sizes}")
        ratios = [Fraction(m, n) if n else Fraction(1) for n, m in zip(in_sizes, out_sizes, strict=True)]
        if policy != "stretch":
            ratios = [(min if policy == "not_larger" else max)(ratios)] * len(ratios)
            out_sizes = [math.floor(n * ratios[0] + _HALF) for n in in_sizes]
    return [
        _Axis(n, m, ratio, *region) for n, m, ratio, region in zip(in_sizes, out_sizes, ratios, regions, strict=True)
    ]


def _inside(axis: _Axis, first: Fraction, step: Fraction) -> range:
    """The outputs whose centres lie between those of the first and the last input."""
    if step == 0:
        return range(axis.m if 0 <= first <= axis.n - 1 else 0)
    low, high = sorted([-first / step, (axis.n - 1 - first) / step])
    start = min(max(math.ceil(low), 0), axis.m)
    return range(start, max(min(math.floor(high) + 1, axis.m), start))


def _grid(first: Fraction, step: Fraction, width: Fraction, axis: _Axis) -> tuple[Grid, float]:
    """A grid and the filter's width in its units: integers, unless those would be too large."""
    unit = math.lcm(first.denominator, step.denominator, width.denominator)
    if (abs(first) + axis.m * abs(step) + 2 * width + axis.n) * unit > _LARGEST_EXACT:
        return Grid(float(first), float(step), 1.0), float(width)
    return Grid(int(first * unit), int(step * unit), unit), int(width * unit)


def _full(op: str, x: Operand, shape: Shape, value: float) -> Operand:
    """A new array like `x`. It is filled from no other array, which a captured graph would not keep."""
    with x.on_stream():
        result = x.empty(shape, memory_order(x.shape, x.strides), x.dtype)
        bits = f"u{result.array.itemsize}"
        result.array.view(bits).fill(_stored(value, x.dtype).view(bits).item())
    return result


def _stored(value: float, dtype: str) -> NDArray[Any]:
    """Integers are clipped as Python's, since no float is the largest int64."""
    if dtype in (*FLOATS, "bool"):
        return stored(value if dtype in FLOATS else value != 0, dtype)
    lowest, highest = limits(dtype)
    return stored(0 if math.isnan(value) else round(min(max(value, lowest), highest)), dtype)
