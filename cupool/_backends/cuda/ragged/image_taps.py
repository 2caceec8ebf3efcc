"""The tables of a list of images, built on the device by image_taps.cu."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

import numpy as np

from ...._tables.ragged import RaggedTaps, Stretch
from ..runtime.device import Kernel
from ..runtime.structs import VEC128_BYTES, Struct

# The host builds smaller tables, such as those of six photos, in about the time of one more launch, and one copy
# uploads them.
_FEWEST_WORDS = 2**14
# The kernel counts a table's words in an int. For a larger batch, the host at least shares equal tables.
_MOST_WORDS = 2**24

_STRETCH = Struct("Stretch", **dict.fromkeys(["origin", "in_size", "out_size", "skipped"], "int32"))
_PARAMETERS = Struct("ImageTapsParameters", stretches="int64", antialias="int32")
_PARAMETERS.refers_to(_STRETCH)

# Each filter's struct in filters.cuh and its support, by its name and the type of its weights.
_FILTERS = {
    ("linear", "float32"): ("Linear", 1),
    ("cubic", "float32"): ("Cubic<2>", 2),
    ("lanczos3", "float32"): ("Lanczos<3>", 3),
    ("lanczos5", "float32"): ("Lanczos<5>", 5),
    ("BILINEAR", "int32"): ("PillowsBilinear", 1),
    ("BICUBIC", "int32"): ("PillowsBicubic", 2),
}
KERNELS = {
    key: Kernel("ragged/image_taps.cu", "image_taps", (name, key[1] == "int32"), _PARAMETERS, ("scratch",))
    for key, (name, _) in _FILTERS.items()
}
_NO_WORDS = np.empty(0, np.int32)


class UnbuiltTaps(RaggedTaps):
    """It has no words, but what the kernel needs to build them."""

    kernel: Kernel  # It reads the stacks and the stretches in its scratch, and writes the words there.
    antialias: bool
    stretches: bytes
    size: int  # of the words, in bytes


def unbuilt_taps(stretches: Sequence[Stretch], filter: str, antialias: bool, weight_dtype: str) -> RaggedTaps | None:
    """The places of the tables, or None where the host should build them."""
    if (filter, weight_dtype) not in _FILTERS:
        return None
    window, ceil = 2 * _FILTERS[filter, weight_dtype][1], math.ceil
    tables, words = [], 0
    fields: list[int] = []
    for origin, in_size, out_size, skipped, outputs, _, step, is_copy in stretches:
        fields += origin, in_size, out_size, skipped
        longest = 1 if is_copy else ceil(window * step) if antialias and step > 1 else window
        if longest > in_size:
            longest = in_size
        tables.append((words, outputs, longest, step))
        words += outputs * (2 + longest)
    if not _FEWEST_WORDS <= words <= _MOST_WORDS:
        return None
    taps = UnbuiltTaps(_NO_WORDS, tables, weight_dtype)
    taps.kernel, taps.antialias, taps.size = KERNELS[filter, weight_dtype], antialias, 4 * words
    # Graphs share a block that was uploaded with the same bytes, so the bytes must tell the filter too.
    taps.stretches = struct.pack(f"{len(fields)}i{VEC128_BYTES}s", *fields, f"{filter} {antialias}".encode())
    return taps
