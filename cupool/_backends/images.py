"""What `Backend.resample_images` is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._tables.ragged import RaggedTaps

MOST_CHANNELS = 4


class Stack(NamedTuple):
    """One source: images of one size that are all treated alike."""

    images: int
    vertical_first: bool = False  # the order of the passes, where it shows
    has_alpha: bool = False  # the last channel multiplies the others before the passes, and divides them after
    is_flipped: bool = False  # the target gets its columns in reverse


class ImageBatch(NamedTuple):
    """Stack n has table n of `rows` and of `columns`.

    With `affine` the weights are floats. Without it they are integers, each pass gives
    ``clip((sum + ONE // 2) >> FRACTION_BITS)`` in uint8, and every back end gives the same bits. Alpha multiplies as
    ``(value * alpha + 127) // 255``, and unless it is 0 it divides as ``min(value * 255 // alpha, 255)``. Only with
    `levels` or `affine` may a stack be flipped.
    """

    stacks: Sequence[Stack]
    rows: RaggedTaps
    columns: RaggedTaps
    channels: int
    target_dtype: str = "uint8"
    #: (channel, 256): what the target gets for each byte.
    levels: NDArray[Any] | None = None
    #: (2, channel): the target gets ``sum * affine[0] + affine[1]``. Nothing is clipped, or rounded beyond float32,
    #: before that. No stack has alpha.
    affine: NDArray[np.float32] | None = None
