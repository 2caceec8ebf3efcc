"""Where pooling windows lie, and what divides their sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .taps import Taps, output_indices


class Window(NamedTuple):
    """A window that slides along one padded axis."""

    size: int
    stride: int
    before: int
    after: int

    def out_size(self, in_size: int, ceil_mode: bool) -> int:
        """How many windows the axis has: below 1 if not even one fits."""
        room = self.before + in_size + self.after - self.size
        if not ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        starts_past_the_input = (count - 1) * self.stride >= self.before + in_size
        return count - starts_past_the_input


def window_taps(
    in_size: int, out_size: int, window: Window, count_padding: bool, divisor: int | None, outputs: range | None = None
) -> Taps:
    """Average each window, or divide its sum by `divisor`."""
    start = output_indices(out_size, outputs) * window.stride - window.before
    end = np.minimum(start + window.size, in_size + window.after)  # what hangs over the padding never counts
    first = np.maximum(start, 0)
    count = np.minimum(end, in_size) - first
    counted = end - start if count_padding else count
    return Taps.uniform(first, count, 1 / (counted if divisor is None else np.full_like(count, divisor)), in_size)


def adaptive_taps(in_size: int, out_size: int, outputs: range | None = None) -> Taps:
    """Average the inputs that each output's share of the axis overlaps."""
    i = output_indices(out_size, outputs)
    first = i * in_size // out_size
    count = -(-(i + 1) * in_size // out_size) - first  # integer ceiling: floats misplace long axes
    return Taps.uniform(first, count, 1 / count, in_size)
