"""Launches of stencil_max.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from ...._base.dtypes import FLAT_INDEX
from ...._base.layout import AuxAxis
from ...._tables.windows import Windows
from ..resample.direct import Candidates, DirectArrays, direct_struct
from ..resample.stencil_tiles import StencilPass, is_worth_compiling, shared_tiles, stencil_candidates, stencil_tiles
from ..resample.stencils import Stencil, fit_windows
from ..resample.sums import headroom
from ..runtime.device import Device, Kernel
from ..runtime.structs import LONGEST_RUN, Struct, ceil_div, fits_int
from .indexed import Arrays

# Longer windows are better shared between the lanes of a warp.
_MOST_TAPS_IN_ALL = 512
# The backward unrolls the windows over an element. From this many on it costs less to scatter their gradients.
_MOST_WINDOWS = 100
# From this many on, a tile in shared memory takes fewer instructions than comparing each element with each window.
_FEWEST_SHARED_WINDOWS = 16


@cache
def _parameters(rank: int) -> Struct:
    return Struct(
        f"StencilMaxParameters<{rank}>",
        geometry=direct_struct(rank),
        flat_strides=("int32", 2),
        headroom="float32",
        gain="float32",
    )


def stencil_max(
    device: Device, arrays: Arrays, windows: Sequence[Windows], is_backward: bool
) -> tuple[Candidates, bool]:
    """The candidates, if the windows are stencils, and whether they should come before the kernel for any windows."""
    sizes = [table.in_size for table in windows]
    if len(windows) > 3 or all(table.out_size == 1 for table in windows) or not fits_int(math.prod(sizes)):
        return {}, False
    stencils = [Stencil()] * (3 - len(windows))
    for table in windows:
        if (stencil := fit_windows(table)) is None:
            return {}, False
        stencils.append(stencil._replace(is_transposed=is_backward))
    axes = [
        AuxAxis(*axis) if is_backward else AuxAxis(axis[1], axis[0], axis[3], axis[2], axis[4]) for axis in arrays.axes
    ]
    index_dtypes = [arrays.index_dtype] if arrays.index_dtype else []
    direct = DirectArrays.of(axes, arrays.dtype, arrays.dtype, *index_dtypes)
    if math.prod(each.taps for each in stencils) > _MOST_TAPS_IN_ALL:
        return {}, False
    terms = math.prod(ceil_div(each.reach + 1, each.stride) if each.dilation == 1 else each.taps for each in stencils)
    down = headroom(arrays.dtype, terms)
    flat_strides = [math.prod(sizes[-inner:]) if len(sizes) > inner else 0 for inner in (2, 1)]

    def describe(name: str, shapes: list[str], layout: str, packed: tuple[Any, ...]) -> tuple[Kernel, dict[str, Any]]:
        flags = [terms] if is_backward else []
        kernel = Kernel(
            "maxpool/stencil_max.cu",
            name,
            (arrays.dtype, arrays.index_dtype or "void", *flags, direct.rank, *shapes, layout),
            _parameters(direct.rank),
            ("source", "target", "aux" if arrays.index_dtype else "target"),
        )
        return kernel, {"geometry": packed, "flat_strides": flat_strides, "headroom": down, "gain": 1 / down}

    registers = 1 + (arrays.itemsize == 8) + (terms > LONGEST_RUN if is_backward else len(index_dtypes))
    work = StencilPass(direct, stencils, registers, may_loop=not is_backward, compares=is_backward)
    if not is_backward:
        name, tiles = "stencil_max", stencil_tiles(device, work)
    elif terms >= _FEWEST_SHARED_WINDOWS and arrays.index_dtype != FLAT_INDEX and _is_plane(stencils):
        name, tiles = "stencil_max_scatter", shared_tiles(device, work)
    else:
        name, tiles = "stencil_max_backward", stencil_tiles(device, work) if terms <= _MOST_WINDOWS else {}
    return stencil_candidates(device, work, tiles, partial(describe, name)), is_worth_compiling(device, work)


def _is_plane(stencils: Sequence[Stencil]) -> bool:
    """Whether a window is a rectangle without gaps, in the layer of its output."""
    layers, rows, columns = stencils
    return (layers.taps, layers.stride, rows.dilation, columns.dilation) == (1, 1, 1, 1) and rows.taps > 1
