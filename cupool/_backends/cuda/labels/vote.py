"""Launches of vote.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ...._base.dtypes import STORAGE
from ...._base.layout import Axis
from ...._tables.taps import Taps
from ...interface import VOTE_TIE, Step
from ..resample.runs import RUN_TABLE, runs_of
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, FAST_DIVMOD, WARP_SIZE, Struct, bits_of, ceil_div, fast_divmod, fits_int

# The pairs of up to 3 x 3 x 3 taps are fewer instructions than a warp spends on a table.
_MOST_TAPS_IN_REGISTERS = 27
# A warp's table has two slots for each tap, and with this many it takes 8 KB, so that 16 warps or more stay resident.
_MOST_TAPS_OF_A_WARP = 256
# A block's table takes 32 KB.
_MOST_SLOTS = 2048
# Warps for each multiprocessor, below which a warp takes one output instead of 32.
_FEWEST_WARPS = 16

_AXIS = Struct(
    "VotingAxis", size=FAST_DIVMOD, radix=FAST_DIVMOD, source_stride="int64", target_stride="int64", table=RUN_TABLE
)


@cache
def _parameters(rank: int) -> Struct:
    fields = {"axes": (_AXIS, rank), "outputs": "int64", "taps": "int64", "sign": "int64", "tie": "float64"}
    return Struct(f"VoteParameters<{rank}>", **fields)


def vote(device: Device, axes: Sequence[Axis], tables: Sequence[Taps | None], dtype: str) -> Step:
    radices = [taps.longest if taps else 1 for taps in tables]
    taps_count, outputs = math.prod(radices), math.prod(axis.target_size for axis in axes)
    uploaded = device.upload(*(array for taps in tables if taps for array in (runs_of(taps), taps.weights)))
    addresses = iter(uploaded.addresses)
    described = [(next(addresses), next(addresses), taps.step) if taps else (0, 0, 0) for taps in tables]
    packed = [
        (fast_divmod(axis.target_size), fast_divmod(radix), *axis[2:], table)
        for axis, radix, table in zip(axes, radices, described, strict=True)
    ]
    sign = np.iinfo(STORAGE[dtype]).min
    values = {"axes": packed, "outputs": outputs, "taps": taps_count, "sign": sign, "tie": VOTE_TIE}

    spans = [sum(axis[side] * abs(axis[side + 2]) for axis in axes) for side in (0, 1)]
    which = sum(1 << at for at, taps in enumerate(tables) if taps)
    common = bits_of(dtype), "int" if fits_int(outputs, taps_count, *spans) else "int64", which
    if taps_count <= _MOST_TAPS_IN_REGISTERS:
        name, arguments, threads, owned = "vote_in_registers", radices, BLOCK_SIZE, BLOCK_SIZE
    else:
        threads = WARP_SIZE if taps_count <= _MOST_TAPS_OF_A_WARP else BLOCK_SIZE
        is_crowded = threads == WARP_SIZE and outputs >= WARP_SIZE * _FEWEST_WARPS * device.multiprocessors
        owned = WARP_SIZE if is_crowded else 1
        slots = min(2 << (taps_count - 1).bit_length(), _MOST_SLOTS)
        name, arguments = "vote_in_table", [len(axes), threads, owned, slots]
    kernel = Kernel("labels/vote.cu", name, (*common, *arguments), _parameters(len(axes)))
    return Step(device.launcher(kernel, ceil_div(outputs, owned), values, uploaded, threads=threads), uploaded.nbytes)
