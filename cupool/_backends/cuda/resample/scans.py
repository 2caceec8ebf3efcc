"""Launches of the kernels of scans.cuh, for long sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...._base.layout import UNIT_AXIS, Axis, Geometry, merged
from ...._tables.taps import Floats, Taps
from ...._tables.windows import Windows
from ...interface import Step
from ..runtime import structs
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, FAST_DIVMOD, POINTER, WARP_SIZE, Struct, ceil_div, fast_divmod
from .sums import headroom

#: The scans move several times the arrays' bytes, which costs less than going through the taps from this many on.
SHORTEST_SCANNED = 64


class Reduction(NamedTuple):
    """The kernels ``scan_<name>`` and ``join_<name>`` of a file, and the first arguments of both their templates."""

    file: str
    name: str
    arguments: tuple[str | bool, ...]
    partial_size: int  # in bytes


_SUMS = Reduction("resample/long_sums.cu", "sums", (), 8)


@cache
def _parameters(rank: int) -> Struct:
    return Struct(
        f"ScanParameters<{rank}>",
        geometry=structs.geometry_struct(rank),
        **dict.fromkeys(("windows", "input_weights", "output_weights"), POINTER),
        **dict.fromkeys(("span", "spans"), FAST_DIVMOD),
        planes="int64",
        headroom="float64",
        index_stride="int32",
    )


def can_scan(table: Windows) -> bool:
    """Whether each window reaches an end of a span. A short one in the middle of a span does not."""
    span, stop = table.radix, table.first + table.count
    reaches_end = (table.first % span + table.count >= span) | (stop == table.in_size)
    fits = table.dilation == 1 and structs.fits_int(table.in_size)
    return fits and bool((reaches_end | (table.first % span == 0) | (table.count == 0)).all())


def long_sums(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step | None:
    """None unless the pass is one of long sliding windows, or their transpose, along the columns alone."""
    if columns.longest < SHORTEST_SCANNED or not (rows.is_identity and columns.is_long_sliding):
        return None
    table = Windows(columns.in_size, columns.first, columns.count)
    if not can_scan(table):
        return None
    weights = (columns.weights, None) if columns.step else (None, columns.weights[columns.offset])
    others, types = [*geometry.batch, geometry.rows, geometry.channels], geometry[-2:]
    return scanned(device, _SUMS, others, geometry.columns, table, *types, *weights)


def scanned(
    device: Device,
    reduction: Reduction,
    others: Sequence[Axis],
    columns: Axis,
    table: Windows,
    source_dtype: str,
    target_dtype: str,
    input_weights: Floats | None = None,
    output_weights: Floats | None = None,
    index_stride: int = 0,
) -> Step:
    """The two launches for the windows along `columns`. The `others` are the arrays' remaining axes."""
    batch = merged(sorted(others, key=lambda axis: -abs(axis.target_stride)))
    channels = batch.pop() if batch and abs(batch[-1].target_stride) < abs(columns.target_stride) else UNIT_AXIS
    geometry = Geometry(tuple(batch), UNIT_AXIS, columns, channels, source_dtype, target_dtype)
    planes, spans = structs.plane_count(geometry), ceil_div(table.in_size, table.radix)
    lanes = WARP_SIZE if channels.target_size < WARP_SIZE else 1
    lines = planes * channels.target_size
    scans, scan_threads, outputs = 2 * lines * table.in_size, 2 * lines * spans * lanes, lines * table.out_size

    weights = [each for each in (input_weights, output_weights) if each is not None]
    tables = device.upload(np.stack([table.first, table.count], 1).astype(np.int32), *weights)
    largest = 1.0 if input_weights is None else float(np.abs(input_weights).max())
    values = {
        "geometry": structs.packed_geometry(geometry),
        "windows": tables.addresses[0],
        "input_weights": 0 if input_weights is None else tables.addresses[1],
        "output_weights": 0 if output_weights is None else tables.addresses[-1],
        "span": fast_divmod(table.radix),
        "spans": fast_divmod(spans),
        "planes": planes,
        "headroom": headroom(source_dtype, table.radix * largest),
        "index_stride": index_stride,
    }
    rank, index = structs.batch_rank(geometry), structs.index_type(geometry, scans, scan_threads, outputs)
    (file, name, arguments, partial_size), parameters = reduction, _parameters(rank)
    kernel = Kernel(file, f"scan_{name}", (*arguments, source_dtype, index, rank, lanes), parameters)
    scan = device.launcher(kernel, ceil_div(scan_threads, BLOCK_SIZE), values, tables)
    kernel = Kernel(file, f"join_{name}", (*arguments, target_dtype, index, rank), parameters)
    join = device.launcher(kernel, ceil_div(outputs, BLOCK_SIZE), values, tables)

    def run(source: int, target: int, scratch: int, stream: int) -> None:
        scan(source, scratch, None, stream)
        join(scratch, target, None, stream)

    return Step(run, tables.nbytes, scans * partial_size)
