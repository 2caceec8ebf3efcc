"""Launches of rescue_lp.cu."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ...._base.layout import IndexedGeometry
from ...._tables.dilated import DilatedTaps
from ...._tables.taps import Taps
from ...._tables.windows import Windows
from ...interface import LpKind, Step
from ..maxpool.indexed import Arrays, indexed_struct
from ..maxpool.max_pool_backward import covers_of
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, POINTER, Struct, ceil_div

_WEIGHTS = Struct("WindowWeights", of_outputs=POINTER)


@cache
def _parameters(rank: int, spatial: int) -> Struct:
    return Struct(
        f"RescueLpParameters<{rank}, {spatial}>",
        geometry=indexed_struct(rank, spatial),
        weights=(_WEIGHTS, spatial),
        pixels="int64",
        exponent="float64",
        takes_magnitudes="int32",
    )


def rescue_lp(
    device: Device, geometry: IndexedGeometry, sums: Sequence[Taps | DilatedTaps], p: float, kind: LpKind
) -> Step:
    """The `sums` are uniform tables, and in the backward none of them is dilated."""
    is_backward = kind == "backward"
    arrays = Arrays.of(geometry, pooled_is_source=is_backward)
    offsets = arrays.offset_type(sum(axis.unpooled_size * abs(axis.index_stride) for axis in arrays.axes))
    windows = [
        taps.windows if isinstance(taps, DilatedTaps) else Windows(taps.in_size, taps.first, taps.count)
        for taps in sums
    ]
    covers = [covers_of(table) for table in windows] if is_backward else []
    weights = [taps.scale if isinstance(taps, DilatedTaps) else taps.weights[taps.offset] for taps in sums]
    packed, tables = arrays.packed(device, offsets, windows, covers, weights)
    assert tables
    kernel = Kernel(
        "resample/rescue_lp.cu",
        "rescue_lp",
        (arrays.dtype, offsets, *arrays.ranks, is_backward),
        _parameters(*arrays.ranks),
        ("source", "target", "aux" if is_backward else "source"),
    )
    pixels = arrays.unpooled_pixels if is_backward else arrays.pooled_pixels
    values = {"geometry": packed, "weights": [(address,) for address in tables.addresses[-len(sums) :]]}
    numbers = {"pixels": pixels, "exponent": p, "takes_magnitudes": kind == "norm"}
    blocks = ceil_div(pixels * arrays.channels.pooled_size, BLOCK_SIZE)
    return Step(device.launcher(kernel, blocks, {**values, **numbers}, tables), tables.nbytes)
