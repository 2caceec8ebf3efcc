"""Lower images with a very long axis a tile of the result at a time, which bounds their tables and buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any, NamedTuple

from ..._backends.interface import Memory, Step
from ..._base.dtypes import STORAGE
from ..._specs.images import Cut, ImageSpec, Preprocess, PreprocessPatches, View
from ..._tables.long_runs import long_runs_of
from ..._tables.ragged import Stretch
from ..._tables.spec import TableSpec
from .blocks import advanced
from .buffers import in_passing

# Up to this many inputs and outputs, an axis has a table of a few megabytes.
_LONGEST_WHOLE_AXIS = 2**17
# Of a tile, unless one output needs more: the entries of a table, and the pixels that wait for the vertical pass.
_MOST_ENTRIES, _MOST_WAITING = 2**18, 2**21
# A tile has so many outputs along an axis whose runs are too long for a table.
_LONG_RUNS_IN_TILE = 32
# As much of the tiles' tables stays with the plan. The others are built at each run.
_MOST_KEPT_BYTES = 2**24

ONE_PIXEL = Stretch(0, 1, 1, 0, 1, 0.0, 1.0, True)


class _Tile(NamedTuple):
    spec: ImageSpec  # with one cut
    shape: tuple[int, ...]  # of its view of the target
    offset: int  # of that view from the first of its images or patches, in elements


def has_long_axis(spec: ImageSpec) -> bool:
    longest = _LONGEST_WHOLE_AXIS
    return any(
        rows.in_size > longest or rows.outputs > longest or columns.in_size > longest or columns.outputs > longest
        for rows, columns, _, _, _, _ in spec.cuts
    )


def in_tiles(
    spec: ImageSpec,
    sources: Sequence[View],
    is_list: bool,
    target: View,
    dtype: str,
    lower: Callable[[ImageSpec, Sequence[View], View], Step],
) -> Step:
    """`lower` makes the step of a spec with one cut, from its one source to a view of the target."""
    strides, itemsize = target[1], STORAGE[dtype].itemsize

    def tiles() -> Iterator[tuple[int, View, int, _Tile]]:
        done = 0
        for number, cut in enumerate(spec.cuts):
            if len(sources) == len(spec.cuts):
                source, offset = sources[number], 0
            else:  # Each cut has one image of an array of bytes.
                (_, *each), steps = sources[0]
                source, offset = ((1, *each), steps), number * steps[0]
            if isinstance(spec, PreprocessPatches):
                parts, count = (
                    _tiles_of_patches(spec, cut, target),
                    cut.rows.outputs * cut.columns.outputs // spec.patch**2,
                )
            else:
                parts, count = _tiles_of_images(spec, cut, source[0][0], target), source[0][0]
            for tile in parts:
                yield number, source, offset, tile._replace(offset=done * strides[0] + tile.offset)
            done += count

    def lowered(number: int, source: View, offset: int, tile: _Tile) -> Step:
        step = lower(tile.spec, [source], (tile.shape, strides))

        def run(read: Any, written: Memory, *others: Any) -> None:
            step.run(
                advanced(read[number] if is_list else read, offset), advanced(written, tile.offset * itemsize), *others
            )

        return step._replace(run=run)

    return in_passing(lambda skipped: (lowered(*each) for each in islice(tiles(), skipped, None)), _MOST_KEPT_BYTES)


def _tiles_of_images(spec: ImageSpec, cut: Cut, count: int, target: View) -> Iterator[_Tile]:
    (_, height, width, channels), strides = target
    if isinstance(spec, Preprocess) and spec.fill is not None:  # A cut that is left out leaves only the fill.
        yield _Tile(
            replace(spec, cuts=(Cut(ONE_PIXEL, ONE_PIXEL, corner=(height, 0)),)), (1, height, width, channels), 0
        )
        spec = replace(spec, fill=None)
    if cut.corner[0] == height:
        return
    for rows, columns in _boxes(cut, *_sides(spec, cut)):
        top = cut.corner[0] + rows.start
        left = cut.corner[1] + (cut.columns.outputs - columns.stop if cut.is_flipped else columns.start)
        shape = count, len(rows), len(columns), channels
        yield _Tile(_part(spec, cut, rows, columns), shape, top * strides[1] + left * strides[2])


def _tiles_of_patches(spec: PreprocessPatches, cut: Cut, target: View) -> Iterator[_Tile]:
    """Whole blocks that follow each other in the target: several whole rows of them, or a part of one."""
    (_, *of_patch), strides = target
    block = spec.patch * spec.merge
    height, width = (max(side - side % block, block) for side in _sides(spec, cut))
    for rows, columns in _boxes(cut, height if width >= cut.columns.outputs else block, width):
        before = (rows.start * cut.columns.outputs + block * columns.start) // spec.patch**2
        shape = len(rows) * len(columns) // spec.patch**2, *of_patch
        yield _Tile(_part(spec, cut, rows, columns), shape, before * strides[0])


def _sides(spec: ImageSpec, cut: Cut) -> tuple[int, int]:
    """The most rows and columns of a tile."""
    down, across = (min(int(2 * spec.reach(each)), each.in_size + 2) for each in cut[:2])
    if has_long_runs(spec, cut):  # No table holds those, and outputs that share a tile share its reading.
        down, across = (min(each, _MOST_ENTRIES // _LONG_RUNS_IN_TILE) for each in (down, across))
    most_waiting = _MOST_WAITING // down if spec.is_pillows and not cut.vertical_first else _MOST_WAITING
    return max(_MOST_ENTRIES // down, 1), max(min(_MOST_ENTRIES // across, most_waiting), 1)


def has_long_runs(spec: ImageSpec, cut: Cut) -> bool:
    """Whether one output has too many taps along an axis for any table."""
    longer = max(cut[:2], key=lambda each: each.step)
    return longer.in_size > _LONGEST_WHOLE_AXIS and long_runs_of(whole_table("", spec, longer)) is not None


def whole_table(op: str, spec: ImageSpec, stretch: Stretch) -> TableSpec:
    """With the outputs that the stretch does not keep."""
    table = spec.table(op, stretch)
    return table._replace(options=table.options[:-1])


def _boxes(cut: Cut, height: int, width: int) -> Iterator[tuple[range, range]]:
    rows, columns = range(cut.rows.outputs), range(cut.columns.outputs)
    for top, left in product(rows[::height], columns[::width]):
        yield rows[top : top + height], columns[left : left + width]


def _part(spec: ImageSpec, cut: Cut, rows: range, columns: range) -> ImageSpec:
    down, across = (
        whole._replace(skipped=whole.skipped + kept.start, outputs=len(kept))
        for whole, kept in ((cut.rows, rows), (cut.columns, columns))
    )
    return replace(spec, cuts=(cut._replace(rows=down, columns=across, corner=(0, 0)),))
