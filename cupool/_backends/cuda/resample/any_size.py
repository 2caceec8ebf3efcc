"""A filtered resize of an input whose size is new, with no plan and no tables from the host.

Sizes whose tables are about equally long make a *class*. The launch that `apply_tables` would choose for the largest of
a class fits all the others, once a few of its parameters are changed. A small kernel builds the tables before it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

from cupy.cuda import driver

from ...._base.dtypes import STORAGE, sum_type
from ...._base.layout import Geometry
from ...._tables.filters import CUBIC, LANCZOS3, LANCZOS5, LINEAR, SHARP_CUBIC
from ...._tables.resampling import Resizing, resized_taps
from ..runtime.context import LEGACY_STREAM, is_capturing
from ..runtime.device import Device, Kernel
from ..runtime.launch import Launch
from ..runtime.structs import BLOCK_SIZE, INT_LIMIT, VEC128_BYTES, Struct, ceil_div
from .apply_tables import in_one_launch
from .packed_taps import PackedTaps
from .sums import table_headroom

# The filters of filters.cuh.
_FILTERS = {
    LINEAR: "Linear",
    CUBIC: "Cubic<2>",
    SHARP_CUBIC: "Cubic<3>",
    LANCZOS3: "Lanczos<3>",
    LANCZOS5: "Lanczos<5>",
}
# A size gets a plan once its calls have cost about as much extra as a plan does.
_CALLS_BEFORE_A_PLAN = 32
_MOST_COUNTED_SIZES = 4096
# An axis of fewer elements may be all edge, which other kernels take.
_SHORTEST_AXIS = 16
# Which kernel applies a table of up to this many taps depends on their exact number.
_EXACT_TAPS = 7
# Without antialiasing, the launch is the same for all ratios from half of this on.
_MOST_HALVES = 5

_AXIS = Struct(
    "FilterAxis",
    **dict.fromkeys(("inputs", "outputs", "depth", "groups_start", "stops_start"), "int32"),
    scale="float64",
)
_PARAMETERS = Struct("FilterTapsParameters", axes=(_AXIS, 2), antialias="int32", clamps="int32", aligns_corners="int32")
TABLE_BUILDERS = {
    filter: Kernel("resample/filter_taps.cu", "filter_taps", (name,), _PARAMETERS, ("target",))
    for filter, name in _FILTERS.items()
}

#: Of the source, the target, the stream, the height and width, and the strides of the planes and the rows in elements.
_Resize = Callable[[int, int, int, int, int, int, int], bool]


@lru_cache(maxsize=64)
def any_size(device: Device, geometry: Geometry, rows: Resizing, columns: Resizing) -> _Resize | None:
    """As `interface.ResizesAnySize`. The geometry has 0 for the sizes and strides that each call brings."""
    channels, outputs = geometry.channels, (geometry.rows.target_size, geometry.columns.target_size)
    is_dense = geometry.columns.source_stride == channels.source_size and channels.source_stride in (0, 1)
    is_built = rows.filter in _FILTERS and rows.scale_factor is None and rows.has_corners_ratio == rows.starts_at_corner
    if rows != columns or not is_built or not is_dense or min(outputs) < _SHORTEST_AXIS:
        return None
    return _Resizer(device, geometry, rows).run if sum_type(geometry.source_dtype) == "float32" else None


class _Resizer:
    def __init__(self, device: Device, geometry: Geometry, resizing: Resizing) -> None:
        self._device, self._geometry, self._resizing = device, geometry, resizing
        self._support, self._is_antialiased = int(resizing.filter.support), resizing.antialias
        self._ends = int(resizing.starts_at_corner)  # Aligned corners leave one element of each axis out of its ratio.
        self._outputs = geometry.rows.target_size, geometry.columns.target_size
        self._itemsize = STORAGE[geometry.source_dtype].itemsize
        self._planes = geometry.batch[0].source_size if geometry.batch else 1
        self._vector = math.gcd(geometry.channels.source_size, VEC128_BYTES // self._itemsize)
        self._channels = geometry.channels.source_size
        self._calls: dict[tuple[int, int], int] = {}
        self._classes: dict[tuple[int, int, bool], _Resize | None] = {}

    def run(self, source: int, target: int, stream: int, height: int, width: int, plane: int, row: int) -> bool:
        calls, (rows, columns), ends = self._calls, self._outputs, self._ends
        if len(calls) >= _MOST_COUNTED_SIZES:
            calls.clear()
        calls[height, width] = count = calls.get((height, width), 0) + 1
        if (
            count > _CALLS_BEFORE_A_PLAN
            or height < _SHORTEST_AXIS
            or width < _SHORTEST_AXIS
            or height == rows
            or width == columns
            or (_is_whole(height - ends, rows - ends) and _is_whole(width - ends, columns - ends))  # a stencil's case
            or (plane | row) % self._vector
            or self._itemsize * (row + width * self._channels) + self._planes * height >= INT_LIMIT
            or (stream > LEGACY_STREAM and is_capturing(stream))  # a graph needs tables that stay
        ):
            return False
        # An axis's class is 0 if it grows, and otherwise the most taps that fit in a window, or its ratio in halves.
        window = 2 * self._support if self._is_antialiased else 2
        row_taps = 0 if height < rows else -(-window * height // rows)
        column_taps = 0 if width < columns else -(-window * width // columns)
        if not self._is_antialiased:
            row_taps, column_taps = min(row_taps, _MOST_HALVES), min(column_taps, _MOST_HALVES)
        elif row_taps > _EXACT_TAPS or column_taps > _EXACT_TAPS:
            row_taps, column_taps = row_taps + -row_taps % 3, column_taps + -column_taps % 3
        elif not (
            (row_taps >= column_taps and _fills_a_window(height, rows, self._support))
            or (column_taps >= row_taps and _fills_a_window(width, columns, self._support))
        ):
            return False
        key = row_taps, column_taps, plane == height * row
        if key not in self._classes:
            self._classes[key] = self._for_class(*key)
        resize = self._classes[key]
        return resize is not None and resize(source, target, stream, height, width, plane, row)

    def _for_class(self, row_taps: int, column_taps: int, are_planes_dense: bool) -> _Resize | None:
        device, geometry, itemsize = self._device, self._geometry, self._itemsize
        channels, pack = geometry.channels.source_size, VEC128_BYTES // itemsize
        tables, resizing, window = [], self._resizing, 2 * self._support
        for taps, outputs in zip((row_taps, column_taps), self._outputs, strict=True):
            inputs = taps * outputs // (window if resizing.antialias else 2) if taps else outputs * 2 // 3
            table = PackedTaps(resized_taps(inputs, outputs, resizing))
            table.longest = taps if taps and resizing.antialias else window
            # In a smaller image, rounding and alignment may give a tile's inputs a few more columns.
            table.stop = table.stop + 2 + ceil_div(pack, channels)
            tables.append(table)
        height, width = (table.inputs for table in tables)
        largest = geometry._replace(
            batch=tuple(
                axis._replace(source_stride=(height + (not are_planes_dense)) * width * channels)
                for axis in geometry.batch
            ),
            rows=geometry.rows._replace(source_size=height, source_stride=width * channels),
            columns=geometry.columns._replace(source_size=width),
        )
        step = in_one_launch(device.deferring_copies(), largest, *tables)
        launch = step and Launch.of(step.run)
        if not launch or not launch.tables:
            return None

        starts = [address - launch.tables.addresses[0] for address in launch.tables.addresses]
        row_groups, column_groups, row_stops, column_stops = starts
        scales = [table_headroom(geometry.source_dtype, table.taps) for table in tables]
        axes = [(0, each.outputs, ceil_div(each.longest, 3), *starts[n::2], scales[n]) for n, each in enumerate(tables)]
        fields = {
            "axes": axes,
            "antialias": resizing.antialias,
            "clamps": resizing.clamps,
            "aligns_corners": self._ends,
        }
        builder = Launch.of(
            device.launcher(TABLE_BUILDERS[resizing.filter], ceil_div(sum(self._outputs), BLOCK_SIZE), fields)
        )
        build = builder.with_fields("axes.0.inputs", "axes.1.inputs")
        size, scratch, context, planes = launch.tables.nbytes, device.pool.scratch, device.context, self._planes
        source_mask, target_mask = launch.misaligned[1:3] if launch.misaligned else (0, 0)

        if launch.layout.name == "VerticalFirstParameters" and row_taps and column_taps and resizing.antialias:
            apply = launch.with_fields(
                "tiling.stacks.source_stride.1",
                *(f"tiling.{axis}.{field}" for axis in ("rows", "columns") for field in ("groups", "stops", "inputs")),
                "tiling.source_pitch",
                "source_extent.1",
                "start_multiple",
            )

            def values(at: int, height: int, width: int, plane: int, row: int) -> tuple[int, ...]:
                extent = (planes - 1) * plane + (height - 1) * row + width * channels
                both = at + row_groups, at + row_stops, height, at + column_groups, at + column_stops, width
                return plane * itemsize, *both, row * itemsize, extent * itemsize, math.gcd(row, pack)

        elif launch.layout.name == "ShortTablesParameters<0>":
            apply = launch.with_fields(
                "geometry.axes.0.source_stride",
                "geometry.axes.1.source_size",
                "geometry.axes.1.source_stride",
                "geometry.axes.2.source_size",
                *(f"tables.{axis}.{field}" for axis in (1, 2) for field in ("groups", "stops", "inputs")),
            )

            def values(at: int, height: int, width: int, plane: int, row: int) -> tuple[int, ...]:
                both = at + row_groups, at + row_stops, height, at + column_groups, at + column_stops, width
                return plane * itemsize, height, row * itemsize, width, *both

        else:
            return None

        def resize(source: int, target: int, stream: int, height: int, width: int, plane: int, row: int) -> bool:
            if source & source_mask or target & target_mask:
                return False
            if driver.ctxGetCurrent() != context.handle:
                return context.run_inside(resize, source, target, stream, height, width, plane, row)
            at = scratch(size, stream)
            build(0, at, stream, (height, width))
            apply(source, target, stream, values(at, height, width, plane, row))
            return True

        return resize


def _is_whole(inputs: int, outputs: int) -> bool:
    return not (inputs % outputs and outputs % inputs)


def _fills_a_window(inputs: int, outputs: int, support: int) -> bool:
    """Whether some output has as many taps as fit in its window. For a few ratios none has."""
    length, unit = 4 * support * inputs, 2 * outputs  # of a window, and of an input
    # It has if the window starts less than `slack` before the centre of an input. The windows at the ends are cut off.
    slack, first = (length - 1) % unit + 1, inputs - outputs - length // 2
    starts = range(first, first + 2 * inputs * outputs, 2 * inputs)[support:-support]
    return inputs < outputs or any(0 < -start % unit < slack for start in starts)
