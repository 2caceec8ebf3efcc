"""Tap tables in the form of runs.cuh."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ...._tables.taps import Taps
from ..runtime.structs import POINTER, Struct

_RUN = Struct("Run", first="int32", count="int32", offset="int64")
RUN_TABLE = Struct("RunTable", runs=POINTER, weights=POINTER, step="int64")
RUN_TABLE.refers_to(_RUN)


def runs_of(taps: Taps) -> NDArray[np.void]:
    runs = np.empty(taps.out_size, _RUN.dtype)
    runs["first"], runs["count"], runs["offset"] = taps.first, taps.count, taps.offset
    return runs
