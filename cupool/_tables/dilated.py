"""Sums over windows with gaps, at a cost that does not grow with the gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .taps import Floats, Ints, Taps, output_indices
from .windows import Windows


@dataclass(frozen=True, eq=False)
class DilatedTaps:
    """Output i is ``scale[i]`` times the sum of window i."""

    windows: Windows
    scale: Floats

    step = 0  # As in a uniform `Taps`, the taps of a window share one weight.
    is_selection = False

    @property
    def longest(self) -> int:
        return self.windows.radix

    @property
    def weights(self) -> Floats:
        return self.scale

    def cropped(self, inputs: range) -> DilatedTaps:
        """The taps among `inputs`, as a table of those alone."""
        return DilatedTaps(self.windows.cropped(inputs), self.scale)

    def with_zeros(self) -> Taps:
        """As plain runs, with a weight of zero in each gap."""
        windows = self.windows
        tap, gap = np.divmod(np.arange(self.longest * windows.dilation), windows.dilation)
        rows = ((gap == 0) & (tap < windows.count[:, None])) * self.scale[:, None]
        return Taps.general(windows.first, rows, windows.in_size)

    def factored(self) -> tuple[Ints, Taps, Ints]:
        """An order of the inputs, a table of plain runs in that order, and the output that each of its rows makes.

        Sorted by their remainder modulo the dilation, the inputs of a window are neighbours.
        """
        windows = self.windows
        inputs = np.argsort(output_indices(windows.in_size, None) % windows.dilation, kind="stable")
        first = np.where(windows.count > 0, inverse(inputs)[windows.first], 0)
        outputs = np.lexsort((windows.count, first))  # a uniform table's runs must not move backwards
        taps = Taps.uniform(first[outputs], windows.count[outputs], self.scale[outputs], windows.in_size)
        return inputs, taps, outputs


def inverse(permutation: Ints) -> Ints:
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result
