"""What `Backend.resample_images` is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.layout import Shape, Strides
from .._tables.ragged import RaggedTaps

MOST_CHANNELS = 4
#: As the stride between the rows of a stack of one image, this says that its source is an array of their addresses.
#: Only the CPU takes that.
ROWS_BY_ADDRESS = -(2**62)


class Stack(NamedTuple):
    """Images of one size that are all treated alike."""

    shape: Shape  # (N, H, W, C). Its L, LA, RGB or RGBA become the target's channels first, as in Pillow's `convert`
    strides: Strides
    offset: int = 0  # bytes from the start of its source
    vertical_first: bool = False  # the order of the passes, where it shows
    has_alpha: bool = False  # the last channel multiplies the others before the passes, and divides them after
    is_flipped: bool = False  # its outputs are stored with their columns in reverse
    corner: Shape = (0, 0)  # the top and left of its outputs in the target. With a top just below it, they are left out


class Patches(NamedTuple):
    """A target that holds square patches: by image, then by block of `merge` x `merge`, then within the block."""

    size: int
    merge: int
    repeat: int  # how many times each patch is stored
    repeat_stride: int


class ImageBatch(NamedTuple):
    """Stack n has table 2n for its rows and table 2n + 1 for its columns.

    With `affine` the weights are floats. Without it they are integers, each pass gives
    ``clip((sum + ONE // 2) >> FRACTION_BITS)`` in uint8, and every back end gives the same bits. Alpha multiplies as
    ``(value * alpha + 127) // 255``, and unless it is 0 it divides as ``min(value * 255 // alpha, 255)``. Only with
    `levels` or `affine` may a stack be flipped.

    With float64 weights, the images have the target's channels and its type, which is uint16 or int32. Each pass then
    rounds half away from zero and clips, and none of the later fields is given.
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
    #: (channel,): what the target gets around each image's outputs, if they do not all cover it. A stack is one image.
    fill: NDArray[Any] | None = None
    #: With these, `shape` and `strides` are those of (patch, y, x, channel). Each stack is one image of whole blocks.
    patches: Patches | None = None
