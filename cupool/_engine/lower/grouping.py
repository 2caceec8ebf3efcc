"""Choose which axes of a resampling share a pass, and the order of the passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from ..._base.dtypes import FLOATS
from ..._base.layout import Geometry, Order, Shape, pixel_size
from ..._tables.taps import TAPS_OF_A_SCAN, Taps

# Reading or writing an element between passes costs about as much as this many taps.
_TAPS_FOR_EACH_ELEMENT_MOVED = 4
# A pass whose pixels do not fill a vector takes about this many times as long for each tap.
FEWEST_IN_WIDE_PIXEL, _SLOWDOWN_ALONG_LINES = 8, 2
# The most taps that the fast native kernels sum along an axis.
LONGEST_RUN = 32
# A pass can take its columns first only while its rows have such runs, and it can hold the pixels of one output's taps.
MOST_HELD_ELEMENTS = 8192
# Running sums work along one axis. They repay a pass of their own from windows of about this length on.
_SHORTEST_WINDOW_ALONE = 32
# Where another axis lies between two, the CPU would jump through memory from each line to the next.
# From the second length of that axis on, the lines must be twice as long.
_SHORTEST_LINE_APART, _LONG_BETWEEN = 16, 32
# The native back end slides along two axes at once. It holds a window's rows, and several windows' worth of each.
_MOST_SLIDING_ROWS, _MOST_SLIDING_ELEMENTS, _MOST_SLIDING_TAPS = 256, 2048, 2**16
# Pairing the innermost axes suits the kernels best, so another grouping must be cheaper by this factor.
_GAIN_TO_REGROUP, _GAIN_TO_REORDER = 1.5, 1.05
# Beyond this many axes there are too many groupings to compare.
_MOST_COMPARED_AXES = 8
# Starting a line costs a native pass about as much as this many taps.
_TAPS_FOR_EACH_LINE = 250
# A mean of integers with more taps than this is likely to need doubles between passes.
_MOST_FLOAT_TAPS = 128
# A native pair is slower than two passes where it makes more rows, and each of them short, out of long ones.
_LEAST_GROWTH, _LEAST_NARROWING, _LONGEST_SHORT_ROW = 1.5, 3, 32
# So it is for outputs of many taps, where the source has many short rows, or pixels of very many channels.
_FEWEST_TAPS_APART, _FEWEST_ROWS_APART, _FEWEST_IN_HUGE_PIXEL = 20, 256, 1024
# A native pass along one axis joins rows of up to so many elements into lines of about that many, which a pair cannot.
LONGEST_JOINED_ROW, _JOINED_LINE = 64, 256
# Fewer rows than these take less time to start than a second pass or a larger table does.
FEWEST_JOINED_ROWS = 512
# That repays a temporary where the columns of rows up to this length at least halve, and each row is read several
# times, if nearly all rows are kept or they become tiny.
_LONGEST_NARROWED_ROW, _MOST_KEPT_COLUMNS, _FEWEST_READS, _NEARLY_ALL, _LONGEST_TINY_ROW = 100, 0.5, 2, 0.8, 4
# So it does in float32 where many planes of short rows read nearly all of those, and keep few.
_MOST_KEPT_ROWS, _FEWEST_PLANES = 0.25, 128
# Longer runs than LONGEST_RUN of such pixels take a native method that reads a row again for each of its taps.
_FEWEST_IN_UNTILED_PIXEL, _FEWEST_ROLLED_TAPS = 64, 3


def pass_groups(
    tables: dict[int, Taps], shape: Shape, order: Order, is_gather: bool, is_native: bool, dtype: str
) -> list[list[int]]:
    """One or two of the tables' axes for each pass, which are in memory order. `shape` and `dtype` are the source's."""
    if len(tables) < 2:
        return [list(tables)]
    ratio = {axis: taps.out_size / taps.in_size for axis, taps in tables.items()}
    sliding = {axis for axis, taps in tables.items() if taps.longest >= _SHORTEST_WINDOW_ALONE and taps.is_long_sliding}
    taps_for_each = {
        axis: 0 if is_gather else TAPS_OF_A_SCAN if axis in sliding else int(taps.count.sum()) / taps.in_size
        for axis, taps in tables.items()
    }

    # The later passes of a mean of integers may need doubles, so as little as can be is left for those.
    weighs_lines = is_native and (dtype in FLOATS or any(taps.step for taps in tables.values()))

    in_sums = is_native and not is_gather
    counts_lines = in_sums and (weighs_lines or math.prod(each.longest for each in tables.values()) <= _MOST_FLOAT_TAPS)
    pixel = {axis: pixel_size(shape, order, axis) for axis in tables}

    joins_rows = dtype in FLOATS and lines_along(shape, order, [*tables][-1]) >= FEWEST_JOINED_ROWS

    def held_elements(columns: int) -> int:
        return tables[columns].longest * pixel[columns]

    def gains_by_joining(rows: int, columns: int) -> bool:
        row = tables[columns].in_size * pixel[columns]
        if ratio[rows] <= _MOST_KEPT_ROWS:
            planes = lines_along(shape, order, rows)
            is_short = FEWEST_IN_WIDE_PIXEL <= row <= _LONGEST_SHORT_ROW
            return is_short and planes >= _FEWEST_PLANES and dtype != "float64" and taps_for_each[rows] >= _NEARLY_ALL
        narrows = row <= _LONGEST_NARROWED_ROW and ratio[columns] <= _MOST_KEPT_COLUMNS
        goes_first = ratio[rows] >= _NEARLY_ALL or row * ratio[columns] <= _LONGEST_TINY_ROW
        return narrows and goes_first and taps_for_each[rows] >= _FEWEST_READS

    def is_better_apart(rows: int, columns: int) -> bool:
        down, across, channels = tables[rows], tables[columns], pixel[columns]
        would_roll = down.step and not down.is_long_sliding and down.count.sum() >= _FEWEST_ROLLED_TAPS * down.in_size
        if would_roll and channels >= _FEWEST_IN_UNTILED_PIXEL and across.longest > LONGEST_RUN:
            return True
        if channels >= _FEWEST_IN_HUGE_PIXEL:
            return held_elements(columns) > MOST_HELD_ELEMENTS and down.longest * across.longest >= _FEWEST_TAPS_APART
        is_tall = down.in_size >= _FEWEST_ROWS_APART and across.in_size * channels <= _LONGEST_SHORT_ROW
        if is_tall and down.longest >= _FEWEST_TAPS_APART and rows not in sliding:
            return True
        if joins_rows and channels < FEWEST_IN_WIDE_PIXEL and gains_by_joining(rows, columns):
            return True
        is_narrowed = across.out_size * channels <= _LONGEST_SHORT_ROW < across.in_size * channels
        return is_narrowed and ratio[rows] >= _LEAST_GROWTH and ratio[columns] * _LEAST_NARROWING <= 1

    def can_pair(rows: int, columns: int) -> bool:
        height, width = tables[rows].longest, tables[columns].longest
        fits = height <= _MOST_SLIDING_ROWS and held_elements(columns) <= _MOST_SLIDING_ELEMENTS
        between = math.prod(shape[axis] for axis in order[order.index(rows) + 1 : order.index(columns)])
        line = min(tables[columns].in_size, tables[columns].out_size) * pixel[columns]
        shortest = _SHORTEST_LINE_APART * (2 if in_sums and between >= _LONG_BETWEEN else 1)
        if is_native and ((between > 1 and line < shortest) or (in_sums and is_better_apart(rows, columns))):
            return False
        return sliding.isdisjoint((rows, columns)) or (is_native and fits and height * width <= _MOST_SLIDING_TAPS)

    def work(group: list[int]) -> float:
        """Taps for each element that the pass reads."""
        if len(group) == 1:
            return taps_for_each[group[0]]
        rows, columns = group
        vertical_first = taps_for_each[rows] + ratio[rows] * taps_for_each[columns]
        if tables[rows].longest > LONGEST_RUN or held_elements(columns) > MOST_HELD_ELEMENTS:
            return vertical_first
        return min(vertical_first, taps_for_each[columns] + ratio[columns] * taps_for_each[rows])

    def cost(groups: list[list[int]]) -> float:
        total, size, sizes = 0.0, 1.0, list(shape)
        for group in groups:
            growth = math.prod(ratio[axis] for axis in group)
            is_along_lines = pixel[group[-1]] < FEWEST_IN_WIDE_PIXEL
            slowdown = _SLOWDOWN_ALONG_LINES if is_along_lines and (weighs_lines or (counts_lines and total)) else 1
            total += size * (slowdown * work(group) + _TAPS_FOR_EACH_ELEMENT_MOVED * (1 + growth))
            if counts_lines:
                line = math.prod(sizes[axis] for axis in order[order.index(group[-1]) :])
                if joins_rows and len(group) == 1 and line <= LONGEST_JOINED_ROW:
                    line = _JOINED_LINE
                total += size * min(growth / ratio[group[-1]], 1) * _TAPS_FOR_EACH_LINE / line
            for axis in group:
                sizes[axis] = tables[axis].out_size
            size *= growth
        return total

    def in_order(groups: list[list[int]]) -> list[list[int]]:
        """The pass that shrinks most goes first, which leaves the least between passes, unless it is much slower."""
        by_growth = sorted(groups, key=lambda group: math.prod(ratio[axis] for axis in group))
        swapped = by_growth[1::-1] + by_growth[2:]
        is_faster = (weighs_lines or counts_lines) and _GAIN_TO_REORDER * cost(swapped) < cost(by_growth)
        return swapped if is_faster else by_growth

    candidates = map(in_order, _groupings(list(tables), can_pair))
    usual = next(candidates)
    best = min(candidates, key=cost, default=usual) if len(tables) <= _MOST_COMPARED_AXES else usual
    return best if _GAIN_TO_REGROUP * cost(best) < cost(usual) else usual


def may_join_rows(geometry: Geometry) -> bool:
    """Whether a native resize may have many rows that are short enough for other passes than one over both axes."""
    batch, rows, columns, channels, dtype, _ = geometry
    return (
        dtype in FLOATS
        and (
            columns.source_size * channels.source_size <= _LONGEST_NARROWED_ROW
            or columns.target_size * channels.source_size <= _LONGEST_SHORT_ROW
        )
        and math.prod(axis.source_size for axis in batch) * max(rows.source_size, rows.target_size)
        >= FEWEST_JOINED_ROWS
    )


def lines_along(shape: Shape, order: Order, axis: int) -> int:
    return math.prod(shape[each] for each in order[: order.index(axis)])


def _groupings(axes: list[int], can_pair: Callable[[int, int], bool]) -> Iterator[list[list[int]]]:
    """Every way to pair neighbours, starting with the one that pairs them from the innermost on."""
    if not axes:
        yield []
        return
    for size in (2, 1) if len(axes) > 1 and can_pair(*axes[-2:]) else (1,):
        yield from ([axes[-size:], *outer] for outer in _groupings(axes[:-size], can_pair))
