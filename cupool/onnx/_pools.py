"""ONNX's pools."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .._arrays import Operand
from .._backends.interface import Array
from .._base.dtypes import AVERAGED, COMPARED, FLAT_INDEX, FLOATS
from .._base.layout import Shape, memory_order
from .._base.limits import AXIS_LIMIT
from .._engine.execute import compute
from .._specs.arguments import flag, integer, is_sequence
from .._specs.axes import integer_for_each
from .._specs.axes_pools import check_fits
from .._specs.given import GivenNorm, linear_request, max_request
from .._specs.pools import AdaptiveAvgPool, AdaptiveMaxPool
from .._specs.spec import Request, Role
from .._specs.windows import global_sizes
from .._tables.pooling import Window, average_taps, same_padding, sliding_windows
from .._tables.spec import TableSpec
from ._attributes import check_dtype, choice

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def global_average_pool(op: str, x: Operand) -> Any:
    check_dtype(op, x, AVERAGED)
    return compute(Request(op, AdaptiveAvgPool(), global_sizes(op, x)), x)


def global_max_pool(op: str, x: Operand) -> Any:
    check_dtype(op, x, COMPARED)
    return compute(Request(op, AdaptiveMaxPool(), global_sizes(op, x)), x)


def average_pool(op: str, x: Operand, *, count_include_pad: Any = 0, **sliding: Any) -> Any:
    check_dtype(op, x, AVERAGED)
    tables = _tables(windows(op, x.shape, **sliding), average_taps, flag(op, "count_include_pad", count_include_pad))
    return compute(linear_request(op, x.shape, tables, x.dtype, x.dtype), x)


def lp_pool(op: str, x: Operand, *, p: Any = 2, **sliding: Any) -> Any:
    check_dtype(op, x, FLOATS)
    tables = _tables(windows(op, x.shape, **sliding), average_taps, None)
    return compute(GivenNorm(tuple(tables), integer(op, "p", p, 1, p)).request(op, x.shape), x)


def max_pool(op: str, x: Operand, with_indices: bool = False, *, storage_order: Any = 0, **sliding: Any) -> Any:
    check_dtype(op, x, COMPARED)
    tables = _tables(windows(op, x.shape, **sliding), sliding_windows)
    is_column_major = flag(op, "storage_order", storage_order)
    if not with_indices:
        return compute(max_request(op, x.shape, tables), x)
    # ONNX's indices count through the batch and the channels too, as windows of one element along them make ours do.
    tables[:2] = [TableSpec(sliding_windows, n, n, (Window(1, 1, 0, 0),)) if n > 1 else None for n in x.shape[:2]]
    request = max_request(op, x.shape, tables, Role.WITH_INDICES)
    if not is_column_major:
        return compute(request, x)
    with x.on_stream():
        order = memory_order(x.shape, x.strides)
        values, indices = (x.empty(request.out_sizes, order, dtype) for dtype in (x.dtype, FLAT_INDEX))
        compute(request, x, (values.value, indices.value))
        scratch = x.scratch_allocator((2, *indices.shape), (0, *(axis + 1 for axis in order)), FLAT_INDEX)(x.value)
        _renumber_by_columns(indices.array, x.shape[2:], *x.like(scratch).array)
        return x.export(values.value), x.export(indices.value)


def _renumber_by_columns(indices: Array, sizes: Shape, rest: Array, term: Array) -> None:
    """Turn row-major indices into column-major ones, in place. Pooling the transpose would settle ties differently.

    The -1 of an empty window counts as a plane's last element, which is last in both orders, so it stays -1.
    There is no temporary beside `rest` and `term`, since a captured graph would not keep one.
    """
    np.remainder(indices, math.prod(sizes), out=rest)
    indices -= rest
    for axis in reversed(range(len(sizes))):
        np.remainder(rest, sizes[axis], out=term)
        term *= math.prod(sizes[:axis])
        indices += term
        rest //= sizes[axis]


def windows(
    op: str,
    shape: Shape,
    *,
    kernel_shape: Any = None,
    strides: Any = 1,
    dilations: Any = 1,
    pads: Any = None,
    auto_pad: Any = "NOTSET",
    ceil_mode: Any = 0,
) -> list[tuple[int, int, Window]]:
    """The input's size, the output's size and the window of each spatial axis."""
    in_sizes, rank = shape[2:], len(shape) - 2
    if rank < 1 or min(in_sizes) < 1 or max(in_sizes) >= AXIS_LIMIT:
        raise ValueError(f"{op}: X has shape {shape}, but must be (N, C, D1, ...) with each D from 1 to 2**31 - 1")
    if kernel_shape is None:
        raise TypeError(f"{op}: the attribute kernel_shape is required")
    named = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    sizes, strides, dilations = (integer_for_each(op, name, value, rank, lowest=1) for name, value in named.items())
    auto_pad = choice(op, "auto_pad", auto_pad, _AUTO_PADS)
    # With auto_pad, the specification's two formulas for the output's size give the same number.
    ceil_mode = flag(op, "ceil_mode", ceil_mode) and auto_pad == "NOTSET"
    before, after = _padding(op, pads, auto_pad, list(map(same_padding, in_sizes, sizes, strides, dilations)))
    each_axis = map(Window, sizes, strides, before, after, dilations)
    axes = [(n, window.out_size(n, ceil_mode), window) for n, window in zip(in_sizes, each_axis, strict=True)]
    for in_size, out_size, window in axes:
        check_fits(op, "kernel_shape", window, in_size, out_size)
    return axes


def _padding(op: str, pads: Any, auto_pad: str, same: list[Shape]) -> tuple[Shape, Shape]:
    """Before each axis, and after each."""
    rank = len(same)
    if is_sequence(pads) and len(pads) != 2 * rank:
        raise ValueError(f"{op}: pads {pads!r} must have {2 * rank} entries: the axes' starts, then their ends")
    given = integer_for_each(op, "pads", 0 if pads is None else pads, 2 * rank, lowest=0)
    if auto_pad != "NOTSET" and any(given):
        raise ValueError(f"{op}: pads {pads!r} cannot be used with auto_pad {auto_pad!r}")
    if auto_pad in ("NOTSET", "VALID"):
        return given[:rank], given[rank:]
    less, more = zip(*same, strict=True)
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _tables(
    axes: Sequence[tuple[int, int, Window]], build: Callable[..., Any], *options: Hashable
) -> list[TableSpec | None]:
    return [
        None,
        None,
        *(TableSpec(build, in_size, out_size, (window, *options)) for in_size, out_size, window in axes),
    ]
