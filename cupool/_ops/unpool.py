"""Put maxima back where they came from."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import COMPARED, FLAT_INDEX
from .._base.layout import Shape
from .._task import Family, Request
from .arguments import Sizes, integers, is_sequence
from .submit import checked_input, public_op, submit
from .windows import pooled_sizes, window_arguments


@public_op
def max_unpool1d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
    *,
    out: Any = None,
) -> Any:
    """Put an (N, C, L) or (C, L) array at its indices among zeros, as `max_unpool2d` does."""
    return _unpool("max_unpool1d", 1, input, indices, kernel_size, stride, padding, output_size, out)


@public_op
def max_unpool2d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
    *,
    out: Any = None,
) -> Any:
    """Put the elements of an (N, C, H, W) or (C, H, W) array at their indices, among zeros.

    Parameters
    ----------
    input : array
        As for `max_pool2d`.
    indices : array
        int64, of the input's shape, as `max_pool2d` gives them. -1 is skipped. Of repeated indices the last wins, and
        each gets the gradient. Any other index out of range is a ``ValueError``; on CUDA that check waits for the
        device, so a plan skips such indices instead.
    kernel_size, stride, padding
        Those of the pooling, which give the output's size.
    output_size : sequence of int, optional
        The spatial size, or the whole shape, of the result; less than a stride from the default.
    out : array, optional
        Where to write the result.
    """
    return _unpool("max_unpool2d", 2, input, indices, kernel_size, stride, padding, output_size, out)


@public_op
def max_unpool3d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
    *,
    out: Any = None,
) -> Any:
    """Put an (N, C, D, H, W) or (C, D, H, W) array at its indices among zeros, as `max_unpool2d` does."""
    return _unpool("max_unpool3d", 3, input, indices, kernel_size, stride, padding, output_size, out)


def _unpool(
    op: str,
    rank: int,
    input: Any,
    indices: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
    out: Any,
) -> Any:
    x = checked_input(op, input, COMPARED)
    windows = window_arguments(op, rank, kernel_size, stride, padding, 1)[:3]
    in_sizes = pooled_sizes(op, x, rank)
    if output_size is None:
        out_sizes = _default_sizes(in_sizes, *windows)
    else:
        is_shape = is_sequence(output_size) and len(output_size) in (len(x.shape), rank + 2)
        out_sizes = integers(op, "output_size", output_size[-rank:] if is_shape else output_size, rank, lowest=1)
    return submit(Request(op, MAX_UNPOOL, out_sizes, windows, FLAT_INDEX), x, out, indices)


def _default_sizes(in_sizes: Shape, kernel_size: Shape, stride: Shape, padding: Shape) -> Shape:
    axes = zip(in_sizes, kernel_size, stride, padding, strict=True)
    return tuple([(count - 1) * step + size - 2 * pad for count, size, step, pad in axes])


def _recipes(
    op: str, in_sizes: Shape, out_sizes: Shape, kernel_size: Shape, stride: Shape, padding: Shape
) -> list[None]:
    """The indices say it all, so no axis has a table."""
    default = _default_sizes(in_sizes, kernel_size, stride, padding)
    if any(abs(size - usual) >= step for size, usual, step in zip(out_sizes, default, stride, strict=True)):
        raise ValueError(f"{op}: output_size {out_sizes} must differ from {default} by less than stride {stride}")
    if min(out_sizes) < 1:
        raise ValueError(f"{op}: padding {padding} leaves the output size {out_sizes}, which must be at least 1")
    return [None] * len(in_sizes)


MAX_UNPOOL = Family("max_unpool", "unpool", _recipes)
