"""PIL images, which have no array of their own to give. Pillow is imported by whoever made one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import pillow_blocks
from .._backends.interface import Memory
from .ndarrays import Ndarray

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
# Pillow gives a pixel of several channels four bytes. The last is the alpha, and some may mean nothing.
_STORED = {
    mode: (4 if channels > 1 else 1, np.dtype("uint8") if mode == "1" else dtype)
    for mode, (channels, dtype) in MODES.items()
    if dtype.isnative
}
_CHANNELS_IN_STORED = {"L": slice(1), "LA": slice(0, 4, 3), "RGB": slice(3), "RGBA": slice(4)}

#: A block's number, and the offset, shape and strides of an array in it.
Piece = tuple[int, int, tuple[int, int, int], tuple[int, int, int]]


class PictureMemory:
    """An image's own pixels, which lie in blocks of rows. This and its arrays keep them alive."""

    __slots__ = ("_mode", "_owner", "addresses", "layout")

    def __init__(self, owner: object, mode: str, layout: tuple[int, list[int]], addresses: list[int]) -> None:
        self._owner, self._mode, self.addresses = owner, mode, addresses
        #: The bytes between rows, and the first row of each block. With the mode and the size it decides the pieces.
        self.layout = layout

    def pieces(self, rows: range, columns: range) -> list[Piece]:
        (stride, starts), (channels, dtype), pieces = self.layout, _STORED[self._mode], []
        strides = stride, channels * dtype.itemsize, dtype.itemsize
        for number, (start, stop) in enumerate(pairwise([*starts, rows.stop])):
            if part := range(max(start, rows.start), min(stop, rows.stop)):
                offset = (part.start - start) * stride + columns.start * strides[1]
                pieces.append((number, offset, (len(part), len(columns), channels), strides))
        return pieces

    def array(self, pieces: list[Piece]) -> NDArray[Any]:
        """An (H, W, C) view of one piece, or a copy of several."""
        if len(pieces) > 1:
            return np.concatenate([self.array([piece]) for piece in pieces])
        [(number, offset, shape, strides)] = pieces
        data, typestr = (self.addresses[number] + offset, False), _STORED[self._mode][1].str
        interface = {"version": 3, "data": data, "shape": shape, "strides": strides, "typestr": typestr}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self._owner))


class Addressed(Ndarray):
    """An array whose call may be repeated on the mere addresses of others like it."""

    __slots__ = ()

    def memory_reader(self) -> Callable[[Any], Memory]:
        return lambda memory: memory


def memory_of(picture: Any) -> PictureMemory | None:
    """Of a loaded image. None without the extension, or where its pixels are not such as arrays have."""
    mode, owner = picture.mode, picture.im  # The owner keeps the memory even if the image is closed.
    if mode not in _STORED or owner.mode != mode:
        return None
    (channels, dtype), (width, height) = _STORED[mode], picture.size
    found = pillow_blocks(owner.ptr, width, height, channels * dtype.itemsize)
    return found and PictureMemory(owner, mode, *found)


def picture_type() -> type | tuple[()]:
    """For `isinstance`."""
    return getattr(sys.modules.get("PIL.Image"), "Image", ())


def plain_channels(mode: str) -> int:
    """Those of the plain mode that holds what an 8-bit mode does."""
    return _PLAIN_CHANNELS.get(mode, 3)


def read_pixels(picture: Any, mode: str, bands: Sequence[range], columns: range) -> NDArray[Any]:
    """Some bands of rows, one below the other, as an (H, W, C) array in `mode`."""
    if picture.mode == mode and mode in _CHANNELS_IN_STORED and (memory := memory_of(picture)):
        pixels = memory.array([piece for rows in bands for piece in memory.pieces(rows, columns)])
        return pixels[..., _CHANNELS_IN_STORED[mode]]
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


def picture_like(model: Any, size: tuple[int, int], pixels: NDArray[Any] | None = None) -> Any:
    """A new image with the model's mode, palette and info, and with any (H, W, C) pixels."""
    mode = model.mode
    picture = sys.modules["PIL.Image"].new(mode, size, None)
    if pixels is not None:
        data = np.ascontiguousarray(pixels, MODES[mode][1]).view(np.uint8)
        picture.frombytes(data, "raw", "1;8" if mode == "1" else mode)
    if mode in ("P", "PA"):
        picture.putpalette(model.getpalette(None), model.im.getpalettemode())
    picture.info = model.info.copy()
    return picture
