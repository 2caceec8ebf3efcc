"""Launches of gather.cu and broadcast.cu, which share their frame."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np

from ...._base.layout import Geometry, dense_strides, same_strides
from ...._tables.taps import Ints, Taps
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import (
    BLOCK_SIZE,
    FAST_DIVMOD,
    POINTER,
    Struct,
    batch_rank,
    bits_of,
    ceil_div,
    fast_divmod,
    geometry_struct,
    index_type,
    pack_length,
    packed_geometry,
    plane_count,
)
from .apply_tables import without_identities
from .direct import BLOCKS_TO_FILL, Candidates, in_order
from .packed_taps import PackedTaps
from .short_tables import short_tables
from .stencil_sums import stencil_copy

# Packs that a thread of a broadcast stores at most. Its one load is then a small share of the traffic.
_BROADCAST_ROUNDS = 32
# The same for a gather, whose threads wait for loads: it keeps many blocks on each multiprocessor.
_GATHER_ROUNDS = 8
_GATHER_BLOCKS = 8


@cache
def _parameters(name: str, rank: int) -> Struct:
    own: dict[str, dict[str, Any]] = {
        "Gather": {"rows": POINTER, "columns": POINTER, "rounds": "int32"},
        "Broadcast": {"scale": "f8", "plane_length": FAST_DIVMOD, "slices": FAST_DIVMOD, "step": "i8", "rounds": "i8"},
    }
    return Struct(f"{name}Parameters<{rank}>", geometry=geometry_struct(rank), outputs="int64", **own[name])


def gather(device: Device, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    bits = bits_of(geometry.source_dtype)
    selections = without_identities(
        Taps.selecting(rows, geometry.rows.source_size), Taps.selecting(columns, geometry.columns.source_size)
    )
    stencils, is_preferred = stencil_copy(device, geometry, selections)
    others: Candidates = {"gather": partial(_gather, device, geometry, rows, columns)}
    # Narrow elements would cost two lookups each. Their bits, as integers, pass through the sums unchanged.
    if selections and bits in ("uint8", "uint16") and geometry.channels.target_size % pack_length(bits):
        packed = list(map(PackedTaps, selections))
        if all(table.longest == 1 for table in packed):
            others = short_tables(device, geometry._replace(source_dtype=bits, target_dtype=bits), packed)[0] | others
    return device.choose(in_order(stencils, others, is_preferred))


def _gather(device: Device, geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    bits = bits_of(geometry.source_dtype)
    tables = device.upload(rows.astype(np.int32), columns.astype(np.int32))
    outputs, rank = _output_count(geometry), batch_rank(geometry)
    pack = pack_length(bits) if _has_dense_target(geometry) else 1
    packs = ceil_div(outputs, pack)
    rounds = min(max(packs // (BLOCK_SIZE * _GATHER_BLOCKS * device.multiprocessors), 1), _GATHER_ROUNDS)
    arguments = (bits, index_type(geometry, outputs), rank, pack, geometry.channels.target_size % pack == 0)
    kernel = Kernel("resample/gather.cu", "gather", arguments, _parameters("Gather", rank))
    values = {
        "geometry": packed_geometry(geometry),
        "outputs": outputs,
        "rows": tables.addresses[0],
        "columns": tables.addresses[1],
        "rounds": rounds,
    }
    return Step(device.launcher(kernel, ceil_div(packs, rounds * BLOCK_SIZE), values, tables), tables.nbytes)


def broadcast(device: Device, geometry: Geometry, scale: float) -> Step:
    outputs, rank, channels = _output_count(geometry), batch_rank(geometry), geometry.channels.target_size
    pack = pack_length(geometry.source_dtype)
    period = channels // math.gcd(channels, pack)  # packs until one starts at the same channel again
    step = period * max(BLOCK_SIZE // period, 1)
    slices, steps = ceil_div(step, BLOCK_SIZE), ceil_div(outputs, step * pack)
    rounds = min(max(int(steps * slices / (BLOCKS_TO_FILL * device.multiprocessors)), 1), _BROADCAST_ROUNDS)
    is_dense = _has_dense_target(geometry)
    blocks = slices * ceil_div(steps, rounds) if is_dense else ceil_div(outputs, BLOCK_SIZE)
    index = index_type(geometry, outputs + (rounds + 1) * step * pack)
    kernel = Kernel(
        "resample/broadcast.cu",
        "broadcast",
        (geometry.source_dtype, index, rank, is_dense),
        _parameters("Broadcast", rank),
    )
    values = {
        "geometry": packed_geometry(geometry),
        "outputs": outputs,
        "scale": scale,
        "plane_length": fast_divmod(outputs // plane_count(geometry)),
        "slices": fast_divmod(slices),
        "step": step,
        "rounds": rounds,
    }
    return Step(device.launcher(kernel, blocks, values))


def _output_count(geometry: Geometry) -> int:
    return math.prod(axis.target_size for axis in geometry.axes)


def _has_dense_target(geometry: Geometry) -> bool:
    _, shape, _, strides = zip(*geometry.axes, strict=True)
    return same_strides(shape, strides, dense_strides(shape, tuple(range(len(shape)))))
