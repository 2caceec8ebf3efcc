"""The bytes that any kernel has to move: the sectors that hold a needed input or an output."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import cupool

from ..problem import Array
from ..workloads import Workload
from .h100 import SECTOR_BYTES


def compulsory_bytes(workload: Workload, x: Array, outputs: Sequence[Array]) -> int:
    """`outputs` are the forward's values, and its indices if it returns them."""
    small_side = sum(_in_sectors(output.nbytes) for output in outputs)
    if not workload.backward:
        return _needed_input_bytes(workload, x) + small_side
    if "max" in workload.op and len(outputs) == 1:
        small_side += _in_sectors(outputs[0].size)  # the place of a maximum in its window takes a byte
    return _in_sectors(x.nbytes) + small_side


def _in_sectors(size: int) -> int:
    return size + -size % SECTOR_BYTES


def _needed_input_bytes(workload: Workload, x: Array) -> int:
    """Only a resize skips inputs."""
    if workload.op != "interpolate":
        return _in_sectors(x.nbytes)
    rows, columns = (_needed_along(workload, axis) for axis in (0, 1))
    per_sector = SECTOR_BYTES // x.itemsize
    pixel = workload.shape[1] if workload.channels_last else 1
    line = np.repeat(columns, pixel)
    starts = np.flatnonzero(np.tile(rows, x.size // (len(rows) * len(line)))) * len(line)

    # The sectors of a row depend only on where in a sector it starts. Two rows may share one.
    elements = np.flatnonzero(line)
    by_phase = np.array([len(np.unique((phase + elements) // per_sector)) for phase in range(per_sector)])
    shared = (starts[:-1] + elements[-1]) // per_sector == (starts[1:] + elements[0]) // per_sector
    return int(by_phase[starts % per_sector].sum() - shared.sum()) * SECTOR_BYTES


def _needed_along(workload: Workload, axis: int) -> NDArray[np.bool_]:
    """An input is needed if a NaN in the outputs' gradient reaches it."""
    shape, size = [1, 1], [1, 1]
    shape[axis], size[axis] = workload.shape[2 + axis], workload.arguments["size"][axis]
    with cupool.cpu_backend("numpy"):
        y, pullback = cupool.vjp(cupool.interpolate, np.zeros((1, 1, *shape)), **{**workload.arguments, "size": size})
        needed: NDArray[np.bool_] = np.isnan(pullback(np.full_like(y, np.nan))).ravel()
    return needed
