"""What is timed or modelled, as data."""

from __future__ import annotations

from typing import Any, NamedTuple

import cupool
from cupool import pil

from ..problem import Array
from ..workloads import Shape

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHORTER_SIDE, CROP = 256, 224
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

# Mostly photos from the web, as in ImageNet, and some from cameras.
_USUAL_SIZES = [(375, 500)] * 3 + [(333, 500), (500, 375), (480, 640), (768, 1024)]
# No two have the same size, so no two share a table.
_PHOTO_SIZES = [(h + n, w + n) for n, (h, w) in enumerate(_USUAL_SIZES * 4 + [(240, 320), (1080, 1920)] * 2)]


class Resize(NamedTuple):
    shape: Shape  # (N, H, W, C)
    size: tuple[int, int]  # (width, height)
    resample: pil.Resampling

    @property
    def name(self) -> str:
        count, height, width, channels = self.shape
        sizes = f"{count}x{height}x{width} to {self.size[1]}x{self.size[0]}"
        return f"pil.resize {sizes} {_MODES[channels]} {self.resample.name.lower()}"

    @property
    def shapes(self) -> list[Shape]:
        return [self.shape]

    def run(self, arrays: list[Array]) -> Any:
        return pil.resize(arrays[0], self.size, self.resample)


class Preprocess(NamedTuple):
    filter: str = "linear"
    dtype: str = "float32"
    channels_last: bool = False
    pillow: bool = False

    @property
    def name(self) -> str:
        options = [name for name in ("channels_last", "pillow") if getattr(self, name)]
        return " ".join([f"preprocess {len(_PHOTO_SIZES)} photos to {CROP}x{CROP}", self.filter, self.dtype, *options])

    @property
    def shapes(self) -> list[Shape]:
        return [(*size, 3) for size in _PHOTO_SIZES]

    def run(self, arrays: list[Array]) -> Any:
        return cupool.preprocess(arrays, shorter_side=SHORTER_SIDE, crop=CROP, mean=MEAN, std=STD, **self._asdict())


Job = Resize | Preprocess


def jobs(batch: int) -> list[Job]:
    """A CPU resizes one image at a time, and a GPU a batch."""
    shapes = [
        ((375, 500, 3), (224, 224)),
        ((906, 438, 3), (320, 196)),
        ((1080, 1920, 3), (1280, 720)),
        ((1080, 1920, 3), (299, 299)),
        ((256, 256, 3), (512, 512)),
    ]
    resizes = [(*each, resample) for each in shapes for resample in (pil.BILINEAR, pil.BICUBIC, pil.LANCZOS)]
    resizes += [((1080, 1920, channels), (1280, 720), pil.BICUBIC) for channels in (1, 4)]
    return [
        *(Resize((batch, *shape), size, resample) for shape, size, resample in resizes),
        Preprocess(),
        Preprocess(channels_last=True),
        Preprocess(dtype="float16"),
        Preprocess("cubic"),
        Preprocess(pillow=True),
    ]
