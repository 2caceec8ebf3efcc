"""The pools with torch's conventions, which work on the last one to three axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from .._base.dtypes import COMPARED
from .._base.layout import Shape
from .._tables.pooling import (
    adaptive_taps,
    adaptive_windows,
    longest_adaptive_window,
    sliding_windows,
    window_sum_taps,
    window_taps,
)
from .._tables.spec import TableSpec
from .spec import Aux, Flag, Lengths, LinearSpec, MaxSpec, OptionalInt, Real, Role, Spec, TableSpecs
from .windows import checked_windows, window_arguments


@dataclass(frozen=True)
class AvgPool(LinearSpec):
    name = "avg_pool"

    kernel_size: Lengths
    stride: Lengths
    padding: Lengths
    ceil_mode: Flag
    count_include_pad: Flag
    divisor_override: OptionalInt

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        divisor = self.divisor_override
        if divisor == 0:
            raise ValueError(f"{op}: divisor_override 0 must not be zero")
        axes = checked_windows(op, in_sizes, out_sizes, self.kernel_size, self.stride, self.padding, 1, self.ceil_mode)
        divisors = [divisor and 1] * (len(axes) - 1) + [divisor]
        return [
            TableSpec(window_taps, in_size, out_size, (window, self.count_include_pad, axis_divisor))
            for (in_size, out_size, window), axis_divisor in zip(axes, divisors, strict=True)
        ]


@dataclass(frozen=True)
class AdaptiveAvgPool(LinearSpec):
    name = "adaptive_avg_pool"

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        return [TableSpec(adaptive_taps, n, m) if m != n else None for n, m in zip(in_sizes, out_sizes, strict=True)]


@dataclass(frozen=True)
class MaxPool(MaxSpec):
    name = "max_pool"

    kernel_size: Lengths
    stride: Lengths
    padding: Lengths
    dilation: Lengths
    ceil_mode: Flag

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axes = checked_windows(
            op, in_sizes, out_sizes, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )
        return [TableSpec(sliding_windows, in_size, out_size, (window,)) for in_size, out_size, window in axes]

    def most_taps(self, in_sizes: Shape, out_sizes: Shape) -> int:
        return math.prod(self.kernel_size)


@dataclass(frozen=True)
class AdaptiveMaxPool(MaxSpec):
    name = "adaptive_max_pool"

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        return [TableSpec(adaptive_windows, n, m) for n, m in zip(in_sizes, out_sizes, strict=True)]

    def most_taps(self, in_sizes: Shape, out_sizes: Shape) -> int:
        if any(type(size) is not int for size in (*in_sizes, *out_sizes)):
            return 2**64  # with symbolic sizes the windows may be of any length
        return math.prod(map(longest_adaptive_window, in_sizes, out_sizes))


@dataclass(frozen=True)
class MaxUnpool(Spec):
    name = "max_unpool"
    is_linear = True
    reads: ClassVar[Mapping[Role, Aux]] = dict.fromkeys(
        [Role.FORWARD, Role.BACKWARD], Aux("indices", has_input_shape=True, holds_indices=True)
    )

    kernel_size: Lengths
    stride: Lengths
    padding: Lengths

    def input_dtypes(self) -> Sequence[str]:
        return COMPARED

    def default_sizes(self, in_sizes: Shape) -> Shape:
        axes = zip(in_sizes, self.kernel_size, self.stride, self.padding, strict=True)
        return tuple([(count - 1) * step + size - 2 * pad for count, size, step, pad in axes])

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        """The indices say it all, so no axis has a table."""
        size, stride, padding, _ = window_arguments(op, len(in_sizes), self.kernel_size, self.stride, self.padding, 1)
        default = MaxUnpool(size, stride, padding).default_sizes(in_sizes)
        if any(abs(given - usual) >= step for given, usual, step in zip(out_sizes, default, stride, strict=True)):
            raise ValueError(f"{op}: output_size {out_sizes} must differ from {default} by less than stride {stride}")
        if min(out_sizes) < 1:
            raise ValueError(f"{op}: padding {padding} leaves the output size {out_sizes}, which must be at least 1")
        return [None] * len(in_sizes)


@dataclass(frozen=True)
class LpPool(Spec):
    name = "lp_pool"
    reads: ClassVar[Mapping[Role, Aux]] = {Role.BACKWARD: Aux("x", has_input_shape=True, holds_indices=False)}

    norm_type: Real
    kernel_size: Lengths
    stride: Lengths
    ceil_mode: Flag

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        if self.norm_type == 0 or math.isnan(self.norm_type):
            raise ValueError(f"{op}: norm_type {self.norm_type} must be a number other than 0")
        build = sliding_windows if math.isinf(self.norm_type) else window_sum_taps
        axes = checked_windows(op, in_sizes, out_sizes, self.kernel_size, self.stride, 0, 1, self.ceil_mode)
        return [TableSpec(build, in_size, out_size, (window,)) for in_size, out_size, window in axes]
