"""Choose the kernels for the gradient of a max, and launch max_pool_backward.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ...._base.dtypes import sum_type
from ...._tables.taps import Ints
from ...._tables.windows import Windows
from ...interface import Step
from ..resample.direct import in_order
from ..resample.sums import headroom
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, FAST_DIVMOD, LONGEST_RUN, Struct, ceil_div, fast_divmod, pack_length
from .by_index import MOST_SCATTERED_TERMS, put, scatter_sums
from .indexed import Arrays, indexed_struct
from .stencil_max import stencil_max

# Scattering moves several times the arrays' bytes, which costs less than reading this many windows for each input.
_FEWEST_SCATTERED_TERMS = 48


@cache
def _parameters(rank: int, spatial: int) -> Struct:
    geometry = indexed_struct(rank, spatial)
    return Struct(
        f"MaxPoolBackwardParameters<{rank}, {spatial}>",
        geometry=geometry,
        packs=FAST_DIVMOD,
        pixels="int64",
        headroom="float32",
        gain="float32",
    )


def max_pool_backward(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step:
    if all(table.out_size == 1 for table in windows):  # There is nothing to add up.
        return put(device, arrays, windows)
    stencils, is_preferred = stencil_max(device, arrays, windows, is_backward=True)
    return device.choose(
        in_order(stencils, {"any windows": partial(_any_windows, device, arrays, windows)}, is_preferred)
    )


def _any_windows(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step:
    covers = [covers_of(table) if table.out_size > 1 else None for table in windows]
    terms = math.prod(int(cover[:, 1].max()) for cover in covers if cover is not None)
    if _FEWEST_SCATTERED_TERMS <= terms <= MOST_SCATTERED_TERMS:
        return scatter_sums(device, arrays, windows, terms)
    total = "float64" if terms > LONGEST_RUN else sum_type(arrays.dtype)
    width, pack = arrays.channels.pooled_size, pack_length(arrays.dtype)
    pack = pack if width >= pack else 1
    packs = ceil_div(width, pack)

    offsets = arrays.offset_type(math.prod(table.radix for table in windows))
    geometry, tables = arrays.packed(device, offsets, windows, covers)
    assert tables
    arguments = (arrays.dtype, total, offsets, *arrays.ranks, pack)
    kernel = Kernel(
        "maxpool/max_pool_backward.cu",
        "max_pool_backward",
        arguments,
        _parameters(*arrays.ranks),
        ("source", "target", "aux"),
    )
    values = {"geometry": geometry, "packs": fast_divmod(packs), "pixels": arrays.unpooled_pixels}
    down = headroom(arrays.dtype, terms) if terms > 2 else 1.0  # two terms overflow only if their exact sum does
    values |= {"headroom": down, "gain": 1 / down}
    blocks = ceil_div(arrays.unpooled_pixels * packs, BLOCK_SIZE)
    return Step(device.launcher(kernel, blocks, values, tables), tables.nbytes)


def covers_of(table: Windows) -> Ints:
    """For each input, the first and the number of a run of outputs that holds every one whose window has it."""
    is_empty = table.count == 0
    last = np.where(is_empty, -1, table.first + (table.count - 1) * table.dilation)
    first = np.where(is_empty, table.in_size, table.first)
    inputs = np.arange(table.in_size)
    start = np.searchsorted(np.maximum.accumulate(last), inputs)
    stop = np.searchsorted(np.minimum.accumulate(first[::-1])[::-1], inputs, "right")
    return np.stack([start, np.maximum(stop - start, 0)], 1)
