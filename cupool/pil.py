"""Pillow's ``Image.resize``, bit for bit, on the CPU and the GPU. Only PIL images need Pillow itself."""

from __future__ import annotations

from collections.abc import Sequence as _Sequence
from typing import Any as _Any
from typing import Literal as _Literal
from typing import SupportsFloat as _SupportsFloat
from typing import SupportsIndex as _SupportsIndex

from ._ops.images import call_on_images as _call_on_images
from ._ops.pillow import pillow_resize as _pillow_resize
from ._ops.pillow import resized_in_place as _resized_in_place
from ._ops.types import typed_as_op as _typed_as_op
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


@_typed_as_op
def resize(
    image: _Any,
    size: _Sequence[_SupportsIndex],
    resample: int | None = BICUBIC,
    box: _Sequence[_SupportsFloat] | None = None,
    *,
    mode: str | None = None,
    version: _Literal["13", "12.3", "11.3"] = "13",
) -> _Any:
    """Resize an image, or a batch of them, as Pillow does on x86.

    The 8-bit modes, P and 1 give exactly Pillow's bytes. I and I;16 are within 1 of its values, and F within float32's
    rounding.

    Parameters
    ----------
    image : array or PIL.Image.Image
        A PIL image of any mode, or an array of shape (H, W), (H, W, C) or (N, H, W, C) with any strides and 1 to 4
        channels. As in Pillow, the alpha of LA and RGBA multiplies the colours while they are filtered.
    size : (int, int)
        The result's (width, height), in Pillow's order.
    resample : int, optional
        One of this module's filters, or of ``PIL.Image.Resampling``. None is ``BICUBIC``.
    box : (float, float, float, float), optional
        The (left, upper, right, lower) edges of the region to resize. The filter also reads the pixels around it.
    mode : str, optional
        What an array is, such as ``"CMYK"`` or ``"P"``. By default uint8 is L, LA, RGB or RGBA; and each channel of
        bool, uint16, int32 and float32 is 1, I;16, I and F.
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
    if mode is None and (picture := _resized_in_place(image, size, resample, box, version)) is not None:
        return picture
    return _call_on_images(_pillow_resize, image, (size, resample, box, mode, version))
