"""Launches of argmax.cu."""

from __future__ import annotations

import math
from functools import cache

from ...._base.layout import Geometry
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import (
    BLOCK_SIZE,
    Struct,
    batch_rank,
    bits_of,
    ceil_div,
    geometry_struct,
    index_type,
    packed_geometry,
)

# Lanes that share an output's columns where those are neighbours in memory: they read a sector of floats at a time.
_LANES_ALONG_MEMORY = 8
# Outputs for each multiprocessor, below which they are shared too. A warp then still reads whole sectors of floats.
_FEW_OUTPUTS = 4 * BLOCK_SIZE
_LANES_OF_FEW_OUTPUTS = 4


@cache
def _parameters(rank: int) -> Struct:
    return Struct(f"ArgmaxParameters<{rank}>", geometry=geometry_struct(rank), outputs="int64")


def argmax(device: Device, geometry: Geometry) -> Step:
    columns, rank = geometry.columns, batch_rank(geometry)
    outputs, lanes = math.prod(axis.target_size for axis in geometry.axes), 1
    if columns.source_size >= _LANES_ALONG_MEMORY and abs(columns.source_stride) == 1:
        lanes = _LANES_ALONG_MEMORY
    elif columns.source_size >= _LANES_OF_FEW_OUTPUTS and outputs < _FEW_OUTPUTS * device.multiprocessors:
        lanes = _LANES_OF_FEW_OUTPUTS
    blocks = ceil_div(outputs * lanes, BLOCK_SIZE)
    types = geometry.source_dtype, bits_of(geometry.target_dtype), index_type(geometry, blocks * BLOCK_SIZE)
    kernel = Kernel("labels/argmax.cu", "argmax", (*types, rank, lanes), _parameters(rank))
    return Step(device.launcher(kernel, blocks, {"geometry": packed_geometry(geometry), "outputs": outputs}))
