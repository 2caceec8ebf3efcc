"""What lies beyond the ends of an axis, in the terms of `numpy.pad`.

A bordered axis has the plain table of its padded axis. Where it is cheap, that table is *folded*: the weight of each
padded element moves to the element that it repeats, and nothing is copied. Otherwise lowering pads the strips along the
edges, and applies the plain table to them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.limits import check_table_fits
from .spec import TableSpec
from .taps import Floats, Ints, Taps, output_indices

#: The first leaves out the taps beyond an edge, and needs nothing from this module.
MODES = ("drop", "edge", "reflect", "symmetric", "wrap", "constant")
# A folded table is built whole. The interior of a longer axis keeps its plain table, which lowering takes in stretches.
# Folding gives each tap a weight, and an axis that shrinks has taps for all its inputs, however few its outputs are.
_LONGEST_FOLDED, _MOST_FOLDED_INPUTS = 2**16, 2**18


class Border(NamedTuple):
    mode: str
    before: int
    after: int
    fill: complex = 0
    #: Whether the padding must be made, because the folded table would be slow or inexact, or would lack the fill.
    is_made: bool = False

    def padded(self, size: int) -> int:
        return self.before + size + self.after


def bordered(plain: TableSpec, border: Border) -> TableSpec:
    """The table of an axis whose padded form has the table `plain`."""
    if not border.before and not border.after:
        return plain
    fill = border.fill if border.mode == "constant" else 0
    is_long = plain.out_size > _LONGEST_FOLDED or plain.in_size > _MOST_FOLDED_INPUTS
    border = border._replace(fill=fill, is_made=border.is_made or fill != 0 or is_long)
    return TableSpec(folded_taps, plain.in_size - border.before - border.after, plain.out_size, (plain, border))


def padding_of(table: TableSpec | None) -> tuple[TableSpec, Border] | None:
    """The arguments of `bordered`, if the axis must be padded."""
    if table is None or table.build is not folded_taps:
        return None
    plain, border = table.options
    return (plain, border) if border.is_made else None


def unfolded(table: TableSpec) -> tuple[TableSpec, Border | None]:
    """The plain table, and any border, whether or not that must be made."""
    return table.options if table.build is folded_taps else (table, None)


def refilled(tables: Sequence[TableSpec | None], change: Callable[[complex], complex]) -> list[TableSpec | None]:
    """The tables with each fill that is made changed."""
    paddings = zip(tables, map(padding_of, tables), strict=True)
    return [
        bordered(each[0], each[1]._replace(fill=change(each[1].fill))) if each else table for table, each in paddings
    ]


def repeated_indices(positions: Ints, size: int, mode: str) -> Ints:
    """The element that each position repeats, however far outside it lies. For a constant, the nearest one."""
    if mode in ("edge", "constant"):
        return positions.clip(0, size - 1)
    if mode == "wrap":
        return positions % size
    period = 2 * size if mode == "symmetric" else max(2 * size - 2, 1)
    phase = positions % period
    return np.minimum(phase, period - phase - (mode == "symmetric"))


def folded_taps(in_size: int, out_size: int, plain: TableSpec, border: Border, outputs: range | None = None) -> Any:
    return folded(plain.rows(outputs), border, in_size)


def folded(taps: Any, border: Border, size: int) -> Any:
    """From a table of the padded axis. The padding of a constant border counts as zero here."""
    inside = range(border.before, border.before + size)
    if border.mode == "constant" or (taps.step and taps.reads_only(inside)):
        return taps.cropped(inside)
    positions, weights = dense_rows(taps)
    return merged_taps(repeated_indices(positions - border.before, size, border.mode), weights, size)


def dense_rows(taps: Taps) -> tuple[Ints, Floats]:
    """The inputs and the weights of each output, in rows of one length. A short run ends in zeros at its last input."""
    k = np.arange(max(taps.longest, 1))
    check_table_fits(taps.out_size * len(k))
    weights = np.where(k < taps.count[:, None], taps.weights.take(taps.offset[:, None] + k * taps.step, mode="clip"), 0)
    return taps.first[:, None] + np.minimum(k, np.maximum(taps.count, 1)[:, None] - 1), weights


def merged_taps(inputs: Ints, weights: Floats, in_size: int) -> Taps:
    """From a row of inputs for each output, which may repeat and come in any order, and their weights."""
    first = inputs.min(axis=1)
    rows, width = len(inputs), int((inputs.max(axis=1) - first).max()) + 1
    check_table_fits(rows * width)
    slots = (np.arange(rows) * width - first)[:, None] + inputs
    merged = np.asarray(np.bincount(slots.ravel(), weights.ravel(), rows * width), np.float64)
    return Taps.general(first, merged.reshape(rows, width), in_size)


def padding_taps(in_size: int, out_size: int, start: int, mode: str, outputs: range | None = None) -> Taps:
    """Copy the positions from `start` on. The table is a general one, since its inputs may move backwards."""
    inputs = repeated_indices(start + output_indices(out_size, outputs), in_size, mode)
    return Taps.general(inputs, np.ones((len(inputs), 1)), in_size)


def sorting_taps(in_size: int, out_size: int, size: int, border: Border) -> Taps:
    """Reorder a padded axis so that the repeats of each of its `size` elements are neighbours."""
    return Taps.selecting(np.argsort(_originals(size, border), kind="stable"), in_size)


def repeat_sum_taps(in_size: int, out_size: int, border: Border) -> Taps:
    """Add up those neighbours. After `sorting_taps`, that is the transpose of padding."""
    count = np.bincount(_originals(out_size, border))
    return Taps.uniform(count.cumsum() - count, count, np.ones(out_size), in_size)


def _originals(size: int, border: Border) -> Ints:
    positions = output_indices(border.padded(size), None) - border.before
    return repeated_indices(positions, size, border.mode)
