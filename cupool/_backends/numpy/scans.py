"""Long sliding windows, in a time that does not grow with their length.

The axis is cut into blocks as long as the longest window. A window is then a suffix of one block and a prefix of the
next, or only one of the two. Nothing is subtracted, so an inf or a NaN stays in its own windows.
"""

from __future__ import annotations

import numpy as np

from ..._tables.taps import Floats, Ints
from ..._tables.windows import Windows
from .pieces import Block


class Scans:
    """The prefixes and suffixes that make up the windows of one table, along axis 1 of (lines, inputs, channels)."""

    def __init__(self, table: Windows) -> None:
        self._table = table
        self._span = table.radix * table.dilation
        self._padded_size = table.in_size + -table.in_size % self._span
        self._first = np.minimum(table.first, table.in_size - 1)
        self._last = self._first + np.maximum(table.count - 1, 0) * table.dilation
        is_cut = self._first // self._span != self._last // self._span
        starts_block = self._first % self._span < table.dilation
        after = self._last + table.dilation
        ends_block = (after % self._span < table.dilation) | (after >= table.in_size)
        #: Whether every window has this form. A short one in the middle of a block does not.
        self.fit = bool((is_cut | starts_block | ends_block | (table.count == 0)).all())
        self._has_prefix = ((is_cut | starts_block) & (table.count > 0))[:, None]
        self._has_suffix = (~starts_block & (table.count > 0))[:, None]

    def sums(self, lines: Block, input_weights: Floats | None) -> Block:
        blocks = self._blocks(lines if input_weights is None else lines * input_weights[:, None], 0, np.float64)
        prefix, suffix = self._at_ends(blocks.cumsum(2), blocks[:, :, ::-1].cumsum(2)[:, :, ::-1])
        total: Block = np.where(self._has_prefix, prefix, 0) + np.where(self._has_suffix, suffix, 0)
        return total

    def maxima(self, lines: Block, wants_winners: bool) -> tuple[Block, Ints | None]:
        """Each window's maximum, and the input that has it: the first of equals, or the last NaN."""
        blocks = self._blocks(lines, -np.inf if lines.dtype.kind == "f" else np.iinfo(lines.dtype).min, lines.dtype)
        backward = blocks[:, :, ::-1]
        rising, falling = np.maximum.accumulate(blocks, 2), np.maximum.accumulate(backward, 2)
        prefix, suffix = self._at_ends(rising, falling[:, :, ::-1])
        takes_prefix = self._has_prefix & (~self._has_suffix | (prefix > suffix) | (prefix != prefix))
        best = np.where(takes_prefix, prefix, suffix)
        if not wants_winners:
            return best, None

        inputs = np.arange(self._padded_size).reshape(*blocks.shape[1:4], 1)
        leads, leads_back = np.ones((2, *blocks.shape), bool)
        taps, before = blocks[:, :, 1:], rising[:, :, :-1]
        leads[:, :, 1:] = (taps > before) | (taps != taps)
        taps, after = backward[:, :, 1:], falling[:, :, :-1]
        leads_back[:, :, 1:] = ~(taps < after) & (after == after)
        winners = self._at_ends(
            np.maximum.accumulate(np.where(leads, inputs, 0), 2),
            np.minimum.accumulate(np.where(leads_back, inputs[:, ::-1], self._padded_size), 2)[:, :, ::-1],
        )
        return best, np.where(takes_prefix, *winners)

    def _blocks(self, lines: Block, padding: float, dtype: np.typing.DTypeLike) -> Block:
        """A padded copy as (lines, blocks, taps, dilation, channels)."""
        padded = np.full((len(lines), self._padded_size, lines.shape[2]), padding, dtype)
        padded[:, : lines.shape[1]] = lines
        return padded.reshape(len(lines), -1, self._table.radix, self._table.dilation, lines.shape[2])

    def _at_ends(self, prefixes: Block, suffixes: Block) -> tuple[Block, Block]:
        shape = len(prefixes), self._padded_size, -1
        return prefixes.reshape(shape).take(self._last, 1), suffixes.reshape(shape).take(self._first, 1)


def scans_for(table: Windows) -> Scans | None:
    """None where a loop over the taps is faster, or where some window does not fit the blocks."""
    if not table.is_long_sliding:
        return None
    scans = Scans(table)
    return scans if scans.fit else None
