"""Tap tables in the form of triples.cuh."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...._tables.taps import Taps
from ..runtime.structs import POINTER, Struct, ceil_div

TAPS_IN_BLOCK = 24  # of kTriplesInBlock
# Beyond this a sum would need a third level.
_LONGEST_RUN = 8 * TAPS_IN_BLOCK
# Triples store a weight for each tap of each output, where a window stored one. A table may grow to this many.
_MOST_WEIGHTS = 2**22

TRIPLE_TABLE = Struct("TripleTable", triples=POINTER, stops=POINTER, outputs="int32", inputs="int32", longest="int32")
_TRIPLES = {name: Struct(f"Triple<{name}>", first="int32", weight=(name, 3)) for name in ("float32", "float64")}
for _triple in _TRIPLES.values():
    TRIPLE_TABLE.refers_to(_triple)


class Triples:
    """A table whose runs are widened with zeros until their starts do not decrease, so a tile reads one span."""

    def __init__(self, taps: Taps) -> None:
        self.taps = taps
        self.inputs, self.outputs = taps.in_size, taps.out_size
        starts = np.where(taps.count > 0, taps.first, taps.in_size - 1)
        self.first = np.minimum.accumulate(starts[::-1])[::-1]
        self.stop = np.maximum.accumulate(np.where(taps.count > 0, taps.first + taps.count, self.first + 1))
        self.longest = int(np.where(taps.count > 0, taps.first + taps.count - self.first, 1).max())
        self.depth = ceil_div(self.longest, 3)
        self.mean_taps = float(taps.count.sum()) / self.outputs
        #: Inputs from one output to the next, away from the ends.
        low, high = self.outputs // 4, self.outputs - 1 - self.outputs // 4
        self.slope = int(self.first[high] - self.first[low]) / (high - low) if high > low else float(self.inputs)

    @property
    def fits(self) -> bool:
        size = self.longest * self.outputs
        return self.longest <= _LONGEST_RUN and (size <= _MOST_WEIGHTS or self.depth <= 2)

    def packed(self, value_type: str, scale: float) -> tuple[NDArray[np.void], NDArray[np.int32]]:
        """The triples and the stops."""
        taps = self.taps
        place = np.arange(3 * self.depth) - (taps.first - self.first)[:, None]
        is_tap = (place >= 0) & (place < taps.count[:, None])
        weights = np.where(is_tap, taps.weights.take(taps.offset[:, None] + place * taps.step, mode="clip"), 0)
        triples = np.zeros((self.depth, self.outputs), _TRIPLES[value_type].dtype)
        triples["first"] = self.first + 3 * np.arange(self.depth)[:, None]
        triples["weight"] = scale * weights.reshape(self.outputs, self.depth, 3).swapaxes(0, 1)
        return triples, self.stop.astype(np.int32)

    def described(self, addresses: list[int]) -> tuple[int, ...]:
        """The value of a `TRIPLE_TABLE`."""
        return *addresses, self.outputs, self.inputs, self.longest
