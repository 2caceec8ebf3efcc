"""The arguments that pools share."""

from __future__ import annotations

from typing import Any

from .._arrays import Signature
from .._tables.pooling import Window
from .arguments import AXIS_LIMIT, integer, integers, is_sequence, per_axis
from .submit import spatial_shape


def pooled_shape(op: str, x: Signature, rank: int) -> tuple[int, ...]:
    """The spatial sizes of a batched or unbatched input."""
    if len(x.shape) - rank not in (1, 2):
        axes = ("L", "H, W", "D, H, W")[rank - 1]
        raise ValueError(
            f"{op}: input of shape {x.shape} has {len(x.shape)} dimensions, but must be (N, C, {axes}) or (C, {axes})"
        )
    return spatial_shape(op, x, rank)


def sliding_windows(op: str, rank: int, kernel_size: Any, stride: Any, padding: Any) -> list[Window]:
    sizes = integers(op, "kernel_size", kernel_size, rank, lowest=1, stretch=True)
    is_default = stride is None or (is_sequence(stride) and len(stride) == 0)
    strides = sizes if is_default else integers(op, "stride", stride, rank, lowest=1, stretch=True)
    pads = integers(op, "padding", padding, rank, lowest=0, stretch=True)
    windows = list(map(Window, sizes, strides, pads, pads))
    for window in windows:
        if 2 * window.before > window.size:
            raise ValueError(f"{op}: padding {pads} is more than half of kernel_size {sizes}")
    return windows


def window_counts(op: str, in_sizes: tuple[int, ...], windows: list[Window], ceil_mode: bool) -> list[int]:
    counts = [window.out_size(size, ceil_mode) for window, size in zip(windows, in_sizes, strict=True)]
    if min(counts) < 1:
        kernel_size = tuple(window.size for window in windows)
        padded = tuple(window.before + size + window.after for window, size in zip(windows, in_sizes, strict=True))
        raise ValueError(f"{op}: kernel_size {kernel_size} is larger than the padded input, {padded}")
    if max(counts) >= AXIS_LIMIT:
        raise ValueError(f"{op}: padding makes the output size {tuple(counts)}, which must be below 2**31")
    return counts


def adaptive_sizes(op: str, in_sizes: tuple[int, ...], output_size: Any) -> list[int]:
    """An entry of None keeps its axis."""
    if output_size is None:
        raise TypeError(f"{op}: output_size None must be an integer or a sequence")
    entries = per_axis(op, "output_size", output_size, len(in_sizes))
    return [
        size if entry is None else integer(op, "output_size", entry, 1, output_size)
        for entry, size in zip(entries, in_sizes, strict=True)
    ]
