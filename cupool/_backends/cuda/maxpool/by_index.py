"""Launches of by_index.cu and scatter_sums.cu, whose threads follow indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from ...._tables.windows import Windows
from ...interface import Step
from ..resample.map_elements import clearer
from ..runtime.device import Device, Kernel
from ..runtime.launch import Role, Run
from ..runtime.structs import BLOCK_SIZE, FAST_DIVMOD, Struct, bits_of, ceil_div, fast_divmod
from .indexed import Arrays, indexed_struct, offset_dtype

# The most terms of a sum, with the 64-bit words and the bits of each term that leave them room in scatter_sums.cu. A
# sum's error is at most terms * 2 ** -(words * bits) of its largest term. float64 always takes two words.
_FIXED_POINT = ((2**18, 1, 44), (2**18, 2, 44), (2**30, 2, 32))
MOST_SCATTERED_TERMS = _FIXED_POINT[-1][0]


@cache
def _parameters(rank: int, spatial: int) -> Struct:
    return Struct(
        f"ByIndexParameters<{rank}, {spatial}>",
        geometry=indexed_struct(rank, spatial),
        pooled_plane=FAST_DIVMOD,
        unpooled_plane="int64",
        pixels="int64",
        unpooled_pixels="int64",
    )


class _Launches:
    """Of kernels in one file that have a thread for each pooled element, or each unpooled one."""

    def __init__(self, device: Device, file: str, arrays: Arrays, windows: Sequence[Windows] | None) -> None:
        self._device, self._file, self._arrays = device, f"maxpool/{file}", arrays
        self.offsets = arrays.offset_type(math.prod(table.radix for table in windows or ()))
        self._geometry, self._tables = arrays.packed(device, self.offsets, windows)
        self.table_size = self._tables.nbytes if self._tables else 0
        self.pooled_plane = math.prod(axis.pooled_size for axis in arrays.spatial)

    def of(self, name: str, roles: tuple[Role, ...], *arguments: str | int, is_pooled: bool = True) -> Run:
        arrays = self._arrays
        kernel = Kernel(self._file, name, (self.offsets, *arrays.ranks, *arguments), _parameters(*arrays.ranks), roles)
        values = {
            "geometry": self._geometry,
            "pooled_plane": fast_divmod(self.pooled_plane),
            "unpooled_plane": math.prod(axis.unpooled_size for axis in arrays.spatial),
            "pixels": arrays.pooled_pixels,
            "unpooled_pixels": arrays.unpooled_pixels,
        }
        pixels = arrays.pooled_pixels if is_pooled else arrays.unpooled_pixels
        blocks = ceil_div(pixels * arrays.channels.pooled_size, BLOCK_SIZE)
        return self._device.launcher(kernel, blocks, values, self._tables)


def take(device: Device, arrays: Arrays, windows: Sequence[Windows] | None) -> Step:
    launches = _Launches(device, "by_index.cu", arrays, windows)
    return Step(launches.of("take", ("source", "target", "aux"), bits_of(arrays.dtype)), launches.table_size)


def put(device: Device, arrays: Arrays, windows: Sequence[Windows] | None = None) -> Step:
    launches = _Launches(device, "by_index.cu", arrays, windows)
    may_repeat = launches.pooled_plane > 1
    clear = clearer(device, bits_of(arrays.dtype), [(axis.unpooled_size, axis.unpooled_stride) for axis in arrays.axes])
    place = launches.of(
        "put", ("source", "target", "aux", "scratch" if may_repeat else "aux"), bits_of(arrays.dtype), may_repeat
    )

    def run_without_repeats(source: int, target: int, indices: int, scratch: None, stream: int) -> None:
        clear(source, target, None, stream)
        place(source, target, indices, None, stream)

    if not may_repeat:
        return Step(run_without_repeats, launches.table_size)

    count, claim_type = arrays.unpooled_pixels * arrays.channels.unpooled_size, offset_dtype(launches.offsets)
    clear_claims, claim = (
        clearer(device, bits_of(claim_type.name), [(count, 1)]),
        launches.of("claim", ("aux", "scratch")),
    )

    def run(source: int, target: int, indices: int, claims: int, stream: int) -> None:
        clear_claims(source, claims, None, stream)
        claim(source, target, indices, claims, stream)
        clear(source, target, None, stream)
        place(source, target, indices, claims, stream)

    return Step(run, launches.table_size, count * claim_type.itemsize)


def scatter_sums(device: Device, arrays: Arrays, windows: Sequence[Windows], terms: int) -> Step:
    """Adds each pooled element to the unpooled one that it names, which at most `terms` windows cover."""
    launches = _Launches(device, "scatter_sums.cu", arrays, windows)
    fewest_words = 2 if arrays.dtype == "float64" else 1
    words, bits = next((words, bits) for most, words, bits in _FIXED_POINT if terms <= most and words >= fewest_words)
    length = arrays.unpooled_pixels * arrays.channels.unpooled_size * (words + 1)
    clear = clearer(device, "uint64", [(length, 1)])
    find_exponents = launches.of("scatter_exponents", ("source", "aux", "scratch"), arrays.dtype, words)
    add = launches.of("scatter_terms", ("source", "aux", "scratch"), arrays.dtype, words, bits)
    finish = launches.of("round_sums", ("scratch", "target"), arrays.dtype, words, bits, is_pooled=False)

    def run(source: int, target: int, indices: int, sums: int, stream: int) -> None:
        clear(source, sums, None, stream)
        find_exponents(source, target, indices, sums, stream)
        add(source, target, indices, sums, stream)
        finish(source, target, sums, stream)

    return Step(run, launches.table_size, 8 * length)
