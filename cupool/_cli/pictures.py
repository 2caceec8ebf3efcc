"""The demo's pictures, as (H, W, 3) uint8 arrays. Pillow only reads and writes the files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.extras import require

Pixels = NDArray[np.uint8]

_MARGIN = 8
_CAPTION_HEIGHT = 24
_CAPTION_WIDTH = 160
# Rasters mark missing pixels with values beyond this, such as the lowest float32, which would flatten all the others.
_NO_DATA = 1e30


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "The demo")


def zone_plate(size: int = 1536) -> Pixels:
    """Rings that grow finer up to the pixel grid's limit at the edges. Any other ring after shrinking is aliasing."""
    _pillow("Image")  # say that it is missing before any work is done
    squares = (np.arange(size) - (size - 1) / 2) ** 2
    grey = np.rint(127.5 + 127.5 * np.cos(np.pi / size * (squares[:, None] + squares))).astype(np.uint8)
    return np.stack([grey] * 3, axis=-1)


def read_picture(path: Path) -> Pixels:
    """Upright, 8 bits deep, and on white where it is transparent."""
    pillow = _pillow("Image")
    try:
        # Given a path, Pillow maps an uncompressed grey TIFF into memory, and then scrambles a rotated one.
        with path.open("rb") as file:
            picture = _pillow("ImageOps").exif_transpose(pillow.open(file))
    except FileNotFoundError:
        raise OSError(f"IMAGE {path} does not exist") from None
    except pillow.UnidentifiedImageError:
        raise OSError(f"IMAGE {path} cannot be read as a picture: its format is unknown") from None
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise OSError(f"IMAGE {path} cannot be read as a picture: {error}") from None
    if picture.mode[0] in "IF":  # deep greys, which Pillow's own conversion would clip at 255
        picture = pillow.fromarray(_stretched(np.asarray(picture, np.float64)))
    on_white = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return np.asarray(on_white.convert("RGB"))


def _stretched(grey: NDArray[np.float64]) -> Pixels:
    """A scan uses any part of its type's range, so its own range is spread from black to white. NaN is black."""
    known = grey[np.abs(grey) < _NO_DATA]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    shares = (grey - low) / (high - low) if high > low else 0.5 + (grey - low)
    pixels: Pixels = np.rint(255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)
    return pixels


def write_side_by_side(panels: dict[str, Pixels], path: Path) -> None:
    """Pictures of one size, each under its caption."""
    pillow = _pillow("Image")
    height, width, _ = next(iter(panels.values())).shape
    pitch = max(width, _CAPTION_WIDTH) + _MARGIN
    sheet = pillow.new("RGB", (_MARGIN + len(panels) * pitch, _CAPTION_HEIGHT + height + _MARGIN), "white")
    for index, (caption, pixels) in enumerate(panels.items()):
        left = _MARGIN + index * pitch
        _pillow("ImageDraw").Draw(sheet).text((left, _MARGIN), caption, fill="black")
        sheet.paste(pillow.fromarray(np.ascontiguousarray(pixels)), (left, _CAPTION_HEIGHT))
    try:
        sheet.save(path)
    except KeyError as error:
        raise OSError(f"--output {path} cannot be written: Pillow only reads the format {error}") from None
    except (OSError, ValueError) as error:
        raise OSError(f"--output {path} cannot be written: {error}") from None
