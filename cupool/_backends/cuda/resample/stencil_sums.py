"""Launches of stencil_sums.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from ...._base.dtypes import FLOATS, sum_type
from ...._base.layout import Geometry
from ...._tables.taps import Taps
from ..runtime.device import Device, Kernel, instance
from ..runtime.structs import WARP_SIZE, Struct, bits_of
from .direct import FEW_TAPS, Candidates, DirectArrays, direct_struct, fills
from .stencil_tiles import (
    SHORT_STRIDE,
    StencilPass,
    is_worth_compiling,
    stencil_candidates,
    stencil_tiles,
    thread_count,
)
from .stencils import LONGEST_EDGE, MOST_TAPS, Stencil, WeightedStencil, fit_runs, fit_taps
from .sums import headroom, value_type

_FILE = "resample/stencil_sums.cu"
# Neighbouring threads whose inputs lie further apart than this many bytes take a request to the cache each.
_WIDEST_TILE = 64
# With more weights along two axes, the kernels for tables take fewer instructions, and far less time to compile.
_MOST_WEIGHTS = 8
# float32 holds every whole number up to this one.
_EXACT_FLOATS = 2**24


@cache
def _parameters(value: str, rank: int) -> Struct:
    edge = value, LONGEST_EDGE
    weights = Struct(f"AxisWeights<{value}>", taps=(value, MOST_TAPS), gain=value, leading=edge, trailing=edge)
    return Struct(f"StencilSumParameters<{value}, {rank}>", geometry=direct_struct(rank), weights=(weights, 3))


def stencil_sums(device: Device, geometry: Geometry, tables: Sequence[Taps]) -> tuple[Candidates, bool]:
    """The candidates, if the tables are stencils, and whether they should come before the other kernels."""
    fitted = [WeightedStencil()] * (3 - len(tables))
    for table in tables:
        weighted = fit_taps(table)
        if weighted is None or (weighted.weights and weighted.stencil.stride > SHORT_STRIDE):
            return {}, False
        fitted.append(weighted)
    if sum(len(each.weights or ()) > _MOST_WEIGHTS for each in fitted) > 1:
        return {}, False
    arrays, stencils = DirectArrays.of_geometry(geometry, len(tables)), [each.stencil for each in fitted]
    source_dtype, value = geometry.source_dtype, sum_type(geometry.source_dtype)
    is_mean = value_type(geometry, *tables) != value
    if is_mean and not _is_exact_in_float32(geometry, arrays, fitted):
        return {}, False
    if arrays.is_small(device):
        fitted = [_with_edge(each, is_mean) for each in fitted]

    work = StencilPass(arrays, stencils, 1 + (value == "float64"), may_loop=not any(e.weights for e in fitted[:2]))
    tiles = stencil_tiles(device, work)
    if not tiles:
        return {}, False

    def describe(shapes: list[str], layout: str, packed: tuple[Any, ...]) -> tuple[Kernel, dict[str, Any]]:
        weighted = [
            instance("Weighted", shape, each.weights is None, len(each.leading), each.scales_source)
            for shape, each in zip(shapes, fitted, strict=True)
        ]
        arguments: tuple[str | int, ...] = (
            source_dtype,
            geometry.target_dtype,
            is_mean,
            arrays.rank,
            *weighted,
            layout,
        )
        weights = [_weights(each, source_dtype, is_mean) for each in fitted]
        kernel = Kernel(_FILE, "stencil_sums", arguments, _parameters(value, arrays.rank))
        return kernel, {"geometry": packed, "weights": weights}

    tile, columns = next(iter(tiles.values())), stencils[-1]
    apart = tile.columns * columns.stride * tile.channels * arrays.itemsizes[0]
    is_scattered = tile.is_dense and (apart > _WIDEST_TILE or tile.vectors[0] < columns.stride > SHORT_STRIDE)
    is_busy = arrays.is_small(device) or fills(device, thread_count(work, tile), WARP_SIZE)
    if columns.is_transposed:  # finding the window of each single output costs more than looking it up
        is_preferred = columns.stride <= SHORT_STRIDE or tile.columns * tile.channels > 1
    else:
        is_preferred = is_mean or max(each.taps for each in stencils) <= FEW_TAPS or (is_busy and not is_scattered)
    return stencil_candidates(device, work, tiles, describe), is_preferred and is_worth_compiling(device, work)


def stencil_copy(device: Device, geometry: Geometry, selections: Sequence[Taps]) -> tuple[Candidates, bool]:
    """The same for a gather by whole ratios."""
    stencils = [Stencil()] * (3 - len(selections))
    for table in selections:
        if (stencil := fit_runs(table)) is None:
            return {}, False
        stencils.append(stencil)
    arrays = DirectArrays.of_geometry(geometry, len(selections))

    def describe(shapes: list[str], layout: str, packed: tuple[Any, ...]) -> tuple[Kernel, dict[str, Any]]:
        arguments: tuple[str | int, ...] = (bits_of(geometry.source_dtype), arrays.rank, *shapes, layout)
        kernel = Kernel(_FILE, "stencil_copy", arguments, direct_struct(arrays.rank))
        return kernel, dict(zip(("axes", "threads"), packed, strict=True))

    work = StencilPass(arrays, stencils, 1 + (arrays.itemsizes[0] == 8))
    return stencil_candidates(device, work, stencil_tiles(device, work), describe), is_worth_compiling(device, work)


def _with_edge(fitted: WeightedStencil, is_mean: bool) -> WeightedStencil:
    """With factors for the outermost elements, so that one kernel serves whether or not a size cuts a window short."""
    if fitted.leading or fitted.stencil.taps == 1:
        return fitted
    edge = (fitted.usual,)
    return fitted._replace(leading=edge, trailing=edge, scales_source=fitted.stencil.is_transposed and not is_mean)


def _is_exact_in_float32(geometry: Geometry, arrays: DirectArrays, fitted: Sequence[WeightedStencil]) -> bool:
    """Whether float32 holds every sum of a mean of integers, and tells a tie from the quotients next to it."""
    if geometry.source_dtype in FLOATS or geometry.target_dtype in FLOATS:
        return False
    taps = math.prod(each.stencil.taps for each in fitted)
    divisors = [[abs(1 / factor) for factor in (each.usual, *each.leading, *each.trailing)] for each in fitted]
    if not all(math.isclose(divisor, round(divisor)) for of_axis in divisors for divisor in of_axis):
        return False
    divisor = math.prod(map(max, divisors))
    return max(taps, round(divisor) + 1) << 8 * max(arrays.itemsizes) <= _EXACT_FLOATS


def _weights(fitted: WeightedStencil, dtype: str, is_mean: bool) -> tuple[Any, ...]:
    """The value of an ``AxisWeights``."""
    stencil, weights, usual, leading, trailing, scales_source = fitted
    taps = weights or (1.0,) * stencil.taps
    largest = max(abs(factor / usual) for factor in (usual, *leading, *trailing)) if scales_source else 1
    down = headroom(dtype, sum(map(abs, taps)) * largest) if stencil.taps > 1 or scales_source else 1.0

    def gain(factor: float) -> float:
        return round(1 / factor) if is_mean else factor / down

    def padded(values: list[float], length: int) -> list[float]:
        return values + [0.0] * (length - len(values))

    edges = [[factor / usual if scales_source else gain(factor) for factor in end] for end in (leading, trailing)]
    return padded([tap * down for tap in taps], MOST_TAPS), gain(usual), *(padded(end, LONGEST_EDGE) for end in edges)
