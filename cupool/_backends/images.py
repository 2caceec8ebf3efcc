"""What `Backend.resample_images` is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.layout import Shape, Strides
from .._tables.ragged import RaggedTaps

MOST_CHANNELS = 4


class Stack(NamedTuple):
    """Images of one size that are all treated alike."""

    shape: Shape  # (N, H, W, C)
    strides: Strides
    offset: int = 0  # elements from the start of its source
    vertical_first: bool = False  # the order of the passes, where it shows
    has_alpha: bool = False  # the last channel multiplies the others before the passes, and divides them after
    is_flipped: bool = False  # the target gets its columns in reverse


class ImageBatch(NamedTuple):
    """Stack n has table 2n for its rows and table 2n + 1 for its columns.

    With `affine` the weights are floats. Without it they are integers, each pass gives
    ``clip((sum + ONE // 2) >> FRACTION_BITS)`` in uint8, and every back end gives the same bits. Alpha multiplies as
    ``(value * alpha + 127) // 255``, and unless it is 0 it divides as ``min(value * 255 // alpha, 255)``. Only with
    `levels` or `affine` may a stack be flipped.
    """

    stacks: Sequence[Stack]
    taps: RaggedTaps
    shape: Shape  # the target's (N, H, W, C)
    strides: Strides  # the target's
    has_one_source: bool  # for all stacks, and not one for each
    target_dtype: str = "uint8"
    #: (channel, 256): what the target gets for each byte.
    levels: NDArray[Any] | None = None
    #: (2, channel): the target gets ``sum * affine[0] + affine[1]``. Nothing is clipped, or rounded beyond float32,
    #: before that. No stack has alpha.
    affine: NDArray[np.float32] | None = None
