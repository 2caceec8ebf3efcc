"""The arguments that pools share."""

from __future__ import annotations

from typing import Any

from .._arrays import Signature
from .._base.layout import Shape
from .._tables.pooling import Window
from .arguments import integer, integers, is_sequence, per_axis


def pooled_sizes(op: str, x: Signature, rank: int) -> Shape:
    """The spatial sizes of a batched or unbatched input."""
    if len(x.shape) - rank not in (1, 2):
        axes = ("L", "H, W", "D, H, W")[rank - 1]
        raise ValueError(
            f"{op}: input of shape {x.shape} has {len(x.shape)} dimensions, but must be (N, C, {axes}) or (C, {axes})"
        )
    return x.shape[-rank:]


def global_sizes(op: str, x: Signature) -> Shape:
    if len(x.shape) < 3:
        raise ValueError(f"{op}: input x of shape {x.shape} must have 3 or more dimensions, (N, C, ...)")
    return (1,) * (len(x.shape) - 2)


def adaptive_sizes(op: str, in_sizes: Shape, output_size: Any) -> Shape:
    """An entry of None keeps its axis."""
    if output_size is None:
        raise TypeError(f"{op}: output_size None must be an integer or a sequence")
    entries = zip(per_axis(op, "output_size", output_size, len(in_sizes)), in_sizes, strict=True)
    return tuple(
        [size if entry is None else integer(op, "output_size", entry, 1, output_size) for entry, size in entries]
    )


def window_arguments(
    op: str, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Shape, Shape, Shape, Shape]:
    """The four arguments, each with an entry for each axis."""
    sizes = integers(op, "kernel_size", kernel_size, rank, lowest=1, stretch=True)
    is_default = stride is None or (is_sequence(stride) and len(stride) == 0)
    return (
        sizes,
        sizes if is_default else integers(op, "stride", stride, rank, lowest=1, stretch=True),
        integers(op, "padding", padding, rank, lowest=0, stretch=True),
        integers(op, "dilation", dilation, rank, lowest=1, stretch=True),
    )


def window_counts(
    in_sizes: Shape, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> Shape:
    windows = map(Window, kernel_size, stride, padding, padding, dilation)
    return tuple([window.out_size(size, ceil_mode) for window, size in zip(windows, in_sizes, strict=True)])


def checked_windows(
    op: str,
    in_sizes: Shape,
    out_sizes: Shape,
    kernel_size: Shape,
    stride: Shape,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> list[tuple[int, int, Window]]:
    """The input's size, the output's size and the window of each axis."""
    arguments = window_arguments(op, len(in_sizes), kernel_size, stride, padding, dilation)
    kernel_size, stride, padding, dilation = arguments
    if any(2 * pad > size for pad, size in zip(padding, kernel_size, strict=True)):
        raise ValueError(f"{op}: padding {padding} is more than half of kernel_size {kernel_size}")
    counts = window_counts(in_sizes, *arguments, ceil_mode)
    if min(counts) < 1:
        dilated = f" with dilation {dilation}" if max(dilation) > 1 else ""
        padded = tuple(size + 2 * pad for size, pad in zip(in_sizes, padding, strict=True))
        raise ValueError(f"{op}: kernel_size {kernel_size}{dilated} is larger than the padded input, {padded}")
    if counts != out_sizes:
        raise ValueError(f"{op}: size {out_sizes} is not the number of windows, {counts}")
    return list(zip(in_sizes, out_sizes, map(Window, kernel_size, stride, padding, padding, dilation), strict=True))
