"""The table that says among which inputs each output along one axis chooses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .taps import TAPS_OF_A_SCAN, Ints


@dataclass(frozen=True, eq=False)
class Windows:
    """Tap k of output i, for k below ``count[i]``, is input ``first[i] + k * dilation``.

    Padding is left out, so every tap lies inside the input, and a window may be empty. With a dilation, `first` may
    decrease next to the padding.
    """

    in_size: int
    first: Ints
    count: Ints
    dilation: int = 1

    @classmethod
    def whole(cls, in_size: int) -> Windows:
        return cls(in_size, np.zeros(1, np.int64), np.full(1, in_size, np.int64))

    @classmethod
    def inside(cls, in_size: int, start: Ints, size: Ints | int, dilation: int) -> Windows:
        """What lies inside the input of windows of `size` taps that may start anywhere."""
        skipped = np.maximum(-(start // dilation), 0)
        count = np.minimum(-((start - in_size) // dilation), size) - skipped
        return cls(in_size, np.minimum(start + skipped * dilation, in_size - 1), np.maximum(count, 0), dilation)

    @property
    def out_size(self) -> int:
        return len(self.first)

    @property
    def radix(self) -> int:
        """The most taps that a window has, and at least 1: the base of this axis's digit in a position."""
        return int(self.count.max(initial=1))

    @property
    def nbytes(self) -> int:
        return self.first.nbytes + self.count.nbytes

    @property
    def is_whole(self) -> bool:
        """Whether the only window is the whole axis."""
        return self.out_size == 1 and self.count[0] == self.in_size

    @property
    def is_long_sliding(self) -> bool:
        """Whether the windows overlap so much that prefixes and suffixes are faster than their taps."""
        return int(self.count.sum()) > TAPS_OF_A_SCAN * (self.in_size + self.out_size)

    def cropped(self, inputs: range) -> Windows:
        """The taps among `inputs`, as a table of those alone."""
        return Windows.inside(len(inputs), self.first - inputs.start, self.count, self.dilation)
