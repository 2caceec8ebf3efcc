"""Pillow's ``Image.resize``, bit for bit, on the CPU and the GPU. Only PIL images need Pillow itself."""

from __future__ import annotations

from collections.abc import Sequence as _Sequence
from typing import Any as _Any
from typing import SupportsFloat as _SupportsFloat
from typing import SupportsIndex as _SupportsIndex

from ._ops.images import call_on_images as _call_on_images
from ._ops.pillow import pillow_resize as _pillow_resize
from ._tables.pillow import Resampling

__all__ = [
    "BICUBIC",
    "BILINEAR",
    "BOX",
    "HAMMING",
    "LANCZOS",
    "MKS2013",
    "MKS2021",
    "NEAREST",
    "Resampling",
    "resize",
]

NEAREST = Resampling.NEAREST
LANCZOS = Resampling.LANCZOS
BILINEAR = Resampling.BILINEAR
BICUBIC = Resampling.BICUBIC
BOX = Resampling.BOX
HAMMING = Resampling.HAMMING
MKS2013 = Resampling.MKS2013
MKS2021 = Resampling.MKS2021


def resize(
    image: _Any,
    size: _Sequence[_SupportsIndex],
    resample: int | None = BICUBIC,
    box: _Sequence[_SupportsFloat] | None = None,
    *,
    version: str = "13",
) -> _Any:
    """Resize an 8-bit image, or a batch of them, to exactly the bytes that Pillow gives on x86.

    Parameters
    ----------
    image : array or PIL.Image.Image
        A uint8 array of shape (H, W), (H, W, C) or (N, H, W, C) with any strides, whose 1 to 4 channels are L, LA, RGB
        or RGBA; or a PIL image of one of those modes. As in Pillow, alpha multiplies the colours while they are
        filtered.
    size : (int, int)
        The result's (width, height), in Pillow's order.
    resample : int, optional
        One of this module's filters, or of ``PIL.Image.Resampling``. None is ``BICUBIC``.
    box : (float, float, float, float), optional
        The (left, upper, right, lower) edges of the region to resize. The filter also reads the pixels around it.
    version : {"13", "12.3", "11.3"}
        The Pillow to match. They differ in when they resize the height first, which changes the rounding.
        Pillow 12.0 and 12.1 are ``"11.3"``.

    Returns
    -------
    array or PIL.Image.Image
        Of the same kind, on the same device. An array is dense, in the input's memory order.

    See Also
    --------
    cupool.preprocess : Photos of mixed sizes to one normalised batch.
    """
    return _call_on_images(_pillow_resize, image, (size, resample, box, version))
