"""PIL images, which have no array of their own to give. Pillow is imported by whoever made one."""

from __future__ import annotations

import sys
from collections.abc import Container, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import pillow_rows
from .._backends.images import ROWS_BY_ADDRESS
from .._base.layout import Shape, Strides

#: The channels and the NumPy type of the pixels of each of Pillow's modes.
MODES: dict[str, tuple[int, np.dtype[Any]]] = {
    **dict.fromkeys(["L", "P"], (1, np.dtype("uint8"))),
    **dict.fromkeys(["LA", "La", "PA"], (2, np.dtype("uint8"))),
    **dict.fromkeys(["RGB", "YCbCr", "HSV", "LAB"], (3, np.dtype("uint8"))),
    **dict.fromkeys(["RGBA", "RGBa", "RGBX", "CMYK"], (4, np.dtype("uint8"))),
    **dict.fromkeys(["I;16", "I;16L"], (1, np.dtype("<u2"))),
    "I;16B": (1, np.dtype(">u2")),
    "I;16N": (1, np.dtype("uint16")),
    "I": (1, np.dtype("int32")),
    "F": (1, np.dtype("float32")),
    "1": (1, np.dtype("bool")),
}
#: The mode that an 8-bit array of so many channels has, unless it is said to have another.
PLAIN_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PLAIN_CHANNELS = {"1": 1, "L": 1, "LA": 2, "La": 2, "PA": 4, "RGBA": 4, "RGBa": 4}
# The elements between the pixels of an image, and between their channels. Pillow gives several channels four bytes.
_STRIDES = {1: (1, 1), 2: (4, 3), 3: (4, 1), 4: (4, 1)}


def own_pixels(
    picture: Any, modes: Container[str] = PLAIN_MODES.values()
) -> tuple[NDArray[Any], tuple[Shape, Strides]] | None:
    """The memory of a loaded image in one of these modes, if it can be had, and its (N, H, W, C) shape and strides.

    Of an image that lies in several blocks it is the addresses of the rows. The array keeps the pixels alive even if
    the image is closed.
    """
    mode, owner, (width, height) = picture.mode, picture.im, picture.size
    if mode not in modes or owner.mode != mode:
        return None
    (channels, dtype), size = MODES[mode], MODES[mode][1].itemsize
    found = pillow_rows(owner.ptr, width, height, _STRIDES[channels][0] * size)
    if not found or found[0] % size or found[1] % size:
        return None
    is_by_address = found[1] == ROWS_BY_ADDRESS
    shape, strides = (height, width, channels), (found[1] // (1 if is_by_address else size), *_STRIDES[channels])
    layout = {"shape": (1,)} if is_by_address else {"shape": shape, "strides": tuple(size * each for each in strides)}
    interface = {"version": 3, "data": (found[0], True), "typestr": dtype.str, **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)), ((1, *shape), (0, *strides))


def picture_type() -> type | tuple[()]:
    """For `isinstance`."""
    return getattr(sys.modules.get("PIL.Image"), "Image", ())


def plain_channels(mode: str) -> int:
    """Those of the plain mode that holds what an 8-bit mode does."""
    return _PLAIN_CHANNELS.get(mode, 3)


def read_pixels(picture: Any, mode: str, bands: Sequence[range], columns: range) -> NDArray[Any]:
    """A copy of some bands of rows, one below the other, as an (H, W, C) array in `mode`."""
    pieces = []
    for rows in bands:
        is_whole = (len(columns), len(rows)) == picture.size
        piece = picture if is_whole else picture.crop((columns.start, rows.start, columns.stop, rows.stop))
        if piece.mode != mode:
            # Pillow converts these only to the mode that is nearest to them.
            is_indirect = piece.mode in ("La", "LAB")
            piece = (piece.convert(PLAIN_MODES[plain_channels(piece.mode)]) if is_indirect else piece).convert(mode)
        pieces.append(piece.tobytes("raw", "L") if mode == "1" else piece.tobytes())
    channels, dtype = MODES[mode]
    return np.frombuffer(b"".join(pieces), dtype).reshape(-1, len(columns), channels)


def picture_like(model: Any, pixels: NDArray[Any]) -> Any:
    """A new image of (H, W, C) pixels, with the model's mode, palette and info."""
    mode = model.mode
    data = np.ascontiguousarray(pixels, MODES[mode][1]).view(np.uint8)
    picture = sys.modules["PIL.Image"].frombytes(mode, pixels.shape[1::-1], data, "raw", "1;8" if mode == "1" else mode)
    if mode in ("P", "PA"):
        picture.putpalette(model.getpalette(None), model.im.getpalettemode())
    picture.info = model.info.copy()
    return picture
