"""Launches of gather.cu and broadcast.cu, which share their frame."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from ..._dtypes import STORAGE
from ..._layout import Geometry, dense_strides, same_strides
from ..._tables.taps import Ints
from ..interface import Step
from .device import Device, Kernel, Tables
from .structs import (
    BLOCK_SIZE,
    POINTER,
    Struct,
    batch_rank,
    ceil_div,
    geometry_struct,
    index_type,
    pack_length,
    packed_geometry,
)


@cache
def _parameters(name: str, rank: int) -> Struct:
    own = {"gather": {"rows": POINTER, "columns": POINTER}, "broadcast": {"scale": "float64"}}[name]
    return Struct(f"{name.title()}Parameters<{rank}>", geometry=geometry_struct(rank), outputs="int64", **own)


def gather(device: Device, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    tables = device.upload(rows.astype(np.int32), columns.astype(np.int32))
    bits = f"uint{8 * STORAGE[geometry.source_dtype].itemsize}"
    return _fill(device, "gather", bits, geometry, tables, rows=tables.addresses[0], columns=tables.addresses[1])


def broadcast(device: Device, geometry: Geometry, scale: float) -> Step:
    return _fill(device, "broadcast", geometry.source_dtype, geometry, None, scale=scale)


def _fill(device: Device, name: str, element: str, geometry: Geometry, tables: Tables | None, **values: Any) -> Step:
    _, shape, _, strides = zip(*geometry.axes, strict=True)
    outputs = math.prod(shape)
    is_dense = same_strides(shape, strides, dense_strides(shape, tuple(range(len(shape)))))
    pack = pack_length(element) if is_dense else 1
    rank = batch_rank(geometry)
    arguments = (element, index_type(geometry, outputs), rank, pack, geometry.channels.target_size % pack == 0)
    kernel = Kernel(f"{name}.cu", name, arguments, _parameters(name, rank))
    values |= {"geometry": packed_geometry(geometry), "outputs": outputs}
    launch = device.launcher(kernel, ceil_div(outputs, pack * BLOCK_SIZE), values, tables)
    return Step(launch, tables.nbytes if tables else 0)
